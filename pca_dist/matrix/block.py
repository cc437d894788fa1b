"""Block: the part of a matrix that a kernel is given."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import (
    Array,
    DenseOrSparse,
    Positions,
    numbers,
    read_only,
    rows_of,
    slabs,
)
from pca_dist.linalg.scaling import at_rows


@dataclass(frozen=True)
class Block:
    """Some samples by some features. Dense values may be overwritten unless they are read-only."""

    values: DenseOrSparse  # (rows, columns): CSR if sparse, and in the source's dtype
    rows: Positions  # which samples
    columns: Positions  # which features
    per_sample: dict[str, Array]  # the matrix's vectors, for these rows

    @property
    def groups(self) -> Array:
        """The group of each sample in a fit. Each group has a mean of its own."""
        return self.per_sample.get("group", np.zeros(self.values.shape[0], np.int8))

    def part(self, rows: Positions) -> "Block":
        """Some of the rows, dense and read-only, since the block may be kept for another pass."""
        values = read_only(rows_of(self.values, rows))
        if isinstance(self.rows, slice):
            samples = self.rows.start + numbers(rows)
        else:
            samples = self.rows[rows]
        return Block(values, samples, self.columns, at_rows(self.per_sample, rows))

    def slabs(self, length: int) -> Iterator["Block"]:
        """The block in parts of so many rows, which can stay in the processor's cache."""
        return map(self.part, slabs(self.values.shape[0], length))

    def __sizeof__(self) -> int:
        """Dask's workers weigh what they hold with this."""
        sparse = scipy.sparse.issparse(self.values)
        return int(2 * self.values.data.nbytes if sparse else self.values.nbytes)


def rows_in_block(rows: Positions, samples: Array) -> Array:
    """Which of a block's rows are among these ascending samples, counted within the block."""
    if isinstance(rows, slice):
        first, stop = np.searchsorted(samples, [rows.start, rows.stop])
        return samples[first:stop] - int(rows.start)
    return np.flatnonzero(np.isin(rows, samples))
