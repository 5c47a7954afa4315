"""Pairs the tracks of two sets one to one, by their hits or by their parameters, and finds a set's duplicates."""

from dataclasses import dataclass, field, replace

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.physics import Helices, wrap_angle
from tracker.quality._matching import Pairs, best_first, pair_tracks, shared_hits
from tracker.quality._results import run_starts
from tracker.quality.evaluation.reference._track_sets import TrackSet

SIGMAS = 5
"""Two tracks can be one if every parameter agrees within so many standard deviations of its difference."""
# Two programs differ by more than their errors say, since they assume other alignments, materials and masses. These
# are allowed for that: in cm, in rad and in eta, and as a share of q/pT, which a slow proton loses in a few layers.
_LEAST = {"dca_xy": 0.01, "z0": 0.01, "phi": 0.001, "eta": 0.001, "pt": 0.05}
_LARGEST_ANGLE_ERROR = 0.04  # rad. A track that is known worse would otherwise pair with any other.
# A track without errors gets those of scattering in 2 % of a radiation length, in rad GeV, at 5 cm from the beam.
_USUAL_SCATTERING, _USUAL_LEVER = 0.002, 5
_DUPLICATE_CHI2 = 2  # for each parameter. It is tight, so that a lost neighbour in a jet is not excused.
_OUTER_HALF = 0.5, 0.75, 1  # of the radius. Three points fix a circle.
_CANDIDATES_AT_A_TIME = 500_000
_VOTING_PAIRS = 8  # So many tracks of a frame tell where its hits start to be counted.
_NO_HITS = 2**40  # No frame has so many hits.


def difference(name: str, ours: TrackSet, theirs: TrackSet, row: Integers, other: Integers) -> Floats:
    """Return ours - theirs for some pairs of rows. For `pt` it is that of q/pT, or of 1/pT without charges."""
    one, two = ours.values[name][row], theirs.values[name][other]
    if name == "pt":
        is_signed = "charge" in ours.values and "charge" in theirs.values
        charge, their_charge = (ours.values["charge"][row], theirs.values["charge"][other]) if is_signed else (1, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return charge / one - their_charge / two
    return wrap_angle(one - two) if name == "phi" else one - two


@dataclass(frozen=True)
class Windows:
    """Says how far the parameters of one particle's two tracks may differ."""

    widening: dict[str, float]
    """Only these parameters are compared. The factor is above 1 where the reference is coarser than we are."""
    shifts: dict[str, float] = field(default_factory=dict)
    """These common differences are taken off first. Those of `pt` and `charge` are factors."""

    def sigmas(self, tracks: TrackSet) -> dict[str, Floats]:
        """Return the standard deviation of each difference, if the other track is as precise as this one.

        sigma^2 = 2 error^2 + least^2
        """
        with np.errstate(divide="ignore"):
            inverse_pt = 1 / tracks.values.get("pt", np.ones(len(tracks)))
        sigmas = {}
        for name, factor in self.widening.items():
            # Along z, an offset across the track appears larger by 1 / sin(theta).
            scale = {"pt": inverse_pt, "z0": np.cosh(tracks.values["eta"])}.get(name, 1)
            usual = _USUAL_SCATTERING * inverse_pt * {"dca_xy": _USUAL_LEVER, "z0": _USUAL_LEVER * scale}.get(name, 1)
            error = np.nan_to_num(tracks.errors.get(name, usual))
            sigma = factor * np.hypot(np.sqrt(2) * error, _LEAST[name] * scale)
            sigmas[name] = np.minimum(sigma, _LARGEST_ANGLE_ERROR) if name in ("phi", "eta") else sigma
        return sigmas

    def centred(self, theirs: TrackSet) -> TrackSet:
        values = theirs.values
        return theirs.changed(
            **{n: values[n] * by if n in ("pt", "charge") else values[n] + by for n, by in self.shifts.items()}
        )

    def pairs(self, ours: TrackSet, theirs: TrackSet) -> Pairs:
        row, other, chi2 = self._candidates(ours, self.centred(theirs))
        chosen = best_first(row, other, np.argsort(chi2, kind="stable"))
        return Pairs(row[chosen], other[chosen])

    def duplicates(self, theirs: TrackSet, is_paired: Mask) -> Mask:
        """Mark the unpaired tracks that are all but equal to a paired one, or to an earlier one."""
        alone = np.flatnonzero(~is_paired)
        row, other, chi2 = self._candidates(theirs[alone], theirs)
        is_copy = (chi2 < _DUPLICATE_CHI2 * len(self.widening)) & (is_paired[other] | (other < alone[row]))
        return np.bincount(alone[row[is_copy]], minlength=len(theirs)) > 0

    def refits(self, theirs: TrackSet, is_paired: Mask, bz: float, radius: float) -> Mask:
        """Mark the unpaired tracks that run along a paired one through the outer half of a detector of this radius.

        A second fit without the inner hits has another dca_xy, phi and pT, but the same outer path.
        """
        values, is_refit = theirs.values, np.zeros(len(theirs), bool)
        if not bz or not {"pt", "charge", "dca_xy", "z0"} <= values.keys() or "z0" not in self.widening:
            return is_refit
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = {"tan_lambda": np.sinh(values["eta"]), "q_over_pt": values["charge"] / values["pt"]}
            helices = Helices.in_field(bz, **{name: values[name] for name in ("dca_xy", "z0", "phi")}, **slopes)
            x, y, _ = helices.position(np.array([helices.path_to_radius(share * radius) for share in _OUTER_HALF]))
        azimuths = np.arctan2(y, x)
        arrives = np.isfinite(azimuths).all(axis=0)
        alone, paired = np.flatnonzero(arrives & ~is_paired), np.flatnonzero(arrives & is_paired)
        outside = theirs.changed(phi=azimuths[0])
        windows = Windows({name: self.widening[name] for name in ("z0", "phi", "eta")})
        row, other, chi2 = windows._candidates(outside[alone], outside[paired])
        row, other = alone[row], paired[other]
        pulls = wrap_angle(azimuths[1:, row] - azimuths[1:, other]) / windows.sigmas(theirs)["phi"][row]
        chi2 += np.sum(pulls**2, axis=0)
        is_refit[row[chi2 < _DUPLICATE_CHI2 * (len(windows.widening) + len(pulls))]] = True
        return is_refit

    def _candidates(self, ours: TrackSet, theirs: TrackSet) -> tuple[Integers, Integers, Floats]:
        """Return the rows of every two tracks of a frame that are within the windows, and their chi2."""
        sigmas = self.sigmas(ours)
        # Frames lie end to end on one axis of phi, and each has its tracks for two turns, so no window is cut at pi.
        rank = np.unique(np.concatenate([ours.frame, theirs.frame]), return_inverse=True)[1]
        start = 6 * np.pi * rank
        keys = start[len(ours) :] + wrap_angle(theirs.values["phi"])
        keys = np.concatenate([keys, keys + 2 * np.pi])
        order = np.argsort(keys, kind="stable")
        keys, order = keys[order], order % max(len(theirs), 1)
        reach = SIGMAS * sigmas["phi"]
        low = start[: len(ours)] + wrap_angle(ours.values["phi"] - reach)
        first = np.searchsorted(keys, low)
        counts = np.where(np.isfinite(low), np.searchsorted(keys, low + 2 * reach) - first, 0)

        found = []
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _CANDIDATES_AT_A_TIME)) + 1
        for rows in np.split(np.arange(len(ours)), cuts):
            own = counts[rows]
            row = np.repeat(rows, own)
            other = order[np.arange(len(row)) + np.repeat(first[rows] - (np.cumsum(own) - own), own)]
            chi2 = np.zeros(len(row))
            for name in sorted(sigmas, key=lambda name: name != "eta"):  # Most candidates fail in eta.
                pull = np.nan_to_num(difference(name, ours, theirs, row, other) / sigmas[name][row])
                near = np.abs(pull) < SIGMAS
                row, other, chi2 = row[near], other[near], chi2[near] + pull[near] ** 2
            found.append((row, other, chi2))
        row, other, chi2 = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return row, other, chi2


