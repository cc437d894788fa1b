"""Read regions of an array that lies in a file as its plain bytes, local or at a URL."""

import math
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import open_binary, read_into, size_of
from pca_dist.sources.formats.arrays import plain_dims, widened
from pca_dist.sources.locations import is_remote
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field

# The most that is read at once into a buffer, and the gap between rows that is cheaper to read
# than to skip.
_BUFFER_BYTES, _GAP_BYTES = 2**23, 2**15


@dataclass(frozen=True)
class RawArray:
    """An array that starts at some byte of a file."""

    path: str
    start: int
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    order: str = "C"
    record_bytes: int | None = None  # from one row to the next, if other data lies between

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored if self.stored.isnative else self.stored.newbyteorder("=")

    @property
    def skips_cheaply(self) -> bool:
        """Whether it pays to read part of a row, and to skip the rest."""
        return not is_remote(self.path)

    def field(self, name: str | None) -> Field:
        """The array as a Field with plain dimensions."""
        outer = 0 if self.order == "C" else len(self.shape) - 1
        chunks = [None if self.skips_cheaply or a == outer else n for a, n in enumerate(self.shape)]
        return widened(self, name, plain_dims(self.shape), self, chunks)

    def check_length(self) -> None:
        """Refuse a file that ends before the array does."""
        needed = self.start + math.prod(self.shape) * self.stored.itemsize
        if (present := size_of(self.path)) < needed:
            raise truncated(self.path, present, needed)

    def __getitem__(self, region: Region) -> Array:
        if not self.shape:
            return replace(self, shape=(1,))[(slice(0, 1),)].reshape(())
        turn = 1 if self.order == "C" else -1
        shape, region = self.shape[::turn], region[::turn]
        strides = [math.prod(shape[a + 1 :]) * self.stored.itemsize for a in range(len(shape))]
        strides[0] = self.record_bytes or strides[0]
        out = np.empty([part.stop - part.start for part in region], self.stored)
        start = sum(int(part.start) * step for part, step in zip(region, strides, strict=True))
        if out.size:
            with open_binary(self.path) as file:
                self._fill(file, out, start, strides)
        return (out if turn == 1 else out.T).astype(self.dtype, copy=False)

    def _fill(self, file: BinaryIO, out: Array, start: int, strides: list[int]) -> None:
        """Read the bytes around the wanted values, after halving them until that wastes little."""
        span = (
            sum((n - 1) * step for n, step in zip(out.shape, strides, strict=True)) + out.itemsize
        )
        is_dense = span - out.nbytes <= _GAP_BYTES * len(out) or not self.skips_cheaply
        if span == out.nbytes:
            self._read(file, start, out.reshape(-1).view(np.uint8))
        elif span <= _BUFFER_BYTES and is_dense:
            self._read(file, start, buffer := np.empty(span, np.uint8))
            out[...] = np.ndarray(out.shape, out.dtype, buffer, strides=strides)
        elif len(out) == 1:
            self._fill(file, out[0], start, strides[1:])
        else:
            half = len(out) // 2
            self._fill(file, out[:half], start, strides)
            self._fill(file, out[half:], start + half * strides[0], strides)

    def _read(self, file: BinaryIO, start: int, out: Array) -> None:
        """Fill `out` with the array's bytes from `start` on."""
        read_into(file, self.start + start, out)


def truncated(path: str, present: int, needed: int) -> StoreError:
    return StoreError(
        f"{path} is truncated: it has {present:,} bytes, and its values need {needed:,}. Copy or "
        "download it again."
    )
