"""What the sensors make of crossings: losses, errors, noise, and the frame in which a hit is read out."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config
from tracker.data import Columns, take_rows
from tracker.detector import are_discs
from tracker.simulation._modules import Modules
from tracker.simulation._strips import strip_centres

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
    """With the `module`, `sensor_phi` and `strip_angle` of each point, whose sector is the one at its `azimuth`."""
    layer, azimuth = points["layer"], points["azimuth"]
    module, _ = modules.locate(points, azimuth)
    phi = np.where(modules.has_strips[layer], modules.places[0][module], azimuth)
    return points | {
        "module": module,
        "sensor_phi": np.where(are_discs(modules.layers)[layer], 0, phi),
        "strip_angle": np.where(points["face"], modules.stereo_angles[layer], 0),
    }


def on_strips(modules: Modules, hits: Columns) -> Columns:
    """Move each hit of a strip layer to the middle of its strip, with the error length / sqrt(12) along that."""
    rows = np.flatnonzero(modules.has_strips[hits["layer"]])
    if not len(rows):
        return hits
    struck = take_rows(hits, rows)
    layer, module = struck["layer"], struck["module"]
    depth, span = modules.face_depth(module, struck["face"]), modules.places[1][module]
    changes = strip_centres(struck, are_discs(modules.layers)[layer], depth, span)
    changes["sigma_v"] = modules.row_lengths[layer] / np.cos(struck["strip_angle"]) / np.sqrt(12)
    hits = hits | {name: hits[name].copy() for name in changes}
    for name, values in changes.items():
        hits[name][rows] = values
    return hits


def is_live(modules: Modules, hits: Columns, dead: Floats) -> Mask:
    is_strip = modules.has_strips[hits["layer"]]
    module, across = modules.locate(hits, np.where(is_strip, hits["azimuth"], np.arctan2(hits["y"], hits["x"])))
    return np.asarray(across >= dead[module])


def with_errors(rng: np.random.Generator, config: Config, hits: Columns, spread: float) -> Columns:
    """With `sigma_u` and `sigma_v`: the layer's resolution, each times a log-uniform factor from 1/spread to spread."""
    errors = np.array([layer.resolution for layer in config.layers])[hits["layer"]].T
    if spread > 1:
        errors = errors * spread ** rng.uniform(-1, 1, errors.shape)
    return hits | {"sigma_u": errors[0], "sigma_v": errors[1]}


def measure(
    rng: np.random.Generator, modules: Modules, crossings: Columns, offsets: Floats, inefficiency: Sequence[float]
) -> Columns:
    seen = rng.random(len(crossings["layer"])) >= np.array(inefficiency)[crossings["layer"]]
    hits = {name: column[seen] for name, column in crossings.items()}

    layer = hits["layer"]
    on_disc, is_strip = are_discs(modules.layers)[layer], modules.has_strips[layer]
    phi = np.where(is_strip & ~on_disc, hits["sensor_phi"], np.arctan2(hits["y"], hits["x"]))
    # A strip measures nothing along itself, and a step around the layer moves a point across it by cos(strip_angle).
    errors = np.stack([hits["sigma_u"] / np.cos(hits["strip_angle"]), np.where(is_strip, 0, hits["sigma_v"])])
    u, v = offsets[:, hits["module"]] + rng.normal(size=errors.shape) * errors
    in_plane = (on_disc * v + 1j * u) * np.exp(1j * phi)
    return hits | {"x": hits["x"] + in_plane.real, "y": hits["y"] + in_plane.imag, "z": hits["z"] + ~on_disc * v}


def make_noise(rng: np.random.Generator, modules: Modules, frames: range, mean: float) -> Columns:
    """Hits spread evenly over the area of each layer, and over the two faces of stereo modules."""
    layers = modules.layers
    counts = rng.poisson(mean, len(frames) * len(layers))
    frame, layer = np.divmod(np.repeat(np.arange(len(counts)), counts), len(layers))
    r = np.sqrt(rng.uniform(*np.array([one.r for one in layers])[layer].T ** 2))
    phi = rng.uniform(-np.pi, np.pi, len(layer))
    z = rng.uniform(*np.array([one.z for one in layers])[layer].T)
    face, is_stereo = np.zeros(len(layer), np.int64), modules.stereo_angles[layer] != 0
    face[is_stereo] = rng.integers(2, size=is_stereo.sum())
    return {
        "x": r * np.cos(phi),
        "y": r * np.sin(phi),
        "z": z,
        "azimuth": phi,
        "layer": layer,
        "face": face,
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
