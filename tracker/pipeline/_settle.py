"""Continuous readout: which of the tracks and vertices that neighbouring pairs of frames have found are kept.

A pair holds all hits of the collisions of its first frame. It also holds the late hits of the frame before and the
early hits of the frame after, whose tracks it finds again or in fragments. docs/readout.md has the rule.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers, Mask

PAIRS_BEFORE, PAIRS_AFTER = 1, 2
"""Those that decide with a pair. A track meets its rivals in the pairs beside it, whose ranks depend on the next."""

# A pair's track ranks by its hits. So much chi2 costs it one: that of a hit which is five sigma off.
_CHI2_PER_HIT = 25.0
# Of two equal tracks, the one that is in the frame of its collision wins. One that is not loses even with a hit more.
_AT_HOME, _ASTRAY = 0.5, -1.5
# A track with less than this share of the mean hits at its vertex has holes, which chance hits fill. It counts less.
_LONG, _WEIGHT_OF_SHORT = 0.9, 0.25
# Early hits tell of a late collision if there are more than this, and than so many for each of its tracks.
_LEAST_EVIDENCE, _CHANCE_HITS = 0.5, 0.01
# A vertex that keeps fewer of its tracks than this share is what is left of another frame's collision.
_LEAST_SHARE = 1 / 3
_FEWEST_TRACKS = 2


class Found(NamedTuple):
    """What consecutive pairs have found. Each pair has rows of its own for its hits: first frame, then second.

    Rows and vertices are numbered from the start of the run.
    """

    # For each pair:
    first_row: Integers
    first_late_row: Integers
    end_row: Integers
    n_tracks: NDArray[np.int32]
    # For each track:
    n_hits: NDArray[np.int32]
    chi2: NDArray[np.float32]
    vertex: Integers
    # For each hit of each track:
    rows: Integers

    def part(self, start: int, stop: int) -> Self:
        """Of these pairs."""
        tracks = [int(self.n_tracks[:end].sum()) for end in (start, stop)]
        hits = [int(self.n_hits[:end].sum()) for end in tracks]
        spans = [[start, stop]] * 4 + [tracks] * 3 + [hits]
        columns: list[Any] = list(self)
        parts = [column[slice(*span)] for column, span in zip(columns, spans, strict=True)]
        return type(self)(*parts)

    def last(self, pairs: int) -> Self:
        return self.part(max(len(self.n_tracks) - pairs, 0), len(self.n_tracks))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls._make(map(np.concatenate, zip(*parts, strict=True)))


def settle(found: Found) -> tuple[Mask, Mask]:
    """For each track: whether it is kept, in the first frame of its pair, and whether its vertex is kept with it."""
    if not len(found.n_hits):
        return np.zeros(0, np.bool_), np.zeros(0, np.bool_)
    n_late, track, rival = _rivals(found)
    n_early, is_attached = found.n_hits - n_late, found.vertex >= 0
    vertex = np.maximum(found.vertex - found.vertex[is_attached].min(initial=2**62) + 1, 0)

    def at_vertex(values: NDArray[Any]) -> NDArray[Any]:
        """For each track, the sum over those of its vertex."""
        return np.asarray(np.bincount(vertex, values).take(vertex))

    # Tracks that lie mostly in the second frame are of a collision late in the first if they have hits in the first,
    # and of one in the second if they go on into the third.
    is_late, size = n_late > n_early, at_vertex(is_attached)
    goes_on = np.zeros_like(is_late)
    goes_on[track[n_late.take(rival) > 0]] = True
    weight = is_late * np.where(found.n_hits * size >= _LONG * at_vertex(found.n_hits), 1, _WEIGHT_OF_SHORT)
    spans = is_attached & (at_vertex(weight * (n_early - goes_on - _CHANCE_HITS)) > _LEAST_EVIDENCE)
    # Only a collision that lost most of its hits has tracks with no early hit at all.
    is_at_home = is_late & spans & (at_vertex(is_late & (n_early > 0)) >= at_vertex(~is_late))
    is_astray = is_late & is_attached & ~spans

    is_kept = (n_early > 0) | is_at_home
    rank = found.n_hits - found.chi2 / _CHI2_PER_HIT + _AT_HOME * is_at_home + _ASTRAY * is_astray
    is_contest = is_kept.take(track) & is_kept.take(rival)
    track, rival = track[is_contest], rival[is_contest]
    # In a single round: a loser is out even if its rival loses too, so no chain of choices runs through the frames.
    is_kept[np.where(rank.take(track) > rank.take(rival), rival, track)] = False

    stays = is_kept & is_attached & ~is_astray
    return is_kept, stays & (at_vertex(stays) >= np.maximum(_LEAST_SHARE * size, _FEWEST_TRACKS))


def _rivals(found: Found) -> tuple[Integers, NDArray[np.int32], NDArray[np.int32]]:
    """Each track's hits in its second frame; and the tracks that share such a hit with one of the next pair."""
    base = found.first_row[0]
    sizes = np.stack([found.first_late_row - found.first_row, found.end_row - found.first_late_row], axis=1)
    # The next pair starts with the rows with which this one ends.
    steps = np.repeat((sizes * [0, 1]).astype(np.int32).ravel(), sizes.ravel())
    rows, tracks = found.rows - base, np.repeat(np.arange(len(found.n_hits), dtype=np.int32), found.n_hits)
    owners = np.full(len(steps) + sizes[-1, 1], -1, np.int32)
    owners[rows] = tracks
    steps = steps.take(rows)
    late = np.flatnonzero(steps)
    tracks, rivals = tracks.take(late), owners.take(rows.take(late) + steps.take(late))
    n_late = np.bincount(tracks, minlength=len(found.n_hits))
    is_new = rivals >= 0
    is_new[1:] &= (rivals[1:] != rivals[:-1]) | (tracks[1:] != tracks[:-1])
    return n_late, tracks[is_new], rivals[is_new]
