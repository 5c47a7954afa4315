"""True crossings into hits: inefficiency, misalignment, smearing and noise."""

import numpy as np

from tracker.config import Config
from tracker.data import Columns
from tracker.physics import Floats

NOISE = -1
_SENSORS = (24, 12)  # of a layer, around and along it; each is displaced as a whole


def displace_sensors(rng: np.random.Generator, config: Config) -> Floats:
    """The shifts of the sensors in their plane, by (direction, layer, sensor around, sensor along)."""
    alignment = np.array([layer.alignment for layer in config.layers])
    return rng.normal(0, alignment[:, None, None], (2, len(alignment), *_SENSORS))


def measure(rng: np.random.Generator, config: Config, crossings: Columns, shifts: Floats) -> Columns:
    inefficiency = np.array([layer.inefficiency for layer in config.layers])[crossings["layer"]]
    seen = rng.random(len(inefficiency)) >= inefficiency
    hits = {name: column[seen] for name, column in crossings.items()}

    layer = hits["layer"]
    on_disc = np.array([layer.is_disc for layer in config.layers])[layer]
    low, high = np.array([layer.span for layer in config.layers])[layer].T
    phi = np.arctan2(hits["y"], hits["x"])
    along = np.where(on_disc, np.hypot(hits["x"], hits["y"]), hits["z"])
    around, row = (
        np.minimum((share * count).astype(int), count - 1)
        for share, count in zip((phi / (2 * np.pi) + 0.5, (along - low) / (high - low)), _SENSORS, strict=True)
    )
    resolution = np.array([layer.resolution for layer in config.layers])[layer].T
    u, v = shifts[:, layer, around, row] + rng.normal(size=resolution.shape) * resolution
    in_plane = (on_disc * v + 1j * u) * np.exp(1j * phi)
    return hits | {
        "x": hits["x"] + in_plane.real,
        "y": hits["y"] + in_plane.imag,
        "z": hits["z"] + ~on_disc * v,
        "sensor_phi": np.where(on_disc, 0, phi),
    }


def make_noise(rng: np.random.Generator, config: Config, frames: range, mean: float) -> Columns:
    """Hits spread evenly over the area of each layer."""
    counts = rng.poisson(mean, len(frames) * len(config.layers))
    frame, layer = np.divmod(np.repeat(np.arange(len(counts)), counts), len(config.layers))
    on_disc = np.array([layer.is_disc for layer in config.layers])[layer]
    r = np.sqrt(rng.uniform(*np.array([layer.r for layer in config.layers])[layer].T ** 2))
    phi = rng.uniform(-np.pi, np.pi, len(layer))
    return {
        "x": r * np.cos(phi),
        "y": r * np.sin(phi),
        "z": rng.uniform(*np.array([layer.z for layer in config.layers])[layer].T),
        "layer": layer,
        "sensor_phi": np.where(on_disc, 0, phi),
        "particle_id": np.full(len(layer), NOISE),
        "frame": frames.start + frame,
    }
