"""Long strips measure across themselves, and the faces of stereo modules are paired by geometry."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hit_tools import flat, framed, hit_lists

import tracker
from tracker.io import frames_from_array
from tracker.pipeline import track_finder

CONFIG = tracker.load_config(Path(__file__).parents[2] / "docs/examples/strips.toml")
IS_DISC = np.array([layer.is_disc for layer in CONFIG.layers])
IS_STEREO = np.array([bool(layer.strips and layer.strips.stereo_angle) for layer in CONFIG.layers])


@pytest.fixture(scope="module")
def simulated():
    return tracker.simulate(CONFIG, 30, 4, multiplicity=40, noise=5, pt=(0.5, 20), eta=(-2, 2), pdg=211)


@pytest.fixture(scope="module")
def result(simulated):
    return tracker.reconstruct(simulated.hits, CONFIG)


def paired(hits, config=CONFIG):
    return track_finder(1).prepared(config, frames_from_array(hits, config)).columns


def across_strips(columns):
    """The unit vector u of each hit, as docs/input.md defines it."""
    is_disc = IS_DISC[columns["layer"]]
    phi = np.where(is_disc, np.arctan2(columns["y"], columns["x"]), columns["sensor_phi"])
    zero, angle = np.zeros_like(phi), columns["strip_angle"]
    along = np.where(is_disc, [np.cos(phi), np.sin(phi), zero], [zero, zero, zero + 1])
    return np.cos(angle) * np.array([-np.sin(phi), np.cos(phi), zero]) + np.sin(angle) * along


def test_strip_tracks_are_found_with_both_faces_and_honest_errors(simulated, result):
    figures = tracker.evaluate(result, simulated)
    assert figures["findable_efficiency"] > 0.995 and figures["fake"] < 0.005 and figures["duplicate"] < 0.005
    for name in ("dca_xy", "z0", "phi", "tan_lambda", "q_over_pt"):
        assert figures[f"{name}_pull_width"] == pytest.approx(1, abs=0.2)
    labels, index = flat(simulated.hits)["particle_id"], ak.flatten(result.tracks.hit_index).to_numpy()
    is_face = IS_STEREO[flat(simulated.hits)["layer"]] & (labels >= 0)
    assert len(set(index)) == len(index) and np.isin(np.flatnonzero(is_face), index).mean() > 0.95
    assert 0.6 < np.median(result.tracks.chi2 / result.tracks.ndf) < 1.1


def test_pairing_shortens_a_strip_around_the_track_and_keeps_what_it_measures(simulated):
    before, after = flat(simulated.hits), paired(simulated.hits)
    shift = np.array([after[axis] - before[axis] for axis in "xyz"])
    is_cut = after["sigma_v"] < before["sigma_v"]
    assert is_cut[IS_STEREO[before["layer"]] & (before["particle_id"] >= 0)].mean() > 0.85
    assert not is_cut[~IS_STEREO[before["layer"]]].any() and not shift[:, ~is_cut].any()
    assert np.median(after["sigma_v"][is_cut] / before["sigma_v"][is_cut]) < 0.4
    assert abs((shift * across_strips(before)).sum(0)).max() < 1e-4
    assert abs(across_strips(after) - across_strips(before)).max() < 1e-5
    assert (np.linalg.norm(shift, axis=0) <= 3**0.5 * before["sigma_v"] + 1e-3).all()


def test_pairs_need_no_ids_and_no_order(simulated, result):
    columns, counts = flat(simulated.hits), ak.num(simulated.hits.x).to_numpy()
    order = np.lexsort([np.random.default_rng(0).random(counts.sum()), np.repeat(np.arange(len(counts)), counts)])
    shuffled = {name: column[order] for name, column in columns.items() if name not in ("module", "particle_id")}
    tracks = tracker.reconstruct(framed(shuffled, counts), CONFIG).tracks
    assert [tuple(order[list(own)]) for own in hit_lists(tracks)] == hit_lists(result.tracks)
    assert tracks.pt.tolist() == result.tracks.pt.tolist()


def test_faces_with_labels_of_their_own_are_paired_too():
    layers = [
        {"shape": "cylinder", "r": [r - 0.05, r + 0.05], "z": [-50, 50], "resolution": [0.002, 3.0], "material": 0.01}
        for r in (10, 20, 30, 30.2)
    ]
    config = tracker.load_config("generic", {"layers": layers, "vertexing.layers": [], "passes": []})
    # A line from the origin meets the two planes at z = 9 and 9.06, and the strips are centred on z = 6.
    x, z, angle = np.array([30, 30.2]), np.array([9, 9.06]), np.array([0.02, -0.02])
    strips = {"x": x, "y": (z - 6) * np.tan(angle), "z": [6.0, 6.0], "layer": [2, 3], "strip_angle": angle}
    after = paired(framed(strips | {"sensor_phi": [0.0, 0.0]}), config)
    assert after["z"] == pytest.approx(z, abs=0.01) and after["y"] == pytest.approx([0, 0], abs=1e-3)


def test_a_noisy_module_is_left_whole():
    rng, count = np.random.default_rng(0), 12_000
    noise = {"x": np.full(count, 24.5), "y": rng.uniform(-0.1, 0.1, count), "z": np.zeros(count)}
    noise |= {"layer": np.full(count, 3), "strip_angle": rng.choice([0, 0.1], count), "sensor_phi": np.zeros(count)}
    assert not paired(framed(noise))["z"].any()
