"""Decompress the chunks of a local Zarr array straight into place.

That is several times as fast as going through Zarr's event loop and its intermediate buffers.
Whatever is unusual is left to Zarr, which also words the errors.
"""

import math
import os
import struct
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import google_crc32c
import imagecodecs
import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ShardingCodec, ZstdCodec

from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import read_into
from pca_dist.sources.formats.chunk_grid import decoded_into, overlaps
from pca_dist.sources.formats.zarr_listing import grid_of
from pca_dist.sources.readers import Region

NOT_IN_SHARD = 2**64 - 1
_CANARY = np.frombuffer(b"\xa5pca\x5a\xff\x01\x7f", np.uint8)


@dataclass(frozen=True)
class ShardIndex:
    """The table in a shard: an offset and a length for each chunk, then maybe a checksum."""

    shape: tuple[int, ...]  # in chunks
    has_checksum: bool
    is_at_end: bool

    @classmethod
    def of(cls, array: zarr.Array[Any]) -> "ShardIndex | None":
        if array.shards is None:
            return None
        codec: Any = next(c for c in array.metadata.codecs if isinstance(c, ShardingCodec))  # type: ignore[union-attr]
        is_at_end = codec.to_dict()["configuration"]["index_location"] == "end"
        return cls(grid_of(array.shards, array.chunks), len(codec.index_codecs) > 1, is_at_end)

    @property
    def nbytes(self) -> int:
        return 16 * math.prod(self.shape) + 4 * self.has_checksum

    def extents(self, stored: bytes) -> Array:
        """(*shape, 2): the first byte and the size of each chunk."""
        table, checksum = (stored[:-4], stored[-4:]) if self.has_checksum else (stored, None)
        if checksum and google_crc32c.value(table) != int.from_bytes(checksum, "little"):
            raise ValueError("it is truncated or damaged")
        return np.frombuffer(table, "<u8").reshape(*self.shape, 2)

    def read(self, file: BinaryIO) -> Array:
        if self.is_at_end:
            file.seek(max(0, file.seek(0, os.SEEK_END) - self.nbytes))
        return self.extents(file.read(self.nbytes))


@dataclass(frozen=True)
class PlainChunks:
    """Chunks that are nothing more than their values in C order, or those compressed."""

    codec: Any  # with `decode(encoded, out)`, or None
    chunks: tuple[int, ...]
    index: ShardIndex | None

    @classmethod
    def of(cls, array: zarr.Array[Any]) -> "PlainChunks | None":
        if array.filters or len(array.compressors) > 1:
            return None
        if array.metadata.zarr_format == 2:
            is_plain = array.order == "C"
        else:
            is_little = array.serializer in (BytesCodec(endian="little"), BytesCodec(endian=None))
            is_plain = is_little and array.dtype.isnative
        compressor = array.compressors[0] if array.compressors else None
        if not is_plain or (compressor is not None and type(compressor) not in _DECODERS):
            return None
        codec = None if compressor is None else _DECODERS[type(compressor)]()
        return cls(codec, array.chunks, ShardIndex.of(array))

    def copy(self, path: str, within: Region, target: Array) -> bool:
        """Fill `target` with a part of the chunk or the shard in a file. Says whether it could."""
        with open(path, "rb") as file:
            if self.index is None:
                extents = np.zeros((*[1] * len(self.chunks), 2), np.uint64)
                extents[..., 1] = os.fstat(file.fileno()).st_size
            else:
                extents = self.index.read(file)
            for part in overlaps(within, self.chunks):
                decode = partial(self._decode, file, *extents[part.place].tolist())
                if not decoded_into(target[part.in_region], self.chunks, part.in_chunk, decode):
                    return False
        return True

    def _decode(self, file: BinaryIO, start: int, size: int, out: Array) -> bool:
        if start == NOT_IN_SHARD:
            return False
        if self.codec is None:
            if size != len(out):
                raise ValueError("it is truncated or damaged")
            read_into(file, start, out)
            return True
        read_into(file, start, encoded := np.empty(size, np.uint8))
        # Codecs accept a buffer that is too long, so check that they reach its end.
        tail = out[-len(_CANARY) :]
        tail[:] = _CANARY[: len(tail)]
        self.codec.decode(encoded, out)
        return not np.array_equal(tail, _CANARY[: len(tail)])


class _Blosc:
    def decode(self, encoded: Array, out: Array) -> None:
        # Blosc believes its header, and would read on past the end of a truncated file.
        stated = struct.unpack_from("<I4xI", encoded.data, 4) if len(encoded) >= 16 else None
        if stated != (len(out), len(encoded)):
            raise ValueError("it is truncated or damaged")
        numcodecs.Blosc().decode(encoded, out)


@dataclass(frozen=True)
class _Libdeflate:
    """Inflates about three times as fast as zlib."""

    function: str

    def decode(self, encoded: Array, out: Array) -> None:
        getattr(imagecodecs, self.function)(encoded, out=out)


# By the compressor's type in either Zarr format. Others may ignore the buffer that they are given,
# or want one of a certain type.
_DECODERS: dict[type, Any] = {
    **dict.fromkeys((BloscCodec, numcodecs.Blosc), _Blosc),
    **dict.fromkeys((ZstdCodec, numcodecs.Zstd), numcodecs.Zstd),
    **dict.fromkeys((GzipCodec, numcodecs.GZip), partial(_Libdeflate, "gzip_decode")),
    numcodecs.Zlib: partial(_Libdeflate, "deflate_decode"),
    numcodecs.LZ4: numcodecs.LZ4,
    numcodecs.BZ2: numcodecs.BZ2,
}
