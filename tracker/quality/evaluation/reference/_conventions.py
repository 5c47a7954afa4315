"""Finds out from a sample of frames what a reference does not say: its units, its signs, and how it counts hits.

The direction of a track needs no convention. So tracks are first paired by that alone, and those pairs show the rest.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Beam
from tracker.quality._matching import Pairs
from tracker.quality.evaluation.reference._pairing import (
    Windows,
    difference,
    duplicates_by_hits,
    pairs_by_hits,
    renumbered,
)
from tracker.quality.evaluation.reference._track_sets import PARAMETERS, TrackSet, TrackSource
from tracker.units import UNITS_PER_CM

_WIDEST = 4.0  # A reference may be this many times as coarse as we are.
_BY_DIRECTION = Windows({"phi": _WIDEST, "eta": _WIDEST})
_LENGTHS = {str(unit): factor for unit, factor in UNITS_PER_CM.items()}
_MOMENTA = {"GeV": 1.0, "MeV": 1e3}
_MEDIAN_PULL = 0.6745  # This is the median size of a unit Gaussian's values.
FEWEST_TRACKS = 10
"""Fewer tracks tell nothing about a convention, but for a unit, nor about whether two files have the same events."""
_CLEARLY = 0.7  # Another sign or origin must shrink the differences to this share.
_FAR_OFF = 30  # dca_xy has the unit of z0, unless its size is then off by this factor.
_MOSTLY = 0.8  # If this share of the charges is opposite, one program had the wrong sign of the field.
_UNRELATED_ANGLE = 0.5  # rad, which the median pair of different particles exceeds
_TURN = 1.0  # rad, by which one set is turned to count chance pairs
# The events are the same if the pairs exceed this many times those by chance, plus this share of the tracks.
_ABOVE_CHANCE, _LEAST_SHARE = 1.3, 0.1
_PT_GROUPS = 12


@dataclass(frozen=True)
class Conventions:
    windows: Windows = _BY_DIRECTION
    factors: dict[str, float] = field(default_factory=dict)
    """These turn the reference's values into ours."""
    beam: Beam | None = None
    """The reference measures dca_xy from this beam line, and not from the z axis."""
    hits: Literal["ours", "shifted"] | None = None
    """This says how the reference counts its hits, if it has ours."""
    is_straight: bool = False
    """One side has no measured pT or charge, so the reference's are dropped."""
    may_span: bool = False
    """The readout is continuous, so the two tracks of a pair may lie in neighbouring frames."""
    usual_errors: TrackSet | None = None
    """These are our errors in rising groups of pT. They stand in for those of the reference."""
    bz: float = 0
    radius: float = 0
    """This is the detector's outer radius. Like the field, it is 0 if no config is known."""
    notes: tuple[str, ...] = ()
    has_same_events: bool | None = None
    """It is None if there are too few tracks to tell."""

    def converted(self, theirs: TrackSet) -> TrackSet:
        values = {name: own * self.factors.get(name, 1) for name, own in theirs.values.items()}
        if self.is_straight:
            values = {name: own for name, own in values.items() if name not in ("pt", "charge")}
        theirs = replace(theirs, values=values)
        return theirs.changed(dca_xy=values["dca_xy"] + beam_dca(theirs, self.beam)) if self.beam else theirs

    def paired(self, ours: TrackSet, theirs: TrackSet) -> tuple[Pairs, Mask]:
        """Return the pairs, and mark the reference's duplicates. `theirs` must be converted."""
        # An exact copy must not take a partner of its own.
        keys = np.array([theirs.values["eta"], theirs.values["phi"], np.unique(theirs.frame, return_inverse=True)[1]])
        order = np.lexsort(keys)
        distinct = np.sort(order[np.any(np.diff(keys[:, order], prepend=np.inf) != 0, axis=0)])
        pairs, is_near_copy = self._paired_among(ours, theirs[distinct])
        is_duplicate = np.ones(len(theirs), bool)
        is_duplicate[distinct] = is_near_copy
        return Pairs(pairs.ours, distinct[pairs.reference]), is_duplicate

    def _paired_among(self, ours: TrackSet, theirs: TrackSet) -> tuple[Pairs, Mask]:
        if self.hits == "shifted":
            theirs = renumbered(ours, theirs, self.windows.pairs(ours, theirs))
        pairs = pairs_by_hits(ours, theirs, self.may_span) if self.hits else self.windows.pairs(ours, theirs)
        is_paired = np.bincount(pairs.reference, minlength=len(theirs)) > 0
        if self.hits:
            return pairs, duplicates_by_hits(theirs, is_paired)
        if (usual := self.usual_errors) is not None:
            pt = theirs.values.get("pt", np.ones(len(theirs)))
            theirs = replace(theirs, errors={n: np.interp(pt, usual.values["pt"], e) for n, e in usual.errors.items()})
        refits = self.windows.refits(theirs, is_paired, self.bz, self.radius)
        return pairs, self.windows.duplicates(theirs, is_paired) | refits


