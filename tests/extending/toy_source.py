"""A file of raw float64 rows, after a header: b"TOYROWS:" and the number of columns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field, Source

_HEADER_BYTES = 16


@dataclass(frozen=True)
class _Reader:
    path: str
    shape: tuple[int, int]

    def __getitem__(self, region: Region) -> Array:
        return np.array(np.memmap(self.path, np.float64, "r", _HEADER_BYTES, self.shape)[region])


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if signature != b"TOYROWS:":
        return None
    columns = int(np.fromfile(path, np.int64, 2)[1])
    shape = (os.path.getsize(path) - _HEADER_BYTES) // (8 * columns), columns
    dims, reader = ("sample", "feature"), _Reader(path, shape)
    return Source((Field(None, dims, shape, np.dtype(np.float64), (None, None), reader),))
