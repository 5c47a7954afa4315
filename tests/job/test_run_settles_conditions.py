"""`tracker run` assumes no field, and measures the same beam however the work is split."""

import json

import pytest
from job_support import SAMPLE, joined_rows, read_whole, rows, run, sample_hits, write_hits

import tracker
from tracker.cli import main

COLUMNS = ("x", "y", "z", "layer")


def simulated(overrides, frames=30, **options):
    return tracker.simulate(tracker.load_config("its2", overrides), frames, **({"multiplicity": 20} | options))


def foreign(path, overrides, **options):
    hits = simulated(overrides, **options).hits
    return write_hits(path, {name: hits[name] for name in COLUMNS})


@pytest.fixture
def short_sample(monkeypatch):
    """The sample is then the first 16 frames."""
    monkeypatch.setattr("tracker.conditions._sample._ENOUGH_HITS", 1000)


def test_a_file_without_a_field_is_refused_until_it_is_given_one(tmp_path, capsys):
    command = ["run", str(write_hits(tmp_path / "h.root", sample_hits(0, 3))), "-o", str(tmp_path / "t.root")]
    assert main([*command, "--backend", "cpu"]) == 2 and not (tmp_path / "t.root").exists()
    assert "--config its2" in capsys.readouterr().err
    assert main([*command, "--backend", "cpu", "--set", "field.bz=-0.5"]) == 0
    assert "Bz = -0.5 T (stated)" in capsys.readouterr().out


def test_each_file_runs_with_the_config_that_it_records(tmp_path, capsys):
    paths = [tmp_path / "a.root", tmp_path / "b.root"]
    for path, bz in zip(paths, (0.75, -0.5), strict=True):
        simulated({"field.bz": bz}, frames=3).write(path)
    command = ["run", *map(str, paths), "--backend", "cpu", "-o"]
    assert main([*command, f"{tmp_path}/out/"]) == 0
    assert "Bz = +0.75 T (file)" in (said := capsys.readouterr().out) and "Bz = -0.5 T (file)" in said
    assert [read_whole(tmp_path / "out" / path.name).provenance["config"]["field"]["bz"] for path in paths] == [
        0.75,
        -0.5,
    ]
    assert main([*command, str(tmp_path / "both.root")]) == 2
    assert "b.root: records another config than" in capsys.readouterr().err


def test_the_measured_values_do_not_depend_on_how_the_work_is_split(tmp_path, short_sample, capsys):
    path = foreign(tmp_path / "h.root", {"beam.x": 0.04}, continuous=True)
    assert run(path, "-o", tmp_path / "whole.root", "--summary", tmp_path / "s.json") == 0
    said = capsys.readouterr()
    assert not said.err and "continuous (measured)" in said.out and " cm (measured); y = 0 cm, " in said.out
    provenance = read_whole(tmp_path / "whole.root").provenance
    true = simulated({"beam.x": 0.04}, continuous=True).collisions.x[:16].to_numpy().mean()
    assert provenance["conditions"]["beam.x"] == {"value": pytest.approx(true, abs=0.001), "origin": "measured"}
    assert provenance["config"]["beam"]["x"] == provenance["conditions"]["beam.x"]["value"]
    assert json.loads((tmp_path / "s.json").read_text())["outputs"][0]["conditions"] == [provenance["conditions"]]

    parts = {"a": ["--frames", ":7", "--threads", 1], "b": ["--frames", "7:", "--frames-per-batch", 2]}
    for name, options in parts.items():
        assert run(path, "-o", tmp_path / f"{name}.root", *options) == 0
        assert read_whole(tmp_path / f"{name}.root").provenance["config"] == provenance["config"]
    assert joined_rows([tmp_path / "a.root", tmp_path / "b.root"]) == rows(tmp_path / "whole.root")

    config = tracker.load_config("its2")
    result = tracker.reconstruct(tracker.read_hits(path, config), config, backend="cpu")
    assert tracker.analysis.read_result(tmp_path / "whole.root").config.origins == result.config.origins
    assert result.tracks.tolist() == read_whole(tmp_path / "whole.root").tracks.tolist()


@pytest.mark.parametrize("output", ["joined.root", "out/"])
def test_each_input_gets_its_own_beam_here_and_on_a_cluster(tmp_path, output):
    distributed = pytest.importorskip("distributed")
    paths = [foreign(tmp_path / f"{n}.root", {"beam.y": y}, frames=10) for n, y in enumerate((0, 0.05, 0))]
    for folder in ("here", "there"):
        (tmp_path / folder).mkdir()
    assert run(*paths, "-o", f"{tmp_path}/here/{output}") == 0
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster:
        assert run(*paths, "-o", f"{tmp_path}/there/{output}", "--scheduler", cluster.scheduler_address) == 0
    here, there = (sorted((tmp_path / folder).rglob("*.root")) for folder in ("here", "there"))
    assert list(map(rows, here)) == list(map(rows, there))
    inputs = [own["conditions"]["beam.y"] for path in there for own in read_whole(path).provenance["inputs"]]
    assert [own["origin"] for own in inputs] == ["preset", "measured", "preset"]
    assert inputs[1]["value"] == pytest.approx(0.05, abs=0.004)


def test_a_measured_output_resumes_unless_the_value_is_then_stated(tmp_path, capsys):
    command = [foreign(tmp_path / "h.root", {"beam.x": 0.05}, frames=10), "-o", f"{tmp_path}/out/"]
    assert run(*command) == 0 and run(*command) == 0
    assert "up to date" in (said := capsys.readouterr().out) and said.count("(measured)") == 2
    assert run(*command, "--set", "beam.x=0") == 2
    assert "whether beam.x is stated" in capsys.readouterr().err


def test_the_summary_says_when_busy_frames_were_not_searched_to_the_lowest_pt(tmp_path, capsys):
    assert run(SAMPLE, "-o", tmp_path / "t.root", "--frames", ":5") == 0
    assert "pt_min" not in capsys.readouterr().out
    busy = ["--frames", "60:", "--set", "passes.*.occupancy=0.02", "--summary", tmp_path / "s.json"]
    assert run(SAMPLE, "-o", tmp_path / "busy.root", *busy) == 0
    highest = max(rows(tmp_path / "busy.root")["frames"]["pt_min"])
    assert f"in 2 busy frames the search stopped as high as {highest:.3g} GeV" in capsys.readouterr().out
    assert json.loads((tmp_path / "s.json").read_text())["outputs"][0]["busy"]["frames"] == 2