def beam_dca(tracks: TrackSet, beam: Beam) -> Floats:
    """Return the dca_xy that each track would have if it came from the beam line."""
    (x, y), phi = beam.at(tracks.values.get("z0", np.full(len(tracks), beam.z))), tracks.values["phi"]
    return np.asarray(y * np.cos(phi) - x * np.sin(phi))


def conventions_of(ours: TrackSet, theirs: TrackSet, source: TrackSource, beam: Beam, may_span: bool) -> Conventions:
    as_numbered = _plausible_pairs_by_hits(ours, theirs, may_span)
    first = _BY_DIRECTION.pairs(ours, theirs)
    first = as_numbered if 2 * len(as_numbered.ours) > len(first.ours) else first
    found = _units(ours[first.ours], theirs[first.reference], source, beam)
    theirs = found.converted(theirs)
    windows, warnings = _windows(ours[first.ours], theirs[first.reference])
    found = replace(found, windows=windows, may_span=may_span, usual_errors=_usual_errors(ours))
    pairs = windows.pairs(ours, theirs)

    if theirs.hits is not None and 2 * len(as_numbered.ours) >= len(pairs.ours):
        found = replace(found, hits="ours")
    if theirs.hits is not None:
        # The first frame has the same numbers either way, so a sample of one frame cannot rule a shift out.
        shifted = _plausible_pairs_by_hits(ours, renumbered(ours, theirs, pairs), may_span)
        is_settled = source.is_ours or len(np.unique(theirs.frame)) > 1
        if len(shifted.ours) + (not is_settled) > max(len(as_numbered.ours), len(pairs.ours) / 2):
            found = replace(found, hits="shifted")
    if found.hits:
        notes = ["Tracks are paired if they share over half of the hits of each."]
    else:
        why = "" if theirs.hits is None else ", since the reference's hits are not numbered as ours"
        notes = [f"Tracks are paired by {', '.join(windows.widening)}{why}.", *warnings]
    notes = [*found.notes, *notes]

    fewer = min(len(ours), len(theirs))
    chance = len(windows.pairs(ours.changed(phi=ours.values["phi"] + _TURN), theirs).ours)
    count = len(found.paired(ours, theirs)[0].ours)
    is_same: bool | None = count > _ABOVE_CHANCE * chance * (not found.hits) + _LEAST_SHARE * fewer
    if fewer < FEWEST_TRACKS:
        is_same = 2 * count > fewer or None
    if not found.hits and fewer >= FEWEST_TRACKS and chance > _LEAST_SHARE * fewer:
        notes.append(f"The frames are so dense that {chance / fewer:.0%} of unrelated tracks would find a partner.")
    return replace(found, notes=tuple(notes), has_same_events=is_same)


def _plausible_pairs_by_hits(ours: TrackSet, theirs: TrackSet, may_span: bool) -> Pairs:
    """Where hits are stored particle by particle, tracks of other events share indices too, but not directions."""
    none = Pairs(*np.empty((2, 0), np.int64))
    if theirs.hits is None or not len((pairs := pairs_by_hits(ours, theirs, may_span)).ours):
        return none
    apart = np.median(np.abs(difference("phi", ours, theirs, pairs.ours, pairs.reference)))
    return pairs if apart < _UNRELATED_ANGLE else none


def _size(values: Floats) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.median(finite)) if len(finite) else 0.0


def _nearest_unit(ours: Floats, theirs: Floats, units: dict[str, float]) -> str:
    """Return the unit in which their values are about as large as ours. Ours is the first."""
    if not _size(ours) or not _size(theirs):
        return next(iter(units))
    return min(units, key=lambda unit: abs(np.log(_size(theirs) / units[unit] / _size(ours))))


