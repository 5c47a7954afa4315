"""Layouts for the tests of simulate and init."""

from pathlib import Path

import awkward as ak
import msgspec
import numpy as np

import tracker

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def cylinder(radius, half_length=500.0, **changes):
    """By default ideal: no thickness, matter, loss of hits or error to speak of."""
    ideal = {"resolution": [1e-5, 1e-5], "material": 0.0, "inefficiency": 0.0}
    return {"shape": "cylinder", "r": [radius, radius], "z": [-half_length, half_length]} | ideal | changes


def disc(z, r=(1.0, 500.0), **changes):
    return cylinder(1.0, **changes) | {"shape": "disc", "r": list(r), "z": [float(z)] * 2}


def layout(layers, bz=1.0, **tables):
    """By default in vacuum, with all collisions at the origin."""
    table = {
        "field": {"bz": bz},
        "layers": layers,
        "passes": [{"name": "all", "pt_min": 0.1, "min_hits": 4}],
        "beam": {"sigma_xy": 1e-5, "sigma_z": 1e-5},
        "material": {"energy_loss": 0.0, "gas_length": 1e30},
    }
    return msgspec.convert(table | tables, tracker.Config)


def flat(array):
    """The columns of hits, particles or collisions, with floats as float64."""
    columns = {name: ak.to_numpy(ak.ravel(array[name])) for name in array.fields}
    return {name: column.astype(np.float64) if column.dtype.kind == "f" else column for name, column in columns.items()}


def example(name, overrides=None):
    return tracker.load_config(EXAMPLES / f"{name}.toml", overrides)


def efficiency_and_fakes(simulation, config, hits=None):
    """Of particles above 0.3 GeV with four hits or more. A track must hold over half of them, and few others."""
    owner, particles = flat(simulation.hits)["particle_id"], flat(simulation.particles)
    counts = np.bincount(owner[owner >= 0], minlength=len(particles["px"]))
    tracks = tracker.reconstruct(simulation.hits if hits is None else hits, config, backend="cpu", threads=1).tracks
    found, fakes = [], 0
    for hit_index in tracks.hit_index.to_list():
        makers, votes = np.unique(owner[hit_index], return_counts=True)
        maker = makers[votes.argmax()]
        if maker < 0 or votes.max() < 0.75 * len(hit_index):
            fakes += 1
        elif 2 * votes.max() > counts[maker]:
            found.append(maker)
    wanted = np.flatnonzero((counts >= 4) & (np.hypot(particles["px"], particles["py"]) > 0.3))
    return np.isin(wanted, found).mean(), fakes / len(tracks)
