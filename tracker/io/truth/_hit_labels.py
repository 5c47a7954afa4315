"""The particle id of each hit, as each layout spells it, also from the files that lie beside the hits."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError, UnreachableError
from tracker.io.formats._column import Column
from tracker.io.formats._paths import base_name, beside, is_url
from tracker.io.formats._podio import collection_ids, is_simulated
from tracker.io.formats._table import HeldTable, Table, TableFile
from tracker.io.hits._frame_ids import not_whole
from tracker.io.hits._framing import align, interleave
from tracker.io.hits._source import Source, open_file
from tracker.io.truth._podio_links import linked_particles, simulated_particles

Keys = dict[str, NDArray[np.int64]]
"""The numbers that identify a particle: `id`, or the parts of an ACTS barcode, or both."""

BARCODE = {
    "vertex_primary": "pv",
    "vertex_secondary": "sv",
    "particle": "part",
    "generation": "gen",
    "sub_particle": "subpart",
}
_BARCODE_BITS = ((52, 12), (40, 12), (24, 16), (16, 8), (0, 16))
_LINKING_COLUMNS = ("hit_id", "measurement_id", "particle", "barcode", "weight")


@dataclass(frozen=True)
class HitLabels:
    """By hit index."""

    keys: Keys
    is_noise: NDArray[np.bool_]


def whole_numbers(table: Table, column: str, values: NDArray[Any]) -> NDArray[np.int64]:
    if (bad := not_whole(values)) is not None:
        raise TrackerError(f"{table.place}: {table.noun} {column!r} holds {values[bad][0]}, which is no exact id")
    return values.astype(np.int64)


def barcode_columns(table: Table) -> dict[str, str]:
    spellings = {
        part: table.find(f"barcode_{part}", f"particle_id_{short}", f"particles_{part}", part)
        for part, short in BARCODE.items()
    }
    return {part: column for part, column in spellings.items() if column}


def unpack_barcode(packed: NDArray[np.int64]) -> Keys:
    """Older ACTS and TrackML pack the five parts into one id."""
    return {part: (packed >> low) & (2**width - 1) for part, (low, width) in zip(BARCODE, _BARCODE_BITS, strict=True)}


def hit_labels(source: Source) -> HitLabels:
    table, layout, settings = source.table, source.mapping.layout.name, source.settings
    is_packed = layout.startswith("acts") or layout == "trackml"
    noise = settings.noise_id if settings.noise_id is not None else 0 if is_packed else None
    if settings.particle_id is not None or layout in ("native", "o2-its"):
        name = settings.particle_id or ("ITSHit.mTrackID" if layout == "o2-its" else "particle_id")
        keys = {"id": _by_hit_index(source, name)}
    elif layout == "edm4hep":
        keys = {"id": _edm4hep_ids(source)}
    elif table.reader(source.mapping.by_collection[0]["x"]).is_jagged:
        raise TrackerError(f"{table.place}: with a list of hits per entry, name the truth with input.particle_id")
    else:
        keys = _acts_keys(table) or _keys_from_companions(source)
    if noise is None:
        return HitLabels(keys, keys["id"] < 0)
    compared = [keys["id"]] if "id" in keys else keys.values()
    return HitLabels(keys, np.all([key == noise for key in compared], axis=0))


def _by_hit_index(source: Source, name: str) -> NDArray[np.int64]:
    table = source.table
    advice = "That is the truth of each hit; name the right one with --set input.particle_id=NAME"
    prefixes = [f"{collection}." for collection in source.mapping.collections] or [""]
    names = [table.require(prefix + name, advice) for prefix in prefixes]
    return _merge(source, [(column, table.read_all(column)) for column in names])


def _merge(source: Source, labels: list[tuple[str, Column]]) -> NDArray[np.int64]:
    """The labels of all collections, in the order of the hits."""
    table, parts = source.table, []
    for part, (name, column) in zip(source.mapping.by_collection, labels, strict=True):
        column = Column(whole_numbers(table, name, column.values), column.offsets)
        if not table.reader(part["x"]).is_jagged:
            return _first_of_each(column, -1)
        if column.offsets is None:
            raise TrackerError(f"{table.place}: branch {name!r} has one value per frame, and not one per hit")
        faults: dict[int, str] = {}
        columns = {"x": table.read_all(part["x"]), "id": column}
        parts.append(align(columns, {"x": part["x"], "id": name}, faults))
        if faults:
            raise TrackerError(f"{table.place}: entry {min(faults)}: {faults[min(faults)]}")
    return interleave(parts)[1]["id"]


def _first_of_each(column: Column, missing: int) -> NDArray[np.int64]:
    """A cluster can list several particles, or none."""
    if column.offsets is None:
        return column.values
    return np.append(column.values, missing)[np.where(np.diff(column.offsets) > 0, column.offsets[:-1], -1)]


def _edm4hep_ids(source: Source) -> NDArray[np.int64]:
    table, ids = source.table, collection_ids(source.file.table(source.table.tree or ""))
    columns = [
        (name, simulated_particles(table, name) if is_simulated(table, name) else linked_particles(table, ids, name))
        for name in source.mapping.collections
    ]
    return _merge(source, columns)


def _acts_keys(table: Table) -> Keys:
    def read(column: str) -> Column:
        values, offsets = table.read_all(column)
        return Column(whole_numbers(table, column, values), offsets)

    if columns := barcode_columns(table):
        return {part: _first_of_each(read(column), 0) for part, column in columns.items()}
    if column := table.find("particle_id", "particles"):
        packed = _first_of_each(read(column), 0)
        return {"id": packed, **unpack_barcode(packed)}
    if column := table.find("barcode"):
        values, offsets = read(column)
        if offsets is None or (np.diff(offsets) != len(BARCODE)).any():
            raise TrackerError(f"{table.place}: branch {column!r} must hold five numbers for each hit")
        return dict(zip(BARCODE, values.reshape(-1, len(BARCODE)).T, strict=True))
    return {}


def _keys_from_companions(source: Source) -> Keys:
    table = source.table
    if table.tree is None and source.mapping.layout.name == "trackml":
        truth = _companion(table, "truth")
        return _look_up(_ids(table, "hit_id"), _ids(truth, "hit_id"), _acts_keys(truth), truth)
    if table.tree is None and (measurement := table.find("measurement_id", "measurement_id_1")):
        links, crossings = _companion(table, "measurement-simhit-map"), _companion(table, "hits")
        keys = _look_up(_ids(links, "hit_id"), np.arange(crossings.n_entries), _acts_keys(crossings), crossings)
        return _look_up(_ids(table, measurement), _ids(links, "measurement_id"), keys, links)
    raise TrackerError(f"{table.place}: holds no truth; name its {table.noun} with --set input.particle_id=NAME")


def hit_weights(source: Source, n_hits: int) -> NDArray[np.float64] | None:
    """From a column `weight` of the hits, or of TrackML's file of truth."""
    table = source.table
    if (column := table.find("weight")) is not None:
        values, offsets = table.read_all(column)
        is_per_hit = (offsets is not None) == table.reader(source.mapping.by_collection[0]["x"]).is_jagged
        return values.astype(np.float64) if is_per_hit and len(values) == n_hits else None
    if table.tree is not None or source.mapping.layout.name != "trackml" or source.settings.particle_id is not None:
        return None
    truth = _companion(table, "truth")
    if (column := truth.find("weight")) is None:
        return None
    rows = _look_up(_ids(table, "hit_id"), _ids(truth, "hit_id"), {"row": 1 + np.arange(truth.n_entries)}, truth)["row"]
    return np.append(0.0, truth.read_all(column).values)[rows]


