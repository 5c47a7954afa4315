"""Takes a result from memory or from a file, and converts between its awkward arrays and NumPy's."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numpy.typing import NDArray

from tracker.arrays import Floats
from tracker.config import Config, config_from_builtins, with_origins
from tracker.errors import TrackerError
from tracker.io import PathName, open_tracks_file
from tracker.pipeline import Result

Source = Result | PathName


class StoredPart(NamedTuple):
    input: int
    n_frames: int
    config: Config


@dataclass(frozen=True, kw_only=True)
class StoredResult(Result):
    """The result of a file knows its inputs, and the config of each of its parts. `config` is that of the first."""

    inputs: Sequence[Mapping[str, Any]] = field(repr=False)
    parts: Sequence[StoredPart] = field(repr=False)
    all_frames: ak.Array = field(repr=False)
    """The parts count these frames, whichever the user has chosen since."""


def read_result(path: PathName, config: Config | None = None, *, field_map: PathName | None = None) -> Result:
    """Read a whole tracks file. `config` replaces the one that it records, and `field_map` says where its map is now.

    >>> result = analysis.read_result("tracks.root")
    >>> stiff = dataclasses.replace(result, tracks=result.tracks[result.tracks.pt > 1])
    """
    with open_tracks_file(path) as stored:
        file = stored.with_field_map(field_map, config)
        if config is None and not file.configs:
            raise TrackerError(f"{file.name}: records no config; give one to analysis.read_result")

        @cache
        def loaded(text: str) -> Config:
            return config or config_from_builtins(json.loads(text), name=f"{file.name}: its config")

        configs = [loaded(json.dumps(recorded)) for recorded in file.configs or [{}]]
        if config is None and file.provenance:
            first = file.provenance["inputs"][file.parts[0].input] if file.parts else {}
            conditions = first.get("conditions") or file.provenance.get("conditions", {})
            configs[0] = with_origins(configs[0], {key: own["origin"] for key, own in conditions.items()})
        # Another program's file may have only tracks. Its other tables are then empty.
        none = np.empty(0, np.int64)
        vertices = ak.Array(dict.fromkeys(["frame", "x", "y", "z", "x_error", "y_error", "z_error"], none))
        frames = ak.Array({"frame": none}) if file.frames is None else file.frames[:]
        return StoredResult(
            file.tracks[:],
            vertices if file.vertices is None else file.vertices[:],
            frames,
            configs[0],
            inputs=(file.provenance or {}).get("inputs", []),
            parts=[
                StoredPart(p.input, len(p.rows["frames"]), own) for p, own in zip(file.parts, configs, strict=False)
            ],
            all_frames=frames,
        )


def stored_parts(result: Result) -> Sequence[StoredPart]:
    """Return the parts of a file that lists any. A config that the user has put in its place serves them all."""
    if not isinstance(result, StoredResult) or not result.parts:
        return []
    is_recorded = result.config is result.parts[0].config
    return result.parts if is_recorded else [part._replace(config=result.config) for part in result.parts]


def as_result(source: Source) -> Result:
    if isinstance(source, str | os.PathLike):
        return read_result(source)
    if not isinstance(source, Result):
        advice = "; to choose tracks, use dataclasses.replace(result, tracks=...)" * isinstance(source, ak.Array)
        raise TrackerError(f"expected a Result or the path of a tracks file, not {type(source).__name__}{advice}")
    return source


def are_straight(tracks: ak.Array) -> NDArray[np.bool_]:
    """Mark the tracks that were found without a field, whose momentum was assumed and not measured."""
    return column(tracks, "charge") == 0 if "charge" in tracks.fields else np.zeros(len(tracks), bool)


def sizes_of_charge(tracks: ak.Array) -> Floats:
    """Return the factor by which each track's momentum exceeds that of a unit charge with the same q/pT."""
    return np.asarray(np.maximum(np.abs(column(tracks, "charge")), 1))


def require_momenta(result: Result, function: str) -> None:
    if result.config.field.is_off or are_straight(result.tracks).any():
        raise TrackerError(
            f"{function} needs the tracks' momenta, but tracks that were found with field.bz = 0 have none: their "
            "charge is 0, and their pt only assumed. Use tracks that were taken with the field on"
        )


def branch(table: ak.Array, name: str) -> ak.Array:
    if name not in table.fields:
        raise TrackerError(f"this needs the branch {name!r}, but the table has only {', '.join(table.fields)}")
    return table[name]


def column(table: ak.Array, name: str, dtype: type = np.float64) -> NDArray[Any]:
    return np.asarray(ak.to_numpy(branch(table, name)), dtype)


def rows_of(table: ak.Array, name: str, width: int) -> Floats:
    """Return a branch that has `width` numbers in each entry, as a matrix with a row for each entry."""
    return np.asarray(ak.to_numpy(ak.flatten(branch(table, name))), np.float64).reshape(len(table), width)


def for_each(name: str, value: Any, count: int, low: float = -np.inf) -> Floats:
    """Check an argument that is one number or one for each track, and return a value for each of `count` tracks."""
    try:
        values = np.broadcast_to(np.asarray(value, np.float64), count)
    except (TypeError, ValueError):
        raise TrackerError(f"{name} must be one number, or one for each of the {count} tracks") from None
    for bad in values[~(np.isfinite(values) & (values >= low))][:1]:
        raise TrackerError(f"{name} must be finite{f' and at least {low:g}' * (low > -np.inf)}, but is {bad:g}")
    return values


def symmetric(triangle: Floats, size: int) -> Floats:
    """Build symmetric matrices from their lower triangles, which are stored row by row."""
    matrices, (row, col) = np.empty((len(triangle), size, size)), np.tril_indices(size)
    matrices[:, row, col] = matrices[:, col, row] = triangle
    return matrices


def lower_triangle(matrices: Floats) -> Floats:
    return matrices[:, *np.tril_indices(matrices.shape[-1])]


def momentum_records(fields: Mapping[str, Floats]) -> ak.Array:
    return ak.zip(fields, with_name=f"Momentum{len(fields)}D", behavior=vector.backends.awkward.behavior)


def records(fields: Mapping[str, Any]) -> ak.Array:
    return ak.zip(fields, depth_limit=1, behavior=vector.backends.awkward.behavior)
