"""The scatter matrix XᵀX as a summary, with its rounding error measured as it is built."""

from dataclasses import dataclass

import numpy as np

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import (
    EPS32,
    EPS64,
    Array,
    like,
    namespace,
    quotient,
    slab_length,
    slabs,
    to_host,
)
from pca_dist.linalg.deviations import Deviations, column_squares

SLAB_ROWS = 2048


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
        size, single = deviations.shape[1], deviations.dtype == np.float32
        matrix, squares = namespace(deviations).zeros((size, size)), np.zeros(size)
        step = slab_length(deviations, max(SLAB_ROWS, size))
        for rows in slabs(len(deviations), step):
            slab = deviations[rows]
            with np.errstate(over="ignore", invalid="ignore"):
                product = slab.T @ slab
            diagonal = to_host(product.diagonal())
            exact = column_squares(slab) if single else diagonal
            if single and not _is_sound(quotient(np.abs(diagonal - exact), exact), tol):
                slab = slab.astype(np.float64)
                product = slab.T @ slab
            matrix += product
            squares += exact
        return cls(matrix, squares, single)

    def merge(self, other: "Gram") -> "Gram":
        return Gram(
            self.matrix + other.matrix, self.squares + other.squares, self.single or other.single
        )

    def extended(self, rows: Array) -> "Gram":
        """With the scatter of a few more rows."""
        if not rows.any():
            return self
        extra = like(rows, self.matrix)
        matrix = np.dot(extra.T.copy(), extra)
        matrix += self.matrix
        return Gram(matrix, self.squares + column_squares(rows), self.single)

    def restricted(self, columns: Array, factor: Array) -> "Gram":
        """For the chosen columns (a mask), each multiplied by its factor."""
        matrix = self.matrix if columns.all() else self.matrix[columns][:, columns]
        factor = factor[columns]
        if (factor != 1).any():
            matrix = matrix * like(factor, matrix)
            matrix *= like(factor[:, None], matrix)
        return Gram(matrix, self.squares[columns] * factor**2, self.single)

    def on_host(self) -> "Gram":
        return Gram(to_host(self.matrix), self.squares, self.single)

    def rounding(self) -> Array:
        """(size,) a generous estimate of the absolute error in each row of the matrix."""
        if not self.single:
            return 4 * EPS64 * self.squares
        measured = np.abs(to_host(self.matrix.diagonal()) - self.squares)
        return 2 * measured + EPS32 / 4 * self.squares

    def eigenpairs(self, count: int) -> eigen.Eigenpairs:
        pairs = eigen.of_symmetric(self.matrix, count)
        errors = pairs.errors + rounding_errors(pairs, self.rounding(), self.squares)
        return eigen.Eigenpairs(pairs.values, pairs.vectors, errors)


def rounding_errors(pairs: eigen.Eigenpairs, rounding: Array, squares: Array) -> Array:
    """What errors in a Gram matrix do to its eigenvalues: independent errors add up to a share of
    the diagonal, and a common bias to a share of the eigenvalue itself."""
    shares = np.square(pairs.vectors)
    absolute = shares @ rounding
    return quotient(absolute, pairs.values, np.inf) + quotient(absolute, shares @ squares)


def _is_sound(errors: Array, tol: float) -> bool:
    # Written so that NaN, from an overflow, counts as unsound.
    return bool(errors.max() <= tol and errors.mean() <= tol / 6)
