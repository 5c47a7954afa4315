"""Each module's nominal frame, and the rigid motion that takes it to where it really is."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers

CONSTANTS = ("du", "dv", "dw", "ru", "rv", "rw")
"""A module is shifted along its axes u, v and w, in cm, and turned about them, in rad."""
_MOST_SPREAD = 16  # Ids are looked up in an array if it needs at most so many entries for each module.


@dataclass(frozen=True, eq=False)
class AlignmentTable:
    """The rows are sorted by `module` and then by `layer`. No two agree in both."""

    module: Integers
    layer: Integers
    centre: Floats
    axes: Floats
    """Each module has a 3 x 3 matrix, whose rows are the unit vectors u, v and w = u x v."""
    half_size: Floats
    """A module reaches about so far from its centre along u, v and w, in cm. NaN means that this is unknown."""
    constants: Floats
    errors: Floats
    hits: Floats
    tracks: Floats
    """The alignment saw so many hits and tracks on each module. NaN means that this is unknown."""

    def __len__(self) -> int:
        return len(self.module)

    def take(self, rows: Integers) -> Self:
        return type(self)(*(getattr(self, own.name)[rows] for own in fields(self)))

    def sorted(self) -> Self:
        return self.take(np.lexsort((self.layer, self.module)))

    def joined(self, other: Self) -> Self:
        """Return the rows of both, which may have no module in common."""
        both = (np.concatenate([getattr(self, own.name), getattr(other, own.name)]) for own in fields(self))
        return type(self)(*both).sorted()

    @cached_property
    def hash(self) -> str:
        """Return the SHA-256 hash of all that moves a hit. Comments, errors and the order of the rows do not count."""
        # Adding 0 turns -0 into 0, so that equal tables have equal bytes.
        floats = (np.asarray(own + 0.0, "<f8") for own in (self.centre, self.axes[:, :2], self.constants))
        parts = self.module.astype("<i8"), self.layer.astype("<i8"), *floats
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def rows_of(self, module: Integers, layer: NDArray[Any]) -> Integers:
        """Return the row of each hit's module, or -1.

        The layer counts only if the table has one id on several layers. So a table with ids of its own for all
        modules also serves a config that numbers the layers otherwise.
        """
        ids, by_id, by_layer = self._index
        if by_id is None:
            place = np.minimum(np.searchsorted(ids, module), len(ids) - 1)
            place = np.where(ids[place] == module, place, -1)
        else:
            # An id below the first becomes a huge unsigned number, so one limit serves both ends.
            place = by_id[np.minimum((module - ids[0]).view(np.uint64), len(by_id) - 1).view(np.int64)]
        if by_layer is None:
            return place
        return np.asarray(by_layer[place, np.clip(layer, -1, by_layer.shape[1] - 1)])

    @cached_property
    def _index(self) -> tuple[Integers, Integers | None, Integers | None]:
        """Return the ids, the place of each id among them, and the row for each place and layer."""
        ids, place = np.unique(self.module, return_inverse=True)
        by_id = by_layer = None
        if (span := int(ids[-1]) - int(ids[0]) + 1) <= _MOST_SPREAD * len(ids):
            by_id = np.full(span + 1, -1)
            by_id[ids - ids[0]] = np.arange(len(ids))
        if len(ids) < len(self):
            by_layer = np.full((len(ids) + 1, self.layer.max() + 2), -1)
            by_layer[place, self.layer] = np.arange(len(self))
        return ids, by_id, by_layer

    @cached_property
    def shift(self) -> Floats:
        """Return each module's shift along x, y and z."""
        return self._in_xyz(self.constants[:, :3])

    @cached_property
    def turn(self) -> Floats:
        """Return each module's rotation as a vector in x, y and z."""
        return self._in_xyz(self.constants[:, 3:])

    def _in_xyz(self, local: Floats) -> Floats:
        # A matrix product may fuse or reorder its terms, and the hits must get the same bits on every machine.
        u, v, w = (local[:, [axis]] * self.axes[:, axis] for axis in range(3))
        return u + v + w

    def turned(self, arm: Floats) -> Floats:
        """Return the change of one vector a for each module, under its rotation r. Cayley's formula keeps lengths:

        (r x a + r x (r x a) / 2) / (1 + r^2 / 4)
        """
        r, first = self.turn, np.cross(self.turn, arm)
        square = r[:, [0]] ** 2 + r[:, [1]] ** 2 + r[:, [2]] ** 2
        return np.asarray((first + np.cross(r, first) / 2) / (1 + square / 4))

    @cached_property
    def motions(self) -> NDArray[np.float32]:
        """Return M, so that coordinate i of a point moves by M[i, 0] x + M[i, 1] y + M[i, 2] z + M[i, 3].

        Its last axis runs over the rows, and ends with an entry of zeros for the hits of no row.
        """
        columns = [*(self.turned(unit) for unit in np.eye(3)), self.shift - self.turned(self.centre)]
        return np.pad(np.transpose(columns, (2, 0, 1)), [(0, 0), (0, 0), (0, 1)]).astype(np.float32, order="C")
