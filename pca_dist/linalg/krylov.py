"""Block Krylov iteration (Musco and Musco, 2015) with thick restarts, stopped by residuals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg import arrays, eigen
from pca_dist.linalg.arrays import Array, adjoint, as_dtype, cast_like, safe_divide, to_host
from pca_dist.linalg.orthogonal import complete_basis, extend_basis

_NEIGHBOURS = 16
_LEAST_ITERATED = 1400


@dataclass(frozen=True)
class Ritz:
    """The best approximations in the basis so far."""

    values: Array  # (basis size,) descending
    coefficients: Array  # (basis size, basis size), a row for each value
    residuals: Array  # ‖Cv − λv‖ / λ
    convergence: Array  # the relative error that more iterations would remove
    rounding: Array  # the relative error that they would not
    residual_floor: Array  # the part of the residual that is rounding
    reach: Array  # how far up the eigenvalue may yet lie

    def is_settled(self, count: int, residual: float) -> bool:
        """Whether no later pair, still converging, could displace one of the first `count`."""
        rivals = self.reach[count:] > self.values[count - 1]
        return bool((self.residuals[count:][rivals] <= residual).all())


class Krylov:
    """An orthonormal basis that grows by one block with each product by a symmetric matrix C, or
    by a Hermitian one if the start is complex."""

    def __init__(self, start: Array, capacity: int, rng: np.random.Generator) -> None:
        """`start` is (block, size). The basis holds `capacity` rows, three blocks at least."""
        self._block, size = start.shape
        capacity = min(max(capacity, 3 * self._block), size)
        self._rng = rng
        self._dtype = np.result_type(np.float64, to_host(start[:1, :1]))
        self._basis = as_dtype(arrays.namespace(start).empty((capacity, size)), self._dtype)
        # C basis[i] = Σ projected[i, j] basis[j]
        self._projected = np.zeros((capacity, capacity), self._dtype)
        self._basis[: self._block, :] = extend_basis(self._basis[:0, :], start, rng)
        # Rows before `done` have been multiplied; those from there to `filled` are next.
        self._done, self._filled = 0, self._block
        self._carried = np.empty((0, 0))
        self._unit = 0.0

    def step(self, multiply: Callable[[Array], Array]) -> Ritz:
        """Multiply the newest block by C: one pass over the data.

        `multiply` may append columns that are any other linear function of the vectors, such as
        scores. They are carried along, and `vectors` appends those of the Ritz vectors.
        """
        newest, basis = slice(self._done, self._filled), self._basis[: self._filled, :]
        size = basis.shape[1]
        remainder = self._in_units(self._without_carried(multiply(basis[newest, :]), newest))
        overlap = remainder @ adjoint(basis)
        remainder -= overlap @ basis
        self._projected[newest, : self._filled] = to_host(overlap)
        self._done = self._filled

        room = size - self._done
        if room >= remainder.shape[0]:
            fresh = extend_basis(basis, as_dtype(remainder, self._dtype, copy=True), self._rng)
        else:
            fresh = complete_basis(basis, room) if room else remainder[:0, :]
        coupling = np.zeros((self._done, fresh.shape[0]), self._dtype)
        coupling[newest] = to_host(remainder @ adjoint(fresh))
        del remainder

        ritz = self._ritz(coupling)
        if self._done + fresh.shape[0] > len(self._projected):
            ritz, coupling = self._restart(ritz, coupling)
        self._filled = self._done + fresh.shape[0]
        self._basis[self._done : self._filled, :] = fresh
        self._projected[: self._done, self._done : self._filled] = coupling
        return replace(ritz, values=ritz.values * self._unit, reach=ritz.reach * self._unit)

    def _without_carried(self, product: Array, rows: slice) -> Array:
        size = self._basis.shape[1]
        if not len(self._carried):
            self._carried = np.empty((len(self._projected), product.shape[1] - size), self._dtype)
        if product.shape[1] == size:
            return product
        self._carried[rows] = to_host(product[:, size:])
        return product[:, :size]

    def _in_units(self, product: Array) -> Array:
        """Scale a product, since squared residuals would overflow or vanish for a C far from 1."""
        if not self._unit:
            xp = arrays.namespace(product)
            largest = float(xp.max(xp.abs(product)))
            self._unit = 1.0 if 1e-60 < largest < 1e60 or not 0 < largest < np.inf else largest
        return product if self._unit == 1 else product / self._unit

    @property
    def exhausted(self) -> bool:
        """Whether the basis spans the whole space, so that nothing is left to converge."""
        return bool(self._done == self._filled)

    def vectors(self, ritz: Ritz, count: int) -> Array:
        """The leading Ritz vectors, on the host, each followed by its carried columns."""
        best = ritz.coefficients[:count]
        vectors = to_host(cast_like(best, self._basis) @ self._basis[: self._done, :])
        if not self._carried.shape[1]:
            return vectors
        return np.hstack([vectors, best @ self._carried[: self._done]])

    def _ritz(self, coupling: Array) -> Ritz:
        projected = self._projected[: self._done, : self._done]
        pairs = eigen.of_symmetric((arrays.conjugate(projected) + projected.T) / 2, self._done)
        values, residuals = pairs.values, np.linalg.norm(pairs.vectors @ coupling, axis=1)
        # The error is second order in the residual, given a gap to what the block cannot resolve.
        # The basis overstates that gap until the whole block has converged, hence the margin.
        gaps = (values - values[self._block - 1]).clip(0) / 3
        absolute = np.minimum(residuals, safe_divide(residuals**2, gaps, np.inf))
        # C is symmetric, so any asymmetry is a direct measurement of the products' rounding.
        asymmetry = projected - adjoint(projected)
        noise = np.square(np.abs(pairs.vectors @ asymmetry @ adjoint(pairs.vectors)))
        # Noise towards the much stronger directions bends a vector, but hardly moves its value.
        order = np.arange(self._done)
        first = np.minimum(order, self._done - _NEIGHBOURS)[:, None]
        nearby = (first <= order) & (order <= order[:, None] + _NEIGHBOURS)
        rounding = 4 * np.sqrt(noise.mean(axis=1, where=nearby))
        return Ritz(
            values,
            pairs.vectors,
            safe_divide(residuals + np.sqrt(noise.sum(axis=1)), values, np.inf),
            safe_divide(absolute, values, np.inf),
            pairs.errors + safe_divide(rounding, values, np.inf),
            safe_divide(np.sqrt(noise.sum(axis=1)), values, np.inf),
            values + residuals,
        )

    def _restart(self, ritz: Ritz, coupling: Array) -> tuple[Ritz, Array]:
        """Shrink the basis to its best vectors, in place."""
        keep = max(self._block, (len(self._projected) - self._block) // 2)
        best = ritz.coefficients[:keep]
        turn = cast_like(best, self._basis)
        for columns in arrays.slabs(self._basis.shape[1], 8192):
            self._basis[:keep, columns] = turn @ self._basis[: self._done, columns]
        self._carried[:keep] = best @ self._carried[: self._done]
        projected = best @ self._projected[: self._done, : self._done] @ adjoint(best)
        self._projected[:] = 0
        self._projected[:keep, :keep] = projected
        self._done = keep
        kept = Ritz(*(values[:keep] for values in vars(ritz).values()))
        return replace(kept, coefficients=np.eye(keep)), best @ coupling


def suits_iteration(size: int, count: int) -> bool:
    """Whether `leading_pairs` is likely to beat a dense eigensolver."""
    return size >= max(_LEAST_ITERATED, 12 * count)


def leading_pairs(matrix: Array, count: int, residual: float) -> eigen.Eigenpairs | None:
    """Find `count` eigenpairs of a large symmetric matrix with at most this relative residual, and
    those after them that are as exact. None if a dense eigensolver would be done by then."""
    size, rng = matrix.shape[0], np.random.default_rng(0)
    width = count + max(24, count // 2)
    krylov = Krylov(cast_like(rng.standard_normal((width, size)), matrix), 6 * width, rng)
    for _ in range(size // width):
        ritz = krylov.step(lambda vectors: vectors @ matrix)
        # A block sees no more copies of a repeated eigenvalue than it is wide.
        converged = int(np.logical_and.accumulate(ritz.residuals[:width] <= residual).sum())
        if converged >= count:
            vectors, errors = krylov.vectors(ritz, converged), ritz.convergence + ritz.rounding
            return eigen.Eigenpairs(ritz.values[:converged], vectors, errors[:converged])
        if ritz.residual_floor[:count].max() > residual >= ritz.residuals[0]:
            break
    return None
