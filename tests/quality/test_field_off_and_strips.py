"""Straight tracks claim no pT or charge, and a strip is no point."""

import re
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from quality_files import take, write_trees
from quality_truth import in_memory, perfect_result

import tracker
from tracker.quality import display, validate
from tracker.quality.drawing._drawn_frame import gather_frame


@pytest.fixture(scope="module")
def simulation():
    return tracker.simulate(tracker.load_config("its2", {"field.bz": 0}), frames=8, seed=1, pt=(0.7, 1.5))


@pytest.fixture(scope="module")
def straight(simulation):
    result = perfect_result(simulation)
    result["tracks"]["charge"][:], result["tracks"]["pt"][:] = 0, 0.45
    return result


def test_no_figure_or_curve_has_a_measured_pt_or_charge(simulation, straight):
    bent = in_memory(perfect_result(simulation))
    figures = tracker.evaluate(in_memory(straight), simulation, reference=bent)
    assert [figures[key] for key in ("findable_efficiency", "fake", "found_again")] == [1, 0, 1]
    assert figures["dca_xy_resolution_um"] == pytest.approx(30, rel=0.2)
    assert figures["phi_pull_width"] == pytest.approx(1, abs=0.2)
    assert not [key for key in figures if re.search(r"(^|_)pt($|_)|charge|positive", key)]
    labels = {text for curve in figures.curves.values() for text in (curve.plot.label, curve.plot.variable.label)}
    assert [label for label in labels if "p_" in label] == ["true $p_\\mathrm{T}$ (GeV)"]


def test_a_choice_of_pt_takes_true_particles_and_leaves_the_tracks(simulation, straight):
    figures = tracker.evaluate(in_memory(straight), simulation, pt=(1, 2))
    assert figures["primary_particles"] < 0.7 * figures["tracks"] == 0.7 * len(straight["tracks"]["pt"])


def test_display_draws_lines_without_a_scale_of_pt(simulation, straight):
    drawn = gather_frame(simulation, in_memory(straight), 0, None, 0)
    steps = np.diff(drawn.curves)
    directions = steps / np.linalg.norm(steps, axis=0)
    np.testing.assert_allclose(directions[..., 0], directions[..., -1], atol=1e-6)
    assert len(display(simulation, in_memory(straight)).axes) == 4
    with pytest.raises(tracker.TrackerError, match="has no measured pT"):
        display(simulation, in_memory(straight), pt_min=1)


def test_validate_names_a_lost_track_without_its_pt(straight, tmp_path):
    fewer = write_trees(tmp_path / "a.root", {"tracks": take(straight["tracks"], range(1, 10))})
    report = str(
        validate(fewer, write_trees(tmp_path / "b.root", {"tracks": take(straight["tracks"], range(10))}), 0.01)
    )
    assert "lost: frame 0, track 0 (eta " in report


def test_stereo_faces_count_as_one_layer_and_tracks_end_on_their_strips():
    config = tracker.load_config(Path(__file__).parents[2] / "docs/examples/strips.toml")
    simulation = tracker.simulate(config, frames=1, seed=1, multiplicity=60, pt=(3, 5), eta=(1.7, 2), inefficiency=0)
    result = perfect_result(simulation, smearing=0)
    figures = tracker.evaluate(in_memory(result), simulation, matches=True)
    layer, z = (np.asarray(ak.flatten(simulation.hits[name])) for name in ("layer", "z"))
    lists = result["tracks"]["hit_index"]
    assert figures.matches.tracks.layers.to_list() == [len(set(layer[hits])) for hits in lists] != [*map(len, lists)]
    assert [figures[key] for key in ("primary_efficiency", "layer_completeness", "fake")] == [1, 1, 0]
    drawn = gather_frame(simulation, in_memory(result), 0, None, 0)
    assert np.median(np.abs(drawn.curves[2, :, -1] - [z[hits].max() for hits in lists])) < 0.01
    is_strip = np.array([own.strips is not None for own in config.layers])[layer]
    assert drawn.half_strips.any(axis=0).tolist() == is_strip.tolist()
