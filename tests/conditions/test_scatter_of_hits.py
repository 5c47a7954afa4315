"""Hits of modules that are out of place get wider errors, and neither beam nor field is blamed for them."""

import json

import numpy as np
import pytest

import tracker
from tracker.cli import main
from tracker.conditions import measure_scatter
from tracker.config import SCATTER, condition
from tracker.io import frames_from_array
from tracker.pipeline import track_finder

ITS2 = tracker.load_config("its2")


def displaced(size, config=ITS2, frames=25):
    return tracker.simulate(config, frames, multiplicity=20, misalignment=size)


def reconstruct(hits, config):
    return tracker.reconstruct(hits, config, backend="cpu", threads=1)


def scatter_of(simulation, config):
    return measure_scatter(frames_from_array(simulation.hits, config), config, track_finder(1))


@pytest.mark.parametrize("size", [0.002, 0.02])
def test_errors_are_widened_until_tracks_and_pulls_are_right(size):
    simulation = displaced(size)
    with pytest.warns(UserWarning, match="errors are widened .* `tracker align`") as caught:
        result = reconstruct(simulation.hits, ITS2)
    assert len(caught) == 1
    assert [key for key, origin in result.config.origins.items() if origin == "measured"] == [SCATTER]
    assert 0.8 * size < np.median(condition(result.config, SCATTER)) < 1.6 * size
    figures = tracker.evaluate(result, truth=simulation)
    assert figures["findable_efficiency"] > 0.98
    assert 0.75 < figures["dca_xy_pull_width"] < 1.25 and 0.75 < figures["q_over_pt_pull_width"] < 1.25
    assert reconstruct(simulation.hits, result.config).tracks.tolist() == result.tracks.tolist()


def test_a_stated_alignment_stays_and_the_warning_gives_the_measured_one():
    stated = tracker.load_config("its2", {"layers.*.alignment": 0})
    with pytest.warns(UserWarning, match=r"contradict layers.\*.alignment = 0,.*6.alignment=0.00.*tracker align"):
        assert reconstruct(displaced(0.005).hits, stated).config == stated


@pytest.mark.parametrize(
    ("line", "origin"), [("", "preset"), (", alignment = 0.0", "preset"), (", alignment = 0.001", "stated")]
)
def test_a_users_file_states_the_scatter_if_a_layer_has_some(tmp_path, line, origin):
    layer = '{{ shape = "cylinder", r = [{0}, {0}], z = [-9, 9], resolution = [0.001, 0.001], material = 0.01{1} }}'
    layers = ", ".join(layer.format(r, line) for r in (2, 4, 6, 8))
    (tmp_path / "my.toml").write_text(f"field.bz = 1\nlayers = [{layers}]\n")
    assert tracker.load_config(tmp_path / "my.toml").origin_of(SCATTER) == origin


@pytest.mark.parametrize("wrong", [{}, {"field.bz": 1.0}, {"layers.*.material": 0.001}, {"beam.x": 0.03}], ids=str)
def test_nothing_else_is_taken_for_scatter(wrong):
    assert scatter_of(displaced(0), tracker.load_config("its2", wrong)) is None


def test_straight_tracks_show_the_scatter_too():
    off = tracker.load_config("its2", {"field.bz": 0})
    assert scatter_of(displaced(0, off, 10), off) is None
    assert 0.008 < np.median(scatter_of(displaced(0.01, off, 10), off)) < 0.016


def test_run_stores_what_it_has_measured_for_each_input(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("ideal.root", "built.root", "tracks.root", "summary.json")]
    displaced(0).write(paths[0])
    displaced(0.005).write(paths[1])
    assert main(["run", *paths[:2], "-o", paths[2], "--summary", paths[3], "--threads", "1"]) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "built.root" in warning and "`tracker align`" in warning
    ideal, built = json.loads((tmp_path / "summary.json").read_text())["outputs"][0]["conditions"]
    assert (ideal[SCATTER]["origin"], built[SCATTER]["origin"]) == ("preset", "measured")
    stored = [condition(part.config, SCATTER) for part in tracker.analysis.read_result(paths[2]).parts]
    assert stored == [[0] * 7, built[SCATTER]["value"]]
