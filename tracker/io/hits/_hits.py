"""The hits of a file or of an awkward array as Frames: converted, and checked against the config's detector."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM, Config, LabelField, Layer, Unit, load_config, preset_names
from tracker.data import NO_LAYER, OPTIONAL_HIT_COLUMNS, Frames
from tracker.detector import are_discs, in_accepted_depth, nearest_layer, radius, smear
from tracker.errors import TrackerError
from tracker.io.formats._table import Column, to_column, to_lists
from tracker.io.hits._frame_ids import not_whole
from tracker.io.hits._framing import RawHits, align
from tracker.io.hits._hit_errors import ERROR_ROLES, has_foreign_errors, own_errors
from tracker.io.hits._layouts import LayerRule
from tracker.io.hits._source import open_input, source_of

_WIDEST_ANGLE = 4 * np.pi


class Conversion:
    """Converts one run of frames. A value that makes a frame bad becomes 0, or NO_LAYER."""

    def __init__(self, rows: RawHits, name_of: Callable[[str], str]) -> None:
        self._rows = rows
        self._name_of = name_of
        self.faults = dict(rows.faults)

    def frames(
        self, source: str, unit: Unit, rule: LayerRule, layers: Sequence[Layer], allow_no_layer: bool = False
    ) -> Frames:
        rows = self._rows
        x, y, z = self.position(unit)
        if rule.fields:
            layer = self._layer(rule, len(layers), allow_no_layer)
        else:
            layer = nearest_layer(radius(x, y), z, layers)
        if has_foreign_errors(rows.values) and not layers:
            # Their meaning depends on a layer's shape, which `inspect` and `init` do not know yet.
            rows = replace(rows, values={role: own for role, own in rows.values.items() if role not in ERROR_ROLES})
        elif has_foreign_errors(rows.values):
            with np.errstate(all="ignore"):
                errors = own_errors(rows.values, are_discs(layers)[layer])
            self._rows = rows = replace(rows, values=rows.values | errors)
        optional = {
            column.name: self._finite(column.name, UNITS_PER_CM[unit] if column.unit == "cm" else 1.0)
            for column in OPTIONAL_HIT_COLUMNS
            if column.name in rows.values
        }
        faults = dict(sorted(self.faults.items()))
        return Frames(source, rows.ids, rows.offsets, x, y, z, layer, optional, rows.first_hit, rows.hit_index, faults)

    def position(self, unit: Unit) -> list[NDArray[np.float32]]:
        return [self._finite(axis, UNITS_PER_CM[unit]) for axis in "xyz"]

    def label(self, rule: LayerRule) -> list[NDArray[np.int64]]:
        columns = []
        for role in (f"label{number}" for number in range(len(rule.fields))):
            values = self._rows.values[role]
            if (bad := not_whole(values)) is not None:
                self._blame(bad, role, "not a whole number")
                values = np.where(bad, 0, values)
            columns.append(values)
        return rule.label(columns)

    def _finite(self, role: str, divisor: float) -> NDArray[np.float32]:
        values, entry = self._rows.values[role], self._rows.values.get(f"entry_{role}")
        with np.errstate(all="ignore"):
            if entry is not None:
                values = (values.astype(np.float64) + entry) / 2
            if divisor != 1:
                values = values.astype(np.float64) / divisor
            converted = np.require(values, np.float32, ["C", "A"])
        if role in ("sigma_u", "sigma_v", "strip_angle"):
            converted = np.where(np.isnan(converted), np.float32(0), converted) + np.float32(0)
            if role != "strip_angle" and (negative := converted < 0).any():
                self._blame(negative, role, "negative")
                converted[negative] = 0
        is_angle = role in ("sensor_phi", "strip_angle")
        # A NaN spoils both ends.
        if max(-converted.min(initial=0), converted.max(initial=0)) < (_WIDEST_ANGLE if is_angle else np.inf):
            return converted
        finite = np.isfinite(converted)
        if is_angle and (wide := finite & (np.abs(converted) > _WIDEST_ANGLE)).any():
            self._blame(wide, role, "over two turns, so it must be in degrees; angles are in radians")
        if finite.all():
            return converted
        if entry is not None:
            self._blame(~np.isfinite(entry), f"entry_{role}", "not a finite 32-bit number")
        self._blame(~finite, role, "not a finite 32-bit number")
        return np.where(finite, converted, np.float32(0))

    def _layer(self, rule: LayerRule, count: int, allow_no_layer: bool) -> NDArray[np.int16]:
        layer = self._rows.values["label0"]
        is_ready = rule.is_number and not rule.first and not rule.fields[0].bits and layer.dtype.kind in "iu"
        if not is_ready:
            layer = rule.layer(self.label(rule))
        lowest = NO_LAYER if allow_no_layer or rule.labels else 0
        if len(layer) == 0 or (int(layer.min()) >= lowest and int(layer.max()) < count):
            return layer.astype(np.int16)
        bad = (layer < lowest) | (layer >= count)
        first = f", counted from {rule.first} in the file" if rule.first else ""
        self._blame(bad, "label0", f"outside the config's layers 0 to {count - 1}{first}")
        return np.where(bad, np.int16(NO_LAYER), layer.astype(np.int16))

    def _blame(self, bad: NDArray[np.bool_], role: str, cause: str) -> None:
        """Name the first bad hit of each frame."""
        rows = np.flatnonzero(bad)
        frames, first = np.unique(np.searchsorted(self._rows.offsets, rows, "right") - 1, return_index=True)
        index, values = self._rows.index(), self._rows.values[role]
        for frame, row in zip(frames.tolist(), rows[first].tolist(), strict=True):
            self.faults.setdefault(frame, f"{self._name_of(role)!r} of hit {index[row]} is {values[row]!s}: {cause}")


_CHECKED_HITS = 10_000  # at the start of a file: enough to judge it, and quick to read
_FEWEST_TO_EXPLAIN = 4  # hits; fewer fit some other unit by chance
_FEWEST_TO_REFUSE = 100  # hits; fewer may all be noise
# Shares of the checked hits that lie on the config's layers.
_READ_RIGHT = 0.5  # no other unit or numbering is tried
_BETTER_READING = 0.8  # another unit or numbering is blamed
_PRESET_FITS = 0.9  # a preset is advised
_FITS_BY_POSITION = 0.5  # the detector is the config's, since chance puts few hits on thin layers
_FITS_BY_LABEL = 0.25  # the same, where a hit must also be on the very layer that it names
_LAYERS_WITH_HITS = 0.75  # of the config's layers: it then describes a part of the file's detector


@dataclass(frozen=True)
class CheckedHits:
    """Some distinct hits, to compare with a config's layers. They are in cm if `unit` is right."""

    r: NDArray[np.float64]
    z: NDArray[np.float64]
    layer: NDArray[Any] | None
    """None where layers go by position."""
    unit: Unit
    rule: LayerRule

    @classmethod
    def of(cls, rows: RawHits, unit: Unit, rule: LayerRule) -> "CheckedHits":
        step = 1 + int(rows.offsets[-1]) // _CHECKED_HITS
        values = {role: column[::step] for role, column in rows.values.items()}
        conversion = Conversion(RawHits(rows.ids[:1], np.array([0, len(values["x"])]), values), str)
        x, y, z = conversion.position(unit)
        r = radius(x, y)
        # Copies of one hit say no more than the hit, and bad values have become 0.
        _, keep = np.unique(r + z, return_index=True)
        keep = keep[r[keep] > 0]
        layer = rule.layer(conversion.label(rule))[keep] if rule.fields else None
        return cls(r[keep], z[keep].astype(np.float64), layer, unit, rule)

    def placed(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> NDArray[Any]:
        """The layer of each hit that lies on one, had the file this unit and its layers begun `shift` later."""
        scale = UNITS_PER_CM[self.unit] / UNITS_PER_CM[unit]
        r, z = self.r * scale, self.z * scale
        layer = nearest_layer(r, z, layers) if self.layer is None else self.layer - shift
        return layer[in_accepted_depth(r, z, layer, layers)]

    def share(self, layers: Sequence[Layer], unit: Unit, shift: int = 0) -> float:
        return len(self.placed(layers, unit, shift)) / max(1, len(self.r))


def misreading(checked: CheckedHits, layers: Sequence[Layer]) -> tuple[str, dict[str, Any]] | None:
    """The cause, and the `[input]` keys that mend it, where another unit or numbering fits far better."""
    share = checked.share(layers, checked.unit)
    if share >= _READ_RIGHT or len(checked.r) < _FEWEST_TO_EXPLAIN:
        return None
    readings = product(UNITS_PER_CM, (0, 1, -1) if checked.rule.is_number else (0,))
    best, unit, shift = max(((checked.share(layers, *pair), *pair) for pair in readings), key=lambda entry: entry[0])
    if best < _BETTER_READING:
        return None
    causes: list[str] = []
    keys: dict[str, Any] = {}
    if unit != checked.unit:
        ratio = UNITS_PER_CM[unit] / UNITS_PER_CM[checked.unit]
        distance = f"{ratio:g} times too far out" if ratio > 1 else f"{1 / ratio:g} times too far in"
        causes.append(f"the hits lie {distance}, so they look like {unit} and not {checked.unit}")
        keys["unit"] = unit
    if shift:
        keys["first_layer"] = checked.rule.first + shift
        causes.append(f"the layers look counted from {keys['first_layer']} and not from {checked.rule.first}")
    return "; and ".join(causes), keys


def other_detector(checked: CheckedHits, layers: Sequence[Layer]) -> str | None:
    """What is wrong, where the hits plainly belong to another detector. A config may cover a part of one."""
    placed = checked.placed(layers, checked.unit)
    considered = len(checked.r)
    if checked.layer is None:
        fits = len(placed) >= _FITS_BY_POSITION * considered or len(np.unique(placed)) >= _LAYERS_WITH_HITS * len(
            layers
        )
    else:
        if not checked.rule.is_number:
            considered = int((checked.layer >= 0).sum()) or considered
        fits = len(placed) >= _FITS_BY_LABEL * considered
    if fits or considered < _FEWEST_TO_REFUSE:
        return None
    inner, outer = min(layer.r[0] for layer in layers), max(layer.r[1] for layer in layers)
    return (
        f"only {len(placed) / considered:.0%} of the first hits lie on the config's layers, so the file seems to be "
        f"from another detector: its hits span r = {checked.r.min():.4g} to {checked.r.max():.4g} cm, "
        f"and the config's {len(layers)} layers {inner:.4g} to {outer:.4g} cm"
    )


CHUNK_HITS = 250_000  # enough to hide Python's cost per chunk, in a few MB


class HitSource:
    """An open file. Use it as a context manager, or call `close`."""

    def __init__(self, path: str | os.PathLike[str], config: Config) -> None:
        self._config = config
        with ExitStack() as stack:
            self.source = source = source_of(*stack.enter_context(open_input(path, config.input)))
            self.name = source.name
            self.n_frames = source.framing.n_frames
            self.identity = source.file.identity
            """Changes when the file does."""
            self.notes = source.notes()
            """What was recognised or assumed."""
            self._check_geometry()
            self._stack = stack.pop_all()

    @property
    def n_hits(self) -> int | None:
        """None where only reading all hits would tell."""
        return self.source.framing.n_hits

    def frames(
        self, start: int = 0, stop: int | None = None, chunk_hits: int = CHUNK_HITS, threads: int = 1
    ) -> Iterator[Frames]:
        """The frames at positions `start:stop`, in runs of at most `chunk_hits` hits or else of one frame.

        A pool of `threads` decompresses the next run while the caller's thread converts this one.
        """
        start, stop, _ = slice(start, stop).indices(self.n_frames)
        chunk_hits, ahead = max(1, min(chunk_hits, 2**40)), self.source.table.ahead
        ahead.chunk_bytes = 4 * chunk_hits  # of a float32 column
        if threads > 1 and not ahead.pool:
            ahead.pool = pool = ThreadPoolExecutor(threads, "tracker-read")
            self._stack.callback(pool.shutdown, cancel_futures=True)
        return map(self.convert, self.source.framing.rows(start, stop, chunk_hits))

    def convert(self, rows: RawHits) -> Frames:
        mapping, layers, settings = self.source.mapping, self._config.layers, self._config.input
        frames = Conversion(rows, mapping.column).frames(self.name, mapping.unit, mapping.layers, layers)
        return smear(frames, layers, settings.seed) if settings.smear else frames

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_geometry(self) -> None:
        """Always judges the start of the file, so that every range of frames gets the same verdict."""
        mapping, layers = self.source.mapping, self._config.layers
        if len(mapping.layers.labels) > len(layers):
            raise TrackerError(
                f"{self.name}: input.layer_labels lists {len(mapping.layers.labels)} layers, "
                f"and the config has {len(layers)}"
            )
        if not self._config.input.check:
            return
        rows = self.source.first_rows(_CHECKED_HITS)
        unfilled = mapping.column("x") == "rec_gx" and len(rows.values["x"]) and np.isnan(rows.values["x"]).all()
        if unfilled:
            raise TrackerError(
                f"{self.name}: 'rec_gx' is nan, as ACTS leaves it in a job without clusters. For the true positions, "
                "pass --set input.x=true_x --set input.y=true_y --set input.z=true_z --set input.smear=true"
            )
        checked = CheckedHits.of(rows, mapping.unit, mapping.layers)
        if found := misreading(checked, layers):
            cause, keys = found
            options = " ".join(f"--set input.{key}={value}" for key, value in keys.items())
            raise TrackerError(f"{self.name}: {cause}. If so, pass {options}")
        if cause_ := other_detector(checked, layers):
            shares = ((name, checked.share(load_config(name).layers, checked.unit)) for name in preset_names())
            preset = next((name for name, share in shares if share > _PRESET_FITS), None)
            advice = f"The hits fit --config {preset}" if preset else "`tracker init` writes a config from the hits"
            raise TrackerError(f"{self.name}: {cause_}. {advice}; --set input.check=false reads them as they are")


def open_hits(path: str | os.PathLike[str], config: Config) -> HitSource:
    """Open a file or URL, find its hits, and check that they fit the config's detector."""
    return HitSource(path, config)


_SOURCE = "the hits array"
_OPTIONAL = [*(column.name for column in OPTIONAL_HIT_COLUMNS), "hit_index"]
_FIELDS = {"x": "x", "y": "y", "z": "z", "label0": "layer"} | {name: name for name in _OPTIONAL}
_BY_NUMBER = LayerRule((LabelField("layer"),))


def read_hits(path: str | os.PathLike[str], config: Config) -> ak.Array:
    """Read all hits of a file or URL: one entry per frame, with the lists `x`, `y`, `z` (cm) and `layer`.

    `layer` is -1 for a hit on no layer of the config. `sensor_phi` is there if the file has it; `frame` and
    `hit_index` where they differ from the position in the array; `fault` if a frame is bad, with the reason.

    >>> hits = read_hits("hits.root", load_config("its2"))
    >>> hits[0].x
    """
    with open_hits(path, config) as source:
        frames = source.convert(source.source.first_rows(None))
    lists = frames.columns
    if frames.hit_index is not None:
        lists["hit_index"] = frames.hit_index
    fields = {name: to_lists(Column(values, frames.offsets)) for name, values in lists.items()}
    if not np.array_equal(frames.ids, np.arange(len(frames))):
        fields["frame"] = ak.Array(frames.ids)
    if frames.faults:
        fields["fault"] = ak.Array([frames.faults.get(number, "") for number in range(len(frames))])
    return ak.zip(fields, depth_limit=1)


def frames_from_array(hits: ak.Array, config: Config) -> Frames:
    """Take an array like that of `read_hits`, or lists of records. The `[input]` table's mapping is for files only."""
    if not isinstance(hits, ak.Array):
        advice = "; read_hits reads a file" if isinstance(hits, str | os.PathLike) else ""
        advice = "; keep one frame with hits[i : i + 1]" if isinstance(hits, ak.Record) else advice
        raise TrackerError(f"hits must be an awkward array with one entry per frame, not {type(hits).__name__}{advice}")
    columns = {}
    for role, name in _FIELDS.items():
        if name in hits.fields:
            columns[role] = _column(hits, name)
            if columns[role].offsets is None:
                raise TrackerError(f"{_SOURCE}: field {name!r} must hold a list for each frame")
        elif role not in _OPTIONAL:
            raise TrackerError(f"{_SOURCE}: there is no field {name!r}; it has {', '.join(hits.fields) or 'none'}")
    faults = {}
    if "fault" in hits.fields:
        faults = {number: str(cause) for number, cause in enumerate(hits["fault"].tolist()) if cause}
    offsets, values = align(columns, _FIELDS, faults)
    index = _whole(values.pop("hit_index"), "hit_index") if "hit_index" in values else None
    rows = RawHits(_ids(hits), offsets, values, hit_index=index, faults=faults)
    if config.input.check and (found := misreading(CheckedHits.of(rows, "cm", _BY_NUMBER), config.layers)):
        raise TrackerError(f"{_SOURCE}: {found[0]}. An array must be in cm, with layers counted from 0")
    return Conversion(rows, _FIELDS.__getitem__).frames(_SOURCE, "cm", _BY_NUMBER, config.layers, allow_no_layer=True)


def _column(hits: ak.Array, name: str) -> Column:
    try:
        return to_column(hits[name])
    except ValueError as error:
        raise TrackerError(f"{_SOURCE}: field {name!r} {error}") from None


def _whole(values: NDArray[Any], name: str) -> NDArray[np.int64]:
    if not_whole(values) is not None:
        raise TrackerError(f"{_SOURCE}: field {name!r} must hold whole numbers")
    return np.ascontiguousarray(values, np.int64)


def _ids(hits: ak.Array) -> NDArray[np.int64]:
    ids = np.arange(len(hits), dtype=np.int64)
    if "frame" not in hits.fields:
        return ids
    values, offsets = _column(hits, "frame")
    if offsets is None:
        return _whole(values, "frame")
    # Zipping has given each hit the id, and an empty frame none.
    filled = np.diff(offsets) > 0
    ids[filled] = _whole(values[offsets[:-1][filled]], "frame")
    return ids
