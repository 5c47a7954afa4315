"""Reads what a user hands to a stage function, which may hold anything.

Users name a hit by its `hit_index` and a frame by its id. Here a hit is its *row* in the columns of the input, and a
frame its place among the frames.
"""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.config import Config
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.io import to_column

Integers = NDArray[np.int64]
ArrayLike: TypeAlias = ak.Array | NDArray[Any] | Sequence[Any] | dict[str, Any]
Mass: TypeAlias = float | ArrayLike

UNSEEN = "hit {} is off its layer, or a copy of another hit"

_LARGEST = 1e18  # its square is still a float32


def arrays_in(value: ArrayLike) -> Sequence[ArrayLike]:
    """The members of a list that has an array of records for each pass, or else the value alone."""
    if isinstance(value, list | tuple) and value and all(isinstance(part, ak.Array) and part.fields for part in value):
        return value
    return [value]


class Given:
    """One row for each item. Errors start with `name`."""

    def __init__(self, name: str, value: ArrayLike) -> None:
        self.name = name
        if isinstance(value, ak.Record):
            raise TrackerError(f"{name} must be an array, not one record; keep a single row with [i : i + 1]")
        if not isinstance(value, ak.Array | np.ndarray | list | tuple | dict):
            raise TrackerError(f"{name} must be an awkward array, not {type(value).__name__}")
        try:
            self.parts = [part if isinstance(part, ak.Array) else ak.Array(part) for part in arrays_in(value)]
            self.array = ak.concatenate(self.parts) if len(self.parts) > 1 else self.parts[0]
        except (TypeError, ValueError) as error:
            raise TrackerError(f"{name} cannot be made into an array: {str(error).splitlines()[0]}") from None

    def __len__(self) -> int:
        return len(self.array)

    def __contains__(self, field: str) -> bool:
        return field in self.array.fields

    def require(self, is_right: NDArray[np.bool_], cause: str, rows: Integers | None = None, of: Any = None) -> None:
        """`rows` has the row of each element, and `of` the value that goes into the braces of `cause`."""
        if not is_right.all():
            first = int(np.argmin(is_right))
            cause = cause if of is None else cause.format(of[first])
            raise TrackerError(f"{self.name}: row {first if rows is None else rows[first]}: {cause}")

    def nested(self, field: str) -> "Given":
        return Given(f"{self.name}.{field}", self._field(field))

    def numbers(self, field: str, kind: Any) -> NDArray[Any]:
        values, offsets = self._column(field, kind)
        if offsets is not None and len(self):
            raise TrackerError(f"{self.name}: field {field!r} must hold one number in each row")
        return values

    def finite(self, field: str, default: float | None = None, kind: Any = np.float32) -> NDArray[Any]:
        if default is not None and field not in self:
            return np.full(len(self), default, kind)
        values = self.numbers(field, kind)
        self.require(np.abs(values) < _LARGEST, f"{field} is {{}}", of=values)
        return np.asarray(values + 0)  # -0 would sort apart from 0

    def hit_lists(self) -> tuple[Integers, Integers]:
        """The hit indices of all rows, and the count of each. The array has a `hit_index`, or is itself the lists."""
        values, offsets = self._column("hit_index" if self.array.fields else None, np.int64)
        return values, np.ones(len(self), np.int64) if offsets is None else np.diff(offsets)

    def _field(self, field: str) -> ak.Array:
        if field in self:
            return self.array[field]
        if len(self):
            raise TrackerError(
                f"{self.name}: there is no field {field!r}; it has {', '.join(self.array.fields) or 'none'}"
            )
        return ak.Array([])

    def _column(self, field: str | None, kind: Any) -> tuple[NDArray[Any], Integers | None]:
        what = self.name if field is None else f"{self.name}: field {field!r}"
        try:
            values, offsets = to_column(self.array if field is None else self._field(field))
        except ValueError as error:
            raise TrackerError(f"{what} {error}") from None
        wanted = np.dtype(kind).kind
        if len(values) and values.dtype.kind not in {"f": "iuf", "b": "biu"}.get(wanted, "iu"):
            raise TrackerError(f"{what} must hold {'' if wanted == 'f' else 'whole '}numbers, not {values.dtype}")
        with np.errstate(over="ignore"):
            return values.astype(kind, copy=False), offsets


class HitLists(NamedTuple):
    rows: Integers
    """Of all lists, one after another."""
    counts: Integers
    firsts: Integers
    frames: Integers


