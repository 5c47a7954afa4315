"""Solves the normal equations for the own motions of all bodies, whose expected sizes keep them near zero.

With T from those motions to the leaves', and their expected sizes S, the matrix is A = S T'N T S + 1. It is inverted
exactly for the largest bodies, which are all of them in a detector of staves. For each of the others only its own
block is. That approximate inverse then preconditions conjugate gradients, which need no dense matrix.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from tracker.alignment._bodies import Bodies
from tracker.alignment._equations import NormalEquations
from tracker.arrays import Floats, Integers

_ALL_DENSE = 550  # So many bodies take a dense matrix of 87 MB, and half a second.
_DENSE = 300  # Of more bodies, so many are in the dense matrix.
_ROWS_AT_A_TIME = 1500  # of Q, as a dense matrix
# Conjugate gradients stop when they expect to gain less chi2 than this for each constant. What is left lies in the few
# weak modes, so the last solution must go further than the rough ones.
_ROUGH_TOLERANCE, _TOLERANCE, _MOST_ITERATIONS = 1e-3, 2e-5, 500
_MODE_TOLERANCE, _PROBE_TOLERANCE = 0.005, 0.02  # For the variances of modes and of constants, these shares will do.
_LEAST_RATIO = 0.1  # A smaller ratio of the true variance to the approximate one would be the noise of the probes.
_PROBES, _PROBED_CONSTANTS = (4, 64), 150_000  # Fewer constants need more random probes, within these limits.


class Curvature:
    """Holds the parts of T'N T that are inverted: a dense matrix for the `top` bodies, and a block for each other."""

    def __init__(self, equations: NormalEquations, bodies: Bodies) -> None:
        self.equations, self.bodies = equations, bodies
        # The layers and the beams come first however small they are, so that some top body carries each leaf.
        size = np.where(bodies.parent < 0, len(bodies), bodies.members + (np.arange(len(bodies)) >= bodies.n_leaves))
        order = np.argsort(-size, kind="stable")
        count = len(bodies) if len(bodies) <= _ALL_DENSE else max(_DENSE, np.sum(bodies.parent < 0))
        self.top, self.rest = np.sort(order[:count]), np.sort(order[count:])
        self.dense = self._dense()
        self.blocks = self._blocks()[self.rest] if len(self.rest) else np.empty((0, 6, 6))

    def _dense(self) -> Floats:
        bodies, half = self.bodies, self.equations.half
        place = np.full(len(bodies) + 1, -1)
        place[self.top] = np.arange(len(self.top))
        # Each leaf is first referred to the smallest top body that carries it, which keeps the products sparse.
        nearest = np.full(bodies.n_leaves, -1)
        for level in reversed(bodies.lineage):
            nearest = np.where(place[level[: bodies.n_leaves]] >= 0, level[: bodies.n_leaves], nearest)
        leaves = np.arange(bodies.n_leaves + 1)
        parts = bodies.carried(leaves[:-1], nearest), place[nearest], leaves
        carrying = sparse.bsr_array(parts, (6 * bodies.n_leaves, 6 * len(self.top)))
        dense = (carrying.T @ (half @ carrying)).toarray()
        carrying = carrying.tocsr()
        # As with U, only one half of Q'Q is summed up. BLAS takes a matrix as its transpose, and so needs no copy.
        squares = np.zeros(len(dense))
        for rows in self.equations.vertex_rows:
            for start in range(0, rows.shape[0], _ROWS_AT_A_TIME):
                own = (rows[start : start + _ROWS_AT_A_TIME] @ carrying).toarray()
                dense = linalg.blas.dsyrk(-1.0, own.T, 1.0, dense.T, overwrite_c=True).T
                squares += np.einsum("ij,ij->j", own, own)
        dense[np.diag_indices_from(dense)] += squares / 2
        to_total = bodies.to_total[entries(self.top)][:, entries(self.top)].T.tocsr()
        dense = to_total @ np.ascontiguousarray((to_total @ dense).T)
        return np.asarray(dense + dense.T)

    def _blocks(self) -> Floats:
        """The vertices are left out, since each hardly depends on one small body."""
        bodies, half = self.bodies, self.equations.half
        first, second = np.repeat(np.arange(bodies.n_leaves), np.diff(half.indptr)), half.indices
        pairs = np.flatnonzero(bodies.layer[first] == bodies.layer[second])
        blocks, lineage = np.zeros((len(bodies), 6, 6)), bodies.lineage
        for own in lineage:
            for other in lineage:
                shared = pairs[(own[first[pairs]] == other[second[pairs]]) & (own[first[pairs]] >= 0)]
                body = own[first[shared]]
                left, right = bodies.carried(first[shared], body), bodies.carried(second[shared], body)
                np.add.at(blocks, body, left.mT @ half.data[shared] @ right)
        return blocks + blocks.mT


