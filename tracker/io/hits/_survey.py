"""The hits of a file whose detector may have no config yet: the first frames for `init`, and counts for `inspect`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import stable_order
from tracker.config import MOST_LAYERS, Input, Layer
from tracker.data import NO_LAYER, Frames
from tracker.detector import in_accepted_depth, radius
from tracker.errors import TrackerError
from tracker.io.formats._column import offsets_of
from tracker.io.formats._table import TableFile
from tracker.io.hits._conversion import Conversion
from tracker.io.hits._framing import RawHits
from tracker.io.hits._hit_errors import has_foreign_errors
from tracker.io.hits._hits import CHUNK_HITS, HitSource
from tracker.io.hits._layouts import DIGITISED, NATIVE, LayerRule, distinct_rows, label_of, prefixes_of, recognise
from tracker.io.hits._source import Source, hit_trees, hits_table, open_input, source_of

_SURVEYED_HITS = 500_000  # enough to fill the ends of the layers, and quick to read


@dataclass(frozen=True)
class Survey:
    frames: Frames
    """The first frames that are not bad, in cm. `layer` is a row of `labels`, or NO_LAYER where there are none."""
    input: Input
    """With this table, a config whose layer `i` is that of `labels[i]` reads the same layers."""
    notes: list[str]
    labels: tuple[tuple[int, ...], ...]
    """To renumber or drop layers, put these in the new order into `input.layer_labels`, with `first_layer` 0."""
    true_positions: bool
    unit_is_assumed: bool
    """Whether neither the settings nor another program's layout say that the lengths are in cm."""
    has_unread_angles: bool
    """Whether the file may give the directions of its strips in a form that needs the layers to be read."""


def survey_hits(path: str | os.PathLike[str], input: Input, max_hits: int = _SURVEYED_HITS) -> Survey:
    """Read whole frames, up to `max_hits` hits or else one frame, and number their distinct layer labels."""
    with open_input(path, input) as opened:
        return survey_source(labelled_source(*opened), max_hits)


def labelled_source(name: str, file: TableFile, settings: Input) -> Source:
    """A source that reads the labels of the layers where the file has any, and goes by position elsewhere."""
    if settings.layer_by_position is None and not settings.names_labels and not hit_trees(file, settings):
        unlabelled = msgspec.structs.replace(settings, layer_by_position=True)
        settings = unlabelled if hit_trees(file, unlabelled) else settings
    table = hits_table(file, settings)
    layout = recognise(table, settings)
    if layout is None or settings.layer_by_position or settings.layer_labels or settings.layer_edges:
        return source_of(name, file, settings)
    default = label_of(layout, table, prefixes_of(layout, table, settings)[0]) if layout.by_position else ()
    width = len(settings.layer) if isinstance(settings.layer, tuple) else 1 if settings.layer else len(default)
    # Any label of the right width makes the mapping read the label's columns.
    reading = msgspec.structs.replace(settings, first_layer=0, layer_labels=((0,) * width,)) if width > 1 else settings
    source = source_of(name, file, reading)
    rule = replace(source.mapping.layers, labels=())
    return replace(source, settings=settings, mapping=replace(source.mapping, layers=rule))


def survey_source(source: Source, max_hits: int) -> Survey:
    mapping, rule, settings = source.mapping, source.mapping.layers, source.settings
    notes = source.notes()
    if is_assumed := mapping.layout is NATIVE and settings.unit is None:
        notes.append("lengths are taken to be cm; if they are mm, pass --set input.unit=mm")
    rows = _good_frames(source, _digitised(source.first_rows(max_hits)), notes)
    conversion = Conversion(rows, mapping.column)
    frames = conversion.frames(source.name, mapping.unit, LayerRule(), ())
    has_unread_angles = has_foreign_errors(rows.values) and "strip_angle" not in frames.optional
    if not rule.fields:
        settings = msgspec.structs.replace(settings, layer_by_position=True)
        return Survey(frames, settings, notes, (), mapping.true_positions, is_assumed, has_unread_angles)
    label = conversion.label(rule)
    if rule.labels or rule.edges:
        labels = rule.labels or tuple((number,) for number in range(len(rule.edges) - 1))
        layer = np.maximum(rule.layer(label), NO_LAYER)
    else:
        distinct, layer = distinct_rows(label)
        labels = tuple(map(tuple, distinct.tolist()))
        if len(labels) > MOST_LAYERS:
            raise TrackerError(
                f"{source.name}: {len(labels)} different values {rule.describe()} are too many for layers. Choose the "
                "right bits, as in --set 'input.layer=cellID[8:12]', or pass --set input.layer_by_position=true"
            )
        if labels != tuple((rule.first + number,) for number in range(len(labels))):
            listed = tuple(label[0] if len(label) == 1 else label for label in labels)
            settings = msgspec.structs.replace(settings, first_layer=0, layer_labels=listed)
    frames = replace(frames, layer=layer.astype(np.int16))
    return Survey(frames, settings, notes, labels, mapping.true_positions, is_assumed, has_unread_angles)


