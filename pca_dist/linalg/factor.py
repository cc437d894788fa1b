"""A few rows with the same scatter as the data: the summary of TSQR and of incremental PCA."""

from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg import arrays, eigen
from pca_dist.linalg.arrays import Array, cast_like, gathered, safe_divide, to_host
from pca_dist.linalg.deviations import Deviations, column_squares
from pca_dist.linalg.gram import Gram, rounding_errors
from pca_dist.linalg.orthogonal import triangular_factor

SLAB_BYTES = 2**26


@dataclass(frozen=True)
class Factor:
    """`rows.T @ rows` is the scatter matrix. Q is never formed."""

    rows: Array  # (at most size, size) float64
    squares: Array  # (size,) the true diagonal of the scatter matrix
    tol: float
    error: float  # relative, common to all eigenvalues
    rounding: Array  # (size,) inherited from a Gram matrix, else 0
    dropped: Array  # (size,) what truncation removed is at most this diagonal matrix

    @classmethod
    def of(cls, deviations: Deviations, tol: float) -> "Factor":
        height, size = deviations.shape
        zeros = np.zeros(size)
        factor = cls(arrays.namespace(deviations).zeros((0, size)), zeros, tol, 0.0, zeros, zeros)
        step = arrays.slab_length(deviations, max(4 * size, SLAB_BYTES // (8 * size)))
        for rows in arrays.slabs(height, step):
            factor = factor.extended(deviations[rows, :])
        return factor

    @classmethod
    def from_gram(cls, gram: Gram, tol: float) -> "Factor":
        norms = np.sqrt(gram.squares)
        # Unit columns keep the eigensolver's error relative to each feature's own scale.
        unit = gram.restricted(np.ones(len(norms), bool), safe_divide(1, norms))
        pairs = eigen.of_symmetric(unit.matrix, len(norms))
        rows = np.sqrt(pairs.values)[:, None] * pairs.vectors * norms
        rounding = gram.rounding() + pairs.errors[0].clip(max=1) * pairs.values[0] * gram.squares
        return cls(rows, gram.squares, tol, 0.0, rounding, np.zeros(len(norms)))

    def merge(self, other: "Factor") -> "Factor":
        joined = replace(
            self,
            squares=self.squares + other.squares,
            error=max(self.error, other.error),
            rounding=self.rounding + other.rounding,
            dropped=self.dropped + other.dropped,
        )
        return joined._stacked(other.rows)

    def extended(self, rows: Array) -> "Factor":
        """With the scatter of more rows."""
        if not rows.shape[0]:
            return self
        return replace(self, squares=self.squares + column_squares(rows))._stacked(rows)

    def _stacked(self, rows: Array) -> "Factor":
        rows = cast_like(rows, self.rows)
        if self.rows.shape[0]:
            rows = arrays.namespace(rows).concat([self.rows, rows])
        # Some slack, so that the few rows of a mean shift do not cost a factorisation each.
        if rows.shape[0] <= 1.25 * rows.shape[1]:
            return replace(self, rows=rows)
        rows, error = triangular_factor(rows, self.tol)
        return replace(self, rows=rows, error=float(np.hypot(self.error, error)))

    def truncated(self, rank: int, metric: Array) -> "Factor":
        """The best `rank` rows when features are multiplied by `metric`, with a bound on the rest.

        Waits for half as many rows again, which spreads the cost over several small batches.
        """
        if self.rows.shape[0] <= 1.5 * rank:
            return self
        scaled = self.rows if (metric == 1).all() else self.rows * cast_like(metric, self.rows)
        pairs = eigen.of_symmetric(scaled @ scaled.T, rank + 1)
        del scaled
        lost = pairs.values[rank] + pairs.errors[0].clip(max=1) * pairs.values[0]
        return replace(
            self,
            rows=cast_like(pairs.vectors[:rank], self.rows) @ self.rows,
            dropped=self.dropped + safe_divide(lost, metric**2),
        )

    def restricted(self, columns: Array, factor: Array) -> "Factor":
        """For the chosen columns (a mask), each multiplied by its factor."""
        factor = factor[columns]
        rows = gathered(self.rows, columns)
        return replace(
            self,
            rows=rows * cast_like(factor, rows) if (factor != 1).any() else rows,
            squares=self.squares[columns] * factor**2,
            rounding=self.rounding[columns] * factor**2,
            dropped=self.dropped[columns] * factor**2,
        )

    def times(self, vectors: Array, columns: Array) -> Array:
        """These columns (a mask) of `vectors` times the scatter matrix."""
        return to_host(cast_like(vectors, self.rows) @ self.rows.T @ gathered(self.rows, columns))

    def on_host(self) -> "Factor":
        return replace(self, rows=to_host(self.rows))

    def eigenpairs(self, count: int, longest_side: int) -> eigen.Eigenpairs:
        pairs = eigen.of_factor(self.rows, count, self.tol, longest_side)
        errors = pairs.errors + self.error + safe_divide(self.dropped.max(), pairs.values)
        if self.rounding.any():
            errors += rounding_errors(pairs, self.rounding, self.squares)
        return eigen.Eigenpairs(pairs.values, pairs.vectors, np.where(pairs.values > 0, errors, 0))
