"""A reader for CSR and CSC matrices whose three arrays are in memory or in a store."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.lost import LostChunkGuard, Suspects
from pca_dist.sources.readers import Reader, Region, join
from pca_dist.sources.source import Field

_ENTRIES_PER_READ = 2**22


@dataclass(frozen=True)
class Compressed:
    """A sparse matrix, compressed by rows or by columns."""

    data: Reader
    indices: Reader
    pointers: Array
    shape: tuple[int, int]
    by_rows: bool

    def field(self, name: str | None, dims: tuple[str, ...], dtype: np.dtype[Any]) -> Field:
        # A cut along the other axis has to scan every entry, as if that axis were one chunk.
        edges = (None, np.array([0, self.shape[1]])), (np.array([0, self.shape[0]]), None)
        density = int(self.pointers[-1]) / max(1, self.shape[0] * self.shape[1])
        field = Field(name, dims, self.shape, dtype, edges[not self.by_rows], self, {}, density)
        if isinstance(self.data, LostChunkGuard):  # its one axis is neither of the matrix's
            return replace(field, suspects=Suspects.of(self.data).arranged((None, None)))
        return field

    def __getitem__(self, region: Region) -> scipy.sparse.csr_array:
        major, minor = region if self.by_rows else region[::-1]
        length = self.shape[self.by_rows]
        start, parts = major.start, []
        while start < major.stop:
            stop = major.stop
            if minor.stop - minor.start < length:
                limit = int(self.pointers[start]) + _ENTRIES_PER_READ
                stop = min(stop, max(start + 1, int(np.searchsorted(self.pointers, limit))))
            part = self._lines(start, stop, length)
            parts.append(part if minor.stop - minor.start == length else part[:, minor])
            start = stop
        matrix: scipy.sparse.csr_array = join(parts, axis=0)
        return matrix if self.by_rows else matrix.T.tocsr()

    def _lines(self, start: int, stop: int, length: int) -> scipy.sparse.csr_array:
        pointers = self.pointers[start : stop + 1]
        if (pointers[1:] < pointers[:-1]).any():
            raise StoreError("The sparse matrix has pointers that go backwards. Write it again.")
        entries = (slice(int(pointers[0]), int(pointers[-1])),)
        data, indices = self.data[entries], self.indices[entries]
        # SciPy's kernels trust the indices, and would read or write outside their buffers.
        if len(indices) and not 0 <= indices.min() <= indices.max() < length:
            raise StoreError("The sparse matrix has indices outside its shape. Write it again.")
        pointers = (pointers - pointers[0]).astype(np.result_type(indices.dtype, np.int32))
        return scipy.sparse.csr_array((as_float(data), indices, pointers), (stop - start, length))


def as_float(entries: Array) -> Array:
    """Cast to the narrowest dtype that holds them exactly and that SciPy's kernels take."""
    return entries.astype(np.result_type(entries.dtype, np.float32), copy=False)
