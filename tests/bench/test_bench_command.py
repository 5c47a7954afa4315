import itertools
import json

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker.bench._workload import first_chunks, fullest_batch, hit_count
from tracker.cli import main
from tracker.pipeline._engine import Engine
from tracker.runtime._card import current_card


@pytest.fixture(scope="module")
def hits_file(its2, tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "hits.root"
    tracker.simulate(its2, frames=6, seed=1, multiplicity=20).write(path)
    return path


def bench(path, *words):
    return main(["bench", str(path), "--backend", "cpu", "--repeats", "2", *map(str, words)])


def test_it_prints_a_table_and_writes_figures_and_a_plot(hits_file, tmp_path, capsys):
    assert bench(hits_file, "--frames-per-batch", 2, "--json", tmp_path / "b.json", "--plot", tmp_path / "b.png") == 0
    text, figures = capsys.readouterr().out, json.loads((tmp_path / "b.json").read_text())
    assert "agree bit for bit" in text
    assert figures["hardware"] in text
    assert (figures["identical"], figures["differing_columns"], figures["frames"]) == (True, [], 6)
    serial, overlap = figures["schedules"]["serial"], figures["schedules"]["overlap"]
    keys = {"seconds", "hits_per_second", "launch_seconds_per_step", "hidden_copy_share", "stage_seconds"}
    assert set(serial) == set(overlap) == keys
    assert min(own["launch_seconds_per_step"]["low"] for own in (serial, overlap)) > 0
    assert {"copy", "tracklets", "cells", "fit"} <= set(serial["stage_seconds"])
    assert overlap["hits_per_second"]["high"] == pytest.approx(figures["hits"] / min(overlap["seconds"]))
    ratios = np.divide(serial["seconds"], overlap["seconds"])
    assert figures["speed_up"] == pytest.approx({"median": ratios.mean(), "low": min(ratios), "high": max(ratios)})
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_a_slowed_bus_copies_one_layer_at_a_time_and_says_so(hits_file, its2, tmp_path, capsys):
    outputs = ["--trace", tmp_path / "t.json", "--json", tmp_path / "b.json"]
    assert bench(hits_file, "--copy-rate", "20MB/s", "--frames-per-batch", 3, *outputs) == 0
    assert "SLOWED to 20 MB/s" in capsys.readouterr().out
    assert json.loads((tmp_path / "b.json").read_text())["copy_rate"] == 20e6
    steps = [event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {"tracklets", "cells"} <= {step["name"].split()[0] for step in steps}
    copies = sorted((step for step in steps if step["name"].startswith("copy L")), key=lambda step: step["ts"])
    assert sorted(step["name"] for step in copies) == sorted(f"copy L{layer}" for layer in [*range(7)] * 2)
    assert all(step["tid"] == int(step["name"][-1]) + 1 for step in copies)
    assert all(first["ts"] + first["dur"] <= second["ts"] + 0.01 for first, second in itertools.pairwise(copies))
    hits = len(ak.flatten(tracker.read_hits(hits_file, its2).x))
    assert sum(step["dur"] for step in copies) >= 20 * hits / 20  # bytes of a hit, and bytes a microsecond


@pytest.mark.parametrize("words", [["--copy-rate", "0"], ["--copy-rate", "fast"], ["--copy-rate", "1GB", "--graph"]])
def test_a_copy_rate_that_makes_no_sense_is_refused(hits_file, capsys, words):
    with pytest.raises(SystemExit):
        bench(hits_file, *words)
    assert "--copy-rate" in capsys.readouterr().err


def test_one_changed_bit_in_one_schedule_gives_exit_code_1(hits_file, monkeypatch, capsys, tmp_path):
    process = Engine.process

    def faulty(engine, chunks):
        for output in process(engine, chunks):
            output.tracks["pt"].view(np.int32)[0] ^= len(engine.dispatcher.workspaces) > 1
            yield output

    monkeypatch.setattr(Engine, "process", faulty)
    assert bench(hits_file, "--json", tmp_path / "b.json") == 1
    assert "DIFFER, in tracks.pt." in capsys.readouterr().out
    assert json.loads((tmp_path / "b.json").read_text())["identical"] is False


def test_bad_requests_are_explained_and_leave_no_file(hits_file, its2, tmp_path, capsys):
    empty = tmp_path / "empty.root"
    tracker.simulate(its2, frames=2, multiplicity=0, noise=0).write(empty)
    for path, words, cause in [
        (empty, ["--json", tmp_path / "b.json"], "no hits"),
        (hits_file, ["--plot", tmp_path / "b.txt"], ".png"),
        (hits_file, ["--json", hits_file, "--overwrite"], "also an input"),
    ]:
        assert bench(path, *words) == 2
        assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [empty]


def test_a_workload_is_made_of_whole_frames(few_frames):
    sizes = np.diff(few_frames.offsets)
    assert hit_count(first_chunks([few_frames] * 9, sizes.sum() + sizes[0] + 1)) == sizes.sum() + sizes[0]
    assert hit_count(first_chunks([few_frames], 1)) == sizes[0]
    assert fullest_batch([few_frames], 1, None).ids.tolist() == [sizes.argmax()]
    assert hit_count([fullest_batch([few_frames], 1, 2)]) == sizes.reshape(-1, 2).sum(1).max()


@pytest.mark.gpu
def test_it_runs_on_the_cuda_back_end(tmp_path, capsys):
    config = tmp_path / "short.toml"
    config.write_text('extends = "its2"\npasses = [{name = "only", pt_min = 0.2, min_hits = 7}]\n')
    tracker.simulate(tracker.load_config(config), frames=2, multiplicity=8).write(tmp_path / "hits.root")
    assert bench(tmp_path / "hits.root", "--config", config, "--backend", "cuda", "--graph") == 0
    assert current_card().name in capsys.readouterr().out
    assert bench(tmp_path / "hits.root", "--config", config, "--backend", "cuda", "--copy-rate", "1GB") == 0