def pairs_by_hits(ours: TrackSet, theirs: TrackSet, may_span: bool) -> Pairs:
    """In a continuous readout, which `may_span` frames, two runs can put one track into different frames."""
    pairs = pair_tracks(*(ak.Array({"hit_index": tracks.hits}) for tracks in (ours, theirs)))[0]
    kept = may_span | (ours.frame[pairs.ours] == theirs.frame[pairs.reference])
    return Pairs(pairs.ours[kept], pairs.reference[kept])


def duplicates_by_hits(theirs: TrackSet, is_paired: Mask) -> Mask:
    """Mark the unpaired tracks that have over half of their hits on a paired track, or on a longer or earlier one."""
    alone, sizes = np.flatnonzero(~is_paired), theirs.values["n_hits"]
    row, other, shared = shared_hits(*(ak.Array({"hit_index": tracks.hits}) for tracks in (theirs[alone], theirs)))
    row = alone[row]
    is_better = is_paired[other] | (sizes[other] > sizes[row]) | ((sizes[other] == sizes[row]) & (other < row))
    is_copy = is_better & (2 * shared > sizes[row]) & (theirs.frame[row] == theirs.frame[other])
    return np.bincount(row[is_copy], minlength=len(theirs)) > 0


def renumbered(ours: TrackSet, theirs: TrackSet, pairs: Pairs) -> TrackSet:
    """Give our hit indices to tracks that count their hits from another start, as ACTS does in each event anew.

    In each frame, the start is the commonest difference between the indices on some tracks that are known to be pairs.
    """
    assert ours.hits is not None
    assert theirs.hits is not None
    frames, rank = np.unique(theirs.frame, return_inverse=True)
    order = np.argsort(rank[pairs.reference], kind="stable")
    in_frame = rank[pairs.reference][order]
    voters = order[np.arange(len(order)) - np.searchsorted(in_frame, in_frame) < _VOTING_PAIRS]
    one, other = ak.unzip(ak.cartesian([ours.hits[pairs.ours[voters]], theirs.hits[pairs.reference[voters]]]))
    frame = np.repeat(rank[pairs.reference[voters]], np.asarray(ak.num(one)))
    votes, counts = np.unique([frame, np.asarray(ak.flatten(one - other), np.int64)], axis=1, return_counts=True)
    best = np.lexsort((-counts, votes[0]))
    best = best[run_starts(votes[0, best])]
    starts = -_NO_HITS * (1 + np.arange(len(frames)))  # Without a vote, a frame's hits are none of ours.
    starts[votes[0, best]] = votes[1, best]
    return replace(theirs, hits=theirs.hits + starts[rank])
