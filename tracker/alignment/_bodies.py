"""The rigid bodies of the fit: the modules, a beam for each input, and nested groups of neighbouring modules.

Each body moves with its group, and has a motion of its own on top of that. So a module without tracks follows its
neighbours. The largest groups are the layers. A motion is three shifts and three rotations, in the body's own axes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from tracker.alignment_table import AlignmentTable
from tracker.arrays import Floats, Integers

_LARGEST_GROUP = 16  # A group with more modules than this is cut,
_CUTS = 3  # and halved up to so many times.
_FEWEST_ALIKE = 8  # A layer needs so many modules to measure how far its own are out of place.
_SHORTEST_LEVER = (
    5.0  # A rotation is compared with a shift by what it does at this distance in cm, or at the body's end.
)


@dataclass(frozen=True, eq=False)
class Bodies:
    """The modules come first and the beams next. These are the leaves, which hits and vertices depend on."""

    n_modules: int
    n_leaves: int
    layer: Integers
    """It is -1 for a beam."""
    centre: Floats
    axes: Floats
    lever: Floats
    """A body's points lie at this rms distance from each of its axes, in cm."""
    members: Integers
    parent: Integers
    """It is -1 for a layer and for a beam."""

    @classmethod
    def of(cls, table: AlignmentTable, beams: Floats) -> Self:
        """`beams` has a point on the nominal beam line of each input."""
        extent = np.nan_to_num(table.half_size) ** 2 / 3
        extent_in_xyz = np.einsum("mi,mij->mj", extent, table.axes**2)
        n_leaves = len(table) + len(beams)
        parent, groups = [-1] * n_leaves, list[Integers]()

        def add_group(rows: Integers, above: int) -> None:
            number = len(parent)
            parent.append(above)
            groups.append(rows)
            if len(rows) > _LARGEST_GROUP:
                for part in _parts(rows, table.centre, _CUTS):
                    add_group(part, number)
            else:
                for row in rows.tolist():
                    parent[row] = number

        for layer in np.unique(table.layer):
            add_group(np.flatnonzero(table.layer == layer), -1)
        centres = np.array([table.centre[rows].mean(axis=0) for rows in groups])
        extents = np.array([table.centre[rows].var(axis=0) + extent_in_xyz[rows].mean(axis=0) for rows in groups])
        extent = np.concatenate([extent, np.zeros_like(beams), extents])
        return cls(
            len(table),
            n_leaves,
            np.concatenate([table.layer, np.full(len(beams), -1), [table.layer[rows[0]] for rows in groups]]),
            np.concatenate([table.centre, beams, centres]),
            np.concatenate([table.axes, np.tile(np.eye(3), (len(parent) - len(table), 1, 1))]),
            np.sqrt(extent.sum(axis=1, keepdims=True) - extent),
            np.concatenate([np.ones(n_leaves, np.int64), [len(rows) for rows in groups]]),
            np.array(parent),
        )

    def __len__(self) -> int:
        return len(self.parent)

    @property
    def modules(self) -> slice:
        return slice(self.n_modules)

    @property
    def beams(self) -> slice:
        return slice(self.n_modules, self.n_leaves)

    @cached_property
    def lineage(self) -> list[Integers]:
        """Return the bodies themselves, then their parents, and so on. Where there is none, it is -1."""
        levels = [np.arange(len(self))]
        while (above := np.append(self.parent, -1)[levels[-1]]).max() >= 0:
            levels.append(above)
        return levels

    @cached_property
    def unit(self) -> Floats:
        """Return the six constants of each body that move its points by about 1 cm."""
        return np.concatenate([np.ones_like(self.lever), 1 / np.maximum(self.lever, _SHORTEST_LEVER)], axis=1)

    @cached_property
    def kind(self) -> Integers:
        """Number the constants that are expected to be alike in size. A beam's get -1.

        These are one constant of all modules on a layer, and all constants of all groups of one rank.
        """
        rank = np.sum([level >= 0 for level in self.lineage], axis=0) - 1
        kind = np.repeat(rank[:, None], 6, axis=1)
        layer = self.layer[self.modules]
        pooled = np.where(np.bincount(layer)[layer] < _FEWEST_ALIKE, 0, layer + 1)
        kind[self.modules] = len(self.lineage) + 6 * pooled[:, None] + np.arange(6)
        kind[self.beams] = -1
        return kind

    def carried(self, body: Integers, by: Integers) -> Floats:
        """Return the 6 x 6 matrices that give the motion of each body from that of another one, which carries it."""
        turn = self.axes[body] @ self.axes[by].mT
        matrices = np.zeros((len(body), 6, 6))
        matrices[:, :3, :3] = matrices[:, 3:, 3:] = turn
        arm = self.centre[body] - self.centre[by]
        matrices[:, :3, 3:] = self.axes[body] @ np.cross(self.axes[by], arm[:, None]).mT
        return matrices

    def carrying(self, carriers: Integers) -> Any:
        """Return the sparse matrix from the motions of all bodies to those of the first ones, which they carry.

        `carriers` has a row for each of the latter, with its carriers or -1.
        """
        body, place = np.nonzero(carriers >= 0)
        by, starts = carriers[body, place], np.searchsorted(body, np.arange(len(carriers) + 1))
        return sparse.bsr_array((self.carried(body, by), by, starts), shape=(6 * len(carriers), 6 * len(self)))

    @cached_property
    def to_total(self) -> Any:
        """Return the sparse matrix that gives the whole motion of each body from the own motions of all."""
        matrix = self.carrying(np.stack(self.lineage, axis=1)).tocsr()
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def to_leaves(self) -> Any:
        return self.to_total[: 6 * self.n_leaves]


def _parts(rows: Integers, centre: Floats, cuts: int) -> list[Integers]:
    """Halve some modules across the direction in which they spread most, and so on."""
    if not cuts or len(rows) <= _LARGEST_GROUP:
        return [rows]
    along = centre[rows, centre[rows].var(axis=0).argmax()]
    return [part for half in np.array_split(rows[np.argsort(along)], 2) for part in _parts(half, centre, cuts - 1)]
