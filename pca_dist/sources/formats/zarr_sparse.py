"""The three arrays of a sparse matrix in Zarr, any of which may lack chunks."""

from typing import Any

import numpy as np
import zarr

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.zarr_listing import list_files, shows_rewrites
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.sources.lost import LostChunkGuard
from pca_dist.sources.readers import Reader
from pca_dist.sources.source import regular_edges
from pca_dist.sources.stamps import Stamps, stamp_of


class SparseVectors:
    """Opens the `data`, `indices` and `indptr` arrays of the matrices below one group.

    An absent chunk of `data` is judged by the stored entries, as in a dense array. One of the
    other two is lost if the matrix would not be well formed with the fill value there.
    """

    def __init__(self, root: zarr.Group) -> None:
        self._root = root
        self._stamps: list[Stamps] = []

    @property
    def stamp(self) -> int | None:
        """One stamp for all the arrays that were opened, if the store can tell."""
        if not self._stamps or not all(map(shows_rewrites, self._stamps)):
            return None
        return stamp_of(0, b"".join(stamps.values.tobytes() for stamps in self._stamps))

    def vector(self, array: zarr.Array[Any]) -> Reader:
        """A reader of one of the arrays."""
        listing = list_files(array)
        self._stamps.append(listing)
        reader = ZarrReader(array, listing)
        if not reader.absent.any():
            return reader
        edges = regular_edges(array.shape[0], array.chunks[0])
        if array.basename == "data":
            subject = str(array.store_path)
            return LostChunkGuard(reader, (edges,), reader.absent, reader.fill, subject)
        folder = array.path.removeprefix(self._root.path).strip("/").rpartition("/")[0]
        matrix: Any = self._root[folder] if folder else self._root
        pointers = matrix["indptr"][:].astype(np.int64)
        could_be_fill = _pointers_fit if array.basename == "indptr" else _indices_fit
        for chunk in np.flatnonzero(reader.absent):
            if not could_be_fill(pointers, edges[chunk], edges[chunk + 1], matrix["indices"]):
                raise StoreError(
                    f"Chunk {chunk} of {array.store_path} is lost: the store lacks it, and the "
                    "matrix is not whole without it. Finish writing the store, or write it again."
                )
        return reader


def _pointers_fit(pointers: Array, start: int, stop: int, indices: zarr.Array[Any]) -> bool:
    """Whether the lines of this chunk of pointers can really be empty."""
    around = pointers[max(start - 1, 0) : stop + 1]
    if pointers[0] or (np.diff(around) < 0).any():
        return False
    if stop == len(pointers):
        return bool(pointers[-1] == indices.shape[0])
    # If they were not, their entries would now belong to the next line, where indices would repeat.
    line = np.asarray(indices[pointers[stop - 1] : pointers[stop]])
    return len(np.unique(line)) == len(line)


def _indices_fit(pointers: Array, start: int, stop: int, indices: zarr.Array[Any]) -> bool:
    """Whether this chunk is a lone entry, or the whole matrix, with one entry to a line.

    Indices do not repeat in a line. Any longer run of one index is likelier to be a loss.
    """
    is_short = stop - start in (1, indices.shape[0])
    return is_short and bool(np.isin(np.arange(start, stop), pointers).all())
