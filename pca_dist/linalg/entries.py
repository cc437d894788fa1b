"""Work on the stored entries of a block in the same way, whether it is dense or sparse."""

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, to_host


def unchanged(entries: Array) -> Array:
    return entries


def entries_of(values: DenseOrSparse) -> Array:
    """The values that are stored, on the host, in the narrowest float that holds them."""
    entries = values.data if scipy.sparse.issparse(values) else to_host(values)
    return entries.astype(np.result_type(np.float32, entries.dtype), copy=False)


def with_entries(values: DenseOrSparse, entries: Array) -> DenseOrSparse:
    """The block with these in place of its stored values."""
    if not scipy.sparse.issparse(values):
        return entries
    return scipy.sparse.csr_array((entries, values.indices, values.indptr), values.shape)


def along_rows(values: DenseOrSparse, vector: Array) -> Array:
    """A value for each row, in a form that broadcasts against the entries."""
    is_sparse = scipy.sparse.issparse(values)
    return vector.repeat(np.diff(values.indptr)) if is_sparse else vector[:, None]


def along_columns(values: DenseOrSparse, vector: Array) -> Array:
    """A value for each column, in a form that broadcasts against the entries."""
    return vector.take(values.indices) if scipy.sparse.issparse(values) else vector


def row_sums(values: DenseOrSparse, entries: Array) -> Array:
    """Each row's sum, in float64, of these in place of the block's stored values."""
    if not scipy.sparse.issparse(values):
        return entries.sum(axis=1, dtype=np.float64)
    sums, filled = np.zeros(values.shape[0]), np.flatnonzero(np.diff(values.indptr))
    sums[filled] = np.add.reduceat(entries, values.indptr[filled], dtype=np.float64)
    return sums


def finite_entries(values: DenseOrSparse) -> Array:
    """The entries with 0 for NaN and infinity, which are the estimator's to mask or refuse."""
    finite = np.isfinite(entries := entries_of(values))
    return entries if finite.all() else np.where(finite, entries, 0)
