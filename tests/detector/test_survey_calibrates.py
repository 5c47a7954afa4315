"""Errors, material and inefficiency, measured from the true tracks of a simulation."""

import numpy as np
import pytest
from detector_layouts import example, flat
from msgspec.structs import replace

import tracker
from tracker.conditions import Likelihood, TrackHits
from tracker.data import Frames
from tracker.survey._calibrate import calibrate, measure_inefficiency


def true_tracks(config, wrong_hits=0.0):
    hits = flat(tracker.simulate(config, 200, noise=0).hits)
    plane, counts = hits["x"] + 1j * hits["y"], np.bincount(hits["particle_id"])
    rows = np.lexsort([np.abs(plane), hits["particle_id"]])
    rows = rows[counts[hits["particle_id"][rows]] >= 4]
    rng = np.random.default_rng(0)
    turn = np.exp(1j * (rng.random(len(rows)) < wrong_hits) * rng.normal(0, 0.03, len(rows)))
    plane[rows] *= turn
    frames = Frames("hits", np.zeros(1), np.array([0, len(plane)]), plane.real, plane.imag, hits["z"], hits["layer"])
    return TrackHits.of(frames, rows, counts[counts >= 4], config.layers)


@pytest.mark.parametrize(("start", "wrong_hits"), [(20, 0.0), (0.3, 0.0), (20, 0.003)])
def test_resolution_and_material_are_recovered_from_a_poor_start(start, wrong_hits):
    config = example("barrel_and_discs", {"layers.*.resolution": [0.004, 0.02], "layers.3.resolution": [0.01, 0.2]})
    guess = [replace(layer, resolution=(0.004 * start, 0.02 * start), material=0.03) for layer in config.layers]
    found = calibrate(Likelihood.of(replace(config, layers=tuple(guess)), true_tracks(config, wrong_hits)))
    for number in (1, 2, 3):
        assert found[number].resolution == pytest.approx(config.layers[number].resolution, rel=0.3)
    for number in (2, 3, 7, 10):
        assert found[number].material == pytest.approx(config.layers[number].material, rel=0.4)


def test_material_scales_with_the_square_of_the_field_that_is_assumed():
    config = example("forward_telescope")
    tracks = true_tracks(config)
    assumed = (example("forward_telescope", {"field.bz": bz}) for bz in (1.0, 2.0))
    right, doubled = (calibrate(Likelihood.of(own, tracks))[3].material for own in assumed)
    assert right == pytest.approx(0.012, rel=0.25)
    assert doubled / right == pytest.approx(4, rel=0.15)


def test_holes_give_the_inefficiency():
    config = tracker.load_config("its2", {"layers.*.inefficiency": 0.03, "layers.4.inefficiency": 0.25})
    found = [layer.inefficiency for layer in measure_inefficiency(config.layers, true_tracks(config))]
    assert found[1:6] == pytest.approx([0.03, 0.03, 0.03, 0.25, 0.03], abs=0.015)
