"""The relations of a podio file: from a hit to its row of the MCParticle collection."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Integers
from tracker.errors import TrackerError
from tracker.io.formats._column import Column
from tracker.io.formats._podio import is_simulated
from tracker.io.formats._table import Table


def simulated_particles(table: Table, collection: str) -> Column:
    spellings = (f"_{collection}_particle.index", f"_{collection}_MCParticle.index", f"{collection}#0.index")
    return table.read_all(table.find(*spellings) or table.require(spellings[0], "It links hits to their particles"))


class _Objects(NamedTuple):
    """What a relation points to, over all events."""

    event: Integers
    collection: Integers
    place: Integers

    @classmethod
    def of(cls, table: Table, relation: str) -> "_Objects":
        index = table.read_all(f"{relation}.index")
        return cls(_events(index), table.read_all(f"{relation}.collectionID").values.astype(np.int64), index.values)

    def keys(self, collection: int) -> Integers:
        """One number for each object of that collection, and -1 for others."""
        return np.where((self.collection == collection) & (self.place >= 0), (self.event << 32) + self.place, -1)


def linked_particles(table: Table, ids: dict[str, int], collection: str) -> Column:
    """Measured hits reach their particle through a link to a simulated hit, from themselves or from their raw hit."""
    hits = table.read_all(f"{collection}.position.x")
    event, offsets = _events(hits), _offsets(hits)
    ends = [_Objects(event, np.full(len(event), ids.get(collection, -1)), np.arange(len(event)) - offsets[event])]
    if table.has(f"_{collection}_rawHit.index", f"_{collection}_rawHit.collectionID"):
        ends += [raw] if len((raw := _Objects.of(table, f"_{collection}_rawHit")).event) == len(event) else []
    simulated = {ids[name]: simulated_particles(table, name) for name in ids if _has_particles(table, name)}
    particle, is_linked = np.full(len(event), -1, np.int64), False
    for near, far, weight in _links(table):
        owners = np.full(len(far.event), -1, np.int64)
        for number, particles in simulated.items():
            rows = _offsets(particles)[far.event] + far.place
            chosen = (far.keys(number) >= 0) & (rows < _offsets(particles)[far.event + 1])
            owners[chosen] = particles.values[rows[chosen]]
        for own, number in ((end, number) for end in ends for number in np.unique(end.collection).tolist()):
            keys, wanted = near.keys(number), own.keys(number)
            is_linked |= bool((keys >= 0).any())
            # Of several links the heaviest counts, and of those the last.
            usable = np.flatnonzero((keys >= 0) & (owners >= 0))
            order = usable[np.lexsort((weight[usable], keys[usable]))]
            found = np.isin(wanted, keys[order])
            particle[found] = owners[order[np.searchsorted(keys[order], wanted[found], "right") - 1]]
    if len(particle) and not is_linked:
        raise TrackerError(
            f"{table.place}: no link leads from {collection} to simulated hits, so it has no truth. "
            "Run on collections that have, or on the simulated ones, with input.collections"
        )
    return Column(particle, offsets)


def _has_particles(table: Table, name: str) -> bool:
    return table.has(f"{name}.cellID") and is_simulated(table, name)


def _links(table: Table) -> Iterator[tuple[_Objects, _Objects, NDArray[Any]]]:
    """The two ends and the weights of each link collection, in the spellings of the last years."""
    relations = table.collections_with("index")
    for near, far in (("_from", "_to"), ("_rec", "_sim"), ("_rawHit", "_simHit"), ("_rawHit", "_simHits")):
        for stem in (name.removesuffix(near) for name in relations if name.endswith(near)):
            if not table.has(f"{stem}{near}.collectionID", f"{stem}{far}.collectionID", f"{stem}{far}.index"):
                continue
            start, end = _Objects.of(table, stem + near), _Objects.of(table, stem + far)
            column = table.find(f"{stem[1:]}.weight")
            weight = table.read_all(column).values if column else np.zeros(len(start.event))
            if table.has(f"{stem[1:]}.simHits_begin", f"{stem[1:]}.simHits_end"):
                first, last = (table.read_all(f"{stem[1:]}.simHits_{side}").values for side in ("begin", "end"))
                rows = np.repeat(np.arange(len(first)), last.astype(np.int64) - first)
                start, weight = _Objects(*(part[rows] for part in start)), weight[rows]
            if len(start.event) == len(end.event) == len(weight):
                yield start, end, weight


def _offsets(column: Column) -> Integers:
    return np.arange(column.n_entries + 1) if column.offsets is None else column.offsets


def _events(column: Column) -> Integers:
    return np.repeat(np.arange(column.n_entries), np.diff(_offsets(column)))
