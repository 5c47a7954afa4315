"""An open file, with its hits found. It knows no detector."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from tracker.config import Input, as_tuple
from tracker.data import OPTIONAL_HIT_COLUMNS, RESULT_TABLES, HitColumn
from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._paths import base_name, expand_inputs, split_tree
from tracker.io.formats._podio import refuse_subsets
from tracker.io.formats._table import Table, TableFile
from tracker.io.hits._conversion import Conversion
from tracker.io.hits._framing import FramePerEntry, HitPerEntry, RawHits, framing_of
from tracker.io.hits._hit_errors import ERROR_ROLES
from tracker.io.hits._layouts import DIGITISED, NATIVE, ColumnMap, map_columns, recognise
from tracker.io.hits._one_frame import require_one_frame
from tracker.io.hits._plausibility import CHECKED_HITS

_WITH_GAPS = ERROR_ROLES | {column.name for column in OPTIONAL_HIT_COLUMNS if column.unknown is not None}
DEFAULT_TREE = "hits"
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_COUNT = re.compile(r"[fm]?(n|nr?_?(of_?)?(hit|cl|point|sp|x|meas)\w*|num\w*|\w*(count|size|mult\w*))", re.IGNORECASE)
_LIKE_AN_EVENT = re.compile(r"ev(en)?t[^.]*$|event[^.]*\.(id|number)$", re.IGNORECASE)


def open_file(path: str) -> TableFile:
    name = base_name(path).lower()
    if name.removesuffix(".gz").endswith(TEXT_SUFFIXES):
        from tracker.io.formats._csv import CsvFile

        return CsvFile(path)
    if name.endswith(PARQUET_SUFFIXES):
        from tracker.io.formats._parquet import ParquetFile

        return ParquetFile(path)
    from tracker.io.formats._root import RootFile

    return RootFile(path)


def find_tree(file: TableFile, name: str) -> str | None:
    """The tree with this name, in any letter case."""
    if name.partition(";")[0] in file.trees:
        return name
    matches = [tree for tree in file.trees if tree.casefold() == name.strip("/").casefold()]
    return matches[0] if len(matches) == 1 else None


def hit_trees(file: TableFile, settings: Input) -> list[str]:
    """The trees that have all the columns of some layout."""
    return [tree for tree in file.trees if recognise(file.table(tree), settings) is not None]


def hits_table(file: TableFile, settings: Input) -> Table:
    """The tree that the settings name, or else `hits`, or else the only one that could hold hits."""
    trees = list(file.trees)
    if trees == [""]:
        return file.table("")
    if not trees:
        raise TrackerError(f"{file.path}: holds no TTree or RNTuple")
    if (named := find_tree(file, settings.tree or DEFAULT_TREE)) is not None:
        return file.table(named)
    if settings.tree is not None:
        raise TrackerError(f"{file.path}: there is no tree {settings.tree!r} (input.tree); it has {listing(trees)}")
    if settings.collections and (events := find_tree(file, "events")):
        refuse_subsets(file.table(events), as_tuple(settings.collections))
    candidates = trees if len(trees) == 1 else hit_trees(file, settings)
    if len(candidates) == 1:
        return file.table(candidates[0])
    if candidates:
        raise TrackerError(
            f"{file.path}: {len(candidates)} trees could hold the hits: {listing(candidates)}. "
            f"Choose one with --set input.tree={candidates[0]}"
        )
    contents = "; ".join(f"{tree} ({listing(file.table(tree).columns, 8)})" for tree in trees[:10])
    raise TrackerError(
        f"{file.path}: no tree has the branches x, y, z and layer, or those of another known layout. "
        f"It has {contents}. Name the right ones with input.tree, input.x, input.y, input.z and input.layer"
    )


@dataclass(frozen=True)
class Source:
    name: str
    file: TableFile
    table: Table
    settings: Input
    mapping: ColumnMap
    framing: FramePerEntry | HitPerEntry

    def first_rows(self, n_hits: int | None) -> RawHits:
        """The first run of frames that holds about `n_hits` hits, or all frames with None."""
        values = {role: np.empty(0, np.int32) for role in self.mapping.by_collection[0]}
        best = RawHits(np.empty(0, np.int64), np.zeros(1, np.int64), values)
        for rows in self.framing.rows(0, self.framing.n_frames, n_hits or 2**62):
            best = max(rows, best, key=lambda run: int(run.offsets[-1]))
            if n_hits is None or rows.offsets[-1] > n_hits // 10:  # a run can be short, or empty, before a huge frame
                break
        return best

    def notes(self) -> list[str]:
        """What was recognised or assumed. The native layout under its own name needs no word."""
        tree, mapping = self.table.tree, self.mapping
        if mapping.layout is NATIVE and tree in (DEFAULT_TREE, self.settings.tree):
            return self.assumptions()
        return [f"read {f'tree {tree!r} ' if tree else ''}as {mapping.describe()}", *self.assumptions()]

    def assumptions(self) -> list[str]:
        notes = []
        tree, mapping = self.table.tree, self.mapping
        if mapping.layout is not NATIVE and tree == DEFAULT_TREE and self.settings.tree is None:
            others = [other for other in hit_trees(self.file, self.settings) if other != tree]
            notes += [f"there are hits in {listing(others)} too; input.tree chooses"] if others else []
        if isinstance(self.framing, HitPerEntry) and mapping.frame is None:
            notes.append("there is no frame column, so all hits are one frame")
        if mapping.frame is None and self.settings.frame is None:
            likely = [column for column in self.table.columns if _LIKE_AN_EVENT.search(column)]
            notes += [f"no frame id is read; if it is in {listing(likely, 3)}, set input.frame"] if likely else []
        notes += [f"{name!r} is not read, since it is not a whole number for each hit" for name in mapping.unread]
        if DIGITISED in mapping.by_collection[0]:
            notes.append("a crossing that was not digitised has no position, and counts as a hit on no layer")
        if self.settings.smear:
            notes.append(f"positions are smeared by the config's resolutions, with seed {self.settings.seed}")
        elif mapping.true_positions:
            notes.append("these are true positions; --set input.smear=true adds the config's resolutions")
        return notes + self.file.notes + self.framing.notes


@contextmanager
def open_input(name: str | os.PathLike[str], settings: Input) -> Iterator[tuple[str, TableFile, Input]]:
    """The one file that `name` stands for, and the settings with the tree that it may name."""
    names = expand_inputs([name])
    if len(names) > 1:
        raise TrackerError(f"{name}: matches {len(names)} files ({listing(names, 3)}), where one is needed")
    path, tree = split_tree(names[0])
    with closing(open_file(path)) as file:
        yield names[0], file, settings if tree is None else structs.replace(settings, tree=tree)


def _cut_padding(table: Table, lead: str, settings: Input) -> None:
    """Arrays of a fixed size, as in `x[400]`, hold hits only up to a count that is stored beside them."""
    if (width := table.reader(lead).width) is None or settings.count == "":
        return
    if settings.count:
        found = [table.require(settings.count, "Check input.count")]
    else:
        named = (column for column in table.columns if _COUNT.fullmatch(column.rpartition(".")[2]))
        found = [column for column in named if not table.reader(column).is_jagged]
        found = [column for column in found if "hit" in column.casefold()] or found
    if len(found) > 1:
        raise TrackerError(
            f"{table.place}: {lead!r} has room for {width} hits, and their count could be in {listing(found)}. "
            "Name it with --set input.count=NAME, or take all as hits with --set input.count="
        )
    for column in found:
        table.cut_arrays(width, column)


def source_of(name: str, file: TableFile, settings: Input) -> Source:
    """The hits of an open file.

    A column is taken for an id such as `module` by its name alone, and tracks are found without it. So if it holds
    something else, it is left unread with a note, unless the settings ask for it.
    """
    if settings.tree is None and set(file.trees) == set(RESULT_TABLES):
        raise TrackerError(f"{name}: is a tracks file, which `tracker run` has written; give the file of its hits")
    table = hits_table(file, settings)
    mapping = map_columns(table, settings)
    ids = (own for own in OPTIONAL_HIT_COLUMNS if own.kind == "id" and own.name in mapping.by_collection[0])
    unasked = [own for own in ids if getattr(settings, own.name, None) is None]
    if unasked:
        # An error that has another cause comes again below.
        with suppress(TrackerError):
            source = _source_of(name, file, table, settings, mapping)
            if all(_holds_ids(source, column) for column in unasked):
                return source
        mapping = mapping.without([column.name for column in unasked])
    return _source_of(name, file, table, settings, mapping)


def _holds_ids(source: Source, column: HitColumn) -> bool:
    """Whether each of the file's first hits has a whole number or a gap in this column."""
    conversion = Conversion(source.first_rows(CHECKED_HITS), source.mapping.column)
    conversion.ids(column)
    return not any(repr(source.mapping.column(column.name)) in fault for fault in conversion.faults.values())


def _source_of(name: str, file: TableFile, table: Table, settings: Input, mapping: ColumnMap) -> Source:
    hit_columns = [name for columns in mapping.by_collection for name in columns.values()]
    table.may_have_gaps |= {name for own in mapping.by_collection for role, name in own.items() if role in _WITH_GAPS}
    table.prepare([*hit_columns, *filter(None, [mapping.frame, mapping.run])])
    _cut_padding(table, hit_columns[0], settings)
    framing = framing_of(table, mapping, settings)
    if isinstance(framing, HitPerEntry) and mapping.frame is None and settings.frame is None:
        require_one_frame(table, mapping, settings)
    source = Source(name, file, table, settings, mapping, framing)
    if DIGITISED in mapping.by_collection[0]:
        _require_digitised_hits(source)
    return source


def _require_digitised_hits(source: Source) -> None:
    rows = source.first_rows(CHECKED_HITS)
    if len(values := rows.values[DIGITISED]) and np.isnan(values).all():
        raise TrackerError(
            f"{source.name}: {source.mapping.column('x')!r} is nan, as ACTS leaves it in a job without clusters. "
            "For the true positions, pass --set input.x=true_x --set input.y=true_y --set input.z=true_z "
            "--set input.smear=true"
        )
