"""An open file, with its hits found and cut into frames. It knows no detector."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tracker.config import Input
from tracker.errors import TrackerError
from tracker.io._files import DEFAULT_TREE, TableFile, hit_trees, hits_table, open_file
from tracker.io._framing import FramePerEntry, HitPerEntry, framing_of
from tracker.io._layouts import NATIVE
from tracker.io._mapping import Mapping, map_columns
from tracker.io._paths import expand_inputs, split_tree
from tracker.io._rows import Rows
from tracker.io._table import Table, listing


@dataclass(frozen=True)
class Source:
    name: str
    file: TableFile
    table: Table
    settings: Input
    mapping: Mapping
    framing: FramePerEntry | HitPerEntry

    def first_rows(self, n_hits: int | None) -> Rows:
        """The first run of frames that holds about `n_hits` hits, or all frames with None."""
        values = {role: np.empty(0, np.int32) for role in self.mapping.parts[0]}
        best = Rows(np.empty(0, np.int64), np.zeros(1, np.int64), values)
        for rows in self.framing.rows(0, self.framing.n_frames, n_hits or 2**62):
            best = max(rows, best, key=lambda run: int(run.offsets[-1]))
            if n_hits is None or rows.offsets[-1] > n_hits // 10:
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
        if self.settings.smear:
            notes.append(f"positions are smeared by the config's resolutions, with seed {self.settings.seed}")
        elif mapping.true_positions:
            notes.append("these are true positions; --set input.smear=true adds the config's resolutions")
        return notes + self.framing.notes


@contextmanager
def open_input(name: str | os.PathLike[str], settings: Input) -> Iterator[tuple[str, TableFile, Input]]:
    """The one file that `name` stands for, and the settings with the tree that it may name."""
    names = expand_inputs([name])
    if len(names) > 1:
        raise TrackerError(f"{name}: matches {len(names)} files ({listing(names, 3)}), where one is needed")
    path, tree = split_tree(names[0])
    with closing(open_file(path)) as file:
        yield names[0], file, settings if tree is None else replace(settings, tree=tree)


def source_of(name: str, file: TableFile, settings: Input) -> Source:
    table = hits_table(file, settings)
    mapping = map_columns(table, settings)
    # A CSV file commonly holds one event; a tree does not.
    is_flat_tree = table.tree is not None and not table.reader(mapping.parts[0]["x"]).is_jagged
    if is_flat_tree and mapping.frame is None and settings.frame is None:
        raise TrackerError(
            f"{table.place}: has one hit per entry, but no branch 'frame' or 'event' among {listing(table.columns)}. "
            "Name it with --set input.frame=NAME, or take all hits as one frame with --set input.frame="
        )
    return Source(name, file, table, settings, mapping, framing_of(table, mapping.parts, mapping.frame))
