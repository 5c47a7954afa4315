"""The line and the width of the beam, from made-up tracks whose truth is exact."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from msgspec.structs import replace

import tracker
from tracker.conditions import MeasuredBeam, beam_corrections, fit_length, fit_spot
from tracker.conditions._sample import EveryNth
from tracker.config import Beam

TRUE = Beam(0.1, -0.2, z=3, dx_dz=0.01, dy_dz=-0.004)
ROUGH = Beam(0.09, -0.19, z=3, dx_dz=0.008, dy_dz=-0.002, sigma_xy=0.03)
ITS2 = tracker.load_config("its2")


def tracks_from(beam, random, collisions=40, each=10, claimed=0.004):
    """They are straight, and scatter by 40 um. One in ten is an outlier."""
    count, z = collisions * each, random.normal(beam.z, beam.sigma_z, collisions)
    phi, vertex = random.uniform(-np.pi, np.pi, count), np.arange(count) // each
    x, y = np.array(beam.at(z)) + random.normal(0, beam.sigma_xy, (2, collisions))
    error = random.normal(0, np.where(random.random(count) < 0.1, 0.3, 0.004))
    dca, z0 = y[vertex] * np.cos(phi) - x[vertex] * np.sin(phi) + error, random.normal(z[vertex], 0.004)
    stiff = {"pt": np.full(count, 1e3), "charge": np.ones(count), "cov": np.full((count, 15), claimed**2)}
    return {"phi": phi, "dca_xy": dca, "z0": z0, "frame": vertex, "vertex": vertex, **stiff}


def corrections(tracks, beam, start=None):
    spot = fit_spot(tracks, start or beam, 0.5)
    return beam_corrections(MeasuredBeam(spot, fit_length(tracks)), replace(ITS2, beam=beam))


def test_the_fit_resists_outliers_and_has_honest_errors():
    random, pulls = np.random.default_rng(0), []
    for _ in range(100):
        tracks = tracks_from(TRUE, random)
        spot = fit_spot(tracks, ROUGH, 0.5)
        truth = (*TRUE.at(spot.centre), TRUE.dx_dz, TRUE.dy_dz)
        estimates = zip((spot.x, spot.y, spot.dx_dz, spot.dy_dz), truth, strict=True)
        pulls.append([(value - true) / error for (value, error), true in estimates])
        assert not beam_corrections(MeasuredBeam(spot, fit_length(tracks)), replace(ITS2, beam=TRUE))
    assert np.sqrt(np.mean(np.square(pulls).reshape(-1, 2, 2), axis=(0, 2))) == pytest.approx([1, 1], abs=0.15)
    assert fit_spot(tracks_from(TRUE, random) | {"phi": np.zeros(400)}, ROUGH, 0.5) is None


@pytest.mark.parametrize("width", [0.002, 0.01, 0.1])
def test_the_width_is_measured_without_the_errors_of_the_tracks(width):
    tracks = tracks_from(replace(TRUE, sigma_xy=width), np.random.default_rng(2), collisions=1500)
    assert fit_spot(tracks, ROUGH, 0.5).scatter.width == pytest.approx(width, rel=0.08)


def test_tracks_that_scatter_more_than_they_claim_do_not_widen_the_beam():
    assert corrections(tracks_from(TRUE, np.random.default_rng(3), 500, claimed=0.001), TRUE) == {}


@pytest.mark.parametrize("collisions", [1, 2, 3])
def test_a_few_collisions_give_a_position_and_no_tilt(collisions):
    tracks = tracks_from(TRUE, np.random.default_rng(1), collisions, each=1000)
    assert not fit_spot(tracks, TRUE, 0.5).has_tilt
    shifted = replace(TRUE, x=0, y=0)
    assert corrections(tracks, shifted) == pytest.approx({"beam.x": 0.1, "beam.y": -0.2}, abs=0.01)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.integers(0, 9000), min_size=1, max_size=8))
def test_the_checked_rows_do_not_depend_on_the_chunks(sizes):
    rows, whole, chunked = np.arange(sum(sizes)), EveryNth(["frame"], 4000), EveryNth(["frame"], 4000)
    whole.add({"frame": rows}, len(rows))
    for chunk in np.split(rows, np.cumsum(sizes)):
        chunked.add({"frame": chunk}, len(chunk))
    assert np.array_equal(chunked.columns["frame"], whole.columns["frame"])
    assert min(len(rows), 2000) <= len(whole.columns["frame"]) <= 4000
