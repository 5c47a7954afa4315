"""Decays of a neutral particle to two tracks: finding the pairs, fitting where they meet, and what came from there."""

from collections.abc import Iterator
from numbers import Real

import awkward as ak
import numpy as np

from tracker.analysis._frames import frame_keys, pairs_in_frames
from tracker.analysis._result import Source, as_result, column, lower_triangle, momentum_records, records, rows_of
from tracker.analysis._states import (
    PHI,
    Q_OVER_PT,
    States,
    T,
    X,
    Y,
    Z,
    left_of,
    local_curvature,
    momentum_of,
    on_helix,
    path_to_point,
)
from tracker.analysis._tracks import at_beam, blocks_of, joined, passing, positions_of, vertex_rows
from tracker.arrays import Floats, Integers, Mask, Points
from tracker.config import Beam
from tracker.data import Columns, nearest_in_frame
from tracker.detector import MagneticField, stored_field
from tracker.errors import TrackerError
from tracker.physics import K0S, LAMBDA, V0_DECAYS, species_of
from tracker.pipeline import Result

_HYPOTHESES = {"mass_k0s": K0S, "mass_lambda": LAMBDA, "mass_antilambda": -LAMBDA}
_PAIRS_PER_BLOCK = 50_000  # bounds the memory
_WIDEST_GAP = 1.0  # cm between two helices, beyond which no fit is tried
_FIELD_MARGIN = 0.2  # of a helix's bend, by which the path in an uneven field may differ from it
_SLIDE = 5.0  # cm that a step of the fit may slide along a track; it keeps the fit of parallel tracks finite
_MOST_STEPS, _SETTLED = 8, 0.01  # and cm; over so short a slide a track is straight
_HOPELESS = 10.0  # times max_chi2, beyond which a fit is given up; more while it still slides
_OVERSHOOT = 5.0  # errors of the decay length, by which a decay point may lie beyond a daughter's first hit
_BEAM_SIGMAS = 5.0  # how far along the beam a collision may be


def v0s(
    result: Source,
    *,
    min_impact_chi2: float = 9.0,
    max_chi2: float = 12.0,
    min_significance: float = 4.0,
    max_pointing_angle: float = 0.1,
    max_pointing_chi2: float = 20.0,
) -> ak.Array:
    """Find pairs of opposite charge that meet away from the collision, as the daughters of K0S and Lambda do.

    Both tracks must miss their vertex by `min_impact_chi2`, and meet within `max_chi2`. The decay length must exceed
    `min_significance` times its error, and the momentum point away from its origin within `max_pointing_angle`
    (rad) and `max_pointing_chi2`.

    - `frame`, and `positive` and `negative`: rows of `result.tracks`. A track may be in several pairs;
    - `x`, `y`, `z`, `r`, `cov` (a lower triangle) and `chi2` (one degree of freedom) of the decay point;
    - `mass_k0s`, `mass_lambda`, `mass_antilambda`, and `mass_k0s_error` and its like;
    - `momentum`, `positive_momentum` and `negative_momentum` there, as `vector` records; `pt`, `eta`, `phi` of the sum;
    - `vertex`: the origin, as a row of `result.vertices`, or -1 for the beam line;
    - `decay_length`, `decay_length_error`, `pointing_angle` and `pointing_chi2`;
    - `alpha` and `qt` of the Armenteros plot.

    >>> decays = analysis.v0s(result)
    >>> kaons = decays[abs(decays.mass_k0s - 0.4976) < 0.025]
    >>> result.tracks[kaons.positive].pt
    """
    cuts = {name: value for name, value in locals().items() if name != "result"}
    for name, value in cuts.items():
        if not (isinstance(value, Real) and float(value) >= 0):
            raise TrackerError(f"{name} must be a number, 0 or more, but is {value!r}")
    result = as_result(result)
    field, frame = stored_field(result.config), frame_keys(result, "tracks")
    origins = _Origins(result, max_pointing_angle, max_pointing_chi2)
    displaced = np.flatnonzero(_impact_chi2(result, field) >= min_impact_chi2)
    states = States.of(result.tracks[displaced])
    reach = max(layer.r[1] for layer in result.config.layers)

    parts = []
    for first, second, paths in _seeds(field, states, frame[displaced], reach):
        kept, fit = _fit(field, states[first].moved(field, paths[0]), states[second].moved(field, paths[1]), max_chi2)
        table = {"positive": displaced[first[kept]], "negative": displaced[second[kept]]} | _describe(fit)
        table |= origins.flight(frame[table["positive"]], fit)
        is_apart = table["decay_length"] >= min_significance * table["decay_length_error"]
        parts.append(_take(table, is_apart & origins.points_back(table) & _precedes_hits(result.tracks, table)))

    table = joined(parts)
    # Two helices may meet twice.
    order = np.lexsort([table["chi2"], table["negative"], table["positive"]])
    _, best = np.unique((table["positive"] * len(frame) + table["negative"])[order], return_index=True)
    table = _take(table, order[best])
    vectors = {
        name: momentum_records(dict(zip(("px", "py", "pz"), table.pop(name).T, strict=True)))
        for name in ("momentum", "positive_momentum", "negative_momentum")
    }
    return records({"frame": column(result.tracks, "frame", np.int64)[table["positive"]], **table, **vectors})


