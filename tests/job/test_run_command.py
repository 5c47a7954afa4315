import json
import os
import subprocess
import sys

import awkward as ak
import deflate
import msgspec
import numpy as np
import pytest
import uproot
from job_support import (
    COMMAND,
    PATIENCE,
    SAMPLE,
    TREES,
    names,
    read_whole,
    rows,
    run,
    sample_hits,
    with_nan,
    write_hits,
)

import tracker


def test_the_file_holds_what_reconstruct_returns(hits, out, capsys):
    assert run(hits, "-o", out / "t.root", "--set", "beam.sigma_z=6.0") == 0
    config = tracker.load_config("its2", {"beam.sigma_z": 6.0})
    result = tracker.reconstruct(tracker.read_hits(hits, config), config, backend="cpu")
    file = read_whole(out / "t.root")
    assert len(file.tracks) > 100
    for tree in TREES:
        assert getattr(file, tree).tolist() == getattr(result, tree).tolist()
    assert msgspec.convert(file.provenance["config"], tracker.Config) == config
    assert [(entry["name"], entry["n_frames"]) for entry in file.provenance["inputs"]] == [(str(hits), 12)]
    assert (file.provenance["format_version"], file.provenance["program_version"]) == (1, tracker.__version__)

    printed = capsys.readouterr()
    lines = {line[:10].strip(): line[10:] for line in printed.out.splitlines()}
    assert (lines["frames"], lines["tracks"]) == ("12", str(len(file.tracks)))
    assert lines["back end"].startswith("cpu")
    assert printed.err == ""


@pytest.mark.parametrize(
    "options",
    ["--schedule serial --threads 1", "--frames-per-batch 1 --threads 3", "--max-memory 64GiB", "--graph"],
)
def test_speed_options_leave_the_rows_alone(hits, out, options):
    assert run(hits, "-o", out / "a.root") == run(hits, "-o", out / "b.root", *options.split()) == 0
    assert rows(out / "a.root") == rows(out / "b.root")


@pytest.mark.parametrize("frames", [":", "3:9", "7:", "5:5", "40:50"])
def test_merged_inputs_equal_one_long_input(hits, out, frames):
    cuts = [(0, 5), (5, 5), (5, 12)]
    pieces = [write_hits(hits.parent / f"part{i}.root", sample_hits(*cut)) for i, cut in enumerate(cuts)]
    assert run(hits, "-o", out / "whole.root", "--frames", frames) == 0
    assert run(hits.parent / "part*.root", "-o", out / "merged.root", "--frames", frames) == 0
    assert rows(out / "merged.root") == rows(out / "whole.root")
    inputs = read_whole(out / "merged.root").provenance["inputs"]
    assert [(entry["name"], entry["frame_offset"]) for entry in inputs] == list(
        zip(map(str, pieces), [0, 5, 5], strict=True)
    )


def test_merged_inputs_keep_their_own_event_ids(hits, out):
    other = write_hits(hits.parent / "own.root", {**sample_hits(0, 2), "event": np.array([700, 500])})
    assert run(hits, other, "-o", out / "t.root") == 0
    assert rows(out / "t.root")["frames"]["frame"] == [*range(12), 700, 500]


def test_a_frame_range_keeps_the_numbers_of_the_whole_file(hits, out):
    assert run(hits, "-o", out / "all.root") == run(hits, "-o", out / "some.root", "--frames", "4:7") == 0
    whole, some = read_whole(out / "all.root").tracks, read_whole(out / "some.root")
    assert some.frames.frame.tolist() == [4, 5, 6]
    assert some.tracks.hit_index.tolist() == whole.hit_index[(whole.frame >= 4) & (whole.frame < 7)].tolist()
    assert some.provenance["frame_range"] == [4, 7]


def test_a_bad_frame_stops_the_run_or_is_listed(hits, out, capsys):
    write_hits(hits, with_nan(sample_hits(), frame=3))
    assert run(hits, "-o", out / "t.root") == 2
    assert "frame 3" in capsys.readouterr().err
    assert names(out) == []

    assert run(hits, "-o", out / "t.root", "--on-bad-frame", "skip", "--summary", out / "s.json") == 0
    file = read_whole(out / "t.root")
    (skipped,) = file.provenance["skipped"]
    assert (skipped["input"], skipped["frame"]) == (str(hits), 3)
    assert "nan" in skipped["reason"].lower()
    assert np.flatnonzero(file.frames.status).tolist() == [3]
    assert f"frame 3: {skipped['reason']}" in capsys.readouterr().out
    assert json.loads((out / "s.json").read_text())["outputs"][0]["skipped"] == [skipped]