def _digitised(rows: RawHits) -> RawHits:
    """Leaves out the rows that have no position."""
    if DIGITISED not in rows.values:
        return rows
    kept = np.flatnonzero(~np.isnan(rows.values[DIGITISED]))
    values = {role: column[kept] for role, column in rows.values.items()}
    return replace(rows, offsets=np.searchsorted(kept, rows.offsets), values=values, hit_index=rows.index()[kept])


def _good_frames(source: Source, rows: RawHits, notes: list[str]) -> RawHits:
    mapping = source.mapping
    conversion = Conversion(rows, mapping.column)
    conversion.frames(source.name, mapping.unit, LayerRule(), ())
    conversion.label(mapping.layers)
    if not conversion.faults:
        return rows
    first = min(conversion.faults)
    cause = f"frame {rows.ids[first]}: {conversion.faults[first]}"
    if len(conversion.faults) == len(rows.ids):
        raise TrackerError(f"{source.name}: {cause}")
    notes.append(f"left out {len(conversion.faults)} bad frame(s), such as {cause}")
    good = ~np.isin(np.arange(len(rows.ids)), list(conversion.faults))
    counts = np.diff(rows.offsets)
    keep = np.repeat(good, counts)
    values = {role: column[keep] for role, column in rows.values.items()}
    index = rows.index()[keep]
    return RawHits(rows.ids[good], offsets_of(counts[good]), values, hit_index=index, numbering=rows.numbering)


@dataclass
class LayerCounts:
    """The hits of one layer, and their ranges."""

    hits: int = 0
    off_layer: int = 0
    r_sum: float = 0.0
    r: tuple[float, float] = (np.inf, -np.inf)
    z: tuple[float, float] = (np.inf, -np.inf)


@dataclass
class HitCounts:
    """The hits of bad frames count in `n_hits` and `most_hits` only."""

    n_hits: int = 0
    most_hits: int = 0
    n_empty: int = 0
    n_bad: int = 0
    n_undigitised: int = 0
    """These rows have no position, and are in none of `layers`."""
    first_fault: str | None = None
    layers: dict[tuple[int, ...], LayerCounts] = field(default_factory=dict)
    """By the file's label, which is empty where it has none, or by the config's layer."""

    def add(
        self, rows: RawHits, frames: Frames, label: Sequence[NDArray[np.integer]], layers: Sequence[Layer] = ()
    ) -> None:
        counts = np.diff(frames.offsets)
        self.n_hits += len(frames.x)
        self.most_hits = max(self.most_hits, int(counts.max()))
        self.n_empty += int((counts == 0).sum())
        self.n_bad += len(frames.faults)
        if frames.faults and self.first_fault is None:
            self.first_fault = f"frame {frames.ids[min(frames.faults)]}: {frames.faults[min(frames.faults)]}"
        good = np.repeat(~np.isin(np.arange(len(frames)), list(frames.faults)), counts)
        if DIGITISED in rows.values:
            lacking = np.isnan(rows.values[DIGITISED])
            self.n_undigitised += int(lacking.sum())
            good &= ~lacking
        r, z = radius(frames.x, frames.y)[good], frames.z[good]
        off = ~in_accepted_depth(r, z, frames.layer[good], layers) if layers else np.zeros(len(r), bool)
        distinct, group = distinct_rows([column[good] for column in label] or [np.zeros(len(r), np.int8)])
        order = stable_order(group, len(distinct))
        r, z, off, sizes = r[order], z[order], off[order], np.bincount(group)
        for key, end, size in zip(distinct.tolist(), np.cumsum(sizes), sizes.tolist(), strict=True):
            members = slice(end - size, end)
            own = self.layers.setdefault(tuple(key) if label else (), LayerCounts())
            own.hits += size
            own.off_layer += int(off[members].sum())
            own.r_sum += r[members].sum()
            own.r = min(own.r[0], r[members].min()), max(own.r[1], r[members].max())
            own.z = min(own.z[0], z[members].min()), max(own.z[1], z[members].max())


def count_by_label(source: Source) -> HitCounts:
    counts, mapping, rule = HitCounts(), source.mapping, source.mapping.layers
    for rows in source.framing.rows(0, source.framing.n_frames, CHUNK_HITS):
        conversion = Conversion(rows, mapping.column)
        label = conversion.label(rule)
        frames = conversion.frames(source.name, mapping.unit, LayerRule(), ())
        counts.add(rows, frames, [rule.layer(label)] if rule.edges else label)
    return counts


def count_by_layer(hits: HitSource, layers: Sequence[Layer]) -> HitCounts:
    counts = HitCounts()
    for rows in hits.source.framing.rows(0, hits.n_frames, CHUNK_HITS):
        frames = hits.convert(rows)
        counts.add(rows, frames, [frames.layer], layers)
    return counts
