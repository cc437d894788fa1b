"""Leading eigenpairs of a scatter matrix, each with an estimate of its error."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from pca_dist.linalg.arrays import EPS64, Array, namespace, safe_divide, to_host
from pca_dist.linalg.blas import blas_threads


@dataclass(frozen=True)
class Eigenpairs:
    """Eigenvalues in descending order with their vectors, on the host."""

    values: Array  # (count,)
    vectors: Array  # (count, size)
    errors: Array  # (count,) relative

    @classmethod
    def none(cls) -> "Eigenpairs":
        return cls(np.zeros(0), np.zeros((0, 0)), np.zeros(0))

    def resolved(self) -> Array:
        """The eigenvalues, with 0 from the first that is mostly rounding."""
        return np.where(np.logical_and.accumulate(self.errors < 0.5), self.values, 0)

    def first(self, count: int) -> "Eigenpairs":
        return Eigenpairs(self.values[:count], self.vectors[:count], self.errors[:count])


def of_symmetric(matrix: Array, count: int) -> Eigenpairs:
    """The leading eigenpairs by LAPACK, whose error is relative to the largest eigenvalue."""
    size, values = matrix.shape[0], np.empty(0)
    if namespace(matrix) is np and size > 250 and count < size / 8:
        # SciPy has a BLAS of its own, whose threads would spin on after a small matrix is done.
        with blas_threads(1 if size <= 1200 else size):
            values, vectors = scipy.linalg.eigh(
                matrix, subset_by_index=(size - count, size - 1), check_finite=False
            )
    if len(values) < count:  # LAPACK's subset solver can also come up short on a cluster
        values, vectors = namespace(matrix).linalg.eigh(matrix)
    values = to_host(values)[::-1][:count].clip(0)
    vectors = to_host(vectors[:, vectors.shape[1] - len(values) :].T)[::-1]
    return Eigenpairs(values, vectors, safe_divide(8 * EPS64 * values[0], values, np.inf))


def of_factor(rows: Array, count: int, tol: float, longest_side: int) -> Eigenpairs:
    """The eigenpairs of rowsᵀ rows, as exact as an SVD. Rounding noise comes back as 0."""
    height, width = rows.shape
    count = min(count, height, width)
    if min(height, width) > 50:
        # Squaring is many times quicker than an SVD, and exact enough unless the spectrum is steep.
        pairs = of_symmetric(rows.T @ rows if height >= width else rows @ rows.T, count)
        if pairs.errors.max() <= min(tol / 100, 1e-10):
            if height >= width:
                return pairs
            left = namespace(rows).asarray(pairs.vectors / np.sqrt(pairs.values)[:, None])
            return Eigenpairs(pairs.values, to_host(left @ rows), pairs.errors)
    _, singular, vectors = namespace(rows).linalg.svd(rows, full_matrices=False)
    singular = to_host(singular)[:count]
    noise = EPS64 * singular[0] * (8 + np.sqrt(longest_side))
    singular = np.where(singular > noise, singular, 0)
    errors = safe_divide(4 * EPS64 * singular[0], singular)
    return Eigenpairs(singular**2, to_host(vectors[:count, :]), errors)
