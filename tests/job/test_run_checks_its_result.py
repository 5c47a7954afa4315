import json
import re
import sys

import awkward as ak
import numpy as np
import pytest
from job_support import SAMPLE, rows, run, sample_hits, write_hits

import tracker


def simulated(preset="its2", overrides=None, **options):
    hits = tracker.simulate(tracker.load_config(preset, overrides), **({"frames": 20, "seed": 1} | options)).hits
    return {name: hits[name] for name in ("x", "y", "z", "layer")}


@pytest.fixture
def warnings_of(tmp_path, capsys):
    def warnings_of(hits, *words):
        path = hits if hits is SAMPLE else write_hits(tmp_path / "h.root", *hits)
        assert run(path, "-o", tmp_path / "t.root", "--overwrite", "--summary", tmp_path / "s.json", *words) == 0
        lines = capsys.readouterr().err.splitlines()
        assert all(line.startswith(f"tracker: warning: {path}: ") for line in lines)
        recorded = json.loads((tmp_path / "s.json").read_text())["outputs"][0]["warning"] or ""
        assert [f"tracker: warning: {line}" for line in recorded.splitlines()] == lines
        return lines

    return warnings_of


@pytest.mark.parametrize("words", ["", "--frames 3:4", "--frames 60:61", "--config its2-fast", "--set field.bz=0.5"])
def test_a_good_run_is_quiet(warnings_of, words):
    assert warnings_of(SAMPLE, *words.split()) == []


@pytest.mark.parametrize("beam", [{"beam.x": -0.3, "beam.y": 0.05}, {"beam.dx_dz": 0.0125}, {"beam.dy_dz": -0.005}])
def test_a_wrongly_stated_beam_is_measured_and_the_advice_ends_the_warning(warnings_of, beam):
    hits = [simulated(overrides=beam)]
    (warning,) = warnings_of(hits, *(f"--set={key}=0" for key in beam))
    advice = dict(re.findall(r"--set (\S+)=([-\d.e]+)", warning))
    for key, value in beam.items():
        assert float(advice[key]) == pytest.approx(value, rel=0.1)
    assert warnings_of(hits, *(f"--set={key}={value}" for key, value in advice.items())) == []


@pytest.mark.slow
def test_a_beam_that_moves_after_the_sample_is_seen(warnings_of, monkeypatch):
    monkeypatch.setattr("tracker.conditions._sample._ENOUGH_HITS", 4000)
    hits = [simulated(frames=40), simulated(overrides={"beam.y": 0.2}, frames=15)]
    (warning,) = warnings_of(hits)
    first, y = re.search(r"--frames (\d+):.*beam.y=([\d.]+)", warning).groups()
    assert warnings_of(hits, "--frames", "40:", "--set", "beam.y=0.2") == []
    assert (int(first), float(y)) == (pytest.approx(40, abs=6), pytest.approx(0.2, abs=0.02))


def test_a_spot_that_is_longer_than_the_config_says_is_seen(warnings_of):
    assert any("contradict beam.sigma_z = 1.5" in line for line in warnings_of(SAMPLE, "--set", "beam.sigma_z=1.5"))


@pytest.mark.parametrize(("bz", "word"), [(2, "strong"), (1, "strong"), (0.2, "weak"), (-0.05, "weak")])
@pytest.mark.slow
def test_a_field_that_cannot_be_right_is_named(warnings_of, bz, word):
    (warning,) = warnings_of([sample_hits(0, 30)], "--set", f"field.bz={bz}")
    assert f"field.bz = {bz} T looks too {word}" in warning


def test_a_field_other_than_the_recorded_one_is_named(warnings_of):
    (warning,) = warnings_of(SAMPLE, "--frames", ":5", "--set", "field.bz=-0.5")
    assert "records a field of +0.5 T, but is reconstructed with -0.5 T" in warning


def test_events_that_are_mostly_noise_with_inexact_material_are_quiet(warnings_of):
    hits = simulated(overrides={"layers.*.material": 0.0085}, noise=400, frames=8)
    assert warnings_of([hits], "--set", "layers.*.material=0.005") == []


@pytest.mark.slow
def test_a_resumed_run_repeats_its_warnings(tmp_path, capsys):
    path, said = write_hits(tmp_path / "h.root", sample_hits(0, 30)), []
    for status in ("done", "up_to_date"):
        assert run(path, "-o", f"{tmp_path}/out/", "--set", "field.bz=2", "--summary", tmp_path / "s.json") == 0
        (output,) = json.loads((tmp_path / "s.json").read_text())["outputs"]
        said.append((capsys.readouterr().err, output["warning"], output["conditions"]))
        assert output["status"] == status
    assert said[0] == said[1] and "looks too strong" in said[0][0]


@pytest.mark.parametrize("words", ["", "--frames 50:"])
def test_later_frames_in_another_unit_are_named(warnings_of, words):
    later = sample_hits(57, 60)
    later |= {axis: later[axis] * np.float32(10) for axis in "xyz"}
    (warning,) = warnings_of([sample_hits(0, 57), later], *words.split())
    count = ak.count(later["x"])
    assert f"{count:,} of the {count:,} hits of 3 frames, from frame 57 on, are off their layer" in warning
    assert "input.unit" in warning


def test_a_config_for_a_part_of_the_detector_is_quiet(warnings_of):
    hits = sample_hits(0, 30)
    beyond = {name: column * np.float32(3) if name in "xy" else column for name, column in hits.items()}
    both = {name: ak.concatenate([hits[name], beyond[name][:, ::2]], axis=1) for name in hits}
    assert warnings_of([both]) == []


def test_a_collision_far_along_the_beam_is_found_or_its_frame_is_named(warnings_of, tmp_path, monkeypatch):
    near = simulated("generic", {"beam.sigma_z": 3.0}, frames=3, pileup=5)
    far = simulated("generic", {"beam.z": 42.0, "beam.sigma_z": 0.001}, frames=3, multiplicity=200, seed=2)
    both = {name: ak.concatenate([near[name][1:2, :300], far[name][1:2]], axis=1) for name in near}
    assert warnings_of([near], "--config", "generic") == []
    assert warnings_of([near, both], "--config", "generic") == []
    assert min(abs(z - 42) for z in rows(tmp_path / "t.root")["vertices"]["z"]) < 0.01
    monkeypatch.setattr("tracker.conditions._sample._MOST_HITS", 100)
    (warning,) = warnings_of([near, both], "--config", "generic")
    assert "of the hits of 1 frame, from frame 3 on, are on tracks" in warning and "beam.sigma_z" in warning


@pytest.mark.filterwarnings("default")
def test_a_python_warning_is_one_line(hits, out, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    cuts = tmp_path / "wary.py"
    cuts.write_text("import warnings\ndef keep(rows):\n warnings.warn('so\\n far')\n return rows['curvature'] < 9\n")
    assert run(hits, "-o", out / "t.root", "--filter", f"tracklets={cuts}:keep", "--threads", "1") == 0
    assert capsys.readouterr().err == "tracker: warning: so far\n"
