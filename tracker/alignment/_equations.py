"""The normal equations of all constants, with the parameters of tracks and vertices eliminated exactly.

For residuals r with the derivatives G by the constants, a step x changes chi2 by 2 b'x + x'N x, where

    b = sum of G'W r,   N = sum of G'W G - Q'Q.

The sum is sparse, since a track joins only its own modules. A vertex joins all modules of its tracks, so its three
rows of Q are not multiplied out. They wait in a temporary file.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tracker.alignment._inputs import Shelf
from tracker.alignment._tracks import Block
from tracker.arrays import Floats, Integers
from tracker.io import SpillFile

_FREE_Z = 1.0  # A vertex may move along the beam by so many cm.


class NormalEquations:
    def __init__(self, n_leaves: int, file: SpillFile) -> None:
        self._size = 6 * n_leaves
        self.gradient = np.zeros(self._size)
        """This is b."""
        self.tracks = np.zeros(n_leaves)
        """Each leaf has so many tracks."""
        self.vertex_rows = Shelf(file)
        """These are sparse matrices, which together are Q."""
        self._halves: list[Any] = []

    def add(self, blocks: Sequence[Block], n_vertices: int, beam_width: float, is_near: bool) -> None:
        """Take all tracks of some vertices. `is_near` says that their residuals are mostly noise by now."""
        if is_near:
            blocks = list(map(_flattened, blocks))
        for block in blocks:
            self._add_tracks(block)
        if n_vertices and blocks:
            self._eliminate_vertices(blocks, n_vertices, beam_width)

    def _add_tracks(self, block: Block) -> None:
        count, nodes = block.body.shape
        body, slopes = np.maximum(block.body, 0).astype(np.int32), block.slopes.reshape(-1, 2, 6)
        self.tracks += np.bincount(body[(block.body >= 0) & (block.trust > 0)[:, None]], minlength=len(self.tracks))
        by_node = sparse.bsr_array((slopes, body.ravel(), np.arange(len(slopes) + 1)), (2 * len(slopes), self._size))
        transposed = by_node.T
        self.gradient += transposed @ (block.weight @ block.model.residual[..., None]).ravel()
        # N is symmetric. So only the pairs of a node with itself, by half, and with the later nodes are summed.
        first, second = np.triu_indices(nodes)
        columns = block.weight.reshape(count, 2 * nodes, nodes, 2).transpose(0, 2, 1, 3)
        products = (columns @ block.slopes).reshape(count, nodes * nodes, 2, 6).take(second * nodes + first, axis=1)
        products[:, first == second] /= 2
        starts = np.append(0, np.cumsum(np.tile(np.arange(nodes, 0, -1), count)))
        weighted = products.reshape(-1, 2, 6), body[:, second].ravel(), starts
        self._halves.append(transposed @ sparse.bsr_array(weighted, by_node.shape))
        # Only sums of a like size are joined, so that a large one is not copied for each block.
        while len(self._halves) > 1 and 4 * self._halves[-1].nnz > self._halves[-2].nnz:
            self._halves.append(_sum(self._halves.pop(), self._halves.pop()))

    def _eliminate_vertices(self, blocks: Sequence[Block], count: int, beam_width: float) -> None:
        """A vertex's offset from the beam has the derivatives H, and the variance S. Then, for L L' = H'W H + S^-1,

        Q = L^-1 H'W G,   and b loses Q' L^-1 H'W r.
        """
        information = np.tile(np.diag([beam_width**-2, beam_width**-2, _FREE_Z**-2]), (count, 1, 1))
        pull, vertices, bodies, parts = np.zeros((count, 3)), [], [], []
        for block in blocks:
            rows = np.flatnonzero(block.vertex >= 0)
            vertex, sight, nodes = block.vertex[rows], block.model.sight[rows, 0], block.body.shape[1]
            weighted = sight.mT @ block.weight[rows, :2]
            np.add.at(information, vertex, weighted[..., :2] @ sight)
            np.add.at(pull, vertex, np.vecdot(weighted, block.model.residual[rows, None]))
            by_node = np.ascontiguousarray(weighted.reshape(len(rows), 3, nodes, 2).swapaxes(1, 2))
            parts.append((by_node @ block.slopes[rows]).reshape(-1, 3, 6))
            vertices.append(np.repeat(vertex, nodes))
            bodies.append(np.maximum(block.body[rows], 0).ravel())
        root = np.linalg.inv(np.linalg.cholesky(information))
        vertex = np.concatenate(vertices)
        order = np.argsort(vertex, kind="stable")
        by_vertex = np.concatenate(parts)[order], np.concatenate(bodies)[order], _starts(vertex[order], count)
        whitening = sparse.bsr_array((root, np.arange(count), np.arange(count + 1)))
        rows = (whitening @ sparse.bsr_array(by_vertex, (3 * count, self._size))).tocsr()
        self.gradient -= rows.T @ (root @ pull[..., None]).ravel()
        self.vertex_rows.add(rows[np.diff(rows.indptr) > 0])

    @cached_property
    def half(self) -> Any:
        """Return the sparse U, in blocks of 6 x 6, for which N = U + U' - Q'Q. No tracks can be added afterwards."""
        total = sparse.bsr_array((self._size, self._size), blocksize=(6, 6))
        while self._halves:
            total = _sum(total, self._halves.pop())
        return total

    @cached_property
    def _other_half(self) -> Any:
        return self.half.T

    def times(self, steps: Floats) -> Floats:
        """Return N times a vector, or times the columns of a matrix."""
        product = self.half @ steps + self._other_half @ steps
        for rows in self.vertex_rows:
            product -= rows.T @ (rows @ steps)
        return np.asarray(product)


def _flattened(block: Block) -> Block:
    """Return a block that gives the same b, and the N with which a step is Newton's and the errors are right."""
    model = block.model._replace(residual=block.model.residual / block.flattening[:, None])
    return block._replace(model=model, weight=block.weight * block.flattening[:, None, None])


def _starts(rows: Integers, count: int) -> Integers:
    return np.searchsorted(rows, np.arange(count + 1))


def _sum(first: Any, second: Any) -> Any:
    # SciPy leaves a sum in a buffer with room for both terms, and a copy gives the rest back.
    return (first + second).copy()
