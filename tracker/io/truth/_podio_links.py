"""The relations of a podio file, which lead from a hit to its rows in the collections of particles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tracker.arrays import Integers
from tracker.errors import TrackerError
from tracker.io.formats._column import Column
from tracker.io.formats._names import listing
from tracker.io.formats._podio import collection_ids, is_simulated, recorded_ids, stored_collections
from tracker.io.formats._table import Table
from tracker.io.truth._labels import HitLabels, entries_of, equal_pairs, runs

_UNKNOWN = -1  # This stands for the id of a collection where the file gives none.
_SMALLEST_HASH = 2**16  # An id below this is no hash of a name. Older podio numbered its collections from 1.
# These are the endings of a link's two relations. Older podio numbers them, with a relation to many objects first.
_ENDS = (("_from", "_to"), ("_rec", "_sim"), ("_rawHit", "_simHit"), ("_rawHit", "_simHits"), ("#1", "#0"))
_NO_METADATA = "the tree 'podio_metadata', which names the collections, is missing. Use a file that has it"


class _Objects(NamedTuple):
    """These are objects of some events, such as those to which a relation points."""

    event: Integers
    collection: Integers
    place: Integers
    """This is the object's row among those of its event and collection. It is negative for no object."""

    @classmethod
    def at_end_of(cls, table: Table, relation: str) -> "_Objects":
        index, ids = table.read_all(f"{relation}.index"), table.find(f"{relation}.collectionID")
        collection = _unsigned(table.read_all(ids).values) if ids else np.full(len(index.values), _UNKNOWN)
        return cls(entries_of(index), collection, index.values.astype(np.int64))

    @classmethod
    def all_of(cls, column: Column, collection: int) -> "_Objects":
        event = entries_of(column)
        return cls(event, np.full(len(event), collection), np.arange(len(event)) - _starts(column)[event])

    @classmethod
    def joined(cls, parts: Sequence["_Objects"]) -> "_Objects":
        return cls(*(np.concatenate([np.empty(0, np.int64), *(part[n] for part in parts)]) for n in range(3)))

    def take(self, rows: Integers) -> "_Objects":
        return _Objects(*(column[rows] for column in self))

    def among(self, others: "_Objects") -> tuple[Integers, Integers]:
        """Return the rows of every two that are the same object, here and in `others`."""
        pairs = [np.empty((2, 0), np.int64)]
        for number in np.unique(self.collection).tolist():
            ours, theirs = (np.flatnonzero((side.collection == number) & (side.place >= 0)) for side in (self, others))
            keys = ((side.event[rows] << 32) + side.place[rows] for side, rows in ((self, ours), (others, theirs)))
            row, other = equal_pairs(*keys)
            pairs.append(np.stack([ours[row], theirs[other]]))
        row, other = np.concatenate(pairs, axis=1)
        return row, other


class _Link(NamedTuple):
    """A collection of links has two relations. If the second is to many objects, `name` has the range of each link."""

    name: str
    relations: tuple[str, str]
    start: int
    """This says which of the two leads to measured or raw hits."""

    def read(self, table: Table) -> tuple[_Objects, _Objects]:
        ends = [_Objects.at_end_of(table, relation) for relation in self.relations]
        if table.has(*(limits := [f"{self.name}.simHits_{side}" for side in ("begin", "end")])):
            first, last = (table.read_all(column).values.astype(np.int64) for column in limits)
            if len(first) == len(ends[0].event):
                before = np.searchsorted(ends[1].event, ends[0].event)
                link, row = runs(before + first, np.maximum(last - first, 0))
                ends = [ends[0].take(link), ends[1].take(row[row < len(ends[1].event)])]
        if not np.array_equal(ends[0].event, ends[1].event):
            raise TrackerError(f"{table.place}: branches of unequal length: {' and '.join(map(repr, self.relations))}")
        return ends[self.start], ends[1 - self.start]


