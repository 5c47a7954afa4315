"""Counts and extents of all hits of a file, gathered in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tracker.config import Layer
from tracker.data import Frames
from tracker.io._convert import Conversion
from tracker.io._hits import HitSource
from tracker.io._layers import LayerRule, distinct_rows, on_layer, radius
from tracker.io._source import Source

_CHUNK_HITS = 250_000


@dataclass
class Extent:
    hits: int = 0
    off_layer: int = 0
    r_sum: float = 0.0
    r: tuple[float, float] = (np.inf, -np.inf)
    z: tuple[float, float] = (np.inf, -np.inf)


@dataclass
class Census:
    """The hits of bad frames count in `n_hits` and `most_hits` only."""

    n_hits: int = 0
    most_hits: int = 0
    n_empty: int = 0
    n_bad: int = 0
    first_fault: str | None = None
    layers: dict[tuple[int, ...], Extent] = field(default_factory=dict)
    """By the file's label, which is empty where it has none, or by the config's layer."""

    def add(self, frames: Frames, label: Sequence[NDArray[np.integer]], layers: Sequence[Layer] = ()) -> None:
        counts = np.diff(frames.offsets)
        self.n_hits += len(frames.x)
        self.most_hits = max(self.most_hits, int(counts.max()))
        self.n_empty += int((counts == 0).sum())
        self.n_bad += len(frames.faults)
        if frames.faults and self.first_fault is None:
            self.first_fault = f"frame {frames.ids[min(frames.faults)]}: {frames.faults[min(frames.faults)]}"
        good = np.repeat(~np.isin(np.arange(len(frames)), list(frames.faults)), counts)
        r, z = radius(frames.x, frames.y)[good], frames.z[good]
        off = ~on_layer(r, z, frames.layer[good], layers) if layers else np.zeros(len(r), bool)
        distinct, group = distinct_rows([column[good] for column in label] or [np.zeros(len(r), np.int8)])
        order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
        for key, end, size in zip(distinct.tolist(), np.cumsum(sizes), sizes, strict=True):
            rows = order[end - size : end]
            extent = self.layers.setdefault(tuple(key) if label else (), Extent())
            extent.hits += len(rows)
            extent.off_layer += int(off[rows].sum())
            extent.r_sum += r[rows].sum()
            extent.r = min(extent.r[0], r[rows].min()), max(extent.r[1], r[rows].max())
            extent.z = min(extent.z[0], z[rows].min()), max(extent.z[1], z[rows].max())


def census_by_label(source: Source) -> Census:
    census, mapping, rule = Census(), source.mapping, source.mapping.layers
    for rows in source.framing.rows(0, source.framing.n_frames, _CHUNK_HITS):
        conversion = Conversion(rows, mapping.column)
        label = conversion.label(rule)
        frames = conversion.frames(source.name, mapping.unit, LayerRule(), ())
        census.add(frames, [rule.layer(label)] if rule.edges else label)
    return census


def census_by_layer(hits: HitSource, layers: Sequence[Layer]) -> Census:
    census = Census()
    for frames in hits.frames(chunk_hits=_CHUNK_HITS):
        census.add(frames, [frames.layer], layers)
    return census