def _take(table: Columns, rows: Integers | Mask) -> Columns:
    return {name: own[rows] for name, own in table.items()}


def _impact_chi2(result: Result, field: MagneticField) -> Floats:
    """To the nearest vertex or, in a frame that has none, to the beam line."""
    vertex, beam, (position, cov) = vertex_rows(result, field), result.config.beam, positions_of(result.vertices)
    parts = []
    for rows, states in blocks_of(result):
        point, point_cov, free = position[:, vertex[rows]], cov[vertex[rows]], vertex[rows] < 0
        z = at_beam(field, states[free], beam).values[Z]
        point[:, free], point_cov[free] = _on_beam(beam, z)
        parts.append(passing(field, states, point, point_cov))
    return joined(parts)["chi2"]


def _seeds(
    field: MagneticField, states: States, frame: Integers, reach: float
) -> Iterator[tuple[Integers, Integers, Floats]]:
    """Rows of a positive and a negative track whose helices nearly meet, and the paths of both to that place."""
    values, curvature = states.values, local_curvature(field, states.values)
    centre = values[X] + 1j * values[Y] + 1j * np.exp(1j * values[PHI]) / curvature
    positive, negative = np.flatnonzero(values[Q_OVER_PT] > 0), np.flatnonzero(values[Q_OVER_PT] < 0)
    for first, second in pairs_in_frames(frame[positive], frame[negative], _PAIRS_PER_BLOCK):
        pair = np.stack([positive[first], negative[second]])
        point, gap = _crossings(centre[pair], 1 / np.abs(curvature[pair]))
        with np.errstate(invalid="ignore"):
            which, near = np.nonzero((np.abs(point) < reach) & (gap < _WIDEST_GAP + _FIELD_MARGIN * np.abs(point)))
        pair, point = pair[:, near], point[which, near]
        paths = path_to_point(values[:, pair], curvature[pair], point.real, point.imag)
        there = on_helix(values[:, pair], curvature[pair], paths)
        bend = np.abs(curvature[pair]) * paths**2 / 2 * (1 + there[T] ** 2)
        widest = _WIDEST_GAP + (0 if field.uniform else _FIELD_MARGIN * bend.sum(axis=0))
        meet = _distance_of_tangents(there) < widest
        yield pair[0, meet], pair[1, meet], paths[:, meet]


