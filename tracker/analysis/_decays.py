"""Fits the decays that a user names: any number of tracks, with a mass for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from tracker.analysis._daughter_hits import DaughterHits
from tracker.analysis._decay_fit import daughter_momenta, fit_common_point, invariant_mass
from tracker.analysis._frames import frame_keys, tracks_by_config
from tracker.analysis._meeting_pairs import likely_meetings, paths_to
from tracker.analysis._origins import Origins
from tracker.analysis._result import (
    Source,
    as_result,
    column,
    lower_triangle,
    momentum_records,
    records,
    require_momenta,
    rows_of,
)
from tracker.analysis._states import Q_OVER_PT, States, X, Y, Z
from tracker.analysis._used_hits import HitsSource
from tracker.arrays import Floats, Integers, Mask
from tracker.config import HEAVIEST, LARGEST_CHARGE, Config
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import stored_field
from tracker.errors import TrackerError
from tracker.pipeline import Result

_NUMBERS_PER_BLOCK = 4_000_000  # The covariances of the decays that are held at a time have so many elements.
_OVERSHOOT = 5.0  # A decay point may lie beyond a daughter's first hit, or behind the beam, by so many of its errors.
_FAILED = 1e8  # A track whose fit has failed has larger variances than this.
_SAME_MASS = 0.001  # Masses within so many GeV of each other give the same track.


def fit_decays(
    result: Source, daughters: Any, masses: Any, *, charges: Any = None, hits: HitsSource | None = None
) -> ak.Array:
    """Fit the tracks of each decay to a common point. `daughters` has a list of rows of `result.tracks` for each.

    `masses` has the mass in GeV for each place in those lists, and `charges` the size of the charge, by default 1. The
    tracks are fitted again from their hits, as such particles that start at the decay point. A result knows its hits,
    so `hits` is needed only if their files have moved. No cut is made, and each decay gets a row:

    - `frame` and `daughters`;
    - `x`, `y`, `z`, `r`, `cov` (a lower triangle), `chi2` and `ndf` of the decay point;
    - `mass`, `mass_error` and `charge`;
    - `momentum` and `daughter_momenta` there, as `vector` records with masses; `pt`, `eta` and `phi` of the sum;
    - `vertex`: the origin, as a row of `result.vertices`, or -1 for the beam line;
    - `decay_length`, `decay_length_error`, `pointing_angle` and `pointing_chi2`.

    If the fit of a track itself has failed, `chi2` is infinite and what was to be fitted is NaN.

    >>> d0s = analysis.fit_decays(result, [[12, 40], [12, 41]], masses=[0.493677, 0.139570])
    >>> d0s[(d0s.chi2 < 10) & (d0s.decay_length > 3 * d0s.decay_length_error)].mass
    """
    result = as_result(result)
    require_momenta(result, "fit_decays")
    masses, charges = _species(masses, charges)
    rows, origins = _checked_rows(result, daughters, len(masses)), Origins(result)
    parts = []
    for config, own in tracks_by_config(result):
        numbers = np.flatnonzero(np.isin(rows[:, 0], own))
        refit = _refit_if_possible(result, config, rows[numbers], masses, charges, hits)
        for block in in_blocks(numbers, len(masses)):
            fit = _first_fit(result.tracks, config, rows[block])
            fit = refitted(refit, config, rows[block], masses, charges, fit) if refit else fit
            flight, _ = origins.flights(config, rows[block], fit, charges)
            parts.append({"number": block} | decay_columns(fit, masses, charges) | flight)
    table = join_rows(parts)
    table = take_rows(table, np.argsort(table.pop("number")))
    for name in table.keys() - {"chi2", "vertex"}:
        table[name][np.isinf(table["chi2"])] = np.nan
    return records(
        {"frame": column(result.tracks, "frame", np.int64)[rows[:, 0]], "daughters": rows}
        | table
        | {
            "ndf": np.full(len(rows), 2 * len(masses) - 3),
            "charge": np.sign(column(result.tracks, "charge", np.int64))[rows] @ charges.astype(np.int64),
            "momentum": vectors(table["momentum"], mass=table["mass"]),
            "daughter_momenta": vectors(table["daughter_momenta"], mass=np.tile(masses, (len(rows), 1))),
        }
    )


def in_blocks(rows: Integers, daughters: int) -> list[Integers]:
    size = max(_NUMBERS_PER_BLOCK // (6 * daughters) ** 2, 1)
    return np.split(rows, range(size, len(rows), size))


def refitted(
    refit: DaughterHits, config: Config, rows: Integers, masses: Floats, charges: Floats, rough: Columns
) -> Columns:
    """Fit the decays again, from tracks with these masses and charges that start at the point of the `rough` fit."""
    field, count, point = stored_field(config), len(rows), rough["values"].T[:3]
    states = refit.states(rows.T.ravel(), masses.repeat(count), charges.repeat(count), np.tile(point, len(masses)))
    daughters = [states[place * count : (place + 1) * count] for place in range(len(masses))]
    has_failed = _replace_failed(daughters)
    _, fit = fit_common_point(field, [own.moved(field, paths_to(field, own.values, point)) for own in daughters])
    return fit | {"chi2": np.where(has_failed, np.inf, fit["chi2"])}


def decay_columns(fit: Columns, masses: Floats, charges: Floats) -> Columns:
    """Return the decay point, the mass and the momenta, by the names of `fit_decays`."""
    (x, y, z), (momenta, slopes) = fit["values"].T[:3], daughter_momenta(fit, charges)
    (mass, error), total = invariant_mass(momenta, slopes, masses, fit["cov"]), momenta.sum(axis=0)
    pt = np.hypot(total[X], total[Y])
    return {
        **{"x": x, "y": y, "z": z, "r": np.hypot(x, y), "cov": lower_triangle(fit["cov"][:, :3, :3])},
        **{"chi2": fit["chi2"], "mass": mass, "mass_error": error},
        **{"pt": pt, "eta": np.arcsinh(total[Z] / np.maximum(pt, 1e-15)), "phi": np.arctan2(total[Y], total[X])},
        **{"momentum": total.T, "daughter_momenta": np.moveaxis(momenta, -1, 0)},
    }


def vectors(momenta: Floats, **more: Floats) -> ak.Array:
    """Return `vector` records of momenta whose components lie along the last axis."""
    return momentum_records(dict(zip(("px", "py", "pz"), np.moveaxis(momenta, -1, 0).copy(), strict=True)) | more)


def precedes_hits(tracks: ak.Array, rows: Integers, fit: Columns) -> Mask:
    """Mark the decays in which no daughter has its first hit before the decay point. This needs `first_state`."""
    precedes = np.ones(len(rows), bool)
    if "first_state" in tracks.fields:
        for own, momentum in zip(rows.T, daughter_momenta(fit)[0], strict=True):
            first_hit = rows_of(tracks[["first_state"]][own], "first_state", 6)[:, :3]
            precedes &= _is_not_beyond(fit, first_hit, momentum.T)
    return precedes


def _is_not_beyond(fit: Columns, point: Floats, direction: Floats) -> Mask:
    variance = np.einsum("ni,nij,nj->n", direction, fit["cov"][:, :3, :3], direction)
    return np.asarray(np.vecdot(fit["values"][:, :3] - point, direction) <= _OVERSHOOT * np.sqrt(np.abs(variance)))


def _first_fit(tracks: ak.Array, config: Config, rows: Integers) -> Columns:
    """Fit the tracks as they are. Helices may meet twice, and a place where a decay can lie is taken before others."""
    field, daughters = stored_field(config), [States.of(tracks[own]) for own in rows.T]
    has_failed = _replace_failed(daughters)
    decay, paths = likely_meetings(field, np.stack([own.values for own in daughters], axis=1))
    _, fit = fit_common_point(field, [own[decay].moved(field, s) for own, s in zip(daughters, paths, strict=True)])
    z, inwards = fit["values"][:, Z], -daughter_momenta(fit)[0].sum(axis=0).T * [1, 1, 0]
    is_possible = _is_not_beyond(fit, np.stack([*config.beam.at(z), z], axis=1), inwards)
    is_possible &= precedes_hits(tracks, rows[decay], fit)
    fit["chi2"][has_failed[decay]] = np.inf
    order = np.lexsort([fit["chi2"] + _OVERSHOOT**2 * ~is_possible, decay])
    return take_rows(fit, order[np.unique(decay[order], return_index=True)[1]])


def _replace_failed(daughters: list[States]) -> Mask:
    """Mark the decays with a track whose own fit has failed. A harmless state takes its place, which nobody sees."""
    has_failed = np.zeros(len(daughters[0]), bool)
    for own in daughters:
        failed = ~(np.isfinite(own.values).all(axis=0) & (np.abs(own.cov) < _FAILED).all(axis=(1, 2)))
        own.values[:, failed], own.cov[failed] = np.eye(6)[:, [Q_OVER_PT]], np.eye(6)
        has_failed |= failed
    return has_failed


def _refit_if_possible(
    result: Result, config: Config, rows: Integers, masses: Floats, charges: Floats, hits: HitsSource | None
) -> DaughterHits | None:
    """Tracks stay as they are if they name no hits, or if those are gone and the tracks have the right mass."""
    if not len(rows) or "hit_index" not in result.tracks.fields:
        return None
    try:
        return DaughterHits(result, config, rows, hits)
    except TrackerError as error:
        is_same = (np.abs(masses - config.fit.mass) < _SAME_MASS) & (charges == config.fit.charge)
        if hits is None and is_same.all():
            return None
        advice = "give the hits that were reconstructed, or a copy of them, as hits="
        raise TrackerError(f"fit_decays cannot fit the tracks with their masses: {error}; {advice}") from None


def _species(masses: Any, charges: Any) -> tuple[Floats, Floats]:
    """Check both arguments. A track tells the sign of its charge itself."""

    def numbers(name: str, value: Any) -> Floats:
        try:
            (_,) = (values := np.array(value, np.float64)).shape
        except (TypeError, ValueError):
            raise TrackerError(f"{name} must be a list with a number for each daughter of a decay") from None
        return values

    masses = numbers("masses", masses)
    charges = np.ones(len(masses)) if charges is None else np.abs(numbers("charges", charges))
    if len(masses) < 2:
        raise TrackerError(f"a decay needs at least two daughters, but masses has {len(masses)}")
    if len(charges) != len(masses):
        raise TrackerError(f"there are {len(masses)} masses and {len(charges)} charges; give both for each daughter")
    for bad in masses[~((masses >= 0) & (masses <= HEAVIEST))][:1]:
        raise TrackerError(f"masses must be from 0 to {HEAVIEST} GeV, but one is {bad:g}")
    for bad in charges[~np.isin(charges, range(1, LARGEST_CHARGE + 1))][:1]:
        raise TrackerError(f"charges must be whole numbers from 1 to {LARGEST_CHARGE}, but one is {bad:g}")
    return masses, charges


def _checked_rows(result: Result, daughters: Any, count: int) -> Integers:
    """Return the argument `daughters` as a matrix with a row for each decay."""
    wanted = "daughters must have a list of rows of result.tracks for each decay, such as [[12, 40], [12, 41]]"
    if isinstance(daughters, str | Mapping):
        raise TrackerError(wanted)
    try:
        given = ak.Array(daughters if isinstance(daughters, ak.Array | np.ndarray | Sequence) else list(daughters))
        if not len(given):
            return np.empty((0, count), np.int64)
        if given.fields and given.ndim == 1:  # These are tuples, as `zip` and `ak.argcombinations` make them.
            given = ak.Array(np.stack([ak.to_numpy(own, allow_missing=False) for own in ak.unzip(given)], axis=1))
        sizes = ak.to_numpy(ak.num(given), allow_missing=False)
        flat = ak.to_numpy(ak.flatten(given), allow_missing=False)
    except (TypeError, ValueError):
        raise TrackerError(wanted) from None
    for decay in np.flatnonzero(sizes != count)[:1] if flat.ndim == 1 and not flat.dtype.names else ():
        raise TrackerError(f"daughters: decay {decay} has {sizes[decay]} tracks, but there are {count} masses")
    if flat.ndim != 1 or flat.dtype.kind not in "iu":
        raise TrackerError(wanted)
    rows: Integers = flat.astype(np.int64).reshape(-1, count)

    def refuse(is_bad: Mask, cause: str) -> None:
        for decay in np.flatnonzero(is_bad.any(axis=1))[:1]:
            raise TrackerError(f"daughters: decay {decay} is {rows[decay].tolist()}, {cause}")

    refuse((rows < 0) | (rows >= len(result.tracks)), f"but result.tracks has the rows 0 to {len(result.tracks) - 1}")
    refuse(np.diff(np.sort(rows)) == 0, "which has one track twice")
    refuse(np.diff(frame_keys(result, "tracks")[rows]) != 0, "whose tracks are of different frames")
    return rows
