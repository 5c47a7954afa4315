"""Reconstructed frames as tables of flat columns, with the names and types that they have in the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]


class ResultColumn(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    unit: str = ""
    refers_to: str | None = None
    """A "frame" by its id, a "hit" by its index, or the entry of a table by that table's name, with -1 for none."""
    is_list: bool = False
    """The values of all entries are in one column, and their lengths in the column `counter`."""

    @property
    def counter(self) -> str:
        return f"n{self.name}"


class ResultTable(NamedTuple):
    """Entries come frame by frame. The kernels' record for them has a field for each column."""

    title: str
    columns: tuple[ResultColumn, ...]

    @property
    def types(self) -> dict[str, np.dtype[Any]]:
        """Of all that is stored, in order."""
        types: dict[str, np.dtype[Any]] = {}
        for column in self.columns:
            types |= ({column.counter: _INT} if column.is_list else {}) | {column.name: column.dtype}
        return types


_INT, _LONG, _FLOAT = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)
_FRAME = ResultColumn("frame", _LONG, refers_to="frame")

RESULT_TABLES = {
    "tracks": ResultTable(
        "Fitted tracks (cm, GeV)",
        (
            _FRAME,
            ResultColumn("pt", _FLOAT, "GeV"),
            ResultColumn("eta", _FLOAT),
            ResultColumn("phi", _FLOAT, "rad"),
            ResultColumn("charge", _INT),
            ResultColumn("dca_xy", _FLOAT, "cm"),
            ResultColumn("z0", _FLOAT, "cm"),
            ResultColumn("chi2", _FLOAT),
            ResultColumn("ndf", _INT),
            ResultColumn("vertex", _LONG, refers_to="vertices"),
            ResultColumn("cov", np.dtype((np.float32, (15,)))),
            ResultColumn("first_state", np.dtype((np.float32, (6,)))),
            ResultColumn("hit_index", _LONG, refers_to="hit", is_list=True),
        ),
    ),
    "vertices": ResultTable(
        "Vertices (cm)",
        (
            _FRAME,
            *(ResultColumn(name, _FLOAT, "cm") for name in ("x", "y", "z", "x_error", "y_error", "z_error")),
            ResultColumn("n_contributors", _INT),
            ResultColumn("cov", np.dtype((np.float32, (6,))), "cm^2"),
        ),
    ),
    "frames": ResultTable(
        "One row per input frame",
        (
            _FRAME,
            *(ResultColumn(name, _INT) for name in ("n_hits", "n_off_layer", "n_vertices", "n_tracks", "status")),
            ResultColumn("pt_min", _FLOAT, "GeV"),
        ),
    ),
}


class Status(IntEnum):
    """The `status` of a frame. Any but OK means that it was skipped."""

    OK = 0
    BAD_HITS = 1
    PAST_LIMIT = 2


@dataclass(frozen=True)
class Output:
    """The tables of RESULT_TABLES. A column that refers to a table counts this output's own entries."""

    tables: dict[str, Columns]
    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The id of each skipped frame, and the reason."""

    @property
    def tracks(self) -> Columns:
        return self.tables["tracks"]

    @property
    def vertices(self) -> Columns:
        return self.tables["vertices"]

    @property
    def frames(self) -> Columns:
        return self.tables["frames"]

    @property
    def hit_counts(self) -> NDArray[np.int32]:
        return self.tracks["nhit_index"]

    @property
    def hit_index(self) -> NDArray[np.int64]:
        """The hits of all tracks, `hit_counts[i]` for track `i`, inside out."""
        return self.tracks["hit_index"]

    @property
    def entries(self) -> dict[str, int]:
        return {name: len(columns["frame"]) for name, columns in self.tables.items()}

    def shifted(self, firsts: Mapping[str, int]) -> Self:
        """With references to each kind of thing counted from another first number."""
        return replace(self, tables={name: shifted(name, columns, firsts) for name, columns in self.tables.items()})


def shifted(table: str, columns: Columns, firsts: Mapping[str, int]) -> Columns:
    """As `Output.shifted`, for one table."""
    changed = {}
    for name, _, _, refers_to, _ in RESULT_TABLES[table].columns:
        if first := firsts.get(refers_to or ""):
            changed[name] = columns[name] + first * (columns[name] >= 0 if refers_to in RESULT_TABLES else 1)
    return columns | changed


def concatenate(outputs: Sequence[Output]) -> Output:
    """One output with the rows of all, which may be none."""
    parts, firsts = [], dict.fromkeys(RESULT_TABLES, 0)
    for output in outputs:
        parts.append(output.shifted(firsts).tables)
        firsts = {name: firsts[name] + count for name, count in output.entries.items()}
    tables = {
        table: {
            name: np.concatenate([np.empty(0, dtype), *(part[table][name] for part in parts)], dtype=dtype.base)
            for name, dtype in declared.types.items()
        }
        for table, declared in RESULT_TABLES.items()
    }
    return Output(tables, [entry for output in outputs for entry in output.skipped])
