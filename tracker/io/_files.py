"""Opening a file of tables, and finding the one that holds the hits."""

from typing import Any, Protocol

from tracker.config import Input
from tracker.errors import TrackerError
from tracker.io._layouts import recognise
from tracker.io._table import Table, listing

DEFAULT_TREE = "hits"


class TableFile(Protocol):
    path: str
    identity: dict[str, Any]
    trees: dict[str, str]

    def table(self, tree: str) -> Table: ...

    def close(self) -> None: ...


def open_file(path: str) -> TableFile:
    if path.lower().partition("?")[0].removesuffix(".gz").endswith((".csv", ".tsv")):
        from tracker.io._csv import CsvFile

        return CsvFile(path)
    from tracker.io._root import RootFile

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
