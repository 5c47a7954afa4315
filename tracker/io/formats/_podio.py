"""A podio file, as EDM4hep and EDM4eic write it: its collections, and which of them are tracker hits."""

import re
from collections.abc import Sequence

import awkward as ak

from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._table import Table

_INFO = "events___CollectionTypeInfo"
_TRACKER_HIT = re.compile(r"::(Sim)?TrackerHit(3D|Plane)?(Data|Collection)\b")
# Where a file names no types, these members mark the hits of calorimeters, drift chambers and photon sensors.
_OTHER_MEMBERS = ("energy", "distanceToWire", "npe")
# The photons of a Cherenkov detector are simulated as tracker hits, so only their names tell.
_CHERENKOV = re.compile(r"RICH|DIRC|Cherenkov|^ARC")


def tracker_hit_collections(table: Table) -> tuple[str, ...]:
    """Names all collections of measured tracker hits or, if there are none, all those of simulated ones."""
    names = [name for name in table.collections_with("position.x") if table.has(f"{name}.cellID")]
    types = _collection_types(table) if names else {}

    def is_tracker_hit(name: str) -> bool:
        if "::" in (kind := types.get(name) or table.class_of(name)):
            return bool(_TRACKER_HIT.search(kind))
        return not any(table.has(f"{name}.{member}") for member in _OTHER_MEMBERS)

    hits = [name for name in names if is_tracker_hit(name) and not _CHERENKOV.search(name)]
    return tuple([name for name in hits if not is_simulated(table, name)] or hits)


def is_simulated(table: Table, collection: str) -> bool:
    return table.has(f"{collection}.pathLength") or table.has(f"{collection}.momentum.x")


def refuse_subsets(table: Table, collections: Sequence[str]) -> None:
    for name in collections:
        if column := table.find(f"{name}_objIdx.collectionID", f"{name}#0.collectionID"):
            if table.has(f"{name}.position.x"):
                continue
            named = set(table.read_all(column).values.tolist())
            owners = [owner for owner, number in collection_ids(table).items() if number in named]
            raise TrackerError(
                f"{table.place}: {name} is a subset collection, which only refers to the hits of others "
                f"({listing(owners)}). Name those in input.collections"
            )


def _listed(metadata: Table | None, *spellings: str) -> list[str]:
    column = metadata and metadata.find(*spellings)
    return list(ak.flatten(metadata.array(column)).tolist()) if metadata and column else []


def recorded_ids(table: Table) -> dict[str, int]:
    """Returns the id of each collection by its name, or nothing if the file has lost its metadata."""
    metadata = table.sibling("podio_metadata") or table.sibling("metadata")
    if names := _listed(metadata, f"{_INFO}.name"):
        return dict(zip(names, map(int, _listed(metadata, f"{_INFO}.collectionID")), strict=False))
    return dict(zip(_listed(metadata, "m_names"), map(int, _listed(metadata, "m_collectionIDs")), strict=False))


def collection_ids(table: Table) -> dict[str, int]:
    """Without metadata these are the hashes of the names, which podio has used as ids since version 0.17."""
    return recorded_ids(table) or {name: _murmur3(name.encode()) for name in stored_collections(table)}


def stored_collections(table: Table) -> set[str]:
    """Names the collections that have data in the file. Its metadata may list others, which were dropped."""
    return {column.partition(".")[0] for column in table.columns if "." in column}


def _murmur3(data: bytes) -> int:
    """This is Austin Appleby's MurmurHash3_x86_32, with the seed 0."""
    mask, state = 2**32 - 1, 0

    def rotated(word: int, bits: int) -> int:
        return ((word & mask) << bits | (word & mask) >> (32 - bits)) & mask

    for start in range(0, len(data), 4):
        state ^= rotated(int.from_bytes(data[start : start + 4], "little") * 0xCC9E2D51, 15) * 0x1B873593 & mask
        if start + 4 <= len(data):
            state = (5 * rotated(state, 13) + 0xE6546B64) & mask
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & mask
    return state


def _collection_types(table: Table) -> dict[str, str]:
    metadata = table.sibling("podio_metadata")
    ids = map(int, _listed(metadata, f"{_INFO}.collectionID", f"{_INFO}._0"))
    by_id = dict(zip(ids, _listed(metadata, f"{_INFO}.dataType", f"{_INFO}._1"), strict=False))
    return {name: by_id[number] for name, number in recorded_ids(table).items() if number in by_id} if by_id else {}
