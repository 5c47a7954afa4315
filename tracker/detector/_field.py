"""The magnetic field that a config describes, and the path of a particle in it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tracker.arrays import Floats
from tracker.config import Config, Field, field_map_of
from tracker.errors import TrackerError
from tracker.physics import GEV_PER_TESLA_CM, FieldGrid, solenoid_field

_STEPS_PER_RADIUS = 60  # With so many steps, a solenoid's grid interpolates to 0.02 % inside the coil.
_MOST_NODES = 1 << 18  # This takes 4 MB for each batch in flight, and gives a box of 2 x 2 x 6 m a node every 4.5 cm.
_MARGIN = 1.05  # The grid is larger than the layers by this factor.
_LONGEST_STEP, _LARGEST_TURN = 10.0, 0.1  # One Runge-Kutta step goes at most so many cm, and turns by so many rad.


@dataclass(frozen=True, eq=False)
class MagneticField:
    bz: float
    """This is the central field in T. A curvature is always that which the track would have in it."""
    grid: FieldGrid | None = None
    """A uniform field has no grid."""

    @property
    def uniform(self) -> bool:
        return self.grid is None

    def at(self, x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns Bx, By and Bz in T, at points in cm."""
        if self.grid is None:
            return np.zeros_like(x), np.zeros_like(x), np.full_like(x, self.bz)
        return self.grid.at(x, y, z)

    def propagate(
        self, position: Floats, direction: Floats, q_over_p: Floats, length: Floats | float
    ) -> tuple[Floats, Floats]:
        """Returns the position and the unit direction after a path in vacuum, whose length in cm may be negative.

        The first axis of both runs over x, y and z. Each particle takes steps of its own, so none depends on another.
        """
        length, bending = np.broadcast_arrays(length, GEV_PER_TESLA_CM * q_over_p)
        per_cm = np.maximum(1 / _LONGEST_STEP, np.abs(bending * self.bz) / _LARGEST_TURN)
        steps = np.ceil(np.nan_to_num(np.abs(length) * per_cm, posinf=0)).clip(1, 1000)
        position, direction = np.array(position, np.float64), np.array(direction, np.float64)
        for step in range(int(steps.max(initial=0))):
            going = steps > step
            position[:, going], direction[:, going] = self._step(
                position[:, going], direction[:, going], bending[going], (length / steps)[going]
            )
        return position, direction

    def _step(self, position: Floats, direction: Floats, bending: Floats, h: Floats) -> tuple[Floats, Floats]:
        """Takes one Runge-Kutta-Nystrom step of the fourth order and the length h, for x'' = 0.003 q/p x' cross B."""
        first = bending * np.cross(direction, self.at(*position), axis=0)
        halfway = self.at(*(position + h / 2 * direction + h * h / 8 * first))
        second = bending * np.cross(direction + h / 2 * first, halfway, axis=0)
        third = bending * np.cross(direction + h / 2 * second, halfway, axis=0)
        at_end = self.at(*(position + h * direction + h * h / 2 * third))
        fourth = bending * np.cross(direction + h * third, at_end, axis=0)
        turned = direction + h / 6 * (first + 2 * second + 2 * third + fourth)
        return position + h * direction + h * h / 6 * (first + second + third), turned / np.sqrt(np.sum(turned**2, 0))


def magnetic_field(config: Config) -> MagneticField:
    r = _MARGIN * max(layer.r[1] for layer in config.layers)
    z = [_MARGIN * end for layer in config.layers for end in layer.z]
    return _field_within(config.field, r, min(0, *z), max(0, *z))


def stored_field(config: Config) -> MagneticField:
    """Returns the field of a tracks file's config. Its map must still have the values that it had."""
    try:
        return magnetic_field(config)
    except TrackerError as error:
        raise TrackerError(
            f"{error}. The tracks need the map that they were made with: say where it is now with --field-map, "
            "or with field_map= of read_result, evaluate or display"
        ) from None


@lru_cache(8)
def _field_within(field: Field, r: float, z_low: float, z_high: float) -> MagneticField:
    if field.map:
        grid = field_map_of(field)
        low, high = ([0, z_low], [r, z_high]) if grid.is_rz else ([-r, -r, z_low], [r, r, z_high])
        return MagneticField(field.bz, _reduced(grid, np.array(low), np.array(high)))
    if not (coil := field.solenoid) or field.is_off:
        return MagneticField(field.bz)
    corner, size = np.array([0, z_low]), np.array([r + abs(coil.x) + abs(coil.y), z_high - z_low])
    counts = _fewer(np.ceil(size * _STEPS_PER_RADIUS / min(coil.radius, coil.length)) + 1)
    step = size / (counts - 1)
    radii, heights = _nodes(corner, step, counts)
    values = field.bz * np.stack(solenoid_field(radii, heights - coil.z, coil.radius, coil.length), axis=-1)
    return MagneticField(field.bz, FieldGrid(corner, step, values, (coil.x, coil.y)))


def _reduced(grid: FieldGrid, low: Floats, high: Floats) -> FieldGrid:
    """Cuts out the part of the grid that holds a box, and resamples it if it has too many nodes."""
    last = np.array(grid.values.shape[:-1]) - 1
    first = np.floor((low - grid.low) / grid.step).clip(0, last - 1).astype(np.int64)
    counts = np.ceil((high - grid.low) / grid.step).clip(first + 1, last).astype(np.int64) - first + 1
    corner = grid.low + first * grid.step
    if counts.prod() <= _MOST_NODES:
        return FieldGrid(corner, grid.step, grid.values[tuple(map(slice, first, first + counts))])
    step = grid.step * (counts - 1) / ((fewer := _fewer(counts.astype(np.float64))) - 1)
    return FieldGrid(corner, step, grid.interpolate(*_nodes(corner, step, fewer)))


def _fewer(counts: Floats) -> Floats:
    while counts.prod() > _MOST_NODES:
        counts = np.maximum(np.floor(0.95 * counts), 2)
    return counts


def _nodes(low: Floats, step: Floats, counts: Floats) -> tuple[Floats, ...]:
    axes = [first + own * np.arange(count) for first, own, count in zip(low, step, counts, strict=True)]
    return tuple(np.meshgrid(*axes, indexing="ij"))
