"""Read regions of a Zarr array chunk by chunk, knowing which chunks are absent."""

import itertools
import math
import os
import struct
from typing import Any, cast

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, WrapperStore

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.zarr_listing import grid_of, list_files
from pca_dist.sources.locations import retrying
from pca_dist.sources.readers import Region
from pca_dist.sources.requests import MOST_REQUESTS, concurrently
from pca_dist.sources.stamps import ABSENT, Stamps

_REMOTE_BYTES_IN_FLIGHT = 2**25
_NOT_IN_SHARD = 2**64 - 1
_CANARY = np.frombuffer(b"\xa5pca\x5a\xff\x01\x7f", np.uint8)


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
        self._codec = _plain_codec(array) if type(array.store) is LocalStore else None
        self._stored = (listing or list_files(array)).values != ABSENT
        self.absent = ~self._stored if array.shards is None else self._absent_in_shards()

    def __getitem__(self, region: Region) -> Array:
        out = np.empty([part.stop - part.start for part in region], self.dtype)
        spans = [
            range(part.start // size, -(-part.stop // size))
            for part, size in zip(region, self._file_shape, strict=True)
        ]
        files = list(itertools.product(*spans)) if out.size else []
        file_bytes = math.prod(self._file_shape) * self.dtype.itemsize
        requests = min(MOST_REQUESTS, _REMOTE_BYTES_IN_FLIGHT // file_bytes, len(files))
        if self._remote and requests > 1:
            concurrently(lambda index: self._copy(index, region, out), files, requests)
        else:
            for index in files:
                self._copy(index, region, out)
        return out

    def _key(self, index: tuple[int, ...]) -> str:
        return f"{self._path}/{self._metadata.encode_chunk_key(index)}".lstrip("/")

    def _copy(self, index: tuple[int, ...], region: Region, out: Array) -> None:
        """Copy one file's part of the region into `out`."""
        starts = [position * size for position, size in zip(index, self._file_shape, strict=True)]
        shared = [
            slice(max(part.start, start), min(part.stop, start + size))
            for part, start, size in zip(region, starts, self._file_shape, strict=True)
        ]
        target = out[_relative(shared, [part.start for part in region])]

        def read() -> None:
            if self._codec is None or not self._decode(index, _relative(shared, starts), target):
                target[...] = self._array[tuple(shared)]

        if self._stored[index]:
            retrying(f"read chunk {self._key(index)} of {self._store}", read, self._remote)
        else:
            target[...] = self.fill

    def _decode(self, index: tuple[int, ...], within: Region, target: Array) -> bool:
        """Decompress a local chunk straight into place. That is several times as fast as going
        through Zarr's event loop and its intermediate buffers. Returns whether it was done."""
        root = cast(LocalStore, self._store).root
        encoded = np.fromfile(os.path.join(root, self._key(index)), np.uint8)
        whole = target.shape == self.chunks and target.flags.c_contiguous
        chunk = target if whole else np.empty(self.chunks, self.dtype)
        # Blosc believes its header, and would read on past the end of a truncated file.
        if isinstance(self._codec, numcodecs.Blosc):
            stated = struct.unpack_from("<I4xI", encoded.data, 4) if len(encoded) >= 16 else None
            if stated != (chunk.nbytes, len(encoded)):
                raise ValueError("it is truncated or damaged")
        # Codecs accept a buffer that is too long, so check that they reach its end.
        flat = chunk.reshape(-1).view(np.uint8)
        tail = flat[-len(_CANARY) :]
        tail[:] = _CANARY[: len(tail)]
        self._codec.decode(encoded, flat)  # type: ignore[union-attr]
        if np.array_equal(tail, _CANARY[: len(tail)]):
            return False
        if not whole:
            target[...] = chunk[within]
        return True

    def _absent_in_shards(self) -> Array:
        """Read each shard's index: an offset and a length per chunk, then maybe a checksum."""
        codec = next(c for c in self._metadata.codecs if isinstance(c, ShardingCodec))  # type: ignore[union-attr]
        per_shard = grid_of(self._file_shape, self.chunks)
        entries = 2 * math.prod(per_shard)
        size = 8 * entries + 4 * (len(codec.index_codecs) - 1)
        at_end = codec.to_dict()["configuration"]["index_location"] == "end"  # type: ignore[call-overload,index]
        request = SuffixByteRequest(size) if at_end else RangeByteRequest(0, size)
        absent = np.ones(np.multiply(self._stored.shape, per_shard), bool)

        def note(index: tuple[int, ...]) -> None:
            reply = sync(self._store.get(self._key(index), default_buffer_prototype(), request))
            table = np.frombuffer(reply.to_bytes(), "<u8", entries)  # type: ignore[union-attr]
            place = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, per_shard, strict=True))
            absent[place] = table[::2].reshape(per_shard) == _NOT_IN_SHARD

        def read(index: tuple[int, ...]) -> None:
            action = f"read the index of shard {self._key(index)} of {self._store}"
            retrying(action, lambda: note(index), self._remote)

        concurrently(read, map(tuple, np.argwhere(self._stored).tolist()))
        return absent[tuple(map(slice, grid_of(self.shape, self.chunks)))]


def _relative(region: list[slice], starts: list[int]) -> Region:
    return tuple(slice(p.start - at, p.stop - at) for p, at in zip(region, starts, strict=True))


class _Uncompressed:
    def decode(self, encoded: Array, out: Array) -> None:
        if len(encoded) != len(out):
            raise ValueError("it is truncated or damaged")
        out[:] = encoded


# Other codecs may ignore the buffer that they are given, or want one of a certain type.
_DECODE_IN_PLACE = (
    _Uncompressed,
    numcodecs.Blosc,
    numcodecs.Zstd,
    numcodecs.LZ4,
    numcodecs.Zlib,
    numcodecs.GZip,
    numcodecs.BZ2,
)


def _plain_codec(array: zarr.Array[Any]) -> Any:
    """The codec, if a chunk is nothing more than its values in C order, or those compressed."""
    if array.shards or array.filters or len(array.compressors) > 1:
        return None
    compressor = array.compressors[0] if array.compressors else _Uncompressed()
    if array.metadata.zarr_format == 2:
        is_plain = array.order == "C" and type(compressor) in _DECODE_IN_PLACE
        return compressor if is_plain else None
    if array.serializer not in (BytesCodec(endian="little"), BytesCodec(endian=None)):
        return None
    known = {ZstdCodec: numcodecs.Zstd, BloscCodec: numcodecs.Blosc, _Uncompressed: _Uncompressed}
    return known[type(compressor)]() if type(compressor) in known and array.dtype.isnative else None
