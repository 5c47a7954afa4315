"""The layers of a file: by its labels where they name layers, and else from the positions of the hits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import MOST_LAYERS, Input
from tracker.data import NO_LAYER, Frames
from tracker.detector import nearest_layer
from tracker.errors import TrackerError
from tracker.io import Survey
from tracker.pipeline import WIDEST_FACE_GAP
from tracker.survey._clusters import cluster_layers, unexplained
from tracker.survey._measured import MeasuredLayer, generous_layers, measure_layer, with_lone_rings, with_strips

_MOST_LEFT_OUT = 0.05  # If a larger share of the hits has labels that name no layer, the labels mean something else.
_MOST_UNEXPLAINED = 0.02  # If a larger share lies on sensors that form no layer, the other layers are in doubt too.


@dataclass(frozen=True)
class Geometry:
    layers: list[MeasuredLayer]
    frames: Frames
    """Their `layer` is numbered as `layers` is."""
    input: Input
    notes: list[str]
    is_labelled: bool


def find_geometry(name: str, survey: Survey) -> Geometry:
    frames, notes = survey.frames, list[str]()
    r, z = np.hypot(frames.x, frames.y, dtype=np.float64), frames.z.astype(np.float64)
    if not len(r):
        raise TrackerError(f"{name}: has no hits to measure a detector from")
    layer, settings = _by_labels(survey, r, z, notes) if survey.labels else (None, survey.input)
    is_labelled = layer is not None
    if layer is None:
        layer = cluster_layers(r, z)
        if (is_lost := unexplained(r, z, layer)).mean() > _MOST_UNEXPLAINED:
            if survey.unit_is_assumed:  # Strips are told by their size in cm, so another unit hides them.
                _require_usual_size(name, [measure_layer(r, z)])
            first = np.flatnonzero(is_lost)[r[is_lost].argmin()]
            cause = (
                f"{is_lost.mean():.0%} of its hits, such as those near r = {r[first]:.3g} and z = {z[first]:.3g} cm, "
                "lie on sensors that form no thin cylinder or disc"
            )
            raise needs_labels(name, cause, notes)
        notes.append(f"layers are found from the positions of the hits; {np.mean(layer == NO_LAYER):.1%} lie on none")
    count = int(layer.max()) + 1
    if not 4 <= count <= MOST_LAYERS:
        raise TrackerError(
            f"{name}: its first {len(r):,} hits form {count} cylinders or discs around the z axis, but tracking needs "
            f"4 to {MOST_LAYERS}; `tracker inspect` shows how the file is read"
        )
    layers = _measured(frames, r, z, layer)
    if survey.unit_is_assumed:
        _require_usual_size(name, layers)
    return Geometry(layers, replace(frames, layer=layer.astype(np.int16)), settings, notes, is_labelled)


def needs_labels(name: str, cause: str, notes: Sequence[str] = ()) -> TrackerError:
    return TrackerError(
        f"{name}: its layers cannot be told apart by the positions of the hits: {'; '.join([cause, *notes])}. Name the "
        'columns that label a layer, as in --set \'input.layer=["volume", "layer"]\', or write the layers by hand'
    )


def _measured(frames: Frames, r: Floats, z: Floats, layer: Integers) -> list[MeasuredLayer]:
    errors = np.array([frames.optional.get(name, np.zeros(len(r))) for name in ("sigma_u", "sigma_v")], np.float64)
    members = (layer == number for number in range(layer.max() + 1))
    return with_lone_rings([with_strips(r[own], z[own], errors[:, own]) for own in members])


def _by_labels(survey: Survey, r: Floats, z: Floats, notes: list[str]) -> tuple[Integers | None, Input]:
    """Return the layer of each hit, or None if the labels name no layers, and the `[input]` that reads the same."""
    settings, layer = survey.input, survey.frames.layer.astype(np.int64)
    unlabelled = {"layer": None, "first_layer": 0, "layer_labels": None, "layer_edges": None}
    by_position = msgspec.structs.replace(settings, layer_by_position=True, **unlabelled)
    good = np.array([_is_layer(r[layer == n], z[layer == n]) for n in range(len(survey.labels))])
    if (regrouped := _regrouped(survey.frames, r, z, good)) is not None:
        notes.append(
            f"the file's {len(survey.labels)} layer labels make {regrouped.max() + 1} layers, since the two faces of "
            "a module are one layer, and the two end caps are not; hits are given to them by position"
        )
        return regrouped, by_position
    labels = [label[0] if len(label) == 1 else label for label in survey.labels]
    if not (bad := ", ".join(str(label) for label, is_good in zip(labels, good, strict=True) if not is_good)):
        return layer, settings
    if settings.layer_edges or np.mean(~good[layer[layer != NO_LAYER]]) > _MOST_LEFT_OUT:
        notes.append(f"the file's layer labels are not used: the hits of {bad} form no single cylinder or disc")
        return None, by_position
    notes.append(f"left out the layer labels {bad}: their hits are too few, or form no cylinder or disc")
    kept = tuple(label for label, is_good in zip(labels, good, strict=True) if is_good)
    layer = np.append(np.where(good, np.cumsum(good) - 1, NO_LAYER), NO_LAYER)[layer]
    return layer, msgspec.structs.replace(settings, first_layer=0, layer_labels=kept)


_FEWEST_HITS = 3  # A label needs so many, since any two lie on a thin layer.
# The sensors of a real layer are staggered and tilted. The innermost cylinder is then up to a third of its radius deep,
# and a disc up to a seventh of its distance from the origin.
_DEEPEST_CYLINDER, _DEEPEST_DISC = 0.45, 0.2
_WIDEST_STAGGER = 0.16  # An empty band of a larger share of the radius lies between two cylinders.


def _is_layer(r: Floats, z: Floats) -> bool:
    """A label is believed unless its hits are too deep for one layer, as those of a whole barrel or end cap are."""
    if len(r) < _FEWEST_HITS:
        return False
    measured = measure_layer(r, z)
    if measured.is_disc:
        return measured.thickness < _DEEPEST_DISC * max(abs(measured.position), measured.length)
    band = np.diff(np.sort(r.clip(*measured.r))).max()
    return measured.thickness < _DEEPEST_CYLINDER * measured.position and band < _WIDEST_STAGGER * measured.position


_LEAST_AGREEMENT = 0.999  # Positions must give this share of the hits the layer that their label gives them.


def _regrouped(frames: Frames, r: Floats, z: Floats, good: Mask) -> Integers | None:
    """Split the labels that name a disc at each end, and join those of the two faces of strip modules.

    `good` marks the labels that are layers. Return None if nothing changes, or if positions cannot tell the new layers.
    """
    members: list[Integers] = []
    for number, is_good in enumerate(good):
        rows = np.flatnonzero(frames.layer == number)
        ends = rows[z[rows] < 0], rows[z[rows] >= 0]
        if is_good:
            members.append(rows)
        elif all(_is_layer(r[own], z[own]) and measure_layer(r[own], z[own]).is_disc for own in ends):
            members += ends
    layer = np.full(len(r), NO_LAYER)
    for number, rows in enumerate(members):
        layer[rows] = number
    pieces = _measured(frames, r, z, layer)
    first_face = [next(n for n, other in enumerate(pieces) if other is one or _are_faces(one, other)) for one in pieces]
    if len(set(first_face)) == len(pieces) == good.sum():
        return None
    layer = np.append(np.unique(first_face, return_inverse=True)[1], NO_LAYER)[layer]
    by_position = nearest_layer(r, z, generous_layers(_measured(frames, r, z, layer)))
    return layer if np.mean((by_position == layer) & (layer != NO_LAYER)) > _LEAST_AGREEMENT else None


def _are_faces(one: MeasuredLayer, other: MeasuredLayer) -> bool:
    """One face may reach further than the other, where only some rings of a disc have two."""
    gap = max(one.depth[0], other.depth[0]) - min(one.depth[1], other.depth[1])
    overlap = min(one.span[1], other.span[1]) - max(one.span[0], other.span[0])
    is_near = gap < WIDEST_FACE_GAP and abs(one.position - other.position) < max(WIDEST_FACE_GAP, one.thickness / 2)
    is_alike = one.is_disc == other.is_disc and one.has_long_strips and other.has_long_strips
    return is_alike and is_near and overlap > min(one.length, other.length) / 2


# A tracker starts close to the beam pipe, whose radius is 1 to 6 cm, and ends within its magnet. These are in cm.
_INNERMOST_RADII, _LARGEST_RADIUS = (0.2, 12.0), 300.0


def _require_usual_size(name: str, layers: Sequence[MeasuredLayer]) -> None:
    """Hits do not show their unit, and pT is proportional to it. So cm is assumed only where it is likely."""
    inner, outer = min(layer.r[0] for layer in layers), max(layer.r[1] for layer in layers)
    if not (_INNERMOST_RADII[0] <= inner <= _INNERMOST_RADII[1] and outer <= _LARGEST_RADIUS):
        likely = "m" if inner < _INNERMOST_RADII[0] else "mm" if inner < _LARGEST_RADIUS * 10 else "um"
        raise TrackerError(
            f"{name}: does not give its unit of length, and its layers span r = {inner:.4g} to {outer:.4g}, which is "
            f"unusual in cm. Pass --set input.unit={likely} if that is the unit, or else --set input.unit=cm"
        )
