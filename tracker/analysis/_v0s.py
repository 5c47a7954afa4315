"""Selects the decays of a neutral particle to two tracks, among all pairs of tracks that meet."""

import warnings
from numbers import Real
from typing import NamedTuple

import awkward as ak
import numpy as np

from tracker.analysis._daughter_hits import DaughterHits
from tracker.analysis._decay_fit import fit_common_point
from tracker.analysis._decays import decay_columns, in_blocks, precedes_hits, refitted, vectors
from tracker.analysis._frames import frame_keys, tracks_by_config
from tracker.analysis._meeting_pairs import meeting_pairs
from tracker.analysis._origins import Origins, either, on_beam
from tracker.analysis._result import Source, as_result, column, records, require_momenta
from tracker.analysis._states import States, Z
from tracker.analysis._tracks import at_beam, for_each_track, passing, positions_of, vertex_rows
from tracker.analysis._used_hits import HitsSource
from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import stored_field
from tracker.errors import TrackerError
from tracker.physics import K0S, LAMBDA, V0_DECAYS, species_of
from tracker.pipeline import Result

_HYPOTHESES = {"mass_k0s": K0S, "mass_lambda": LAMBDA, "mass_antilambda": -LAMBDA}
_UNIT_CHARGES = np.ones(2)
_LEEWAY = 1.25  # Before their tracks are fitted again, pairs pass cuts that are looser by this factor.


class _Cuts(NamedTuple):
    chi2: float
    significance: float
    pointing_angle: float
    pointing_chi2: float

    def loosened(self) -> "_Cuts":
        upper = {name: _LEEWAY * getattr(self, name) for name in ("chi2", "pointing_angle", "pointing_chi2")}
        return _Cuts(significance=self.significance / _LEEWAY, **upper)

    def points_back(self, flight: Columns) -> Mask:
        is_narrow = flight["pointing_angle"] <= self.pointing_angle
        return np.asarray(is_narrow & (flight["pointing_chi2"] <= self.pointing_chi2))

    def judge(self, result: Result, origins: Origins, config: Config, fit: Columns) -> tuple[Mask, Columns]:
        """Mark the fits that pass, and return their flights. One that misses its vertex comes from the beam line."""
        from_vertex, from_beam = origins.flights(config, fit["rows"], fit)
        flight = either(self.points_back(from_vertex), from_vertex, from_beam)
        is_apart = np.abs(flight["decay_length"]) >= self.significance * flight["decay_length_error"]
        passes = (fit["chi2"] <= self.chi2) & is_apart & self.points_back(flight)
        return passes & precedes_hits(result.tracks, fit["rows"], fit), flight