class Solver:
    """Its vectors have six entries for each body. They are in units of `sizes`, as long as they are inside."""

    def __init__(self, curvature: Curvature, sizes: Floats) -> None:
        self._equations, self._bodies, self._sizes = curvature.equations, curvature.bodies, sizes.ravel()
        self._top, self._rest = entries(curvature.top), entries(curvature.rest)
        dense = curvature.dense * self._sizes[self._top]
        dense *= self._sizes[self._top, None]
        dense[np.diag_indices_from(dense)] += 1
        # The transposed matrix has the order in memory that LAPACK works on without a copy.
        root = linalg.cholesky(dense.T, lower=True, overwrite_a=True, check_finite=False)
        self._root = linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        """The inverse of the dense part is root' root."""
        rest = sizes[curvature.rest]
        self._inverses = np.linalg.inv(curvature.blocks * rest[:, None] * rest[:, :, None] + np.eye(6))
        self._held = np.empty((len(self._sizes), 0))
        """Holding some modes takes held held' off the inverse."""
        self._amplitudes = self._held
        """The products of these columns with a vector are the amplitudes of its held modes."""

    def hold(self, amplitudes: Floats) -> None:
        """Keep the products of these rows with the motions of the leaves at zero, beside those held so far."""
        columns = self._scaled(amplitudes.T)
        solved = self._inverse_times(columns)
        new = linalg.solve_triangular(linalg.cholesky(columns.T @ solved, lower=True), solved.T, lower=True)
        self._held = np.concatenate([self._held, new.T], axis=1)
        self._amplitudes = np.concatenate([self._amplitudes, columns], axis=1)

    def variances_of(self, amplitudes: Floats, is_rough: bool) -> tuple[Floats, Floats]:
        """Return the variance of each amplitude as the sizes alone give it, and as the fit does.

        A rough one comes from the approximate inverse, and can be several times too small.
        """
        columns = self._scaled(amplitudes.T)
        fitted = (columns * self._inverse_times(columns)).sum(axis=0)
        if not is_rough:
            fitted = (columns * self._solved(columns, None, _MODE_TOLERANCE * fitted)).sum(axis=0)
        return np.square(columns).sum(axis=0), fitted

    def solve(self, present: Floats, guess: Floats, is_rough: bool) -> Floats:
        """Return the own motions that minimise chi2. The residuals were taken with the `present` ones."""
        to_leaves = self._bodies.to_leaves
        wanted = self._scaled(self._equations.times(to_leaves @ present.ravel()) - self._equations.gradient)
        tolerance = len(wanted) * (_ROUGH_TOLERANCE if is_rough else _TOLERANCE)
        solution = self._solved(wanted[:, None], (guess.ravel() / self._sizes)[:, None], tolerance)
        return (self._sizes * solution[:, 0]).reshape(-1, 6)

    @cached_property
    def own_variances(self) -> Floats:
        """Return the variance of each body's own motion."""
        variances = np.empty(len(self._sizes))
        variances[self._top] = np.einsum("ij,ij->j", self._root, self._root)
        variances[self._rest] = np.einsum("bii->bi", self._inverses).ravel()
        return np.asarray((variances - np.square(self._held).sum(axis=1)) * self._sizes**2).reshape(-1, 6)

    def leaf_errors(self) -> Floats:
        """Return the errors of the leaves' whole motions."""
        scaled = (self._bodies.to_leaves @ sparse.diags_array(self._sizes)).tocsr()
        top, rest, count = scaled[:, self._top], scaled[:, self._rest], len(self._inverses)
        variances = -np.square(scaled @ self._held).sum(axis=1)
        transposed = np.ascontiguousarray(self._root.T)
        for start in range(0, len(variances), _ROWS_AT_A_TIME):
            rows = slice(start, start + _ROWS_AT_A_TIME)
            variances[rows] += np.square(top[rows] @ transposed).sum(axis=1)
        errors = np.sqrt(np.maximum(variances, 0))
        if count:
            blocks = sparse.bsr_array((self._inverses, np.arange(count), np.arange(count + 1)))
            errors = np.sqrt(errors**2 + (rest @ blocks).multiply(rest).sum(axis=1))
            errors *= self._corrections(errors)
        return np.asarray(errors.reshape(-1, 6))

    def _corrections(self, errors: Floats) -> Floats:
        """Return the factors that make approximate errors right on average, for each constant of each layer.

        For random signs z and a covariance C, the mean of z_i (C z)_i is C_ii. This is Hutchinson's estimator.
        """
        kind = self._bodies.kind[: self._bodies.n_leaves].ravel() + 1
        count = int(np.clip(_PROBED_CONSTANTS // len(errors), *_PROBES))
        signs = np.random.default_rng(0).choice([-1, 1], (len(errors), count))
        probes = signs * ((kind > 0) / np.maximum(errors, 1e-12))[:, None]
        wanted = self._scaled(probes)
        # The approximate inverse is known to give 1, and taking it off removes most of the noise.
        excess = self._solved(wanted, None, _PROBE_TOLERANCE * len(errors)) - self._inverse_times(wanted)
        sums = np.bincount(kind, (probes * self._to_leaves(excess)).mean(axis=1))
        return np.asarray(np.sqrt(np.maximum(1 + sums / np.maximum(np.bincount(kind), 1), _LEAST_RATIO))[kind])

    def _scaled(self, by_leaves: Floats) -> Floats:
        return np.asarray((self._sizes * (self._bodies.to_leaves.T @ by_leaves).T).T)

    def _to_leaves(self, motions: Floats) -> Floats:
        return np.asarray(self._bodies.to_leaves @ (self._sizes[:, None] * motions))

    def _times(self, motions: Floats) -> Floats:
        return self._scaled(self._equations.times(self._to_leaves(motions))) + motions

    def _inverse_times(self, vectors: Floats) -> Floats:
        product = np.empty_like(vectors)
        product[self._top] = self._root.T @ (self._root @ vectors[self._top])
        rest = vectors[self._rest]
        product[self._rest] = (self._inverses @ rest.reshape(len(self._inverses), 6, vectors.shape[1])).reshape(
            rest.shape
        )
        return np.asarray(product - self._held @ (self._held.T @ vectors))

    def _without_held(self, motions: Floats) -> Floats:
        amounts = np.linalg.solve(self._amplitudes.T @ self._held, self._amplitudes.T @ motions)
        return np.asarray(motions - self._held @ amounts)

    def _solved(self, wanted: Floats, start: Floats | None, tolerance: Floats | float) -> Floats:
        """Solve for each column. The held modes stay at zero, since each step comes from `_inverse_times`."""
        if not len(self._rest):
            return self._inverse_times(wanted)
        solution = np.zeros_like(wanted) if start is None else self._without_held(start)
        residual = wanted if start is None else wanted - self._times(solution)
        direction = self._inverse_times(residual)
        # This estimates the chi2 that is still to be gained.
        left = (residual * direction).sum(axis=0)
        for _ in range(_MOST_ITERATIONS):
            if not (is_open := left > tolerance).any():
                break
            change = self._times(direction)
            length = is_open * left / np.where(is_open, (direction * change).sum(axis=0), 1)
            solution, residual = solution + length * direction, residual - length * change
            improved = self._inverse_times(residual)
            before, left = left, (residual * improved).sum(axis=0)
            direction = improved + is_open * left / np.where(is_open, before, 1) * direction
        return solution


def entries(bodies: Integers) -> Integers:
    return (6 * bodies[:, None] + np.arange(6)).ravel()
