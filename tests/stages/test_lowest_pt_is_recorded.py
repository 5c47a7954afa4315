"""`frames.pt_min` is the lowest pT that was searched for in each frame."""

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker import stages

# With so low an occupancy, a few thousand hits make a busy frame. The second pass sees fewer hits, and so goes lower.
PASSES = [{"name": name, "pt_min": pt, "min_hits": 6, "occupancy": 1e-3} for name, pt in [("a", 0.13), ("b", 0.11)]]
LOWEST = np.float32(0.11)
QUIET, BUSY, EMPTY = range(3)


def config_with(**changes):
    return tracker.load_config("its2", {"passes": PASSES, **changes})


@pytest.fixture(scope="module")
def busy(its2):
    return tracker.simulate(its2, 1, 1, multiplicity=1200, pt=(0.1, 0.6), eta=(-0.8, 0.8), noise=0)


@pytest.fixture(scope="module")
def hits(its2, busy):
    quiet = tracker.simulate(its2, 1, 2, multiplicity=5, noise=0).hits
    return ak.concatenate([quiet, busy.hits, quiet[:, :0]])


@pytest.fixture(scope="module")
def result(hits):
    return tracker.reconstruct(hits, config_with(), backend="cpu")


def test_tracks_are_found_above_it_and_not_far_below(hits, busy, result):
    pt_min = result.frames.pt_min.to_numpy()
    assert pt_min.dtype == np.float32 and pt_min[QUIET] == pt_min[EMPTY] == LOWEST and pt_min[BUSY] > 1.5 * LOWEST
    owners = ak.flatten(hits.particle_id).to_numpy()[result.tracks.hit_index[result.tracks.frame == BUSY][:, 0]]
    is_found = np.isin(np.arange(len(busy.particles)), owners)
    ratio = np.hypot(busy.particles.px, busy.particles.py).to_numpy() / pt_min[BUSY]
    assert is_found[(ratio > 1.05) & (ratio < 1.3)].mean() > 0.8
    assert is_found[ratio < 0.85].mean() < 0.05


@pytest.mark.parametrize("preset", ["its2", "its2-fast"])
def test_without_a_limit_it_is_the_config_s_own(hits, preset):
    config = tracker.load_config(preset)
    pt_min = tracker.reconstruct(hits[EMPTY:], config).frames.pt_min
    assert pt_min.tolist() == [np.float32(min(settings.pt_min for settings in config.passes))]


def test_slices_have_the_limits_of_their_frame(hits, result):
    sliced = tracker.reconstruct(hits, config_with(**{"limits.unsliced_hits": 5000}))
    assert sliced.frames.pt_min.tolist() == pytest.approx(result.frames.pt_min.tolist(), rel=0.02)


def test_a_continuous_readout_has_the_limits_of_each_pair(hits, result):
    pt_min = tracker.reconstruct(hits, config_with(**{"readout.continuous": True})).frames.pt_min
    assert pt_min[BUSY] == result.frames.pt_min[BUSY] == pytest.approx(pt_min[QUIET], rel=0.05)
    assert pt_min[EMPTY] == LOWEST


def test_nothing_is_searched_for_in_a_skipped_frame(hits):
    skipped = tracker.reconstruct(hits, config_with(**{"limits.hits": 1000}), on_bad_frame="skip")
    assert skipped.frames.pt_min.tolist() == [LOWEST, np.inf, LOWEST]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_stage_fit_gives_the_same(hits, result, backend):
    config, found = config_with(), []
    for settings in config.passes:
        found.append(stages.select(hits, config, pass_=settings.name, used=found, backend="cpu"))
    for arguments in ({"tracks": found}, {"tracks": ak.concatenate(found), "frames_per_batch": 1}, {"mass": 0.5}):
        fitted = stages.fit(hits, config, backend=backend, **arguments)
        assert fitted.frames.pt_min.tolist() == result.frames.pt_min.tolist()
