"""Finds each module's nominal frame from its own hits, so that no geometry file is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracker.alignment_table import AlignmentTable
from tracker.arrays import Floats, Integers
from tracker.config import Layer
from tracker.data import NO_LAYER, Frames
from tracker.detector import are_discs, modules_of
from tracker.errors import TrackerError
from tracker.refit import sensors_of

_FEWEST_HITS = 10  # Fewer hits tell neither the plane nor the size of a module.
_FLAT = 0.05  # Hits define a plane if their rms across it is below this share of the smaller one within it.
_LEAST_COSINE = 0.5  # The hits of one row of strips lie in a plane too, which is at right angles to the sensor.
_PAIRS = np.triu_indices(3)


class ModuleSurvey:
    """Sums up the hits of each module as they pass. One id on two layers is two modules."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._keys = np.empty((0, 2), np.int64)
        self._sums = np.empty((0, 14))
        """Each module has its count, and sums of the position, its six products, the normal and the variance in v."""

    def add(self, frames: Frames) -> None:
        is_good = np.ones(len(frames), bool)
        is_good[list(frames.faults)] = False
        is_used = np.repeat(is_good, np.diff(frames.offsets)) & (frames.layer != NO_LAYER) & (modules_of(frames) != -1)
        columns = {name: column[is_used] for name, column in frames.columns.items()}
        hits = sensors_of(columns, self._layers)
        products = hits.position[:, _PAIRS[0]] * hits.position[:, _PAIRS[1]]
        terms = np.column_stack([np.ones(len(products)), hits.position, products, hits.axes[:, 2], hits.variance[:, 1]])
        module, layer = np.append(self._keys[:, 0], columns["module"]), np.append(self._keys[:, 1], hits.layer)
        ids, place = np.unique(module, return_inverse=True)
        keys, row = np.unique(place * len(self._layers) + layer, return_inverse=True)
        self._keys = np.stack([ids[keys // len(self._layers)], keys % len(self._layers)], axis=1)
        self._sums = np.stack([np.bincount(row, own) for own in np.concatenate([self._sums, terms]).T], axis=1)

    def table(self, names: str) -> AlignmentTable:
        """Return the modules with constants of 0. `names` says in an error whose hits these are."""
        if not len(self._keys):
            raise TrackerError(f"{names}: no hit lies on a layer and has a `module` other than -1")
        (module, layer), count = self._keys.T, self._sums[:, 0]
        centre, products, normal, strip = np.hsplit(self._sums[:, 1:] / count[:, None], [3, 9, 12])
        spread = np.empty((len(count), 3, 3))
        spread[:, *_PAIRS] = spread[:, *_PAIRS[::-1]] = products - centre[:, _PAIRS[0]] * centre[:, _PAIRS[1]]
        axes = _axes(centre, spread, normal, count, are_discs(self._layers)[layer])
        variance = np.maximum(np.einsum("mij,mjk,mik->mi", axes, spread, axes), 0) + strip * [0, 1, 0]
        half_size = _with_usual_sizes(np.sqrt(3 * variance), layer, count)
        zeros = np.zeros((len(count), 6))
        # The frames are rounded as the file has them, so that the constants belong to the frames that are read back.
        return AlignmentTable(module, layer, centre.round(4), axes.round(6), half_size, zeros, zeros, count, 0 * count)


def continued(nominal: AlignmentTable, earlier: AlignmentTable | None) -> tuple[AlignmentTable, AlignmentTable]:
    """Return the modules with the frames, constants and errors of an earlier table, and its rows for all others."""
    if earlier is None:
        return nominal, nominal.take(np.empty(0, np.int64))
    rows = earlier.rows_of(nominal.module, nominal.layer)
    start, known = nominal.take(np.arange(len(nominal))), rows >= 0
    start.errors[:] = np.nan
    for name in ("centre", "axes", "constants", "errors"):
        getattr(start, name)[known] = getattr(earlier, name)[rows[known]]
    # The sizes were measured from another centre, and along other axes.
    start.half_size[known] = np.fmax(start.half_size[known], earlier.half_size[rows[known]])
    unseen = earlier.take(np.setdiff1d(np.arange(len(earlier)), rows))
    return start, replace(unseen, hits=np.zeros(len(unseen)), tracks=np.zeros(len(unseen)))


def _axes(centre: Floats, spread: Floats, normal: Floats, count: Floats, is_disc: np.ndarray) -> Floats:
    """Return u around the beam, v along z on a cylinder and along r on a disc, and w = u x v."""
    # The normals of a whole cylinder cancel. Any frame will then do, since each can describe every motion.
    w = _unit(np.where(is_disc[:, None], -normal, normal), np.array([1.0, 0, 0]))
    variances, directions = np.linalg.eigh(spread)
    cosine = np.vecdot(directions[..., 0], w)
    is_flat = (variances[:, 0] < _FLAT**2 * variances[:, 1]) & (np.abs(cosine) > _LEAST_COSINE)
    w = np.where((is_flat & (count >= _FEWEST_HITS))[:, None], np.sign(cosine)[:, None] * directions[..., 0], w)
    z = np.array([0, 0, 1.0])
    around = _unit(np.cross(z, np.where(is_disc[:, None], centre, w)), np.array([0, 1.0, 0]))
    u = _unit(around - w * np.vecdot(around, w)[:, None], z)
    return np.stack([u, np.cross(w, u), w], axis=1)


def _unit(vectors: Floats, otherwise: Floats) -> Floats:
    length = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(np.where(length > 1e-3, vectors / np.maximum(length, 1e-3), otherwise))


def _with_usual_sizes(half_size: Floats, layer: Integers, count: Floats) -> Floats:
    """Give a module with few hits at least the median size of the others on its layer."""
    for number in np.unique(layer):
        is_known = (layer == number) & (count >= _FEWEST_HITS)
        if is_known.any():
            few = (layer == number) & ~is_known
            half_size[few] = np.maximum(half_size[few], np.median(half_size[is_known], axis=0))
    return half_size
