"""Appending awkward arrays to the TTrees of a new file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak
import uproot


@contextmanager
def trees_writer(path: Path) -> Iterator[Callable[[Mapping[str, ak.Array]], None]]:
    """Yields a function that takes records by the name of their tree. All lists of a record must be equally long."""

    def append(tables: Mapping[str, ak.Array]) -> None:
        for name, table in tables.items():
            columns = {field: table[field] for field in table.fields}
            if name not in trees:
                types = {field: column.type.content for field, column in columns.items()}
                trees[name] = file.mktree(name, types, counter_name=lambda _: "n")
            if len(table):
                trees[name].extend(columns)

    trees: dict[str, Any] = {}
    # An open file, since uproot would read a colon in a name as the start of a URL or of an object's path.
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        yield append
