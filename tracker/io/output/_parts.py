"""Finds the parts of a tracks file that has several inputs, or that `hadd` has joined.

`hadd` puts the trees of its files end to end, and keeps each provenance as a cycle. It changes no number, so each part
still counts vertices, hits and frames from its own start. A joined file is read as if one run had made it.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tracker.arrays import Integers
from tracker.errors import TrackerError
from tracker.io.formats._paths import is_url, split_tree
from tracker.io.output._tracks_format import recorded_release

Record = dict[str, Any]

COUNTED = ("hits", "tracks", "vertices")
"""The provenance has the total of each, and the tree `frames` has it for each frame."""
_MOST_HITS = 10**12  # An input whose number of hits is unknown leaves room for this many.


@dataclass(frozen=True)
class Part:
    """A part holds the consecutive frames of one input that one run has made."""

    input: int
    """This is its position among the inputs of the whole file."""
    positions: range
    """Its frames have these positions in that input."""
    rows: Mapping[str, range]
    """It has these entries of each tree in the file."""
    config: Record
    firsts: Mapping[str, int] = field(repr=False)
    """The stored references to a "frame", to a "hit" and to "vertices" count from these numbers within the part."""


class FrameCounts:
    """Sums the columns of the tree `frames` over any range of its rows."""

    def __init__(self, columns: Mapping[str, Integers]) -> None:
        self.ids, self.sizes = columns["frame"], columns["n_hits"]
        self._before = {name: np.append(0, np.cumsum(columns[f"n_{name}"])) for name in COUNTED}

    def within(self, name: str, rows: range) -> range:
        return range(self._before[name][rows.start], self._before[name][rows.stop])

    def agree(self, record: Record, first: int) -> bool:
        """Say whether the frames from row `first` on have the totals that a provenance records."""
        rows = range(first, first + record["counts"]["frames"])
        fits = rows.stop <= len(self.ids)
        return fits and all(len(self.within(name, rows)) == record["counts"][name] for name in COUNTED)


def parts_of(record: Record, frames: FrameCounts, first: int = 0) -> list[Part]:
    """Return a part for each input of one run, whose frames begin at row `first`. A part may be empty."""
    (start, stop), parts, before = record["frame_range"], [], 0
    first_vertex = frames.within("vertices", range(first, first)).start
    for number, entry in enumerate(record["inputs"]):
        low, high = (min(max(end - before, 0), entry["n_frames"]) for end in (start, stop))
        own = range(min(first, len(frames.ids)), min(first + high - low, len(frames.ids)))
        rows = {"frames": own, **{tree: frames.within(tree, own) for tree in ("tracks", "vertices")}}
        firsts = {"frame": entry["frame_offset"], "hit": entry["hit_offset"]}
        firsts["vertices"] = rows["vertices"].start - first_vertex
        parts.append(Part(number, range(low, high), rows, _config_of(record, entry), firsts))
        first, before = own.stop, before + entry["n_frames"]
    return parts


def _config_of(record: Record, entry: Record) -> Record:
    """Return the config of a run, with the conditions that it settled for one of its inputs."""
    config: Record = dict(record.get("config") or {})
    for key, condition in entry.get("conditions", {}).items():
        table, name = key.split(".")
        if isinstance(values := condition["value"], list):
            config[table] = [layer | {name: own} for layer, own in zip(config[table], values, strict=True)]
        else:
            config[table] = config[table] | {name: values}
    return config


def join(name: str, cycles: Sequence[Record], frames: FrameCounts) -> tuple[Record, list[Part]]:
    """Return one provenance for a joined file, and its parts in the order of their rows."""
    runs = [(record, parts_of(record, frames, first)) for record, first in _runs(name, cycles, frames)]
    inputs: list[Record] = []
    held: list[list[Part]] = []
    alike: dict[Hashable, list[int]] = {}
    orders = set()
    for record, parts in runs:
        numbers: list[int] = []
        for entry, part in zip(record["inputs"], parts, strict=True):
            candidates = alike.setdefault(input_key(entry), [])
            same = (n for n in candidates if n not in numbers and _is_same(entry, part, inputs[n], held[n]))
            if (number := next(same, len(inputs))) == len(inputs):
                candidates.append(number)
                inputs.append(entry)
                held.append([])
            held[number].append(replace(part, input=number))
            numbers.append(number)
        orders.add(tuple(numbers))
    if len(orders) > 1:
        inputs = list(_with_offsets(inputs, held, frames))
    oldest = min((record for record, _ in runs), key=lambda record: recorded_release(record) or ())
    provenance = {key: oldest[key] for key in ("format_version", "program_version")}
    parts = sorted((part for own in held for part in own if part.positions), key=lambda part: part.rows["frames"].start)
    return provenance | {"config": runs[0][0]["config"], "inputs": inputs}, parts


def _runs(name: str, cycles: Sequence[Record], frames: FrameCounts) -> list[tuple[Record, int]]:
    """Return the provenance of each run whose rows the file holds, with its first row in `frames`."""
    *firsts, end = itertools.accumulate((record["counts"]["frames"] for record in cycles), initial=0)
    if end == len(frames.ids) and all(map(frames.agree, cycles, firsts)):
        return list(zip(cycles, firsts, strict=True))
    # When hadd appends to a file, as it does with -a or with over a hundred inputs, it repeats the cycles that were
    # there. So the totals must tell the runs apart. One that has not been met comes before one that has.
    waiting = list({id(record): record for record in cycles if record["counts"]["frames"]}.values())
    runs, first = [], 0
    while first < len(frames.ids):
        found = next((n for n, record in enumerate(waiting) if frames.agree(record, first)), None)
        if found is None:
            raise not_joinable(name, f"no provenance in it describes its frames from entry {first} on")
        waiting.append(record := waiting.pop(found))
        runs.append((record, first))
        first += record["counts"]["frames"]
    return runs or [(cycles[0], 0)]


def not_joinable(name: str, cause: str) -> TrackerError:
    return TrackerError(
        f"{name}: looks like several files joined by hadd, but {cause}, so its rows cannot be numbered. "
        "Join unchanged tracks files in one hadd call, or give all inputs to one tracker run"
    )


def file_name(name: str) -> str:
    """Return a name without its folder, and without the query of a URL, which may hold a signature."""
    return Path(name.partition("?")[0] if is_url(name) else name).name


def input_key(entry: Record) -> Hashable:
    """Return what the copies of an input share, such as those that batch jobs take to their own disks."""
    (path, tree), identity = split_tree(entry["name"]), entry["identity"]
    return identity.get("size"), identity.get("uuid") or file_name(path), tree, entry["n_frames"]


def _is_same(entry: Record, part: Part, other: Record, others: Sequence[Part]) -> bool:
    """Files that only look alike are one input unless both give the same frame."""
    is_equal = (entry["name"], entry["identity"]) == (other["name"], other["identity"])
    return is_equal or not any(overlap(part.positions, own.positions) for own in others)


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _with_offsets(inputs: Sequence[Record], held: Sequence[Sequence[Part]], frames: FrameCounts) -> Iterator[Record]:
    """Let hit indices and entry numbers run on from one input to the next. Other frame ids are kept."""
    frames_before = hits_before = 0
    for entry, parts in zip(inputs, held, strict=True):
        sizes, is_by_entry = np.full(entry["n_frames"], -1), True
        for part in parts:
            rows, positions = part.rows["frames"], np.arange(part.positions.start, part.positions.stop)
            is_by_entry &= np.array_equal(frames.ids[rows.start : rows.stop] - part.firsts["frame"], positions)
            sizes[positions] = frames.sizes[rows.start : rows.stop]
        yield entry | {"frame_offset": frames_before * is_by_entry, "hit_offset": hits_before}
        frames_before += entry["n_frames"]
        hits_before += int(sizes.sum()) if (sizes >= 0).all() else _MOST_HITS
