"""In a continuous readout, decay products get the frame of their collision, even if all their hits are late."""

from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
from same_results import assert_same_result
from test_continuous_readout import assert_consistent, numbered, run_apart

import tracker
from tracker import analysis
from tracker.physics import GEV_PER_TESLA_CM, PION_MASS
from tracker.pipeline import Engine

K0S_MASS, FRAMES, PRIMARIES, DECAYS = 0.4976, 10, 20, 3
# In each frame's collision, this share of the hits is late.
LATE = np.array([0.0, 0.8, 0.0, 0.7, 0.8, 0.7, 0.0, 0.0, 0.8, 0.0])


def directions(rng, count):
    phi = rng.uniform(-np.pi, np.pi, count)
    return np.c_[np.cos(phi), np.sin(phi), rng.uniform(-0.6, 0.6, count)]


def pions(rng, z):
    """Return the origins and momenta of a collision's pions. Their charges alternate, and the decays come last."""
    kaon = rng.uniform(1, 2, (DECAYS, 1)) * directions(rng, DECAYS)
    # The pions leave at right angles to the kaon's flight, in its own frame.
    kick = np.cross(kaon, rng.normal(size=(DECAYS, 3)))
    kick *= np.sqrt(K0S_MASS**2 / 4 - PION_MASS**2) / np.linalg.norm(kick, axis=1, keepdims=True)
    daughters = np.stack([kaon / 2 + kick, kaon / 2 - kick], axis=1).reshape(-1, 3)
    origins = np.array([0, 0, z]) + np.r_[np.zeros((PRIMARIES, 3)), np.repeat(0.9 * kaon, 2, axis=0)]
    return origins, np.r_[rng.uniform(0.5, 2, (PRIMARIES, 1)) * directions(rng, PRIMARIES), daughters]


def crossings(config, origins, momenta):
    """Return the columns of the hits of exact helices, with a row for each pion and a column for each layer."""
    start, transverse = (own[:, :1] + 1j * own[:, 1:2] for own in (origins, momenta))
    k = -np.resize([1, -1], start.shape) * GEV_PER_TESLA_CM * config.field.bz / abs(transverse)
    path = radius = np.array([layer.position for layer in config.layers])
    for _ in range(20):
        point = start + transverse / abs(transverse) * np.expm1(1j * k * path) / (1j * k)
        z, path = origins[:, 2:] + path * momenta[:, 2:] / abs(transverse), path + radius - abs(point)
    return {"x": point.real, "y": point.imag, "z": z, "layer": np.broadcast_to(np.arange(len(radius)), z.shape)}


def framed(columns, frame):
    order, counts = np.argsort(frame, axis=None, kind="stable"), np.bincount(frame.ravel(), minlength=FRAMES)
    return numbered(ak.Array({name: ak.unflatten(own.ravel()[order], counts) for name, own in columns.items()}))


@pytest.fixture(scope="module")
def config():
    return tracker.load_config("its2", {"readout.continuous": True})


@pytest.fixture(scope="module")
def prompt_and_late(config):
    """In a late collision, one pion of the first decay and both of the second have all their hits in the next frame."""
    rng = np.random.default_rng(0)
    collisions = [crossings(config, *pions(rng, z)) for z in np.resize([-4.0, 0.0, 4.0], FRAMES)]
    columns = {name: np.array([own[name] for own in collisions]) for name in collisions[0]}
    is_late = rng.random(columns["x"].shape) < LATE[:, None, None]
    is_late[LATE > 0, PRIMARIES + 1 : PRIMARIES + 4] = True
    frame = np.broadcast_to(np.arange(FRAMES)[:, None, None], is_late.shape)
    return framed(columns, frame), framed(columns, frame + is_late)


def test_the_decays_are_those_without_late_hits(config, its2, prompt_and_late):
    prompt, late = prompt_and_late
    result = tracker.reconstruct(late, config)
    assert_consistent(late, result)
    found, expected = (
        sorted(zip(decays.frame.tolist(), np.round(decays.mass_k0s.tolist(), 5), strict=True))
        for decays in map(analysis.v0s, (result, tracker.reconstruct(prompt, its2)))
    )
    assert found == expected and len(found) > 0.8 * FRAMES * DECAYS
    assert np.bincount(result.tracks.frame).tolist() == [PRIMARIES + 2 * DECAYS] * FRAMES


def test_tracks_are_handed_back_across_chunks_and_ranges(config, prompt_and_late):
    late = prompt_and_late[1]
    with Engine(config, backend="cpu") as engine:
        apart = run_apart(engine, late, pairwise([0, 2, 5, 6, FRAMES]), chunk=1)
    assert_same_result(apart, tracker.reconstruct(late, config))
