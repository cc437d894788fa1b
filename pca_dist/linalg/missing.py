"""Which samples and features hold values. Counted during the first pass, so masks are free."""

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, is_scratch, namespace, to_host


def find_gaps(values: DenseOrSparse) -> tuple[Array | None, Array, Array, int]:
    """Where a block has NaN or infinity, as a mask of its stored values, or None if nowhere. Then
    the rows and the columns that have any finite value, and the count of infinite ones."""
    height, width = values.shape
    sparse = scipy.sparse.issparse(values)
    stored = values.data if sparse else values
    xp = namespace(stored)
    finite = xp.isfinite(stored) if xp.isdtype(stored.dtype, "real floating") else None
    if finite is None or xp.all(finite):
        return None, np.ones(height, bool), np.ones(width, bool), 0
    gaps, infinite = ~finite, int(xp.count_nonzero(xp.isinf(stored)))
    if not sparse:
        return gaps, to_host(xp.any(finite, axis=1)), to_host(xp.any(finite, axis=0)), infinite
    lost = scipy.sparse.csr_array((gaps, values.indices, values.indptr), values.shape)
    return gaps, lost.sum(axis=1) < width, lost.sum(axis=0) < height, infinite


def with_zeros(values: DenseOrSparse, gaps: Array | None) -> DenseOrSparse:
    """The block with zeros in its gaps. It is overwritten if it is scratch memory."""
    if gaps is None:
        return values
    sparse = scipy.sparse.issparse(values)
    values = values.copy() if sparse or not is_scratch(values) else values
    (values.data if sparse else values)[gaps] = 0
    return values