def test_reports_agree_with_the_output(hits, out, capsys):
    assert run(hits, "-o", out / "t.root", "-v", "--summary", out / "s.json", "--trace", out / "trace.json") == 0
    file, summary = read_whole(out / "t.root"), json.loads((out / "s.json").read_text())
    assert (summary["frames"], summary["hits"]) == (12, ak.count(sample_hits()["x"]))
    assert (summary["tracks"], summary["vertices"]) == (len(file.tracks), len(file.vertices))
    assert summary["hits_on_tracks"] == ak.count(file.tracks.hit_index)

    header, first, *_ = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["pass", "hits", "tracklets", "cells", "roads", "candidates", "tracks"]
    assert first == [str(value) for value in summary["passes"][0].values()]
    assert sum(row["tracks"] for row in summary["passes"]) == summary["tracks"]

    spans = [event for event in json.loads((out / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    host = [span for span in spans if span["name"] in ("read", "write")]
    steps = [span for span in spans if span not in host]
    assert any(span["name"].startswith("tracklets") for span in steps)
    times = [span["ts"] for span in host]
    assert all(min(times) <= span["ts"] <= max(times) for span in steps), "the rows must share a clock"


def test_hits_off_their_layer_are_counted(hits, out, capsys):
    columns = sample_hits()
    moved = (ak.local_index(columns["x"]) == 0) * np.float32(200)
    write_hits(hits, {**columns, "x": columns["x"] + moved})
    assert run(hits, "-o", out / "t.root") == 0
    assert "12 off their layer" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "value", "stage"), [("beam.z", 200, "tracklets"), ("passes.*.min_score", 500, "tracks")]
)
def test_unused_hits_bring_a_warning_that_names_the_stage_and_the_setting(hits, out, capsys, key, value, stage):
    assert run(hits, "-o", out / "t.root", "--set", f"{key}={value}") == 0
    warning = capsys.readouterr().err
    assert "100.0% of the hits are unused" in warning
    assert f"collapse at {stage}" in warning
    assert key in warning


@pytest.mark.parametrize(
    "option", ["--threads=0", "--frames=5", "--frames=9:2", "--frames=-1:", "--max-memory=lots", "--max-memory=-1G"]
)
def test_nonsense_options_are_usage_errors(option, capsys):
    with pytest.raises(SystemExit) as stop:
        run("in.root", "-o", "out.root", option)
    assert stop.value.code == 2
    assert option.partition("=")[0] + ":" in capsys.readouterr().err


def test_zlib_input_goes_through_libdeflate(out, monkeypatch):
    sizes, real = [], deflate.zlib_decompress
    monkeypatch.setattr(deflate, "zlib_decompress", lambda data, size: sizes.append(size) or real(data, size))
    assert run(SAMPLE, "-o", out / "t.root", "--frames", ":1") == 0
    assert sizes


def test_a_corrupt_basket_midway_leaves_no_output(hits, out, capsys):
    write_hits(hits, sample_hits(0, 12), sample_hits(12, 24))
    with uproot.open(hits) as file:
        place = int(file["hits"]["y"].member("fBasketSeek")[1]) + 1000
    data = bytearray(hits.read_bytes())
    data[place] ^= 0xFF
    hits.write_bytes(data)
    assert run(hits, "-o", out / "t.root", "--on-bad-frame", "skip") == 2
    assert "branch 'y', in entries 12 to 23, is corrupt" in capsys.readouterr().err
    assert names(out) == []


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "tracker.cli" in loaded
    assert not loaded & {"numpy", "uproot", "awkward", "msgspec", "tqdm", "dask"}


def test_a_terminal_gets_a_progress_bar(out):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([*COMMAND, SAMPLE, "-o", out / "t.root"], stderr=terminal, check=True, timeout=PATIENCE)
    assert b"0/62" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
