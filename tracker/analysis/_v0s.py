"""Selects the decays of a neutral particle to two tracks, among all pairs of tracks that meet."""

from numbers import Real

import awkward as ak
import numpy as np

from tracker.analysis._decay_fit import decay_columns, fit_common_point
from tracker.analysis._frames import frame_keys, tracks_by_config
from tracker.analysis._meeting_pairs import meeting_pairs
from tracker.analysis._origins import Origins, on_beam
from tracker.analysis._result import Source, as_result, column, momentum_records, records, rows_of
from tracker.analysis._states import (
    States,
    Z,
)
from tracker.analysis._tracks import at_beam, for_each_track, passing, positions_of, vertex_rows
from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import stored_field
from tracker.errors import TrackerError
from tracker.pipeline import Result

# A decay point may lie beyond a daughter's first hit by this many errors of the decay length.
_OVERSHOOT = 5.0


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
    frame, origins = frame_keys(result, "tracks"), Origins(result, max_pointing_angle, max_pointing_chi2)
    is_displaced = _impact_chi2(result) >= min_impact_chi2

    parts = []
    for config, rows in tracks_by_config(result):
        field, displaced = stored_field(config), rows[is_displaced[rows]]
        states, reach = States.of(result.tracks[displaced]), max(layer.r[1] for layer in config.layers)
        for first, second, paths in meeting_pairs(field, states, frame[displaced], reach):
            kept, fit = fit_common_point(
                field, states[first].moved(field, paths[0]), states[second].moved(field, paths[1]), max_chi2
            )
            table = {"positive": displaced[first[kept]], "negative": displaced[second[kept]]} | decay_columns(fit)
            table |= origins.flight(frame[table["positive"]], fit, config.beam)
            is_apart = table["decay_length"] >= min_significance * table["decay_length_error"]
            parts.append(take_rows(table, is_apart & origins.points_back(table) & _precedes_hits(result.tracks, table)))

    table = join_rows(parts)
    # Two helices may meet twice. The meeting with the lower chi2 is kept.
    order = np.lexsort([table["chi2"], table["negative"], table["positive"]])
    _, best = np.unique((table["positive"] * len(frame) + table["negative"])[order], return_index=True)
    table = take_rows(table, order[best])
    vectors = {
        name: momentum_records(dict(zip(("px", "py", "pz"), table.pop(name).T, strict=True)))
        for name in ("momentum", "positive_momentum", "negative_momentum")
    }
    return records({"frame": column(result.tracks, "frame", np.int64)[table["positive"]], **table, **vectors})


def _impact_chi2(result: Result) -> Floats:
    """Return the chi2 by which each track misses its nearest vertex or, in a frame that has none, the beam line."""
    vertex, (position, cov) = vertex_rows(result), positions_of(result.vertices)

    def miss(config: Config, rows: Integers, tracks: ak.Array) -> Columns:
        field, states = stored_field(config), States.of(tracks)
        point, point_cov, free = position[:, vertex[rows]], cov[vertex[rows]], vertex[rows] < 0
        point[:, free], point_cov[free] = on_beam(config.beam, at_beam(field, states[free], config.beam).values[Z])
        return passing(field, states, point, point_cov)

    return for_each_track(result, miss)["chi2"]


def _precedes_hits(tracks: ak.Array, table: Columns) -> Mask:
    """Mark the decays in which no daughter has its first hit before the decay point. This needs `first_state`."""
    precedes = np.ones(len(table["x"]), bool)
    if "first_state" in tracks.fields:
        point = np.stack([table[axis] for axis in "xyz"], axis=1)
        for side in ("positive", "negative"):
            position = rows_of(tracks[["first_state"]][table[side]], "first_state", 6)[:, :3]
            direction = table[f"{side}_momentum"] / np.linalg.norm(table[f"{side}_momentum"], axis=1, keepdims=True)
            precedes &= np.vecdot(point - position, direction) < _OVERSHOOT * table["decay_length_error"]
    return precedes
