"""The same answers from a `Result` and from a tracks file; the layers of a track; the manual."""

import re
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from analysis_support import array, fitted, width

import tracker
from tracker import analysis
from tracker.cli import main

ROOT = Path(__file__).parents[2]
FUNCTIONS = [
    analysis.momenta,
    analysis.nearest_vertex,
    analysis.impact_parameters,
    analysis.v0s,
    lambda result: analysis.state_at(result, r=20),
    lambda result: analysis.state_at(result, z=20),
]


@pytest.fixture(scope="module")
def run(its2, tmp_path_factory):
    """Two inputs in one tracks file, and the same from memory."""
    folder = tmp_path_factory.mktemp("analysis")
    simulations = [tracker.simulate(its2, 3, seed, v0s=20, inefficiency=0.05) for seed in (1, 2)]
    paths = [str(folder / f"{name}.root") for name in ("a", "b", "tracks")]
    for simulation, path in zip(simulations, paths, strict=False):
        simulation.write(path)
    assert main(["run", *paths[:2], "-o", paths[2], "--threads", "1"]) == 0
    hits = ak.concatenate([simulation.hits for simulation in simulations])
    return tracker.reconstruct(hits, its2, threads=1), hits, paths


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_file_gives_what_its_result_does_and_no_tracks_give_nothing(run, function):
    result, _, paths = run
    assert function(paths[2]).to_list() == function(result).to_list() != []
    assert function(replace(result, tracks=result.tracks[:0])).to_list() == []


def test_blocks_change_nothing(run, monkeypatch):
    whole = [function(run[0]).to_list() for function in FUNCTIONS]
    monkeypatch.setattr("tracker.analysis._tracks._TRACKS_PER_BLOCK", 170)
    monkeypatch.setattr("tracker.analysis._meeting_pairs._PAIRS_PER_BLOCK", 70)
    assert [function(run[0]).to_list() for function in FUNCTIONS] == whole


def test_the_layers_are_those_of_the_hits(run):
    result, hits, paths = run
    layer = ak.to_numpy(ak.flatten(hits.layer))
    expected = [[number in layer[own] for number in range(7)] for own in result.tracks.hit_index.to_list()]
    assert 0.8 < np.mean(expected) < 0.98
    for arguments in ((result, hits), (result, paths[:2]), (paths[2],)):
        assert analysis.layers_hit(*arguments).to_list() == expected
    assert analysis.layers_hit(replace(result, tracks=result.tracks[::-2]), hits).to_list() == expected[::-2]
    for others in (paths[0], paths[1::-1], hits[1:]):
        with pytest.raises(tracker.TrackerError, match="not the hits that were reconstructed"):
            analysis.layers_hit(result, others)


def test_the_file_of_an_older_release_or_another_program_will_do(its2, tmp_path):
    stored = ROOT / "tests" / "fixtures" / "release_0_1_0" / "tracks.root"
    result = analysis.read_result(stored)
    assert width(array(analysis.impact_parameters(stored).dca_xy)) < 0.01
    with uproot.recreate(tmp_path / "other.root") as file:
        file["tracks"] = result.tracks[["frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "cov"]]
    with pytest.raises(tracker.TrackerError, match="records no config"):
        analysis.momenta(tmp_path / "other.root")
    other = analysis.read_result(tmp_path / "other.root", result.config)
    assert analysis.state_at(other, r=10).to_list() == analysis.state_at(result, r=10).to_list()
    assert ak.all(ak.is_none(analysis.nearest_vertex(other)))


def test_impact_parameters_of_fitted_tracks_have_unit_pulls():
    config = tracker.load_config("generic", {"beam.x": 0.6, "beam.y": -0.3})
    simulation = tracker.simulate(config, 8, multiplicity=200, pdg=211, pt=(0.4, 5), eta=(-2, 2))
    passing = analysis.impact_parameters(fitted(config, simulation)[0])
    assert width(array(passing.dca_xy / passing.dca_xy_error)) == pytest.approx(1, abs=0.1)
    assert width(array(passing.dca_z / passing.dca_z_error)) == pytest.approx(1, abs=0.1)


def test_the_manual_runs_and_names_every_function(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / "docs" / "analysis.md").read_text(), {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(block, names)
    assert [name for name in [*analysis.__all__, *names["decays"].fields] if f"`{name}" not in text] == []
