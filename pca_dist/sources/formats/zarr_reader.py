"""Read regions of a Zarr array chunk by chunk, knowing which chunks are absent."""

import math
import os
from typing import Any, cast

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, WrapperStore

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.chunk_grid import Overlap, overlaps
from pca_dist.sources.formats.zarr_chunks import NOT_IN_SHARD, PlainChunks, ShardIndex
from pca_dist.sources.formats.zarr_listing import grid_of, list_files
from pca_dist.sources.locations import retrying
from pca_dist.sources.readers import Region
from pca_dist.sources.requests import MOST_REQUESTS, concurrently
from pca_dist.sources.stamps import ABSENT, Stamps

_REMOTE_BYTES_IN_FLIGHT = 2**25


class StrictStore(WrapperStore[Store]):
    """Zarr takes a chunk that it cannot find for an empty one. Through this store, it fails."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._store.get(key, prototype, byte_range)
        if value is None and not key.endswith(("zarr.json", ".zarray", ".zattrs", ".zgroup")):
            raise StoreError(
                f"Chunk {key} of {self._store} is missing. Restore it or write it again."
            )
        return value


class ZarrReader:
    """Reads regions into fresh arrays. Building one lists the store, unless given its listing."""

    def __init__(self, array: zarr.Array[Any], listing: Stamps | None = None) -> None:
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.fill = array.fill_value if array.fill_value is not None else 0
        self._store, self._path, self._metadata = array.store, array.path, array.metadata
        self._remote = not isinstance(array.store, LocalStore)
        self._file_shape = array.shards or array.chunks
        strict = StorePath(StrictStore(array.store), array.path)
        self._array: Any = zarr.Array(zarr.AsyncArray(cast(Any, array.metadata), strict))
        self._plain = PlainChunks.of(array) if type(array.store) is LocalStore else None
        self._stored = (listing or list_files(array)).values != ABSENT
        index = ShardIndex.of(array)
        self.absent = ~self._stored if index is None else self._absent_in_shards(index)

    def __getitem__(self, region: Region) -> Array:
        out = np.empty([part.stop - part.start for part in region], self.dtype)
        files = overlaps(region, self._file_shape)
        file_bytes = math.prod(self._file_shape) * self.dtype.itemsize
        requests = min(MOST_REQUESTS, _REMOTE_BYTES_IN_FLIGHT // file_bytes, len(files))
        if self._remote and requests > 1:
            concurrently(lambda file: self._copy(file, out), files, requests)
        else:
            for file in files:
                self._copy(file, out)
        return out

    def _key(self, index: tuple[int, ...]) -> str:
        return f"{self._path}/{self._metadata.encode_chunk_key(index)}".lstrip("/")

    def _copy(self, file: Overlap, out: Array) -> None:
        """Copy one file's part of a region into `out`."""
        target, key = out[file.in_region], self._key(file.place)

        def read() -> None:
            if self._plain is not None:
                path = os.path.join(cast(LocalStore, self._store).root, key)
                if self._plain.copy(path, file.in_chunk, target):
                    return
            target[...] = self._array[file.in_array]

        if self._stored[file.place]:
            retrying(f"read chunk {key} of {self._store}", read, self._remote)
        else:
            target[...] = self.fill

    def _absent_in_shards(self, index: ShardIndex) -> Array:
        size = index.nbytes
        request = SuffixByteRequest(size) if index.is_at_end else RangeByteRequest(0, size)
        absent = np.ones(np.multiply(self._stored.shape, index.shape), bool)

        def note(shard: tuple[int, ...]) -> None:
            reply = sync(self._store.get(self._key(shard), default_buffer_prototype(), request))
            place = tuple(
                slice(i * n, (i + 1) * n) for i, n in zip(shard, index.shape, strict=True)
            )
            absent[place] = index.extents(reply.to_bytes())[..., 0] == NOT_IN_SHARD  # type: ignore[union-attr]

        def read(shard: tuple[int, ...]) -> None:
            action = f"read the index of shard {self._key(shard)} of {self._store}"
            retrying(action, lambda: note(shard), self._remote)

        concurrently(read, map(tuple, np.argwhere(self._stored).tolist()))
        return absent[tuple(map(slice, grid_of(self.shape, self.chunks)))]