def _companion(table: Table, kind: str) -> Table:
    names = csv_companions(table.file, kind)
    with first_of(names) as file:
        if file is None:
            raise TrackerError(f"{table.file}: its truth needs the file {names[0]}, which is missing")
        stored = file.table("")
        names = [name for name in stored.columns if name.casefold().startswith(_LINKING_COLUMNS)]
        stored.prepare(names)
        return HeldTable(stored, names)


def _ids(table: Table, name: str) -> NDArray[np.int64]:
    column = table.require(name, "It links hits to their truth")
    return whole_numbers(table, column, table.read_all(column).values)


def _look_up(wanted: NDArray[np.int64], ids: NDArray[np.int64], keys: Keys, table: Table) -> Keys:
    """The keys in the first row that has each wanted id, or zeros."""
    if not keys:
        raise TrackerError(f"{table.place}: there is no column 'particle_id'")
    distinct, first = np.unique(ids, return_index=True)
    place = np.searchsorted(distinct, wanted)
    row = np.where(np.isin(wanted, distinct), np.append(first, -1)[place], -1)
    return {name: np.append(key, 0)[row] for name, key in keys.items()}


def csv_companions(path: str, *kinds: str) -> list[str]:
    """For `event000000001-hits.csv`, names like `event000000001-truth.csv`, plain and gzipped."""
    match = re.fullmatch(r"(.*event\d+-).*|(.*-|)[^-]*", name := base_name(path))
    stem = (match[1] or match[2]) if match else ""
    suffixes = (".csv.gz", ".csv") if name.endswith(".gz") else (".csv", ".csv.gz")
    return [beside(path, stem + kind + suffix) for kind in kinds for suffix in suffixes]


def in_same_folder(path: str, *names: str) -> list[str]:
    return [beside(path, name) for name in names]


@contextmanager
def first_of(paths: list[str]) -> Iterator[TableFile | None]:
    """The first of these files that there is."""
    for path in paths:
        if not is_url(path) and not Path(path).exists():
            continue
        try:
            file = open_file(path)
        except UnreachableError:
            continue  # Only opening a URL tells whether it is there.
        with closing(file):
            yield file
        return
    yield None
