"""What the sensors make of crossings: losses, errors, noise, and the frame in which a hit is read out."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import are_discs
from tracker.simulation._modules import Modules

NOISE = -1
_TIME_WALK_WIDTH = 0.8  # of the logarithm of a hit's delay


def draw_offsets(rng: np.random.Generator, modules: Modules) -> Floats:
    """The shifts that a layer's `alignment` gives its modules within their plane, by (direction, module)."""
    alignment = np.array([layer.alignment for layer in modules.layers])
    return rng.normal(0, alignment[modules.layer], (2, len(modules)))


def kill_modules(rng: np.random.Generator, modules: Modules, dead_area: Sequence[float]) -> Floats:
    """The dead share of each module. One module of a layer is partly dead."""
    counts = modules.counts.prod(axis=0)
    rank = np.concatenate([rng.permutation(count) for count in counts])
    return np.asarray(np.clip((np.array(dead_area) * counts)[modules.layer] - rank, 0, 1))


def on_modules(modules: Modules, points: Columns) -> Columns:
    """With the `module` of each point on a layer, and the `sensor_phi` there."""
    phi = np.where(are_discs(modules.layers)[points["layer"]], 0, np.arctan2(points["y"], points["x"]))
    return points | {"module": modules.locate(points)[0], "sensor_phi": phi}


def is_live(modules: Modules, hits: Columns, dead: Floats) -> Mask:
    module, across = modules.locate(hits)
    return np.asarray(across >= dead[module])


def with_errors(rng: np.random.Generator, config: Config, hits: Columns, spread: float) -> Columns:
    """With `sigma_u` and `sigma_v`: the layer's resolution, each times a log-uniform factor from 1/spread to spread."""
    errors = np.array([layer.resolution for layer in config.layers])[hits["layer"]].T
    if spread > 1:
        errors = errors * spread ** rng.uniform(-1, 1, errors.shape)
    return hits | {"sigma_u": errors[0], "sigma_v": errors[1]}


def measure(
    rng: np.random.Generator, config: Config, crossings: Columns, offsets: Floats, inefficiency: Sequence[float]
) -> Columns:
    seen = rng.random(len(crossings["layer"])) >= np.array(inefficiency)[crossings["layer"]]
    hits = {name: column[seen] for name, column in crossings.items()}

    layer = hits["layer"]
    on_disc = are_discs(config.layers)[layer]
    phi = np.arctan2(hits["y"], hits["x"])
    errors = np.stack([hits["sigma_u"], hits["sigma_v"]])
    u, v = offsets[:, hits["module"]] + rng.normal(size=errors.shape) * errors
    in_plane = (on_disc * v + 1j * u) * np.exp(1j * phi)
    return hits | {"x": hits["x"] + in_plane.real, "y": hits["y"] + in_plane.imag, "z": hits["z"] + ~on_disc * v}


def make_noise(rng: np.random.Generator, config: Config, frames: range, mean: float) -> Columns:
    """Hits spread evenly over the area of each layer."""
    counts = rng.poisson(mean, len(frames) * len(config.layers))
    frame, layer = np.divmod(np.repeat(np.arange(len(counts)), counts), len(config.layers))
    r = np.sqrt(rng.uniform(*np.array([layer.r for layer in config.layers])[layer].T ** 2))
    phi = rng.uniform(-np.pi, np.pi, len(layer))
    return {
        "x": r * np.cos(phi),
        "y": r * np.sin(phi),
        "z": rng.uniform(*np.array([layer.z for layer in config.layers])[layer].T),
        "layer": layer,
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
