"""The scatter matrix XᵀX as a summary, with its rounding error measured as it is built."""

import functools
from dataclasses import dataclass

import numpy as np

from pca_dist.linalg import arrays, eigen
from pca_dist.linalg.arrays import EPS32, EPS64, Array, cast_like, gathered, safe_divide, to_host
from pca_dist.linalg.deviations import Deviations, column_squares

SLAB_ROWS = 2048


def slab_rows(size: int) -> int:
    """The rows in a slab: enough to outweigh adding up products, and few enough for float32."""
    return min(max(8 * size, SLAB_ROWS), 4 * SLAB_ROWS)


@dataclass(frozen=True)
class Gram:
    matrix: Array  # (size, size) float64
    squares: Array  # (size,) the diagonal, summed in float64 throughout
    single: bool  # whether float32 had any part in it

    @classmethod
    def of(cls, deviations: Deviations, tol: float) -> "Gram":
        """Multiplies short slabs in the block's own precision and sums them in float64.

        Float32 errors pile up on discrete data and cancel on continuous data, so no formula
        predicts them. Each slab's diagonal is checked against float64, and a doubtful slab is
        redone while it is still in memory.
        """
        height, size = deviations.shape
        step = arrays.slab_length(deviations, slab_rows(size))
        parts = (cls._of_slab(deviations[rows, :], tol) for rows in arrays.slabs(height, step))
        return functools.reduce(cls._absorbing, parts)

    @classmethod
    def _of_slab(cls, slab: Array, tol: float) -> "Gram":
        single = arrays.is_single(slab)
        with np.errstate(over="ignore", invalid="ignore"):
            product = slab.T @ slab
        diagonal = _diagonal(product)
        exact = column_squares(slab) if single else diagonal
        if single and not _is_sound(safe_divide(np.abs(diagonal - exact), exact), tol):
            slab = slab.astype(np.float64)
            product = slab.T @ slab
        return cls(arrays.as_dtype(product, np.float64), exact, single)

    def _absorbing(self, other: "Gram") -> "Gram":
        """`merge`, into this one's matrix."""
        matrix = self.matrix
        matrix += other.matrix
        return Gram(matrix, self.squares + other.squares, self.single or other.single)

    def merge(self, other: "Gram") -> "Gram":
        single = self.single or other.single
        return Gram(self.matrix + other.matrix, self.squares + other.squares, single)

    def extended(self, rows: Array) -> "Gram":
        """With the scatter of a few more rows."""
        if not rows.any():
            return self
        extra = cast_like(rows, self.matrix)
        matrix = extra.T * extra if len(rows) == 1 else extra.T @ extra
        matrix += self.matrix
        return Gram(matrix, self.squares + column_squares(rows), self.single)

    def restricted(self, columns: Array, factor: Array) -> "Gram":
        """For the chosen columns (a mask), each multiplied by its factor."""
        matrix = gathered(gathered(self.matrix, columns).T, columns)
        factor = factor[columns]
        if (factor != 1).any():
            matrix = matrix * cast_like(factor, matrix)
            matrix *= cast_like(factor[:, None], matrix)
        return Gram(matrix, self.squares[columns] * factor**2, self.single)

    def times(self, vectors: Array, columns: Array) -> Array:
        """These columns (a mask) of `vectors` times the scatter matrix."""
        return to_host(cast_like(vectors, self.matrix) @ gathered(self.matrix, columns))

    def on_host(self) -> "Gram":
        return Gram(to_host(self.matrix), self.squares, self.single)

    def rounding(self) -> Array:
        """(size,) a generous estimate of the absolute error in each row of the matrix."""
        if not self.single:
            return 4 * EPS64 * self.squares
        measured = np.abs(_diagonal(self.matrix) - self.squares)
        return 2 * measured + EPS32 / 4 * self.squares

    def eigenpairs(self, count: int) -> eigen.Eigenpairs:
        return self.with_rounding(eigen.of_symmetric(self.matrix, count))

    def with_rounding(self, pairs: eigen.Eigenpairs) -> eigen.Eigenpairs:
        """Eigenpairs of the matrix, with its own errors added to theirs."""
        errors = pairs.errors + rounding_errors(pairs, self.rounding(), self.squares)
        return eigen.Eigenpairs(pairs.values, pairs.vectors, errors)


def rounding_errors(pairs: eigen.Eigenpairs, rounding: Array, squares: Array) -> Array:
    """What errors in a Gram matrix do to its eigenvalues: independent errors add up to a share of
    the diagonal, and a common bias to a share of the eigenvalue itself."""
    shares = np.square(pairs.vectors)
    absolute = shares @ rounding
    return safe_divide(absolute, pairs.values, np.inf) + safe_divide(absolute, shares @ squares)


def _diagonal(matrix: Array) -> Array:
    return np.array(to_host(arrays.namespace(matrix).linalg.diagonal(matrix)))


def _is_sound(errors: Array, tol: float) -> bool:
    # Written so that NaN, from an overflow, counts as unsound.
    return bool(errors.max() <= tol and errors.mean() <= tol / 6)