class PodioLinks:
    """The routes from some collections of hits to their particles.

    They are found from the whole file, so that each part of it is read alike.
    """

    def __init__(self, table: Table, collections: Sequence[str]) -> None:
        self._table, self._collections, self._ids = table, collections, collection_ids(table)
        self._has_metadata, stored = bool(recorded_ids(table)), stored_collections(table)
        self._stored = {number: name for name, number in self._ids.items() if name in stored}
        measured = [name for name in collections if not is_simulated(table, name)]
        self._raw_hits = {name: _relation(table, f"_{name}_rawHit") for name in measured}
        self._links, reached = self._find_links(measured)
        self._simulated = [self._stored[number] for number in sorted(reached) if self._holds_crossings(number)]
        self._absent = [number for number in reached if number not in self._stored]
        self._direct = [number for number in reached if self._holds_particles(number)]
        self._particle_ids = set(self._direct)
        for name in {*self._simulated, *collections} - {*measured}:
            self._particle_ids |= _targets(table, _particle_relation(table, name))

    def _holds_crossings(self, number: int) -> bool:
        name = self._stored.get(number)
        return name is not None and self._table.has(f"{name}.cellID") and is_simulated(self._table, name)

    def _holds_particles(self, number: int) -> bool:
        return number in self._stored and self._table.has(f"{self._stored[number]}.generatorStatus")

    def _find_links(self, measured: list[str]) -> tuple[list[_Link], set[int]]:
        """Return the links from these hits or their raw hits to the truth, and the collections that they reach."""
        table, links, reached, linked = self._table, [], set[int](), set[int]()
        starts = {name: {self._ids.get(name, _UNKNOWN)} for name in measured}
        for name in measured:
            starts[name] |= _targets(table, raw) if (raw := self._raw_hits[name]) else set()
        ours = set[int]().union(*starts.values()) - {_UNKNOWN}
        for name, relations in _link_collections(table) if measured else ():
            targets = [_targets(table, relation) for relation in relations]
            for start in (end for end in (0, 1) if targets[end] & ours):
                ends = targets[1 - start] - ours
                truth = {
                    n for n in ends if n not in self._stored or self._holds_crossings(n) or self._holds_particles(n)
                }
                if truth:
                    links.append(_Link(name, relations, start))
                    reached, linked = reached | truth, linked | targets[start]
        for name in measured:
            if not starts[name] & linked and any(len(hits.values) for hits in _blocks(table, f"{name}.position.x")):
                remedy = "Run on collections that have, or on the simulated ones, with input.collections"
                raise TrackerError(
                    f"{table.place}: no link leads from {name} to simulated hits, so it has no truth. "
                    + (remedy if self._has_metadata else f"Links may be hidden, since {_NO_METADATA}")
                )
        return links, reached

    def _refuse_absent(self, hits: str, number: int) -> NoReturn:
        name = next((name for name, own in self._ids.items() if own == number), f"the collection {number}")
        cause = "the file lacks it. Keep it in the file" if self._has_metadata else _NO_METADATA
        raise TrackerError(f"{self._table.place}: the truth of {hits} lies in {name}, but {cause}")

    def particle_collections(self, particles: Table) -> dict[str, int]:
        """Return the names and ids of the collections in `particles` to which the hits lead."""
        stored = particles.collections_with("generatorStatus")
        named = {name: self._ids[name] for name in stored if self._ids.get(name) in self._particle_ids}
        unnamed = self._particle_ids - set(self._ids.values())
        if not self._has_metadata:
            unnamed = {number for number in unnamed if number < _SMALLEST_HASH}
        elif all(name in self._ids for name in stored):
            unnamed &= {_UNKNOWN}
        if not stored or (self._particle_ids and not unnamed):
            return named
        if unnamed and (len(stored) > 1 or len(self._particle_ids) > 1):
            cause = "their relations name no known collection" if self._has_metadata else _NO_METADATA
            raise TrackerError(f"{particles.place}: cannot tell which hits belong to {listing(stored)}, since {cause}")
        return {stored[0]: min(unnamed, default=_UNKNOWN)}

    def labels(self, table: Table) -> list[HitLabels]:
        """Return the labels of each collection of hits in `table`, which may be a part of the file's."""
        ends = [link.read(table) for link in self._links]
        near, far = (_Objects.joined([pair[end] for pair in ends]) for end in (0, 1))
        link, particles = self._particles_at(table, far)
        lost = np.flatnonzero(np.isin(far.collection, self._absent) & (far.place >= 0))
        near, near_lost, parts = near.take(link), near.take(lost), []
        for name in self._collections:
            own = _Objects.all_of(table.read_all(f"{name}.position.x"), self._ids.get(name, _UNKNOWN))
            if is_simulated(table, name):
                hit, found = np.arange(len(own.event)), _one_for_each(table, own, _particle_relation(table, name))
            else:
                starts = [own, _one_for_each(table, own, raw)] if (raw := self._raw_hits[name]) else [own]
                for row in np.concatenate([start.among(near_lost)[1] for start in starts])[:1]:
                    self._refuse_absent(name, int(far.collection[lost[row]]))
                hit, row = np.concatenate([start.among(near) for start in starts], axis=1)
                found = particles.take(row)
            parts.append(HitLabels(hit, {"collection": found.collection, "id": found.place}))
        return parts

    def _particles_at(self, table: Table, ends: _Objects) -> tuple[Integers, _Objects]:
        """Return the rows of the ends that are particles or simulated hits, and the particle of each."""
        rows = [np.flatnonzero(np.isin(ends.collection, self._direct))]
        particles = [ends.take(rows[0])]
        for name in self._simulated:
            made_by = _Objects.at_end_of(table, _particle_relation(table, name))
            starts = np.searchsorted(made_by.event, np.arange(table.n_entries + 1))
            rows.append(own := np.flatnonzero((ends.collection == self._ids[name]) & (ends.place >= 0)))
            row = starts[ends.event[own]] + ends.place[own]
            if (row >= starts[ends.event[own] + 1]).any():
                raise TrackerError(f"{table.place}: a link points beyond the end of {name}, so the file is corrupt")
            particles.append(made_by.take(row))
        return np.concatenate(rows), _Objects.joined(particles)