def _crossings(centre: Points, radius: Floats) -> tuple[Points, Floats]:
    """The two points that two circles share. Without any: NaN, and the middle of the gap, whose width is returned."""
    axis = centre[1] - centre[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        distance = np.abs(axis)
        along = (distance**2 + radius[0] ** 2 - radius[1] ** 2) / (2 * distance)
        across = np.sqrt(radius[0] ** 2 - along**2)
        ends = np.sign(along) * radius[0], distance + np.sign(along - distance) * radius[1]
        is_apart = np.isnan(across)
        offsets = np.stack([np.where(is_apart, (ends[0] + ends[1]) / 2, along + 1j * across), along - 1j * across])
        return centre[0] + offsets * axis / distance, np.where(is_apart, np.abs(ends[0] - ends[1]), 0)


def _distance_of_tangents(there: Floats) -> Floats:
    """The least distance of two straight tracks, if sliding along them by `_SLIDE` costs as much as `_WIDEST_GAP`."""
    gap, momenta = there[:3, 0] - there[:3, 1], momentum_of(there)
    a, b = np.moveaxis(momenta * np.abs(there[Q_OVER_PT]), 1, 0)
    aa, ab, bb, a_gap, b_gap = ((u * v).sum(axis=0) for u, v in ((a, a), (a, b), (b, b), (a, gap), (b, gap)))
    aa, bb = (own + (_WIDEST_GAP / _SLIDE) ** 2 for own in (aa, bb))
    saved = (bb * a_gap**2 - 2 * ab * a_gap * b_gap + aa * b_gap**2) / (aa * bb - ab**2)
    return np.asarray(np.sqrt(np.maximum((gap**2).sum(axis=0) - saved, 0)))


def _fit(field: MagneticField, first: States, second: States, max_chi2: float) -> tuple[Integers, Columns]:
    """Make two states meet: a Kalman update with the constraint x1 - x2 = 0, in which each may slide along its track.

    Returns the rows that meet within `max_chi2`, with `chi2`, and both `values` (12 a row) and their `cov`.
    """
    rows, parts = np.arange(len(first)), []
    difference = np.eye(3, 12) - np.eye(3, 12, 6)
    for step in range(_MOST_STEPS):
        values, cov = np.vstack([first.values, second.values]).T, np.zeros((len(rows), 12, 12))
        slopes = np.zeros((len(rows), 12, 2))
        cov[:, :6, :6], cov[:, 6:, 6:] = first.cov, second.cov
        slopes[:, :6, 0], slopes[:, 6:, 1] = first.slope(field), second.slope(field)
        cov += _SLIDE**2 * slopes @ slopes.mT
        gap, weight = (values @ difference.T)[..., None], np.linalg.inv(difference @ cov @ difference.T)
        pull = difference.T @ weight @ gap
        slide = -(_SLIDE**2) * (slopes.mT @ pull)[..., 0]
        chi2 = (gap.mT @ weight @ gap)[:, 0, 0]

        is_settled = (np.abs(slide).max(axis=1) < _SETTLED) | (step == _MOST_STEPS - 1)
        good = is_settled & (chi2 <= max_chi2)
        shared = cov[good] @ difference.T
        fitted = {"values": (values - (cov @ pull)[..., 0])[good], "cov": cov[good] - shared @ weight[good] @ shared.mT}
        parts.append({"row": rows[good], "chi2": chi2[good], **fitted})
        going = ~is_settled & (chi2 <= _HOPELESS * max_chi2 * (1 + (slide**2).sum(axis=1)))
        rows, slide = rows[going], np.clip(slide[going], -2 * _SLIDE, 2 * _SLIDE)
        if not len(rows):
            break
        first, second = first[going].moved(field, slide[:, 0]), second[going].moved(field, slide[:, 1])
    fit = joined(parts)
    return fit.pop("row"), fit


def _momenta(values: Floats) -> tuple[Floats, Floats]:
    """Of both daughters, by (daughter, axis, row); and their derivatives, by (daughter, axis, parameter, row)."""
    momenta, slopes = np.stack([momentum_of(values[:6]), momentum_of(values[6:])]), np.zeros((2, 3, *values.shape))
    for own, slope, first in zip(momenta, slopes, (0, 6), strict=True):
        slope[X, first + PHI], slope[Y, first + PHI], slope[Z, first + T] = -own[Y], own[X], np.hypot(own[X], own[Y])
        slope[:, first + Q_OVER_PT] = -own / values[first + Q_OVER_PT]
    return momenta, slopes


def _describe(fit: Columns) -> Columns:
    (x, y, z), cov, (daughters, slopes) = fit["values"].T[:3], fit["cov"], _momenta(fit["values"].T)
    total = daughters.sum(axis=0)
    table = {"x": x, "y": y, "z": z, "r": np.hypot(x, y), "cov": lower_triangle(cov[:, :3, :3]), "chi2": fit["chi2"]}
    for name, code in _HYPOTHESES.items():
        masses = np.array([[species.mass] for species in map(species_of, V0_DECAYS[code]) if species])
        energies = np.hypot(np.linalg.norm(daughters, axis=1), masses)
        table[name] = np.sqrt(energies.sum(axis=0) ** 2 - (total**2).sum(axis=0))
        # dm = (E p_i / E_i - p) . dp_i / m
        by_momenta = (energies.sum(axis=0) * daughters / energies[:, None] - total) / table[name]
        table[f"{name}_error"] = _error_along(np.einsum("dan,dapn->pn", by_momenta, slopes), cov)
    pt, size = np.hypot(*total[:2]), np.linalg.norm(total, axis=0)
    return table | {
        "pt": pt,
        "eta": np.arcsinh(total[Z] / pt),
        "phi": np.arctan2(total[Y], total[X]),
        "alpha": ((daughters[0] - daughters[1]) * total).sum(axis=0) / size**2,
        "qt": np.linalg.norm(np.cross(daughters[0], total, axis=0), axis=0) / size,
        "momentum": total.T,
        "positive_momentum": daughters[0].T,
        "negative_momentum": daughters[1].T,
    }


def _error_along(gradient: Floats, cov: Floats) -> Floats:
    # A covariance that is stored in single precision may lose a least eigenvalue to rounding.
    return np.asarray(np.sqrt(np.abs(np.einsum("in,nij,jn->n", gradient, cov, gradient))))


class _Origins:
    """Where a neutral particle may come from: a vertex, or any place on the beam line, since not all are found."""

    def __init__(self, result: Result, max_angle: float, max_chi2: float) -> None:
        self._beam, self._max_angle, self._max_chi2 = result.config.beam, max_angle, max_chi2
        frame = frame_keys(result, "vertices")
        self._rows, self._frames = np.argsort(frame, kind="stable"), np.sort(frame)
        self._position, self._cov = positions_of(result.vertices)

    def points_back(self, table: Columns) -> Mask:
        return np.asarray((table["pointing_angle"] <= self._max_angle) & (table["pointing_chi2"] <= self._max_chi2))

    def flight(self, frame: Integers, fit: Columns) -> Columns:
        """From the vertex nearest to where it passes the beam line, or from there, if it does not point to that."""
        point, momentum, beam = fit["values"].T[:3], _momenta(fit["values"].T)[0].sum(axis=0), self._beam
        z, reach = point[Z], _BEAM_SIGMAS * beam.sigma_z
        for _ in range(2):  # the place of a tilted beam depends on z
            back = ((point[:2] - np.stack(beam.at(z))) * momentum[:2]).sum(axis=0) / (momentum[:2] ** 2).sum(axis=0)
            z = np.clip(point[Z] - back * momentum[Z], beam.z - reach, beam.z + reach)
        vertex = self._nearest(frame, z)
        from_vertex = _flight(fit, self._position[:, vertex], self._cov[vertex]) | {"vertex": vertex}
        from_beam = _flight(fit, *_on_beam(beam, z)) | {"vertex": np.full(len(z), -1)}
        has_vertex = self.points_back(from_vertex)
        return {name: np.where(has_vertex, own, from_beam[name]) for name, own in from_vertex.items()}

    def _nearest(self, frame: Integers, z: Floats) -> Integers:
        if not len(frame):
            return frame
        near = slice(np.searchsorted(self._frames, frame.min()), np.searchsorted(self._frames, frame.max(), "right"))
        row, _ = nearest_in_frame(frame, z, self._frames[near], self._position[Z, self._rows[near]])
        return np.append(self._rows[near], -1)[row]


def _on_beam(beam: Beam, z: Floats) -> tuple[Floats, Floats]:
    """Points of the beam line, with a covariance that leaves them free along it."""
    along = np.array([beam.dx_dz, beam.dy_dz, 1.0])
    cov = beam.sigma_xy**2 * np.diag([1.0, 1.0, 0.0]) + beam.sigma_z**2 * np.outer(along, along)
    return np.stack([*beam.at(z), z]), np.tile(cov, (len(z), 1, 1))


def _flight(fit: Columns, origin: Floats, origin_cov: Floats) -> Columns:
    """The origin against the line back from the decay, by its offsets across that line and along it."""
    daughters, slopes = _momenta(fit["values"].T)
    flight, momentum = fit["values"].T[:3] - origin, daughters.sum(axis=0)
    size, length = np.linalg.norm(momentum, axis=0), np.linalg.norm(flight, axis=0)
    forward, left = momentum / size, left_of(np.arctan2(momentum[Y], momentum[X]))
    axes = np.stack([left, np.cross(forward, left, axis=0), forward])
    offsets = np.einsum("ian,an->ni", axes, flight)
    gradient = np.einsum("ian,apn->nip", axes, slopes.sum(axis=0)) * (-offsets[:, 2] / size)[:, None, None]
    gradient[:, 2], axes = 0, np.moveaxis(axes, -1, 0)
    gradient[:, :, :3] = axes
    cov = gradient @ fit["cov"] @ gradient.mT + axes @ origin_cov @ axes.mT
    weight = np.linalg.inv(cov[:, :2, :2])
    # Of the error along the line, that part is known which goes with the offsets across it.
    variance = cov[:, 2, 2] - (cov[:, 2:, :2] @ weight @ cov[:, :2, 2:])[:, 0, 0]
    return {
        "decay_length": length,
        "decay_length_error": np.sqrt(np.abs(variance)),
        "pointing_angle": np.arctan2(np.hypot(offsets[:, 0], offsets[:, 1]), offsets[:, 2]),
        "pointing_chi2": np.einsum("ni,nij,nj->n", offsets[:, :2], weight, offsets[:, :2]),
    }


def _precedes_hits(tracks: ak.Array, table: Columns) -> Mask:
    """Whether no daughter has its first hit before the decay point, where the tracks say where that hit is."""
    precedes = np.ones(len(table["x"]), bool)
    if "first_state" in tracks.fields:
        point = np.stack([table[axis] for axis in "xyz"], axis=1)
        for side in ("positive", "negative"):
            position = rows_of(tracks[["first_state"]][table[side]], "first_state", 6)[:, :3]
            direction = table[f"{side}_momentum"] / np.linalg.norm(table[f"{side}_momentum"], axis=1, keepdims=True)
            precedes &= np.vecdot(point - position, direction) < _OVERSHOOT * table["decay_length_error"]
    return precedes
