"""The layers of a file, by its labels where they name layers, and else by position."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from tracker.config import Input
from tracker.data import NO_LAYER, Frames
from tracker.errors import TrackerError
from tracker.io import Survey
from tracker.physics import Floats, Integers
from tracker.survey._cluster import cluster_layers
from tracker.survey._extent import Extent, measure_extent

_FEWEST_HITS = 3
_MOST_LEFT_OUT = 0.05  # of the hits; if more have labels that name no layer, the labels mean something else


@dataclass(frozen=True)
class Geometry:
    extents: list[Extent]
    frames: Frames
    """With `layer` numbered as `extents` is."""
    input: Input
    notes: list[str]


def find_geometry(name: str, survey: Survey) -> Geometry:
    frames, settings, notes = survey.frames, survey.input, []
    r, z = np.hypot(frames.x, frames.y, dtype=np.float64), frames.z.astype(np.float64)
    if not len(r):
        raise TrackerError(f"{name}: has no hits to measure a detector from")
    layer: Integers | None = None
    if survey.labels:
        layer = frames.layer.astype(np.int64)
        good = np.array([_is_layer(r[layer == n], z[layer == n]) for n in range(len(survey.labels))])
        labels = [label[0] if len(label) == 1 else label for label in survey.labels]
        bad = ", ".join(str(label) for label, is_good in zip(labels, good, strict=True) if not is_good)
        if bad and (settings.layer_edges or np.mean(~good[layer[layer != NO_LAYER]]) > _MOST_LEFT_OUT):
            notes.append(f"the file's layer labels are not used: the hits of {bad} form no single cylinder or disc")
            unlabelled = {"layer": None, "first_layer": 0, "layer_labels": None, "layer_edges": None}
            layer, settings = None, msgspec.structs.replace(settings, layer_by_position=True, **unlabelled)
        elif bad:
            notes.append(f"left out the layer labels {bad}: their hits are too few, or form no cylinder or disc")
            kept = tuple(label for label, is_good in zip(labels, good, strict=True) if is_good)
            settings = msgspec.structs.replace(settings, first_layer=0, layer_labels=kept)
            layer = np.append(np.where(good, np.cumsum(good) - 1, NO_LAYER), NO_LAYER)[layer]
    if layer is None:
        layer = cluster_layers(r, z)
        notes.append(f"layers are found from the positions of the hits; {np.mean(layer == NO_LAYER):.1%} lie on none")
    count = int(layer.max()) + 1
    if not 4 <= count <= 255:
        raise TrackerError(
            f"{name}: its first {len(r):,} hits form {count} cylinders or discs around the z axis, but tracking needs "
            "4 to 255; `tracker inspect` shows how the file is read"
        )
    extents = [measure_extent(r[layer == n], z[layer == n]) for n in range(count)]
    return Geometry(extents, replace(frames, layer=layer.astype(np.int16)), settings, notes)


def _is_layer(r: Floats, z: Floats) -> bool:
    return len(r) >= _FEWEST_HITS and measure_extent(r, z).is_thin
