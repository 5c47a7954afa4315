"""Continuous readout: removes the tracks and vertices that neighbouring pairs of frames have found twice.

A *pair* is a frame together with the next, so it holds all hits of the collisions in its first frame. It also holds
hits of collisions in the frame before and in its second frame, and finds their tracks too, whole or in fragments.
Within a pair, a hit is *early* if it lies in the first frame and *late* if it lies in the second. Two tracks of
neighbouring pairs that share a hit are *rivals*, and at most one of them is kept. docs/readout.md has the rule.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers, Mask

PAIRS_BEFORE, PAIRS_AFTER = 1, 2
"""What a pair keeps depends on so many pairs before and after it.

A track's rivals lie in the pair before and in the pair after. A track's rank depends on whether it goes on into the
next pair, so the rivals in the pair after bring in one pair more.
"""

# rank = hits - chi2 / _CHI2_PER_HIT + bonus, so a hit that is five sigma off adds nothing to a track's rank.
_CHI2_PER_HIT = 25.0
# These bonuses, in hits, are for tracks with mostly late hits. A track whose collision is in the pair's first frame
# beats an equal rival. A track whose collision is in the second frame loses even to a rival with one hit fewer.
_RIGHT_FRAME_BONUS, _WRONG_FRAME_BONUS = 0.5, -1.5
# A track is short if it has less than _LONG times the mean hits of the tracks at its vertex. Unrelated hits can fill
# its holes, so its evidence has a lower weight.
_LONG, _WEIGHT_OF_SHORT = 0.9, 0.25
# evidence = sum of weight * (early hits - goes_on - _CHANCE_HITS), over a vertex's tracks with mostly late hits.
# _CHANCE_HITS is the number of early hits that a track picks up by chance. Above _LEAST_EVIDENCE, in hits, the
# collision is taken to be in the first frame.
_LEAST_EVIDENCE, _CHANCE_HITS = 0.5, 0.01
# A vertex must keep this share of its tracks, and this many. Otherwise it is a remnant of another frame's collision.
_LEAST_SHARE, _FEWEST_TRACKS = 1 / 3, 2


class Found(NamedTuple):
    """The tracks that consecutive pairs have found.

    Each pair has rows of its own for its hits, first the early and then the late ones. Rows and vertices are numbered
    from the start of the run.
    """

    # These have a value for each pair.
    first_row: Integers
    first_late_row: Integers
    end_row: Integers
    n_tracks: NDArray[np.int32]
    # These have a value for each track. Its vertex is -1 if it has none.
    n_hits: NDArray[np.int32]
    chi2: NDArray[np.float32]
    vertex: Integers
    # This has the row of each hit of each track.
    rows: Integers

    def part(self, start: int, stop: int) -> Self:
        """Return what the pairs `start` to `stop - 1` have found."""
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


def choose_tracks(found: Found) -> tuple[Mask, Mask, Integers]:
    """Return for each track whether it is kept, whether it keeps its vertex, and its number of late hits.

    A track that is kept belongs to the first frame of its pair.
    """
    if not len(found.n_hits):
        return np.zeros(0, np.bool_), np.zeros(0, np.bool_), np.zeros(0, np.int64)
    n_late, track, rival = _rivals(found)
    n_early, is_attached = found.n_hits - n_late, found.vertex >= 0
    # Here the vertices count from 1, and the tracks without one share the number 0.
    vertex = np.maximum(found.vertex - found.vertex[is_attached].min(initial=2**62) + 1, 0)

    def at_vertex(values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each track, the sum of the values of all tracks at its vertex."""
        return np.asarray(np.bincount(vertex, values).take(vertex))

    # A track with mostly late hits may come from either frame. Early hits show that its collision was at the end of
    # the first frame. A rival with hits in the third frame (`goes_on`) shows that it was in the second.
    is_late, size = n_late > n_early, at_vertex(is_attached)
    goes_on = np.zeros_like(is_late)
    goes_on[track[n_late.take(rival) > 0]] = True
    weight = is_late * np.where(found.n_hits * size >= _LONG * at_vertex(found.n_hits), 1, _WEIGHT_OF_SHORT)
    has_evidence = is_attached & (at_vertex(weight * (n_early - goes_on - _CHANCE_HITS)) > _LEAST_EVIDENCE)
    # A collision in the first frame leaves tracks without any early hit only if most of its hits are late. So its
    # mostly late tracks that have an early hit must be at least as many as its mostly early tracks.
    in_right_frame = is_late & has_evidence & (at_vertex(is_late & (n_early > 0)) >= at_vertex(~is_late))
    in_wrong_frame = is_late & is_attached & ~has_evidence

    is_kept = (n_early > 0) | in_right_frame
    rank = found.n_hits - found.chi2 / _CHI2_PER_HIT
    rank = rank + _RIGHT_FRAME_BONUS * in_right_frame + _WRONG_FRAME_BONUS * in_wrong_frame
    is_contest = is_kept.take(track) & is_kept.take(rival)
    track, rival = track[is_contest], rival[is_contest]
    # A loser is out even if its rival loses too. So one round decides, and no choice reaches far-away frames.
    is_kept[np.where(rank.take(track) > rank.take(rival), rival, track)] = False

    stays = is_kept & is_attached & ~in_wrong_frame
    return is_kept, stays & (at_vertex(stays) >= np.maximum(_LEAST_SHARE * size, _FEWEST_TRACKS)), n_late


def _rivals(found: Found) -> tuple[Integers, NDArray[np.int32], NDArray[np.int32]]:
    """Return the number of late hits of each track, and two lists: tracks, and their rivals in the next pair."""
    base = found.first_row[0]
    sizes = np.stack([found.first_late_row - found.first_row, found.end_row - found.first_late_row], axis=1)
    # A pair's late hits are the next pair's early hits. `steps` leads from a late hit's row to its row in the next
    # pair, and is 0 for an early hit.
    steps = np.repeat((sizes * [0, 1]).astype(np.int32).ravel(), sizes.ravel())
    rows, tracks = found.rows - base, np.repeat(np.arange(len(found.n_hits), dtype=np.int32), found.n_hits)
    owners = np.full(len(steps) + sizes[-1, 1], -1, np.int32)
    owners[rows] = tracks
    steps = steps.take(rows)
    late = np.flatnonzero(steps)
    tracks, rivals = tracks.take(late), owners.take(rows.take(late) + steps.take(late))
    n_late = np.bincount(tracks, minlength=len(found.n_hits))
    # Rivals mostly share several hits in a row, and one entry for them is enough.
    is_new = rivals >= 0
    is_new[1:] &= (rivals[1:] != rivals[:-1]) | (tracks[1:] != tracks[:-1])
    return n_late, tracks[is_new], rivals[is_new]
