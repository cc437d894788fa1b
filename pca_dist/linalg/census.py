"""Which samples and features hold values. Counted during the first pass, so masks are free."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, is_scratch, namespace, to_host


@dataclass(frozen=True)
class Presence:
    """Where one block has finite values."""

    rows: Array  # bool: the row has any
    columns: Array  # bool: the column has any
    finite: int
    infinite: int


def fill_gaps(values: Array) -> tuple[Array, Presence]:
    """The block with zeros for NaN and infinity, and a record of where values were."""
    height, width = values.shape
    rows, columns = np.ones(height, bool), np.ones(width, bool)
    sparse = scipy.sparse.issparse(values)
    stored = values.data if sparse else values
    xp = namespace(stored)
    finite: Array = xp.isfinite(stored) if xp.isdtype(stored.dtype, "real floating") else None
    if finite is None or xp.all(finite):
        return values, Presence(rows, columns, height * width, 0)
    gaps = ~finite
    count = height * width - int(xp.count_nonzero(gaps))
    infinite = int(xp.count_nonzero(xp.isinf(stored)))
    if sparse:
        values = values.copy()
        values.data[gaps] = 0
        lost = scipy.sparse.csr_array((gaps, values.indices, values.indptr), values.shape)
        rows, columns = lost.sum(axis=1) < width, lost.sum(axis=0) < height
    else:
        rows, columns = to_host(xp.any(finite, axis=1)), to_host(xp.any(finite, axis=0))
        values = values if is_scratch(values) else values.copy()
        values[gaps] = 0
    return values, Presence(rows, columns, count, infinite)


@dataclass(frozen=True)
class Census:
    """Presence, merged over blocks that span one side of the matrix and split the other."""

    spanned: Array  # bool, along the spanned side: has any value
    empty: Array  # positions along the split side that have none
    finite: int
    infinite: int

    def merge(self, other: "Census") -> "Census":
        return Census(
            self.spanned | other.spanned,
            np.concatenate([self.empty, other.empty]),
            self.finite + other.finite,
            self.infinite + other.infinite,
        )