def _units(ours: TrackSet, theirs: TrackSet, source: TrackSource, beam: Beam) -> Conventions:
    """Row i of one set is paired with row i of the other."""
    a, b = ours.values, theirs.values
    is_straight = "pt" not in a or ("charge" in b and len(theirs) > 0 and not b["charge"].any())
    if source.is_ours or not len(ours):
        return Conventions(is_straight=is_straight)
    units: dict[str, str] = {}
    factors: dict[str, float] = {}
    if not is_straight and "pt" in b and "pt" not in source.stated:
        units["pt"] = _nearest_unit(a["pt"], b["pt"], _MOMENTA)
    if "z0" in b and "z0" not in source.stated:
        length = _nearest_unit(a["z0"], b["z0"], _LENGTHS)
        # A z0 that is measured from the vertex is small in any unit, and agrees in none.
        if _size(a["z0"] - b["z0"] / _LENGTHS[length]) < _size(a["z0"]) / 2:
            units["z0"] = length
    notes, origin = [], None
    if "dca_xy" in b:
        origin, factors["dca_xy"], units["dca_xy"] = _dca_convention(ours, theirs, source, beam, units.get("z0"))
        notes += ["The reference's dca_xy has the other sign, and is flipped."] * (factors["dca_xy"] < 0)
        notes += ["The reference's dca_xy is from the beam line, and is moved to the z axis."] * (origin is not None)
    factors |= {name: factors.get(name, 1) / (_LENGTHS | _MOMENTA)[unit] for name, unit in units.items()}
    if others := [f"{name} in {unit}" for name, unit in units.items() if unit not in ("cm", "GeV")]:
        notes.insert(0, f"To agree with our tracks, the reference must have {', '.join(others)}. That is converted.")
    return Conventions(factors=factors, beam=origin, is_straight=is_straight, notes=tuple(notes))


def _dca_convention(
    ours: TrackSet, theirs: TrackSet, source: TrackSource, beam: Beam, z0_unit: str | None
) -> tuple[Beam | None, int, str]:
    """Return the line from which the reference measures dca_xy, or None for the z axis, and its sign and unit."""
    stored, ways = theirs.values["dca_xy"], []
    for line in (None, beam):
        expected = ours.values["dca_xy"] - (beam_dca(ours, line) if line else 0)
        unit = _nearest_unit(expected, stored, _LENGTHS)
        if "dca_xy" in source.stated:
            unit = "cm"
        elif z0_unit and 1 / _FAR_OFF < _LENGTHS[unit] / _LENGTHS[z0_unit] < _FAR_OFF:
            unit = z0_unit
        ways += [(_size(expected - sign * stored / _LENGTHS[unit]), line, sign, unit) for sign in (1, -1)]
    best = ways[0]
    for way in ways[1:] if len(ours) >= FEWEST_TRACKS else ():
        best = way if way[0] < _CLEARLY * best[0] else best
    return best[1:]


def _windows(ours: TrackSet, theirs: TrackSet) -> tuple[Windows, list[str]]:
    """Centre and widen the windows, for sets whose rows are paired. Also return warnings."""
    names = [name for name in PARAMETERS if name in ours.values and name in theirs.values]
    plain, rows = Windows(dict.fromkeys(names, 1.0)), np.arange(len(ours))
    if len(ours) < FEWEST_TRACKS:
        return plain, []
    shifts, warnings = {}, []
    if "charge" in theirs.values and np.mean(ours.values["charge"] * theirs.values["charge"] < 0) > _MOSTLY:
        shifts["charge"] = -1.0
    with np.errstate(all="ignore"):
        for name in names:
            apart = (
                ours.values["pt"] / theirs.values["pt"] if name == "pt" else difference(name, ours, theirs, rows, rows)
            )
            if np.isfinite(apart).any():
                shifts[name] = float(np.median(apart[np.isfinite(apart)]))
    centred, widening = replace(plain, shifts=shifts).centred(theirs), {}
    for name, sigma in plain.sigmas(ours).items():
        factor = _size(difference(name, ours, centred, rows, rows) / sigma) / _MEDIAN_PULL
        if factor <= _WIDEST or name in ("phi", "eta"):
            widening[name] = float(np.clip(factor, 1, _WIDEST))
        else:
            warnings.append(f"Warning: the reference's {name} does not agree with ours. It may be defined otherwise.")
    return Windows(widening, shifts), warnings


def _usual_errors(ours: TrackSet) -> TrackSet | None:
    if not ours.errors or not len(ours):
        return None
    pt = ours.values.get("pt", np.ones(len(ours)))
    groups = np.array_split(np.argsort(pt), min(_PT_GROUPS, len(ours)) if "pt" in ours.values else 1)

    def medians(values: Floats) -> Floats:
        return np.array([_size(values[rows]) for rows in groups])

    errors = {name: medians(own) for name, own in ours.errors.items()}
    return TrackSet(np.zeros(len(groups), np.int64), {"pt": medians(pt)}, errors=errors)
