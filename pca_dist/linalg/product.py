"""The fused product XᵀXΩ as a summary: one read of the data for each Krylov step."""

from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array, like
from pca_dist.linalg.deviations import Deviations, column_squares, combine, project


def scatter_times(vectors: Array, deviations: Deviations) -> Array:
    """`vectors @ deviations.T @ deviations`, in the precision of the deviations."""
    with np.errstate(over="ignore", invalid="ignore"):  # the solver then moves to float64
        return combine(project(deviations, vectors).T, deviations)


@dataclass(frozen=True)
class Sketch:
    """The first product, made before the means and scales are known. It leaves out the scatter
    between blocks, so it serves only as a start."""

    vectors: Array  # (block, size)
    squares: Array  # (size,) exact

    @classmethod
    def of(cls, deviations: Deviations, vectors: Array) -> "Sketch":
        return cls(scatter_times(vectors, deviations), column_squares(deviations))

    def merge(self, other: "Sketch") -> "Sketch":
        return Sketch(self.vectors + other.vectors, self.squares + other.squares)

    def extended(self, rows: Array) -> "Sketch":
        return Sketch(self.vectors, self.squares + column_squares(rows))

    def restricted(self, columns: Array, factor: Array) -> "Sketch":
        vectors = self.vectors if columns.all() else self.vectors[:, columns]
        vectors = vectors.astype(np.float64)
        vectors *= like(factor[columns], vectors)
        return Sketch(vectors, (self.squares * factor**2)[columns])
