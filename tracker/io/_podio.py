"""The relations of an EDM4hep file: from a hit to its row of the MCParticle collection."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io._layouts import is_simulated
from tracker.io._source import Source
from tracker.io._table import Column, Table

_COLLECTION_INFO = "events___CollectionTypeInfo"


def simulated_particles(table: Table, collection: str) -> Column:
    spellings = (f"_{collection}_particle.index", f"_{collection}_MCParticle.index", f"{collection}#0.index")
    return table.read_all(table.find(*spellings) or table.require(spellings[0], "It links hits to their particles"))


def linked_particles(source: Source, collection: str) -> Column:
    """Measured hits reach their particle through a link to a simulated hit; the last of several counts."""
    table = source.table
    ids = _collection_ids(source)
    offsets = _offsets(table.read_all(f"{collection}.position.x"))
    particle = np.full(offsets[-1], -1, np.int64)
    simulated = {name: simulated_particles(table, name) for name in ids if _has_particles(table, name)}
    is_linked = False
    for hit_end, simulated_end in _links(table):
        hit_ids, simulated_ids = (table.read_all(f"{end}.collectionID").values for end in (hit_end, simulated_end))
        is_linked |= collection in ids and bool((hit_ids == ids[collection]).any())
        hit_rows = _rows(table.read_all(f"{hit_end}.index"), offsets)
        for name, particles in simulated.items():
            rows = _rows(table.read_all(f"{simulated_end}.index"), _offsets(particles))
            chosen = (hit_ids == ids.get(collection)) & (simulated_ids == ids[name]) & (hit_rows >= 0) & (rows >= 0)
            particle[hit_rows[chosen]] = particles.values[rows[chosen]]
    if len(particle) and not is_linked:
        raise TrackerError(
            f"{table.place}: no link leads from {collection} to simulated hits, so it has no truth. "
            "Run on collections that have, or on the simulated ones, with input.collections"
        )
    return Column(particle, offsets)


def _has_particles(table: Table, name: str) -> bool:
    return table.has(f"{name}.cellID") and is_simulated(table, name)


def _links(table: Table) -> list[tuple[str, str]]:
    """The two ends of each link collection, in the new spelling and in the old."""
    links = []
    for near, far in (("_from", "_to"), ("_rec", "_sim")):
        for stem in (name.removesuffix(near) for name in table.collections_with("index") if name.endswith(near)):
            if table.has(f"{stem}{near}.collectionID", f"{stem}{far}.collectionID", f"{stem}{far}.index"):
                links.append((stem + near, stem + far))
    return links


def _offsets(column: Column) -> NDArray[np.int64]:
    return np.arange(column.n_entries + 1) if column.offsets is None else column.offsets


def _rows(index: Column, offsets: NDArray[np.int64]) -> NDArray[Any]:
    """Indices within each event as rows of the whole collection, or -1."""
    event = np.repeat(np.arange(index.n_entries), np.diff(_offsets(index)))
    rows = offsets[event] + index.values
    return np.where((index.values >= 0) & (rows < offsets[event + 1]), rows, -1)


def _collection_ids(source: Source) -> dict[str, int]:
    if "podio_metadata" not in source.file.trees:
        return {}
    metadata = source.file.table("podio_metadata")
    names = metadata.find(f"{_COLLECTION_INFO}.name", "m_names")
    ids = metadata.find(f"{_COLLECTION_INFO}.collectionID", "m_collectionIDs")
    if names is None or ids is None:
        return {}
    return dict(zip(ak.flatten(metadata.array(names)).tolist(), metadata.read_all(ids).values.tolist(), strict=False))
