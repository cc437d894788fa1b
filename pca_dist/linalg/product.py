"""The fused product XᵀXΩ as a summary: one read of the data for each Krylov step."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg.arrays import Array, as_dtype, cast_like, gathered, is_single, namespace, slabs
from pca_dist.linalg.deviations import (
    Deviations,
    SparseDeviations,
    add_product,
    column_squares,
    combine,
    project,
)

_SOUND = 4e-7
_TILE = 1024


def scatter_times(vectors: Array, deviations: Deviations) -> Array:
    """`vectors @ deviations.T @ deviations`, in the precision of the deviations."""
    return scores_and_product(vectors, deviations)[1]


def scores_and_product(vectors: Array, deviations: Deviations) -> tuple[Array, Array]:
    """`deviations @ vectors.T`, and `scatter_times`.

    Float32 errors pile up where a vector follows a feature with few distinct values, and leave the
    product symmetric. So vᵀ(XᵀXv) is checked against ‖Xv‖², and a doubtful row redone in float64.
    """
    vectors = cast_like(vectors, deviations)
    with np.errstate(over="ignore", invalid="ignore"):  # the solver then moves to float64
        scores = project(deviations, vectors)
        product = combine(scores.T, deviations)
        if is_single(deviations):
            energy = column_squares(scores)
            misfit = _row_dots(product, vectors) - energy
            if (doubtful := np.abs(misfit) > _SOUND * energy).any():
                product[doubtful] = _in_float64(vectors[doubtful].astype(np.float64), deviations)
    return scores, product


def _row_dots(first: Array, second: Array) -> Array:
    """The dot product of each pair of rows, in float64."""
    if not (first.flags.c_contiguous and second.flags.c_contiguous):
        return np.einsum("ij,ij->i", first, second, dtype=np.float64)
    # BLAS spreads so short a stretch over its lanes that float32 errors cannot pile up.
    whole = first.shape[1] - first.shape[1] % _TILE
    tiles = (rows[:, :whole].reshape(len(rows), -1, _TILE) for rows in (first, second))
    rest = np.vecdot(first[:, whole:], second[:, whole:])
    return np.vecdot(*tiles).sum(axis=1, dtype=np.float64) + rest


def _in_float64(vectors: Array, deviations: Deviations) -> Array:
    if isinstance(deviations, SparseDeviations):
        parts = deviations.sparse, deviations.left, deviations.right
        return scatter_times(vectors, SparseDeviations(*(p.astype(np.float64) for p in parts)))
    # Tile by tile, so that no copy of the block is made.
    tiles = list(itertools.product(*(slabs(size, _TILE) for size in deviations.shape)))
    scores, product = np.zeros((len(vectors), len(deviations))), np.zeros_like(vectors)
    for rows, columns in tiles:
        scores[:, rows] += vectors[:, columns] @ deviations[rows, columns].astype(np.float64).T
    for rows, columns in tiles:
        product[:, columns] += scores[:, rows] @ deviations[rows, columns].astype(np.float64)
    return product


def add_scatter_of_rows(product: Array, vectors: Array, rows: Array) -> None:
    """`product += vectors @ rows.T @ rows`, for a few float64 rows, which may dominate the sum."""
    with np.errstate(over="ignore", invalid="ignore"):
        if len(rows) == 1 and namespace(product) is np:
            coefficients = _row_dots(vectors, cast_like(rows, vectors))[:, None]
        else:
            xp = namespace(product)
            coefficients = as_dtype(xp.asarray(vectors), np.float64) @ xp.asarray(rows.T)
        add_product(product, coefficients, rows)


@dataclass(frozen=True)
class Sketch:
    """The first product, made before the features' scales are known. It serves as a start."""

    vectors: Array  # (block, size)
    squares: Array  # (size,) exact
    start: Array  # what was multiplied

    @classmethod
    def of(cls, deviations: Deviations, vectors: Array) -> "Sketch":
        return cls(scatter_times(vectors, deviations), column_squares(deviations), vectors)

    def merge(self, other: "Sketch") -> "Sketch":
        with np.errstate(over="ignore", invalid="ignore"):
            return Sketch(self.vectors + other.vectors, self.squares + other.squares, self.start)

    def extended(self, rows: Array) -> "Sketch":
        """Overwrites this sketch's vectors."""
        add_scatter_of_rows(self.vectors, self.start, rows)
        return replace(self, squares=self.squares + column_squares(rows))

    def restricted(self, columns: Array, factor: Array) -> "Sketch":
        vectors = as_dtype(gathered(self.vectors, columns), np.float64, copy=True)
        vectors *= cast_like(factor[columns], vectors)
        return Sketch(vectors, (self.squares * factor**2)[columns], self.start)
