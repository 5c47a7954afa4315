"""The barcode by which ACTS names a particle, in each of the forms that its writers have given it."""

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.errors import TrackerError
from tracker.io.formats._table import Table
from tracker.io.truth._labels import HitLabels, Keys, entries_of, read_ids

BARCODE = {
    "vertex_primary": "pv",
    "vertex_secondary": "sv",
    "particle": "part",
    "generation": "gen",
    "sub_particle": "subpart",
}
_BARCODE_BITS = ((52, 12), (40, 12), (24, 16), (16, 8), (0, 16))
_LOWEST_PACKED = 1 << 24  # A packed barcode counts its vertices and particles from 1, and they lie above this bit.


def barcode_columns(table: Table) -> dict[str, str]:
    spellings = {
        part: table.find(f"barcode_{part}", f"particle_id_{short}", f"particles_{part}", part)
        for part, short in BARCODE.items()
    }
    return {part: column for part, column in spellings.items() if column}


def is_plain_number(ids: Integers) -> Mask:
    """Mark the ids that are too small to be packed barcodes, such as those of traccc, which counts from 0."""
    return (ids >= 0) & (ids < _LOWEST_PACKED)


def unpack_barcode(ids: Integers) -> Keys:
    """Older ACTS and TrackML pack the five parts into one id. A plain number has no parts."""
    packed = np.where(is_plain_number(ids), 0, ids)
    return {part: (packed >> low) & (2**width - 1) for part, (low, width) in zip(BARCODE, _BARCODE_BITS, strict=True)}


def stored_barcodes(table: Table) -> HitLabels | None:
    """Read the barcodes of a table with one hit in each entry, if it has any."""
    if names := barcode_columns(table):
        parts = {part: read_ids(table, column) for part, column in names.items()}
        hit, *others = map(entries_of, parts.values())
        if not all(np.array_equal(hit, other) for other in others):
            raise TrackerError(f"{table.place}: branches of unequal length: {', '.join(map(repr, names.values()))}")
        return HitLabels(hit, {part: column.values for part, column in parts.items()})
    if (name := table.find("particle_id", "particles", "barcode")) is None:
        return None
    column, count = read_ids(table, name), len(BARCODE)
    is_listed = name.casefold() == "barcode" and column.offsets is not None
    if not (is_listed or table.reader(name).is_nested):
        return HitLabels(entries_of(column), {"id": column.values, **unpack_barcode(column.values)})
    if column.offsets is None or (np.diff(column.offsets) % count).any():
        raise TrackerError(f"{table.place}: {table.noun} {name!r} must hold five numbers for each barcode")
    return HitLabels(entries_of(column)[::count], dict(zip(BARCODE, column.values.reshape(-1, count).T, strict=True)))
