"""What the sensors make of crossings: losses, errors, noise, and the frame in which a hit is read out."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import are_discs, depth_and_span

NOISE = -1
_SENSORS = (24, 12)  # of a layer, around and along it; each is displaced, or dead, as a whole
_TIME_WALK_WIDTH = 0.8  # of the logarithm of a hit's delay


def displace_sensors(rng: np.random.Generator, config: Config) -> Floats:
    """The shifts of the sensors in their plane, by (direction, layer, sensor around, sensor along)."""
    alignment = np.array([layer.alignment for layer in config.layers])
    return rng.normal(0, alignment[:, None, None], (2, len(alignment), *_SENSORS))


def kill_sensors(rng: np.random.Generator, dead_area: Sequence[float]) -> Floats:
    """The dead share of each sensor, by (layer, sensor around, sensor along). One sensor of a layer is partly dead."""
    count = _SENSORS[0] * _SENSORS[1]
    rank = rng.permuted(np.tile(np.arange(count), (len(dead_area), 1)), axis=1)
    return np.asarray(np.clip(np.array(dead_area)[:, None] * count - rank, 0, 1).reshape(-1, *_SENSORS))


def _sensor_position(config: Config, hits: Columns) -> tuple[tuple[Integers, Integers], Floats]:
    """Each hit's sensor, around and along its layer, and how far around that sensor it lies, from 0 to 1."""
    layer = hits["layer"]
    low, high = np.array([layer.span for layer in config.layers])[layer].T
    _, span = depth_and_span(are_discs(config.layers)[layer], np.hypot(hits["x"], hits["y"]), hits["z"])
    turn = np.arctan2(hits["y"], hits["x"]) / (2 * np.pi) + 0.5
    around, row = (
        np.clip((share * count).astype(int), 0, count - 1)
        for share, count in zip((turn, (span - low) / (high - low)), _SENSORS, strict=True)
    )
    return (around, row), turn * _SENSORS[0] - around


def is_live(config: Config, hits: Columns, dead: Floats) -> Mask:
    sensor, across = _sensor_position(config, hits)
    return np.asarray(across >= dead[hits["layer"], *sensor])


def with_errors(rng: np.random.Generator, config: Config, hits: Columns, spread: float) -> Columns:
    """With `sigma_u` and `sigma_v`: the layer's resolution, each times a log-uniform factor from 1/spread to spread."""
    errors = np.array([layer.resolution for layer in config.layers])[hits["layer"]].T
    if spread > 1:
        errors = errors * spread ** rng.uniform(-1, 1, errors.shape)
    return hits | {"sigma_u": errors[0], "sigma_v": errors[1]}


def measure(
    rng: np.random.Generator, config: Config, crossings: Columns, shifts: Floats, inefficiency: Sequence[float]
) -> Columns:
    seen = rng.random(len(crossings["layer"])) >= np.array(inefficiency)[crossings["layer"]]
    hits = {name: column[seen] for name, column in crossings.items()}

    layer = hits["layer"]
    on_disc = are_discs(config.layers)[layer]
    phi = np.arctan2(hits["y"], hits["x"])
    (around, row), _ = _sensor_position(config, hits)
    errors = np.stack([hits["sigma_u"], hits["sigma_v"]])
    u, v = shifts[:, layer, around, row] + rng.normal(size=errors.shape) * errors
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
    on_disc = are_discs(config.layers)[layer]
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


def is_late(rng: np.random.Generator, hits: Columns, particles: Columns, collisions: int, time_walk: float) -> Mask:
    """Whether each hit is read out a frame after its collision, which happens at any time within its own frame."""
    signal = hits["particle_id"] != NOISE
    start = rng.random(collisions)[particles["collision"][hits["particle_id"][signal]]]
    late = np.zeros(len(signal), bool)
    late[signal] = start + time_walk * rng.lognormal(0, _TIME_WALK_WIDTH, len(start)) >= 1
    return late
