"""The truth of some consecutive frames at a time, so that evaluation needs no more memory for a longer file."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers
from tracker.data import Columns, FrameRows, nearby_rows
from tracker.errors import TrackerError
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._column import Column, join, offsets_of
from tracker.io.formats._table import Table, TableFile
from tracker.io.hits._layouts import NATIVE, distinct_rows
from tracker.io.hits._source import Source, find_tree
from tracker.io.truth._hit_labels import HitLabels, hit_labels, hit_weights, whole_numbers
from tracker.io.truth._truth import StoredParticles, complete, locate_particles, owners, read_particles


@dataclass(frozen=True)
class RangeTruth:
    """`owner`, `label` and `weight` have a value for each of the hits that were asked for."""

    owner: Integers
    """The row of `particles`, or -1. With no `particles`, it is the label."""
    particles: Columns | None
    """frame, collision, pdg, charge, px, py, pz, vx, vy, vz, primary, and the file's own particle_id, or else -1."""
    collisions: Columns | None
    """collision (the row), frame, x, y and z."""
    label: Integers
    """Numbers the distinct particles that the hits name, also those that `particles` lacks. -1 is noise."""
    weight: Floats | None = None
    """What each hit is worth in the TrackML score."""


class _Part(Table):
    """Some entries of a table, in rising order."""

    def __init__(self, whole: Table, entries: Integers) -> None:
        super().__init__(whole.file, whole.tree, whole.columns, len(entries))
        self._whole, self.entries = whole, entries

    def _open(self, column: str) -> ColumnReader:
        reader = self._whole.reader(column)

        def load(*_: int) -> Column:
            pieces = []
            for rows in nearby_rows(self.entries):
                reader.release(int(rows[0]))
                pieces.append(_taken(reader.read(int(rows[0]), int(rows[-1]) + 1), rows - rows[0]))
            return join(pieces)

        return ColumnReader([0, self.n_entries], load, reader.is_jagged)


def _taken(column: Column, rows: Integers) -> Column:
    if len(rows) == column.n_entries:
        return column
    if column.offsets is None:
        return Column(column.values[rows])
    counts = np.diff(column.offsets)
    return Column(column.values[np.repeat(np.isin(np.arange(len(counts)), rows), counts)], offsets_of(counts[rows]))


@dataclass
class _FileWithParts:
    """A file in which some trees are replaced by parts of them."""

    whole: TableFile
    parts: dict[str, _Part]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    def table(self, tree: str) -> Table:
        return self.parts.get(tree) or self.whole.table(tree)


class TruthReader:
    """Reads from the hits file's own trees, or from the files beside it, which stay open as long as `stack`."""

    def __init__(self, source: Source, stack: ExitStack, continuous: bool = False) -> None:
        """With `continuous`, a label that two frames have is one particle."""
        self._source, self._continuous = source, continuous
        self._particles = locate_particles(source, stack)
        self._frame_rows: dict[Table, FrameRows] = {}

    def read(self, first: int, ids: Integers, sizes: Integers, index: Integers) -> RangeTruth:
        """For the frames from position `first` on, with these ids and counts of hits, and these hit indices."""
        source, frame = self._source, np.repeat(ids, sizes)
        positions = np.arange(first, first + len(ids))
        is_flat = not source.table.reader(source.mapping.by_collection[0]["x"]).is_jagged
        if len(ids) < source.framing.n_frames:
            source = replace(source, table=_Part(source.table, np.sort(index) if is_flat else positions))
        order = np.argsort(np.argsort(index)) if is_flat else slice(None)
        stored = hit_labels(source)
        labels = HitLabels({name: key[order] for name, key in stored.keys.items()}, stored.is_noise[order])
        weight = hit_weights(source, len(index))
        particles = self._particles_of(source, positions, ids)

        label, real = np.full(len(index), -1, np.int64), ~labels.is_noise
        if particles is None or weight is not None:
            keys = [key[real] for key in labels.keys.values()]
            label[real] = distinct_rows(keys if self._continuous else [frame[real], *keys])[1]
        weight = None if weight is None else weight[order]
        if particles is None:
            return RangeTruth(label, None, None, label, weight)
        _refuse_repeated_ids(particles)
        owner = owners(labels, frame, particles)
        kept, columns, collisions = complete(particles, owner)
        columns["particle_id"] = particles.keys.get("id", np.full(len(kept), -1))[kept]
        owner = np.append(np.cumsum(kept) - 1, -1)[owner]
        return RangeTruth(owner, columns, collisions, np.where(real, 0, -1) if weight is None else label, weight)

    def _particles_of(self, source: Source, positions: Integers, ids: Integers) -> StoredParticles | None:
        if self._particles is None:
            return None
        file, table = self._particles
        if not isinstance(source.table, _Part):
            return read_particles(source, file, table, ids)
        if table is self._source.table:
            return read_particles(source, file, source.table, ids)
        # The frame before may have left late hits.
        wanted = np.append(ids, ids[0] - 1)
        part = self._part_by_frame(table, wanted, source.mapping.frame or "frame", *NATIVE.frames)
        if part is None:
            has_entry_per_frame = table.n_entries == source.framing.n_frames
            return read_particles(source, file, _Part(table, positions) if has_entry_per_frame else table, ids)
        tree = find_tree(file, (table.tree or "").rpartition("/")[0] + "/collisions")
        if tree is None or (collisions := self._part_by_frame(file.table(tree), wanted, "frame")) is None:
            return read_particles(source, file, part, ids)
        with_part: Any = _FileWithParts(file, {tree: collisions})
        particles = read_particles(source, with_part, part, ids)
        if particles is not None and particles.collisions is not None:
            named = particles.columns["collision"]
            found = np.isin(named, collisions.entries)
            particles.columns["collision"] = np.where(found, np.searchsorted(collisions.entries, named), -1)
        return particles

    def _part_by_frame(self, table: Table, ids: Integers, *spellings: str) -> _Part | None:
        if (column := table.find(*spellings)) is None or table.reader(column).is_jagged:
            return None

        def read_ids(start: int, stop: int) -> NDArray[Any]:
            return whole_numbers(table, column, _Part(table, np.arange(start, stop)).read_all(column).values)

        if table not in self._frame_rows:
            self._frame_rows[table] = FrameRows(read_ids, range(table.n_entries))
        return _Part(table, self._frame_rows[table].of(ids))


def _refuse_repeated_ids(particles: StoredParticles) -> None:
    distinct, inverse = distinct_rows([particles.frame, *particles.keys.values()])
    if len(distinct) < len(inverse):
        frame = distinct[np.argmax(np.bincount(inverse) > 1), 0]
        raise TrackerError(
            f"{particles.place}: particle ids repeat within frame {frame}, as in files that were joined with hadd, "
            "so the particle of a hit is ambiguous. Evaluate the files that it was joined from"
        )
