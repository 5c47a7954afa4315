"""The files that lie beside the hits, and the truth that ACTS and TrackML keep in them."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.errors import TrackerError, UnreachableError
from tracker.io.formats._paths import base_name, beside, is_url
from tracker.io.formats._table import HeldTable, Table, TableFile
from tracker.io.hits._source import Source, open_file
from tracker.io.truth._barcodes import stored_barcodes
from tracker.io.truth._labels import HitLabels, equal_pairs, read_ids

_LINKING_COLUMNS = ("hit_id", "measurement_id", "particle", "barcode", "weight")


@dataclass(frozen=True)
class CompanionTruth:
    """These labels name their hits by the id that the hits have in `column`."""

    column: str
    labels: HitLabels
    weights: tuple[Integers, Floats] | None = None
    """The id of the hit in each row of TrackML's truth, and that row's weight."""

    def labels_of(self, hits: Table) -> HitLabels:
        hit, row = equal_pairs(_ids(hits, self.column), self.labels.hit)
        return HitLabels(hit, self.labels.take(row).keys)

    def weights_of(self, hits: Table) -> Floats | None:
        if self.weights is None:
            return None
        hit, row = equal_pairs(_ids(hits, self.column), self.weights[0])
        return np.bincount(hit, self.weights[1][row], hits.n_entries).astype(np.float64)


def companion_truth(source: Source) -> CompanionTruth:
    table = source.table
    if table.tree is None and source.mapping.layout.name == "trackml":
        _refuse_repeats(table, "hit_id")
        truth = _companion(table, "truth")
        ids, labels, weight = _ids(truth, "hit_id"), _barcodes(truth), truth.find("weight")
        weights = (ids, truth.read_all(weight).values.astype(np.float64)) if weight else None
        return CompanionTruth("hit_id", HitLabels(ids[labels.hit], labels.keys), weights)
    if table.tree is None and (column := table.find("measurement_id", "measurement_id_1")):
        if source.framing.n_frames > 1:
            _refuse_repeats(table, column)
        links, crossings = _companion(table, "measurement-simhit-map"), _companion(table, "hits")
        labels, rows = _barcodes(crossings), _ids(links, "hit_id")
        for row in rows[(rows < 0) | (rows >= crossings.n_entries)][:1]:
            raise TrackerError(
                f"{links.place}: names the hit {row}, but {crossings.place} has {crossings.n_entries:,} hits. "
                "Both files must be whole, and from one simulation"
            )
        link, row = equal_pairs(rows, labels.hit)
        return CompanionTruth(column, HitLabels(_ids(links, "measurement_id")[link], labels.take(row).keys))
    raise TrackerError(f"{table.place}: holds no truth; name its {table.noun} with --set input.particle_id=NAME")


def _refuse_repeats(hits: Table, column: str) -> None:
    ids = np.sort(_ids(hits, column))
    for repeated in ids[1:][ids[1:] == ids[:-1]][:1]:
        raise TrackerError(
            f"{hits.place}: {column} {repeated} repeats, as in files that were joined, so its particle is ambiguous. "
            "Evaluate the files that it was joined from"
        )


def _companion(table: Table, kind: str) -> Table:
    names = csv_companions(table.file, kind)
    with first_of(names) as file:
        if file is None:
            raise TrackerError(f"{table.file}: its truth needs the file {names[0]}, which is missing")
        stored = file.table("")
        names = [name for name in stored.columns if name.casefold().startswith(_LINKING_COLUMNS)]
        stored.prepare(names)
        return HeldTable(stored, names)


def _ids(table: Table, name: str) -> Integers:
    return read_ids(table, table.require(name, "It links hits to their truth")).values


def _barcodes(table: Table) -> HitLabels:
    if (labels := stored_barcodes(table)) is None:
        raise TrackerError(f"{table.place}: there is no column 'particle_id'")
    return labels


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
