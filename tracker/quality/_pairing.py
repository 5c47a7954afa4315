"""Which track or vertex of one file is which of another."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.quality._tables import Integers, Mask, floats, hits_of, integers, nearest_in_frame

VERTEX_WINDOW = 0.03
"""Two vertices, or a vertex and a collision, are the same when they are this close in z (cm)."""


@dataclass(frozen=True)
class Pairs:
    """Row `ours[i]` is row `reference[i]`. Each row is in one pair at most, and `ours` rises."""

    ours: Integers
    reference: Integers


def pair_tracks(ours: ak.Array, reference: ak.Array) -> tuple[Pairs, Mask]:
    """Pair tracks that share more than half of the hits of each, and mark the pairs that have the same hits."""
    row, other, shared = _shared_hits(ours, reference)
    longer = np.maximum(ak.to_numpy(ak.num(ours.hit_index))[row], ak.to_numpy(ak.num(reference.hit_index))[other])
    waiting = np.flatnonzero(2 * shared > longer)
    waiting = waiting[np.argsort(-(shared / longer)[waiting], kind="stable")]
    chosen = np.zeros(len(row), bool)
    # Greedy, best overlap first. A round takes every candidate that is the best one left for both of its tracks.
    while len(waiting):
        best = [np.unique(side[waiting], return_index=True)[1] for side in (row, other)]
        taken = waiting[np.intersect1d(best[0], best[1], assume_unique=True)]
        chosen[taken] = True
        waiting = waiting[~np.isin(row[waiting], row[taken]) & ~np.isin(other[waiting], other[taken])]
    return Pairs(row[chosen], other[chosen]), (shared == longer)[chosen]


def pair_vertices(ours: ak.Array, reference: ak.Array) -> Pairs:
    """Pair the vertices of a frame that are each other's nearest, within the window."""
    points = [(integers(table, "frame"), floats(table, "z")) for table in (ours, reference)]
    forth, distance = nearest_in_frame(*points[0], *points[1])
    back, _ = nearest_in_frame(*points[1], *points[0])
    rows = np.flatnonzero(distance <= VERTEX_WINDOW)
    rows = rows[back[forth[rows]] == rows]
    return Pairs(rows, forth[rows])


def _shared_hits(ours: ak.Array, reference: ak.Array) -> tuple[Integers, Integers, Integers]:
    """The rows of every two tracks with a hit in common, and how many they have."""
    (row, hit), (other_row, other_hit) = _by_hit(ours), _by_hit(reference)
    first = np.searchsorted(other_hit, hit)
    users = np.searchsorted(other_hit, hit, side="right") - first
    partner = other_row[np.arange(users.sum()) + np.repeat(first - (np.cumsum(users) - users), users)]
    stride = max(len(reference), 1)
    key, shared = np.unique(np.repeat(row, users) * stride + partner, return_counts=True)
    return key // stride, key % stride, shared


def _by_hit(tracks: ak.Array) -> tuple[Integers, Integers]:
    row, hit = hits_of(tracks)
    order = np.argsort(hit)
    return row[order], hit[order]
