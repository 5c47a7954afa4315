"""In a continuous readout, a hit that fires again in the next frame is one hit."""

from contextlib import closing
from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
from same_results import assert_same_result
from test_continuous_readout import assert_consistent, numbered, run_apart

import tracker
from tracker.io import frames_from_array
from tracker.pipeline import Engine
from tracker.pipeline._repeats import repeated_hits
from tracker.runtime import CpuDevice

FIELDS = ["x", "y", "z", "layer"]


@pytest.fixture(scope="module")
def config():
    return tracker.load_config("its2", {"readout.continuous": True})


@pytest.fixture(scope="module")
def clean(config):
    return tracker.simulate(config, 8, 1, multiplicity=20, pileup=1, noise=3, time_walk=0.3).hits[FIELDS]


def chosen(hits, share, rng):
    return hits[ak.unflatten(rng.random(ak.count(hits.x)) < share, ak.num(hits.x))]


def one_frame_later(hits):
    return ak.concatenate([hits[:1, :0], hits[:-1]])


def joined(*parts):
    return ak.Array({name: ak.concatenate([part[name] for part in parts], axis=1) for name in FIELDS})


def moved(hits, config, sigmas, rng):
    """Move each hit along its layer by so many resolutions, in a random direction."""
    x, y, z, layer = (ak.flatten(hits[name]).to_numpy() for name in FIELDS)
    angle = rng.uniform(0, 2 * np.pi, len(x))
    u, v = sigmas * np.array([own.resolution for own in config.layers])[layer].T * [np.cos(angle), np.sin(angle)]
    is_disc, r = np.array([own.is_disc for own in config.layers])[layer], np.hypot(x, y)
    point = (x + 1j * y) * np.exp(1j * u / r) * (1 + is_disc * v / r)
    columns = [*np.array([point.real, point.imag, z + ~is_disc * v], np.float32), layer]
    return ak.Array({name: ak.unflatten(own, ak.num(hits.x)) for name, own in zip(FIELDS, columns, strict=True)})


def marked(config, first, second, layers=None):
    frames = frames_from_array(ak.concatenate([first, second]), config)
    with closing(CpuDevice(1)) as host:
        return repeated_hits(frames, np.array([False, True]), layers or config.layers, host)[frames.offsets[1] :]


@pytest.fixture(scope="module")
def noisy(config, clean):
    """After the real hits of a frame come those that fire a second time, and then those that fire a third time."""
    rng = np.random.default_rng(0)
    again = one_frame_later(chosen(clean, 0.6, rng))
    return joined(clean, moved(again, config, 3, rng), moved(one_frame_later(chosen(again, 0.6, rng)), config, 1, rng))


def test_the_tracks_are_those_without_the_repeats(config, clean, noisy):
    result, expected = tracker.reconstruct(noisy, config), tracker.reconstruct(clean, config)
    assert_consistent(numbered(noisy), result)
    index = ak.flatten(numbered(noisy).hit_index[ak.local_index(noisy.x) < ak.num(clean.x)])
    assert ak.flatten(result.tracks.hit_index).tolist() == index[ak.flatten(expected.tracks.hit_index)].tolist()
    assert result.tracks.pt.tolist() == expected.tracks.pt.tolist() != []
    assert result.vertices.tolist() == expected.vertices.tolist()


def test_ranges_that_are_run_apart_give_the_same_rows(config, noisy):
    hits = numbered(noisy)
    with Engine(config, backend="cpu") as engine:
        apart = run_apart(engine, hits, pairwise([0, 4, 5, len(hits)]), chunk=2)
    assert_same_result(apart, tracker.reconstruct(hits, config))


def test_hot_pixels_count_once_and_again_after_a_gap(config, its2):
    hot = tracker.simulate(its2, 1, 0, multiplicity=10, noise=0).hits[FIELDS]
    hot = ak.with_field(hot, ak.where(hot.layer == 6, 5, hot.layer), "layer")  # These are off their layer.
    config = tracker.load_config("its2", {"readout.continuous": True, "input.check": False})
    once = tracker.reconstruct(hot, config).frames[0]
    frames = tracker.reconstruct(numbered(hot[[0] * 6], [0, 1, 2, 3, 5, 6]), config).frames
    assert once.n_tracks > 0 and frames.n_tracks.tolist() == [once.n_tracks, 0, 0, 0, once.n_tracks, 0]
    assert once.n_off_layer > 0 and frames.n_off_layer.tolist() == [once.n_off_layer] * 6
    assert frames.n_hits.tolist() == [once.n_hits] * 6


@pytest.mark.parametrize("preset", ["its2", "generic"])
def test_the_window_follows_the_resolution_on_cylinders_and_discs(preset):
    config, rng = tracker.load_config(preset), np.random.default_rng(1)
    hits = tracker.simulate(config, 1, 0, multiplicity=30, eta=(-3, 3)).hits[FIELDS]
    assert marked(config, hits, moved(hits, config, 5.7, rng)).all()
    assert marked(config, hits, moved(hits, config, 6.3, rng)).mean() < 0.02


def test_where_chance_explains_near_hits_only_equal_ones_count(its2):
    """These are strips of a few cm, on a layer so crowded that most hits have one of the frame before nearby."""
    rng, count = np.random.default_rng(2), 3000
    layer = its2.layers[0]
    points = layer.position * np.exp(1j * rng.uniform(-np.pi, np.pi, (2, count)))
    columns = {"x": points.real, "y": points.imag, "z": rng.uniform(*layer.z, (2, count))}
    for column in columns.values():
        column[1, :10] = column[0, :10]
    hits = ak.Array({**columns, "layer": np.zeros((2, count), int)})
    # With the second resolution, a hit has too many others around it to be compared with each.
    for resolution in [(0.002, 1.0), (0.5, 5.0)]:
        strips = [type(layer)(layer.shape, layer.r, layer.z, resolution, layer.material)]
        assert np.flatnonzero(marked(its2, hits[:1], hits[1:], strips)).tolist() == list(range(10))