def v0s(
    result: Source,
    *,
    min_impact_chi2: float = 9.0,
    max_chi2: float = 12.0,
    min_significance: float = 4.0,
    max_pointing_angle: float = 0.1,
    max_pointing_chi2: float = 20.0,
    hits: HitsSource | None = None,
) -> ak.Array:
    """Find pairs of opposite charge that meet away from the collision, as the daughters of K0S and Lambda do.

    Both tracks must miss their vertex by `min_impact_chi2`, and meet within `max_chi2`. The decay length must exceed
    `min_significance` times its error, and the momentum point away from its origin within `max_pointing_angle`
    (rad) and `max_pointing_chi2`. Each pair is fitted as by `fit_decays`, which also explains `hits`.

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
    cuts = {name: value for name, value in locals().items() if name not in ("result", "hits")}
    for name, value in cuts.items():
        if not (isinstance(value, Real) and float(value) >= 0):
            raise TrackerError(f"{name} must be a number, 0 or more, but is {value!r}")
    result = as_result(result)
    require_momenta(result, "v0s")
    limits, origins = _Cuts(max_chi2, min_significance, max_pointing_angle, max_pointing_chi2), Origins(result)
    is_displaced = _impact_chi2(result) >= min_impact_chi2

    parts = []
    for config, rows in tracks_by_config(result):
        pairs = _pairs(result, origins, config, rows[is_displaced[rows]], limits.loosened())
        refit = _refit_if_possible(result, config, pairs["rows"], hits)
        for block in in_blocks(np.arange(len(pairs["rows"])), 2):
            fit = _as_decay_of(K0S, refit, config, take_rows(pairs, block))
            passes, flight = limits.judge(result, origins, config, fit)
            parts.append(_columns(refit, config, take_rows(fit, passes)) | take_rows(flight, passes))

    table = join_rows(parts)
    # Two helices may meet twice. The meeting with the lower chi2 is kept.
    order = np.lexsort([table["chi2"], table["negative"], table["positive"]])
    _, best = np.unique((table["positive"] * len(is_displaced) + table["negative"])[order], return_index=True)
    table = take_rows(table, order[best])
    momenta = {name: vectors(table.pop(name)) for name in ("momentum", "positive_momentum", "negative_momentum")}
    return records({"frame": column(result.tracks, "frame", np.int64)[table["positive"]], **table, **momenta})


def _pairs(result: Result, origins: Origins, config: Config, rows: Integers, cuts: _Cuts) -> Columns:
    """Fit all pairs of these tracks as they are. Return the fits that pass, with the `rows` of both tracks."""
    field, states, parts = stored_field(config), States.of(result.tracks[rows]), []
    reach = max(layer.r[1] for layer in config.layers)
    for *pair, paths in meeting_pairs(field, states, frame_keys(result, "tracks")[rows], reach):
        daughters = [states[own].moved(field, path) for own, path in zip(pair, paths, strict=True)]
        kept, fit = fit_common_point(field, daughters, cuts.chi2)
        fit["rows"] = rows[np.stack(pair, axis=1)[kept]]
        parts.append(take_rows(fit, cuts.judge(result, origins, config, fit)[0]))
    return join_rows(parts)


def _refit_if_possible(result: Result, config: Config, rows: Integers, hits: HitsSource | None) -> DaughterHits | None:
    if not len(rows) or "hit_index" not in result.tracks.fields:
        return None
    try:
        return DaughterHits(result, config, rows, hits)
    except TrackerError as error:
        if hits is not None:
            raise
        cause = f"v0s takes the tracks as they are, so the mass of a slow Lambda is less exact: {error}"
        warnings.warn(f"{cause}; give the hits that were reconstructed as hits=", stacklevel=3)
        return None


def _masses(code: int) -> Floats:
    return np.array([species.mass for species in map(species_of, V0_DECAYS[code]) if species])


def _as_decay_of(code: int, refit: DaughterHits | None, config: Config, fit: Columns) -> Columns:
    if refit is None:
        return fit
    return fit | refitted(refit, config, fit["rows"], _masses(code), _UNIT_CHARGES, fit)


def _columns(refit: DaughterHits | None, config: Config, as_pions: Columns) -> Columns:
    """Return the fields of `v0s` but those of the flight. All are those of two pions, except the Lambdas' masses."""
    own = decay_columns(as_pions, _masses(K0S), _UNIT_CHARGES)
    table = {"positive": as_pions["rows"][:, 0], "negative": as_pions["rows"][:, 1]}
    table |= {name: own[name] for name in ("x", "y", "z", "r", "cov", "chi2")}
    for name, code in _HYPOTHESES.items():
        fit = as_pions if code == K0S else _as_decay_of(code, refit, config, as_pions)
        columns = decay_columns(fit, _masses(code), _UNIT_CHARGES)
        table[name], table[f"{name}_error"] = columns["mass"], columns["mass_error"]
    total, (positive, negative) = own["momentum"], np.moveaxis(own["daughter_momenta"], 1, 0)
    size = np.linalg.norm(total, axis=1)
    return table | {
        **{name: own[name] for name in ("pt", "eta", "phi")},
        "alpha": np.vecdot(positive - negative, total) / size**2,
        "qt": np.linalg.norm(np.cross(positive, total), axis=1) / size,
        **{"momentum": total, "positive_momentum": positive, "negative_momentum": negative},
    }


def _impact_chi2(result: Result) -> Floats:
    """Return the chi2 by which each track misses its nearest vertex or, in a frame that has none, the beam line."""
    vertex, (position, cov) = vertex_rows(result), positions_of(result.vertices)

    def miss(config: Config, rows: Integers, tracks: ak.Array) -> Columns:
        field, states = stored_field(config), States.of(tracks)
        point, point_cov, free = position[:, vertex[rows]], cov[vertex[rows]], vertex[rows] < 0
        point[:, free], point_cov[free] = on_beam(config.beam, at_beam(field, states[free], config.beam).values[Z])
        return passing(field, states, point, point_cov)

    return for_each_track(result, miss)["chi2"]