class InputHits:
    """Finds the hits and frames that a given array names."""

    def __init__(self, frames: Frames) -> None:
        for frame, fault in sorted(frames.faults.items()):
            raise TrackerError(f"{frames.source}: frame {frames.ids[frame]}: {fault}")
        self.frames = frames
        self.find_frames = _Lookup(frames.ids, "frame", frames)
        self._find_rows = None if frames.hit_index is None else _Lookup(frames.hit_index, "hit_index", frames)

    @cached_property
    def frame_of(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self.frames), dtype=np.int32), np.diff(self.frames.offsets))

    def find_rows(self, indices: Integers) -> Integers:
        """-1 for a hit that is not there."""
        if self._find_rows:
            return self._find_rows(indices)
        rows = indices - self.frames.first_hit
        rows[rows.view(np.uint64) >= len(self.frames.x)] = -1
        return rows

    def rows_in(self, given: Given) -> tuple[Integers, Integers]:
        """The rows of all hits that an array names, and how many each of its entries has."""
        indices, counts = given.hit_lists()
        rows = self.find_rows(indices)
        _require_of_hits(given, rows >= 0, "there is no hit {}", counts, indices)
        return rows, counts

    def lists_in(self, given: Given, fewest: int, most: int, is_used: NDArray[np.bool_] | None = None) -> HitLists:
        """Each entry must have different unused hits of one frame."""
        rows, counts = self.rows_in(given)
        needed = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        given.require((counts >= fewest) & (counts <= most), f"it must have {needed} hits, and has {{}}", of=counts)
        firsts, frame_of = np.cumsum(counts) - counts, self.frame_of.take(rows)
        lists = HitLists(rows, counts, firsts, frame_of[firsts].astype(np.int64))
        if is_used is not None:
            self.require(given, lists, ~is_used.take(rows), "hit {} is among the used ones")
        stays = np.append(True, frame_of[1:] == frame_of[:-1])[: len(rows)]
        stays[firsts] = True
        self.require(given, lists, stays, "hit {} is of another frame than its first; see readout.continuous")
        self.require_frames(given, lists.frames)
        if most > 2:  # no link joins a layer to itself
            owners = np.repeat(np.arange(len(counts)) * len(self.frames.x), counts)
            keys = np.sort(owners + rows)
            if (keys[1:] == keys[:-1]).any():
                self.require(
                    given, lists._replace(rows=keys - owners), np.diff(keys, prepend=-1) > 0, "it has hit {} twice"
                )
        return lists

    def require_frames(self, given: Given, frames: Integers) -> None:
        if "frame" in given:
            ids = self.frames.ids[frames]
            given.require(given.numbers("frame", np.int64) == ids, "its hits are in frame {}, but it is not", of=ids)

    def require(self, given: Given, lists: HitLists, is_right: NDArray[np.bool_], cause: str) -> None:
        """`is_right` has a value for each hit, whose index goes into the braces of `cause`."""
        if not is_right.all():
            _require_of_hits(given, is_right, cause, lists.counts, self.frames.indices(lists.rows))


class PairedHits(InputHits):
    """Of a continuous readout, where each frame also holds the hits of the next. An entry belongs to its `frame`, or
    else to that of its earliest hit."""

    def __init__(self, own: InputHits, pairs: Frames) -> None:
        self._own, self.frames, self.find_frames = own, pairs, own.find_frames

    def rows_in(self, given: Given) -> tuple[Integers, Integers]:
        rows, counts = self._own.rows_in(given)
        entry = np.repeat(np.arange(len(counts)), counts)
        frames = np.full(len(counts), len(self.frames))
        np.minimum.at(frames, entry, self._own.frame_of[rows])
        if "frame" in given:
            named = self.find_frames(given.numbers("frame", np.int64))
            frames = np.where(named >= 0, named, frames)
        frame = frames[entry]
        places = rows - self._own.frames.offsets[frame]
        is_inside = (places >= 0) & (places < np.diff(self.frames.offsets)[frame])
        cause = "hit {} is neither of its frame nor of the one that follows it"
        _require_of_hits(given, is_inside, cause, counts, self._own.frames.indices(rows))
        return self.frames.offsets[frame] + places, counts


def _require_of_hits(
    given: Given, is_right: NDArray[np.bool_], cause: str, counts: Integers, indices: Integers
) -> None:
    if not is_right.all():
        given.require(is_right, cause, np.repeat(np.arange(len(counts)), counts), indices)


class _Lookup:
    """Finds the place of a label."""

    def __init__(self, labels: Integers, name: str, frames: Frames) -> None:
        self._order = np.argsort(labels, kind="stable")
        self._labels = labels[self._order]
        for label in self._labels[1:][np.diff(self._labels) == 0][:1]:
            raise TrackerError(f"{frames.source}: {name} {label} occurs twice, so the stages cannot refer to it")

    def __call__(self, labels: Integers) -> Integers:
        """-1 for one that is not there."""
        if not len(self._labels):
            return np.full(len(labels), -1)
        at = np.minimum(np.searchsorted(self._labels, labels), len(self._labels) - 1)
        return np.where(self._labels[at] == labels, self._order[at], -1)


def pass_number(config: Config, wanted: int | str | None, given: Given | None = None) -> int:
    names = [settings.name for settings in config.passes]
    carried = given.numbers("pass_number", np.int64) if given and "pass_number" in given else np.empty(0, np.int64)
    if wanted is None:
        wanted = int(carried[0]) if len(carried) else 0
    if isinstance(wanted, str) and wanted in names:
        number = names.index(wanted)
    elif isinstance(wanted, Integral) and not isinstance(wanted, bool) and 0 <= wanted < len(names):
        number = int(wanted)
    else:
        raise TrackerError(f"the config has no pass {wanted!r}; it has {', '.join(names)}, or 0 to {len(names) - 1}")
    if given:
        given.require(carried == number, f"it is of pass {{}}, and this is pass {number}", of=carried)
    return number