def _relation(table: Table, *spellings: str) -> str | None:
    return next((name for name in spellings if table.has(f"{name}.index")), None)


def _particle_relation(table: Table, collection: str) -> str:
    spellings = (f"_{collection}_particle", f"_{collection}_MCParticle", f"{collection}#0")
    if (relation := _relation(table, *spellings)) is None:
        table.require(f"{spellings[0]}.index", "It links hits to their particles")
    return relation or spellings[0]


def _one_for_each(table: Table, hits: _Objects, relation: str) -> _Objects:
    if not np.array_equal((related := _Objects.at_end_of(table, relation)).event, hits.event):
        raise TrackerError(f"{table.place}: branches of unequal length: {relation!r} and the positions of its hits")
    return related


def _link_collections(table: Table) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield the name and the two relations of each collection of links, in the spellings of the last years."""
    relations = table.collections_with("collectionID")
    for first, second in _ENDS:
        for stem in (name.removesuffix(first) for name in relations if name.endswith(first)):
            # Only its weight tells a link from other objects with two numbered relations.
            if stem + second in relations and (first != "#1" or table.has(f"{stem}.weight")):
                yield stem.removeprefix("_"), (stem + first, stem + second)


def _targets(table: Table, relation: str) -> set[int]:
    """Return the ids of all collections into which a relation points."""
    if (column := table.find(f"{relation}.collectionID")) is None:
        return {_UNKNOWN}
    found, start, index = set[int](), 0, table.reader(table.require(f"{relation}.index", "It belongs to a relation"))
    for block in _blocks(table, column):
        place = index.read(start, start + block.n_entries).values
        index.release(start := start + block.n_entries)
        if len(place) != len(block.values):
            raise TrackerError(f"{table.place}: branches of unequal length: {column!r} and '{relation}.index'")
        # A relation that is not set has a negative index, and its collection means nothing.
        found.update(np.unique(_unsigned(block.values[place >= 0])).tolist())
    return found


def _blocks(table: Table, column: str) -> Iterator[Column]:
    return table.reader(column).scan(table.n_entries)


def _unsigned(ids: Integers) -> Integers:
    """Older podio stores ids as signed 32-bit numbers."""
    return ids.astype(np.int64) & (2**32 - 1)


def _starts(column: Column) -> Integers:
    return np.arange(column.n_entries) if column.offsets is None else column.offsets
