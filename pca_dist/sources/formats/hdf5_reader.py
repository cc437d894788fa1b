"""Read the arrays of HDF5 files, which NetCDF-4, .h5ad and 10x files are, on every core.

The HDF5 library decodes under one lock. So it is only asked where the chunks lie, and they are
read and decoded here. All that is unusual is left to it: other filters, and absent or damaged
chunks.
"""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import imagecodecs
import numpy as np

from pca_dist.errors import require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import METADATA_BYTES, open_binary, read_into
from pca_dist.sources.formats.chunk_grid import decoded_into, overlaps
from pca_dist.sources.formats.raw import RawArray
from pca_dist.sources.locations import is_remote
from pca_dist.sources.readers import Reader, Region

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
_PIPELINES = ((), (_DEFLATE,), (_SHUFFLE,), (_SHUFFLE, _DEFLATE))
# Below this, Python's work for each chunk outweighs the decoding.
_LEAST_CHUNK_BYTES = 2**12
# Chunks that lie this close together are fetched in one read, of at most so much.
_GAP_BYTES, _READ_BYTES = 2**15, 2**22


def _h5py() -> ModuleType:
    return require("h5py", "h5ad,netcdf", "Reading HDF5 files")


@contextmanager
def hdf5_file(path: str) -> Iterator[Any]:
    """Open a file with h5py, local or at a URL."""
    with ExitStack() as stack:
        file = stack.enter_context(open_binary(path, METADATA_BYTES)) if is_remote(path) else path
        yield stack.enter_context(_h5py().File(file, "r"))


@dataclass(frozen=True)
class LibraryReader:
    """Reads with h5py. Opens the file for each read, since a handle cannot travel to a worker."""

    path: str
    key: str

    def __getitem__(self, region: Region) -> Array:
        with hdf5_file(self.path) as file:
            return file[self.key][region]


def reader_of(dataset: Any, path: str, library: Reader | None = None) -> Reader:
    """The quickest reader of an h5py dataset in the file at `path`. `library` reads what that
    cannot, and is by default h5py."""
    if not is_remote(path):  # a link may have led to another file
        path = os.path.abspath(dataset.file.filename)
    library, layout = library or LibraryReader(path, dataset.name), dataset.id.get_create_plist()
    is_plain = (
        dataset.dtype.kind in "iuf"
        and dataset.id.get_type() == _h5py().h5t.py_create(dataset.dtype)
        and dataset.ndim
        and dataset.size
        and not dataset.file.userblock_size
    )
    if is_plain and (start := dataset.id.get_offset()):
        return RawArray(path, start, dataset.shape, dataset.dtype)
    filters = tuple(layout.get_filter(number)[0] for number in range(layout.get_nfilters()))
    if not (is_plain and dataset.chunks and filters in _PIPELINES):
        return library
    is_tiny = math.prod(dataset.chunks) * dataset.dtype.itemsize < _LEAST_CHUNK_BYTES
    if is_tiny and not is_remote(path):
        return library
    return ChunkReader(path, dataset.dtype, dataset.chunks, filters, _extents(dataset), library)


def _extents(dataset: Any) -> Array:
    """Each chunk's first byte and size. The size is 0 if it is absent or skips a filter."""
    stored: list[Any] = []
    dataset.id.chunk_iter(stored.append)
    counts = -(-np.array(dataset.shape) // dataset.chunks)
    extents = np.zeros((*counts, 2), np.int64)
    if stored:
        places = np.array([chunk.chunk_offset for chunk in stored]) // dataset.chunks
        extents[*places.T] = [(c.byte_offset, 0 if c.filter_mask else c.size) for c in stored]
    return extents


@dataclass(frozen=True)
class ChunkReader:
    """Decodes chunks without the library's lock, and for the most part without Python's."""

    path: str
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    filters: tuple[int, ...]
    extents: Array
    library: Reader

    def __getitem__(self, region: Region) -> Array:
        parts = overlaps(region, self.chunks)
        extents = np.array([self.extents[part.place] for part in parts], np.int64).reshape(-1, 2)
        if not extents[:, 1].all():
            return self.library[region]
        out = np.empty([part.stop - part.start for part in region], self.dtype)
        for number, encoded in self._fetched(extents) if parts else ():
            part, decode = parts[number], partial(self._decode, encoded)
            if not decoded_into(out[part.in_region], self.chunks, part.in_chunk, decode):
                return self.library[region]  # which raises its own error
        return out.astype(self.dtype.newbyteorder("="), copy=False)

    def _fetched(self, extents: Array) -> Iterator[tuple[int, Array]]:
        """The number and the stored bytes of each of these chunks, in the order of the file."""
        order = np.argsort(extents[:, 0])
        starts, stops = extents[order, 0], extents[order].sum(axis=1)
        apart = (starts[1:] - stops[:-1] > _GAP_BYTES) | (np.diff(starts // _READ_BYTES) > 0)
        with open_binary(self.path) as file:
            for run in np.split(np.arange(len(order)), np.flatnonzero(apart) + 1):
                first = int(starts[run[0]])
                read_into(file, first, buffer := np.empty(stops[run[-1]] - first, np.uint8))
                for at in run:
                    yield order[at], buffer[starts[at] - first : stops[at] - first]

    def _decode(self, encoded: Array, out: Array) -> bool:
        """Fill `out` with a chunk's bytes. Says whether the chunk is sound."""
        is_shuffled, decoded = _SHUFFLE in self.filters, encoded
        if _DEFLATE in self.filters:
            try:
                buffer = np.empty_like(out) if is_shuffled else out
                decoded = imagecodecs.deflate_decode(encoded, out=buffer)
            except RuntimeError:
                return False
        if len(decoded) != len(out):
            return False
        if is_shuffled:
            # Shuffling stores every value's first byte, then every second byte, and so on.
            for place, plane in enumerate(decoded.reshape(self.dtype.itemsize, -1)):
                out[place :: self.dtype.itemsize] = plane
        elif _DEFLATE not in self.filters:
            out[:] = decoded
        return True
