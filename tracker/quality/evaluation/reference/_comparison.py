"""Finds the frames that a result and a reference have in common, and pairs their tracks, some frames at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.config import Beam, Config
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.quality._matching import Pairs
from tracker.quality._results import ROWS_AT_A_TIME, OpenResult, rows_among
from tracker.quality.evaluation.reference._conventions import Conventions, conventions_of
from tracker.quality.evaluation.reference._track_sets import TrackSet, TrackSource, source_of

_SAMPLE_TRACKS = 2000  # The first frames with so many of our tracks show the reference's conventions.


@dataclass(frozen=True)
class PairedFrames:
    """In a continuous readout, the sets also hold the tracks of the frames around `ids`."""

    ids: Integers
    ours: TrackSet
    theirs: TrackSet
    """These are in our units, and have our frame ids."""
    pairs: Pairs
    is_duplicate: Mask
    """This marks the reference's further tracks of one particle."""
    n_unfitted: int


class Comparison:
    def __init__(self, result: OpenResult, reference: TrackSource, config: Config | None) -> None:
        self._ours, self.reference = source_of(result), reference
        self.beam = config.beam if config else Beam()
        self._may_span = bool(config and config.readout.continuous)
        counted = [np.unique(ids, return_counts=True) for ids in result.tracks.frame_ids()]
        self._sizes = np.zeros(len(self._ours.frames), np.int64)
        """Each of our frames has so many tracks."""
        order = np.argsort(self._ours.frames)
        for ids, counts in counted:
            row = rows_among(ids, self._ours.frames[order])
            self._sizes[order[row[row >= 0]]] += counts[row >= 0]
        self.notes = [reference.note] if reference.note else []
        self.conventions = self._settle()
        if config:
            radius = max(layer.r[1] for layer in config.layers)
            self.conventions = replace(self.conventions, bz=config.field.bz, radius=radius)
        self.notes += [*self.conventions.notes, *self._frames_left_out()]

    def _settle(self) -> Conventions:
        """Frames belong together by their ids, by their order or by shifted ids, as the tracks bear out."""
        ours, theirs = self._ours.frames, self.reference.frames
        if not len(theirs):
            raise TrackerError(f"{self.reference.name}: holds no track, so there is nothing to compare with")
        if not self.reference.has_ids and not self.reference.lists_empty_frames and len(ours) > 1:
            raise TrackerError(
                f"{self.reference.name}: has no column frame or event to say to which of the {len(ours):,} frames "
                f"of {self._ours.name} each track belongs"
            )
        ways = {"": ours}
        if len(ours) == len(theirs):
            ways["The reference has other frame ids, so frames are paired in order."] = theirs
        for shift in (1, int(theirs.min()) - int(ours.min())) if len(ours) and theirs.min() >= 0 <= ours.min() else ():
            ways[f"The reference's frame ids are ours {shift:+}."] = ours + shift
        for way, their_ids in ways.items():
            if way and np.array_equal(their_ids, ours):
                continue
            rows = np.flatnonzero(np.isin(their_ids, theirs))
            self._rows, self._their_ids = rows, their_ids
            self._has_other_hits = self._hit_counts_differ()
            filled = rows[self._sizes[rows] > 0]
            sample = filled[: np.searchsorted(np.cumsum(self._sizes[filled]), _SAMPLE_TRACKS) + 1]
            one, other = self._read(sample)
            found = conventions_of(one, other[other.is_fitted], self.reference, self.beam, self._may_span)
            # Equal ids are believed unless the tracks disagree, and others only if the tracks agree.
            if len(rows) and (found.has_same_events or (found.has_same_events is None and not way)):
                self.notes += [way] if way else []
                self.notes += ["The reference was made from other hits than the tracks."] * self._has_other_hits
                return found
        shared = int(np.isin(ours, theirs).sum())
        cause = (
            f"their tracks do not agree in the {shared:,} frames with the same ids"
            if shared
            else "no frame id is in both"
        )
        raise TrackerError(
            f"{self.reference.name}: is not from the same events as {self._ours.name}: {cause}. "
            f"It has {_span(theirs)}, and the tracks file has {_span(ours)}"
        )

    def _hit_counts_differ(self) -> bool:
        """One hit more in any frame shifts all later indices, which the first frames would not show."""
        ours, theirs, ids = self._ours.hit_counts, self.reference.hit_counts, self.reference.frames
        if ours is None or theirs is None:
            return False
        order = np.argsort(ids)
        return bool(np.any(ours[self._rows] != theirs[order[rows_among(self._their_ids[self._rows], ids[order])]]))

    def _frames_left_out(self) -> Iterator[str]:
        common, sizes = len(self._rows), self._sizes
        only_ours, tracks = len(sizes) - common, sizes.sum() - sizes[self._rows].sum()
        if tracks or (only_ours and self.reference.lists_empty_frames):
            lacks = "lacks" if self.reference.lists_empty_frames else "has no track in"
            yield (
                f"The reference {lacks} {only_ours:,} of our {len(sizes):,} frames. "
                f"Our {tracks:,} tracks there do not count."
            )
        if (listed := len(self.reference.frames)) > common:
            yield f"{listed - common:,} of the reference's {listed:,} frames were not reconstructed, and do not count."

    def _our_ids(self, their_frames: Integers, rows: Integers) -> Integers:
        order = rows[np.argsort(self._their_ids[rows])]
        return self._ours.frames[order[rows_among(their_frames, self._their_ids[order])]]

    def _read(self, rows: Integers) -> tuple[TrackSet, TrackSet]:
        """`rows` are positions among our frames."""
        theirs = self.reference.tracks(self._their_ids[rows])
        frame, hits = self._our_ids(theirs.frame, rows), None if self._has_other_hits else theirs.hits
        return self._ours.tracks(self._ours.frames[rows]), replace(theirs, frame=frame, hits=hits)

    def _paired(self, start: int, stop: int) -> PairedFrames:
        """`start` and `stop` are positions among the common frames."""
        ours, theirs = self._read(self._rows[max(start - self._may_span, 0) : stop + self._may_span])
        ids = self._ours.frames[self._rows[start:stop]]
        n_unfitted = int(np.sum(~theirs.is_fitted & np.isin(theirs.frame, ids)))
        theirs = self.conventions.converted(theirs[theirs.is_fitted])
        return PairedFrames(ids, ours, theirs, *self.conventions.paired(ours, theirs), n_unfitted)

    def __iter__(self) -> Iterator[PairedFrames]:
        # Each frame counts as one more track, so that a run of empty frames ends too.
        run = np.cumsum(self._sizes[self._rows] + 1) // ROWS_AT_A_TIME
        ends = [0, *(np.flatnonzero(np.diff(run)) + 1).tolist(), len(run)]
        return map(self._paired, ends[:-1], ends[1:])

    def of_frame(self, frame: int) -> PairedFrames:
        for position in np.flatnonzero(self._ours.frames[self._rows] == frame).tolist():
            return self._paired(position, position + 1)
        common = _span(self._ours.frames[self._rows])
        raise TrackerError(f"{self.reference.name}: has not frame {frame} in common with the tracks, but {common}")

    def vertices(self, ids: Integers) -> tuple[Columns, Columns] | None:
        """Return our vertices in some frames and the reference's, if both files have vertices."""
        rows = np.flatnonzero(np.isin(self._ours.frames, ids))
        ours, theirs = self._ours.vertices(ids), self.reference.vertices(self._their_ids[rows])
        if ours is None or theirs is None:
            return None
        factor = 1 if "vertex" in self.reference.stated else self.conventions.factors.get("z0", 1)
        return ours, {"frame": self._our_ids(theirs["frame"], rows), "z": factor * theirs["z"]}


def _span(ids: Integers) -> str:
    if len(ids) < 2:
        return f"the frame {ids[0]}" if len(ids) else "no frame"
    return f"{len(ids):,} frames with ids from {ids.min()} to {ids.max()}"
