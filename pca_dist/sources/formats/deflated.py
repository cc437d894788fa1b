"""Read regions of an array that is one compressed stream, as in `numpy.savez_compressed`."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import METADATA_BYTES
from pca_dist.sources.formats.raw import RawArray

# A piece inflates at most a thousandfold. A bookmark takes 40 kB, so 0.5% of what it saves.
_PIECE_BYTES, _BOOKMARK_BYTES = 2**14, 2**23


class _Bookmark(NamedTuple):
    """The state of the decoder at one place in the stream."""

    read: int
    checksum: int
    decoder: Any


@lru_cache(maxsize=256)
def _bookmarks(path: str, stamp: int, start: int) -> dict[int, _Bookmark]:
    """The places that this process has passed in a stream, by the bytes decoded until there."""
    return {0: _Bookmark(start, 0, zlib.decompressobj(-zlib.MAX_WBITS))}


@dataclass(frozen=True, kw_only=True)
class DeflatedArray(RawArray):
    """Such a stream can only be decoded from its start, so a read goes on from a bookmark that
    an earlier one left. `start` counts decoded bytes."""

    stream_start: int
    checksum: int
    stamp: int

    @property
    def skips_cheaply(self) -> bool:
        return False

    def _read(self, file: BinaryIO, start: int, out: Array) -> None:
        start, stop = self.start + start, self.start + start + len(out)
        bookmarks = _bookmarks(self.path, self.stamp, self.stream_start)
        decoded = marked = max(place for place in list(bookmarks) if place <= start)
        read, checksum, decoder = bookmarks[marked]
        decoder, ahead = decoder.copy(), memoryview(b"")
        file.seek(read)
        while decoded < stop:
            ahead = ahead or memoryview(file.read(METADATA_BYTES))
            if decoder.eof or not ahead:
                raise ValueError("a compressed array in it is truncated")
            piece, ahead = ahead[:_PIECE_BYTES], ahead[_PIECE_BYTES:]
            values = np.frombuffer(decoder.decompress(piece), np.uint8)
            wanted = values[max(start - decoded, 0) : stop - decoded]
            out[max(decoded - start, 0) :][: len(wanted)] = wanted
            read, decoded = read + len(piece), decoded + len(values)
            checksum = zlib.crc32(values.data, checksum)
            if decoder.eof and checksum != self.checksum:
                raise ValueError("a compressed array in it is damaged")
            if decoded - marked >= _BOOKMARK_BYTES:
                bookmarks[marked := decoded] = _Bookmark(read, checksum, decoder.copy())
