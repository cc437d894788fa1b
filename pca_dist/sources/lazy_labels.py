"""Labels that are read only if they are used."""

from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Reader


def lazy_values(reader: Reader, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Data for an xarray variable, which stays in its file until it is asked for."""
    return indexing.LazilyIndexedArray(_Stored(reader, shape, dtype))


class _Stored(BackendArray):
    def __init__(self, reader: Reader, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.reader, self.shape, self.dtype = reader, shape, dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> Array:
        """Read the box around what is asked for, since a reader takes only plain slices."""
        parts = [at if isinstance(at, slice) else slice(at, at + 1) for at in key]
        ranges = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        box = self.reader[tuple(slice(r.start, max(r.start, r.stop)) for r in ranges)]
        steps = (slice(None, None, at.step) if isinstance(at, slice) else 0 for at in key)
        return np.asarray(box[*steps], self.dtype)
