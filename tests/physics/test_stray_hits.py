"""One hit never costs a good track."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hit_tools import flat, framed

import tracker

STRIPS = Path(__file__).parents[2] / "docs/examples/strips.toml"
TRIES = 12


def clean_tracks(config, reach, seed):
    """Frames of one particle each, all of whose hits make one track."""
    gun = {
        "multiplicity": 1,
        "eta": (-reach, reach),
        "noise": 0,
        "inefficiency": 0,
        "pdg": 211,
        "pt": (0.4, 30),
        "spectrum": "log",
    }
    hits = tracker.simulate(config, 200, seed, **gun).hits
    tracks = tracker.reconstruct(hits, config).tracks
    frame, counts = tracks.frame.to_numpy(), ak.num(hits.x).to_numpy()
    is_alone = np.array([len(set(ids)) == 1 for ids in hits.particle_id.tolist()])
    is_whole = (ak.num(tracks.hit_index).to_numpy() == counts[frame]) & (counts[frame] >= 7) & is_alone[frame]
    return hits[frame[is_whole]], tracks[is_whole]


def with_a_stray_hit(hits, config, rng):
    """Each frame gets a last hit, 10 um to 30 cm from one of its own on that layer, or anywhere on any layer."""
    columns, counts = flat(hits), ak.num(hits.x).to_numpy()
    ends, size = np.cumsum(counts), len(counts)
    stray = {name: column[ends - 1 - rng.integers(counts)] for name, column in columns.items()}
    is_near = rng.random(size) < 0.8
    stray["layer"] = np.where(is_near, stray["layer"], rng.integers(len(config.layers), size=size))
    layers = [config.layers[number] for number in stray["layer"]]
    (r_low, r_high), (z_low, z_high) = (np.transpose([getattr(layer, key) for layer in layers]) for key in "rz")

    def moved(at, low, high):
        step = rng.choice([-1, 1], size) * 10 ** rng.uniform(-3, 1.5, size)
        return np.where(is_near, np.clip(at + step, low, high), rng.uniform(low, high))

    r, z = moved(np.hypot(stray["x"], stray["y"]), r_low, r_high), moved(stray["z"], z_low, z_high)
    old_phi = np.arctan2(stray["y"], stray["x"])
    phi = moved(r * old_phi, -np.pi * r, np.pi * r) / r
    stray |= {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": z}
    if "sensor_phi" in stray:
        stray["sensor_phi"] = np.angle(np.exp(1j * (stray["sensor_phi"] + phi - old_phi)))
    return framed({name: np.insert(column, ends, stray[name]) for name, column in columns.items()}, counts + 1)


@pytest.mark.parametrize(
    ("name", "reach"), [("its2", 1), ("generic", 2.8), (STRIPS, 2)], ids=["its2", "generic", "strips"]
)
@pytest.mark.parametrize("seed", [0])
def test_a_stray_hit_anywhere_never_loses_a_clean_track(name, reach, seed):
    config = tracker.load_config(name)
    hits, clean = clean_tracks(config, reach, seed)
    assert len(clean) > 25
    repeated = np.repeat(np.arange(len(clean)), TRIES)
    hits, clean = with_a_stray_hit(hits[repeated], config, np.random.default_rng(seed)), clean[repeated]

    tracks = tracker.reconstruct(hits, config).tracks
    frame, strays = tracks.frame.to_numpy(), np.cumsum(ak.num(hits.x).to_numpy()) - 1
    own = clean[frame]
    own_hits = ak.sum(tracks.hit_index != strays[frame], axis=1)
    q_over_pt = abs(tracks.charge / tracks.pt - own.charge / own.pt) < 6 * np.sqrt(tracks.cov[:, 14])
    is_back = (own_hits >= 0.75 * ak.num(own.hit_index)) & q_over_pt & (abs(tracks.eta - own.eta) < 0.05)
    assert np.setdiff1d(np.arange(len(hits)), frame[is_back.to_numpy()]).tolist() == []
