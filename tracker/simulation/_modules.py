"""The modules of the layers: which one holds a point, where each lies, and how it is displaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Layer
from tracker.data import Columns
from tracker.detector import are_discs, depth_and_span
from tracker.simulation._strips import StripLayout, strip_layout

SHIFTS, ROTATIONS = ("du", "dv", "dw"), ("ru", "rv", "rw")
_LEAST_INCIDENCE = 0.01  # A particle that meets a module at a smaller cosine slides no further than at this one.


@dataclass(frozen=True)
class Modules:
    """Each layer is cut into sectors of phi, from -pi on, and into rows along its span.

    Modules are numbered through the whole detector, by layer, then by sector, and then by row.
    """

    layers: tuple[Layer, ...]
    grid: tuple[int, int]
    """A layer without strips has so many sectors and rows."""

    @cached_property
    def strips(self) -> tuple[StripLayout | None, ...]:
        return tuple(strip_layout(number, layer) for number, layer in enumerate(self.layers))

    @cached_property
    def has_strips(self) -> Mask:
        """This has a value for each layer, as have `gaps`, `stereo_angles` and `row_lengths`."""
        return np.array([layout is not None for layout in self.strips])

    @cached_property
    def gaps(self) -> Floats:
        return np.array([layout.gap if layout else 0.0 for layout in self.strips])

    @cached_property
    def stereo_angles(self) -> Floats:
        return np.array([layout.stereo_angle if layout else 0.0 for layout in self.strips])

    @cached_property
    def row_lengths(self) -> Floats:
        return np.asarray(np.array([layer.length for layer in self.layers]) / self.counts[1])

    @cached_property
    def counts(self) -> Integers:
        """The numbers of sectors and of rows, with a column for each layer."""
        return np.array([(layout.sectors, layout.rows) if layout else self.grid for layout in self.strips]).T

    @cached_property
    def layer(self) -> Integers:
        """The layer of each module."""
        return np.repeat(np.arange(len(self.layers)), self.counts.prod(axis=0))

    def __len__(self) -> int:
        return len(self.layer)

    def locate(self, points: Columns, azimuth: Floats) -> tuple[Integers, Floats]:
        """Return each point's module in the sector at `azimuth`, and how far around it that lies, from 0 to 1."""
        layer = points["layer"]
        low, high = np.array([one.span for one in self.layers])[layer].T
        _, span = depth_and_span(are_discs(self.layers)[layer], np.hypot(points["x"], points["y"]), points["z"])
        turn = azimuth / (2 * np.pi) + 0.5
        sectors, rows = self.counts[:, layer]
        sector, row = _part(turn, sectors), _part((span - low) / (high - low), rows)
        return self._first[layer] + sector * rows + row, turn * sectors - sector

    def face_depth(self, module: Integers, face: Integers | int) -> Floats:
        """The depth of the plane of a strip module's first face (0), or of its stereo face (1)."""
        return np.asarray(self.places[2][module] + (face - 0.5) * self.gaps[self.layer[module]])

    @cached_property
    def centres(self) -> Floats:
        """The rows are x, y and z of each module's nominal centre, in cm."""
        phi, span, depth = self.places
        r, z = depth_and_span(are_discs(self.layers)[self.layer], depth, span)
        return np.stack([r * np.cos(phi), r * np.sin(phi), z])

    @cached_property
    def axes(self) -> Floats:
        """The unit vectors around, along and through each module at its centre, by (vector, coordinate, module)."""
        return _layer_axes(self.places[0], are_discs(self.layers)[self.layer])

    def random_constants(self, seed: int, sizes: Sequence[float]) -> Floats:
        """Draw six constants for each module. Its layer's size, in cm, is the rms of each shift.

        A rotation moves the corners by up to as much, so its rms is the size over half the module's diagonal.
        """
        size = np.array(sizes)[self.layer]
        sectors, length = self.counts[0, self.layer], self.row_lengths[self.layer]
        width = 2 * np.hypot(*self.centres[:2]) * np.sin(np.pi / np.maximum(sectors, 2))
        angle = size / (np.hypot(width, length) / 2)
        # The second number keeps this stream apart from that of a simulation with the same seed.
        normal = np.random.default_rng([seed, 1]).normal(size=(len(self), 6))
        return np.asarray(normal * np.stack(3 * [size] + 3 * [angle], axis=1) + 0.0)

    def table(self, constants: Floats) -> Columns:
        return {
            "module": np.arange(len(self)),
            "layer": self.layer,
            **dict(zip("xyz", self.centres, strict=True)),
            **dict(zip(SHIFTS + ROTATIONS, constants.T, strict=True)),
        }

    def as_reported(self, crossings: Columns, constants: Floats) -> Columns:
        """Return the crossings as displaced modules report them, since a module takes itself to be in its place.

        A module's point q really lies at c + R (q - c) + d. So the module sees the particle at c + R'(p - d - c) with
        the direction R't, where R' undoes R. From there the particle is followed to the module's surface.
        """
        module = crossings["module"]
        point, direction = (np.stack([crossings[prefix + axis] for axis in "xyz"]) for prefix in ("", "t"))
        shift, rotation = (np.einsum("mi,ijm->jm", part, self.axes)[:, module] for part in np.hsplit(constants, 2))
        centre = self.centres[:, module]
        moved, direction = centre + _rotated(point - shift - centre, -rotation), _rotated(direction, -rotation)
        normal = _layer_axes(crossings["sensor_phi"], are_discs(self.layers)[crossings["layer"]])[2]
        incidence = (direction * normal).sum(axis=0)
        incidence = np.copysign(np.maximum(np.abs(incidence), _LEAST_INCIDENCE), incidence)
        moved += direction * ((point - moved) * normal).sum(axis=0) / incidence
        return crossings | dict(zip("xyz", moved, strict=True))

    @cached_property
    def _first(self) -> Integers:
        """The number of each layer's first module."""
        return np.searchsorted(self.layer, np.arange(len(self.layers)))

    @cached_property
    def places(self) -> tuple[Floats, Floats, Floats]:
        """The azimuth, span and depth of each module's centre."""
        sectors, rows = self.counts[:, self.layer]
        sector, row = np.divmod(np.arange(len(self)) - self._first[self.layer], rows)
        low, high = np.array([layer.span for layer in self.layers])[self.layer].T
        depths = [
            (layout.even_depth, layout.odd_depth) if layout else (layer.position, layer.position)
            for layer, layout in zip(self.layers, self.strips, strict=True)
        ]
        depth = np.array(depths)[self.layer, sector % 2]
        return 2 * np.pi * ((sector + 0.5) / sectors - 0.5), low + (row + 0.5) / rows * (high - low), depth


def _part(share: Floats, count: Integers) -> Integers:
    return np.asarray(np.clip((share * count).astype(np.int64), 0, count - 1))


def _layer_axes(phi: Floats, on_disc: Mask) -> Floats:
    """Return the unit vectors around, along and through a layer at each azimuth, by (vector, coordinate, point)."""
    cos, sin, zero = np.cos(phi), np.sin(phi), np.zeros_like(phi)
    radial, axial = np.stack([cos, sin, zero]), np.stack([zero, zero, zero + 1])
    return np.stack([np.stack([-sin, cos, zero]), np.where(on_disc, radial, axial), np.where(on_disc, axial, radial)])


def _rotated(vector: Floats, rotation: Floats) -> Floats:
    """Rodrigues' formula, for a right-handed turn about w by a = |w|:

    v' = v + sin(a) / a (w x v) + (1 - cos(a)) / a^2 (w x (w x v))
    """
    angle, once = np.linalg.norm(rotation, axis=0), np.cross(rotation, vector, axis=0)
    twice = np.cross(rotation, once, axis=0)
    return np.asarray(vector + np.sinc(angle / np.pi) * once + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * twice)
