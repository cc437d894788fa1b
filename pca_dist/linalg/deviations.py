"""A block less its mean: a plain array when dense, and held implicitly when sparse."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import (
    Array,
    as_dtype,
    cast_like,
    namespace,
    slab_length,
    slabs,
    to_host,
)


@dataclass(frozen=True)
class SparseDeviations:
    """The matrix `sparse - left @ right`, never formed. Only a slab of rows is ever dense."""

    sparse: scipy.sparse.csr_array
    left: Array  # (rows, groups and regressors)
    right: Array  # (groups and regressors, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]

    @property
    def dtype(self) -> Any:
        return self.sparse.dtype

    @property
    def T(self) -> "SparseDeviations":
        return SparseDeviations(self.sparse.T.tocsr(), self.right.T, self.left.T)

    def __getitem__(self, region: tuple[slice, slice]) -> Array:
        """Some whole rows."""
        rows = region[0]
        dense = self.sparse[rows].toarray()
        dense -= np.dot(self.left[rows], self.right)
        return dense


Deviations: TypeAlias = Any  # an Array or SparseDeviations

_SLAB_VALUES = 2**18
_CACHED_VALUES = 2**16
_TILE_COLUMNS = 2**13
_SUMMED_ROWS = 32


def project(deviations: Deviations, vectors: Array) -> Array:
    """`deviations @ vectors.T`, for vectors of shape (count, columns)."""
    vectors = cast_like(vectors, deviations).T
    if isinstance(deviations, SparseDeviations):
        scores, means = deviations.sparse @ vectors, deviations.right @ vectors
        is_plain = len(means) == 1 and (deviations.left == 1).all()
        scores -= means if is_plain else deviations.left @ means
        return scores
    return deviations @ vectors


def combine(coefficients: Array, deviations: Deviations) -> Array:
    """`coefficients @ deviations`, for coefficients of shape (count, rows)."""
    coefficients = cast_like(coefficients, deviations)
    if isinstance(deviations, SparseDeviations):
        return (
            coefficients @ deviations.sparse - (coefficients @ deviations.left) @ deviations.right
        )
    return coefficients @ deviations


def add_product(target: Array, left: Array, right: Array) -> None:
    """`target += left @ right`, in the precision of a dense target."""
    left, right = cast_like(left, target), cast_like(right, target)
    if namespace(target) is not np or len(right) != 1:
        target += left @ right
        return
    # NumPy's matrix product is slow for one row, and would make a temporary of the target's size.
    for rows in slabs(len(target), max(1, _CACHED_VALUES // max(1, target.shape[1]))):
        target[rows] += left[rows] * right


def column_sums(values: Array, weights: Array | None) -> Array:
    """The weighted sum of each column of a dense array, in float64, on the host."""
    height, width = values.shape
    if namespace(values) is not np:
        return to_host(cast_like(np.ones(height) if weights is None else weights, values) @ values)
    if weights is not None:
        return np.einsum("i,ij->j", weights, values)
    # BLAS averages a few rows at a time, too few for float32 errors to pile up.
    whole = height - height % _SUMMED_ROWS
    groups = values[:whole].reshape(-1, _SUMMED_ROWS, width)
    means = np.full(_SUMMED_ROWS, 1 / _SUMMED_ROWS, values.dtype) @ groups
    return _SUMMED_ROWS * means.sum(0, np.float64) + values[whole:].sum(0, np.float64)


def column_squares(deviations: Deviations) -> Array:
    """The sum of squares of each column, accumulated in float64, on the host."""
    if isinstance(deviations, SparseDeviations):
        return _sparse_squares(deviations)
    if namespace(deviations) is not np:
        return column_sums(as_dtype(deviations, np.float64) ** 2, None)
    height, width = deviations.shape
    if deviations.dtype == np.float64 or not deviations.flags.c_contiguous:
        return np.einsum("ij,ij->j", deviations, deviations, dtype=np.float64)
    # In tiles that stay in the cache, which is twice as quick as letting einsum convert them.
    squares = np.zeros(width)
    for columns in slabs(width, _TILE_COLUMNS):
        step = _CACHED_VALUES // (columns.stop - columns.start)
        ones = np.ones(min(step, height))
        for rows in slabs(height, step):
            tile = deviations[rows, columns].astype(np.float64)
            squares[columns] += ones[: len(tile)] @ np.square(tile, out=tile)
    return squares


def _sparse_squares(deviations: SparseDeviations) -> Array:
    sparse, width = deviations.sparse, deviations.shape[1]
    left, right = deviations.left.astype(np.float64), deviations.right.astype(np.float64)
    if len(right) == 1 and (left == 1).all():
        # Centring shifts the nearly full columns, so here no mean is far above its spread.
        parts = sparse.data.astype(np.float64), sparse.indices, sparse.indptr
        exact, ones = type(sparse)(parts, sparse.shape), left[:, 0]
        sums = ones @ exact
        exact.data **= 2
        return (ones @ exact - right[0] * (2 * sums - len(left) * right[0])).clip(0)
    stored, covered, entries = np.zeros(width), np.zeros(width), np.zeros(width)
    step = max(1, max(_SLAB_VALUES, width) * len(left) // max(1, sparse.nnz * len(right)))
    for rows in slabs(len(left), step):
        part = sparse[rows]
        columns = part.indices.astype(np.intp)
        row_factors = np.repeat(left[rows], np.diff(part.indptr), axis=0)
        subtracted = np.einsum("ig,gi->i", row_factors, right[:, columns])
        stored += np.bincount(columns, (part.data - subtracted) ** 2, width)
        covered += np.bincount(columns, subtracted**2, width)
        entries += np.bincount(columns, minlength=width)
    at_zeros = np.einsum("gj,gj->j", (left.T @ left) @ right, right) - covered
    # In a full column that difference is pure rounding, of the size of the squared mean.
    return stored + np.where(entries < np.count_nonzero(left.any(axis=1)), at_zeros.clip(0), 0)


def columns_of(deviations: Deviations, chosen: Array) -> Deviations:
    """A copy of the chosen columns (a mask)."""
    if isinstance(deviations, SparseDeviations):
        sparse, right = deviations.sparse[:, chosen], deviations.right[:, chosen]
        return SparseDeviations(sparse, deviations.left, right)
    xp = namespace(deviations)
    return xp.take(deviations, xp.asarray(np.flatnonzero(chosen)), axis=1)


def without_span(deviations: Deviations, basis: Array) -> tuple[Deviations, Array]:
    """The block less its projection on orthonormal columns, and its products with those. A dense
    block is overwritten."""
    products = combine(basis.T, deviations)
    if isinstance(deviations, SparseDeviations):
        left, right = np.hstack([deviations.left, basis]), np.vstack([deviations.right, products])
        return SparseDeviations(deviations.sparse, left, right), products
    height, width = deviations.shape
    for rows in slabs(height, slab_length(deviations, max(1, _CACHED_VALUES // width))):
        deviations[rows, :] -= cast_like(basis[rows], deviations) @ products
    return deviations, to_host(products)


def shift_and_scale(block: Deviations, members: Array, offsets: Array, factor: Array) -> Deviations:
    """`(block + members @ offsets) * factor`. A dense block is overwritten."""
    if isinstance(block, SparseDeviations):
        sparse = block.sparse.copy()
        sparse.data *= cast_like(factor, sparse)[sparse.indices]
        right = (block.right - offsets) * factor
        return SparseDeviations(sparse, block.left, cast_like(right, sparse))
    if offsets.any():
        add_product(block, members, offsets)
    if (factor != 1).any():
        block *= cast_like(factor, block)
    return block
