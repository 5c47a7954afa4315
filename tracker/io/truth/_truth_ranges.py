"""The truth of some consecutive frames at a time, so that evaluation needs no more memory for a longer file."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.data import Columns, FrameRows, nearby_rows
from tracker.errors import TrackerError
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._column import Column, join, offsets_of
from tracker.io.formats._table import Table, TableFile
from tracker.io.hits._layouts import NATIVE, distinct_rows
from tracker.io.hits._source import Source, find_tree
from tracker.io.truth._hit_labels import LabelReader
from tracker.io.truth._labels import equal_pairs, whole_numbers
from tracker.io.truth._truth import StoredParticles, complete, locate_particles, owners, read_particles


class Owners(NamedTuple):
    """The particle `particle[i]` made the hit `hit[i]`, alone or with others."""

    hit: Integers
    particle: Integers


_NOBODY = Owners(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class RangeTruth:
    """`owner`, `named` and `weight` have a value for each of the hits that were asked for."""

    owner: Integers
    """The row in `particles` of one that made the hit, or -1. With no `particles`, it numbers the labels."""
    particles: Columns | None
    """frame, collision, pdg, charge, px, py, pz, vx, vy, vz, primary, and the file's own particle_id, or else -1."""
    collisions: Columns | None
    """collision (the row), frame, x, y and z."""
    named: Mask
    """Whether the hit names a particle, be it one that `particles` lacks."""
    weight: Floats | None = None
    """What each hit is worth in the TrackML score."""
    others: Owners = _NOBODY
    """The particles of hits besides their `owner`. Those that `particles` lacks are numbered on from its last row."""

    def owners(self, with_unlisted: bool = False) -> Owners:
        """Return all the particles of all hits."""
        hit, (more, particle) = np.flatnonzero(self.owner >= 0), self.others
        if self.particles is not None and not with_unlisted:
            more, particle = (column[particle < len(self.particles["frame"])] for column in self.others)
        return Owners(np.append(hit, more), np.append(self.owner[hit], particle))

    def others_of(self, hits: Integers) -> Owners:
        """Return the `others` of these hits, each with its position in `hits`."""
        if not len(self.others.hit):
            return _NOBODY
        position, row = equal_pairs(hits, self.others.hit)
        return Owners(position, self.others.particle[row])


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

        part = ColumnReader([0, self.n_entries], load, reader.is_jagged)
        part.is_nested = reader.is_nested
        return part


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
        self._labels, self._particles = LabelReader(source), locate_particles(source, stack)
        self._collections: dict[str, int] = {}
        if self._labels.podio and self._particles and self._particles[1].collections_with("generatorStatus"):
            self._collections = self._labels.podio.particle_collections(self._particles[1])
            # The particles of another collection say nothing of these hits.
            self._particles = self._particles if self._collections else None
        self._frame_rows: dict[Table, FrameRows] = {}

    def read(self, first: int, ids: Integers, sizes: Integers, index: Integers) -> RangeTruth:
        """For the frames from position `first` on, with these ids and counts of hits, and these hit indices."""
        source, reader, positions = self._source, self._labels, np.arange(first, first + len(ids))
        is_flat = not source.table.reader(source.mapping.by_collection[0]["x"]).is_jagged
        if len(ids) < source.framing.n_frames:
            source = replace(source, table=_Part(source.table, np.sort(index) if is_flat else positions))
        labels, weight = reader.labels(source.table), reader.weights(source.table, len(index))
        if is_flat:
            row = np.argsort(index)
            labels = replace(labels, hit=row[labels.hit])
            weight = None if weight is None else weight[np.argsort(row)]
        labels = labels.take(~reader.is_noise(labels))
        particles, frame = self._particles_of(source, positions, ids), np.repeat(ids, sizes)[labels.hit]

        particle, columns, collisions, count = np.full(len(labels.hit), -1), None, None, 0
        if particles is not None:
            _refuse_repeated_ids(particles)
            particle = owners(labels, frame, particles)
            kept, columns, collisions = complete(particles, particle)
            columns["particle_id"] = particles.keys.get("id", np.full(len(kept), -1))[kept]
            particle, count = np.append(np.cumsum(kept) - 1, -1)[particle], int(kept.sum())
        unlisted = (particle < 0) & ~reader.is_noise_unless_listed(labels, particles is not None)
        named = np.zeros(len(index), bool)
        named[labels.hit[unlisted | (particle >= 0)]] = True
        if particles is None or reader.unlisted_are_particles:
            keys = [key[unlisted] for key in labels.keys.values()]
            particle[unlisted] = count + distinct_rows(keys if self._continuous else [frame[unlisted], *keys])[1]
        found = Owners(labels.hit[particle >= 0], particle[particle >= 0])
        owner, others = _first_and_others(found, len(index), len(particle) if particles is None else count)
        return RangeTruth(owner, columns, collisions, named, weight, others)

    def _particles_of(self, source: Source, positions: Integers, ids: Integers) -> StoredParticles | None:
        if self._particles is None:
            return None
        file, table = self._particles
        read = partial(read_particles, source, frame_ids=ids, collections=self._collections)
        if not isinstance(source.table, _Part):
            return read(file, table)
        if table is self._source.table:
            return read(file, source.table)
        # The frame before may have left late hits.
        framing = self._source.framing
        wanted = np.append(ids, [ids[0] - framing.numbering.step, framing.id_at(max(int(positions[0]) - 1, 0))])
        part = self._part_by_frame(table, wanted, source.mapping.frame or "frame", *NATIVE.frames)
        if part is None:
            has_entry_per_frame = table.n_entries == source.framing.n_frames
            return read(file, _Part(table, positions) if has_entry_per_frame else table)
        tree = find_tree(file, (table.tree or "").rpartition("/")[0] + "/collisions")
        if tree is None or (collisions := self._part_by_frame(file.table(tree), wanted, "frame")) is None:
            return read(file, part)
        with_part: Any = _FileWithParts(file, {tree: collisions})
        particles = read(with_part, part)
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


def _first_and_others(found: Owners, n_hits: int, n_listed: int) -> tuple[Integers, Owners]:
    """Return the first listed particle of each hit, and the others. A particle counts once, however many its steps."""
    hit, particle = found
    is_first = particle < n_listed
    if np.bincount(hit).max(initial=0) > 1:
        distinct = np.sort(np.unique(hit * (particle.max() + 1) + particle, return_index=True)[1])
        hit, particle, listed = hit[distinct], particle[distinct], np.flatnonzero(is_first[distinct])
        is_first = np.zeros(len(hit), bool)
        is_first[listed[np.unique(hit[listed], return_index=True)[1]]] = True
    owner = np.full(n_hits, -1, np.int64)
    owner[hit[is_first]] = particle[is_first]
    return owner, Owners(hit[~is_first], particle[~is_first])


def _refuse_repeated_ids(particles: StoredParticles) -> None:
    distinct, inverse = distinct_rows([particles.frame, *particles.keys.values()])
    if len(distinct) < len(inverse):
        frame = distinct[np.argmax(np.bincount(inverse) > 1), 0]
        raise TrackerError(
            f"{particles.place}: particle ids repeat within frame {frame}, as in files that were joined with hadd, "
            "so the particle of a hit is ambiguous. Evaluate the files that it was joined from"
        )
