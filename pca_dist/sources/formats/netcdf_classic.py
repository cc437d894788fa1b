"""The length that a classic NetCDF file must have. Its library reads lost values as zeros."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from pca_dist.errors import StoreError

# By type code: byte, char, short, int, float, double, and the five integers that CDF-5 adds.
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(path: str) -> None:
    """Refuse a truncated file. The library must have opened it, so that its header is sound."""
    with open(path, "rb") as file:
        if file.read(3) != b"CDF":
            return
        needed = _Header(file, version=file.read(1)[0]).file_bytes()
    if (present := os.path.getsize(path)) < needed:
        raise StoreError(
            f"{path} is truncated: it has {present:,} bytes, and its variables need "
            f"{needed:,}. Copy or download it again."
        )


@dataclass(frozen=True)
class _Header:
    """Reads on from the signature, in the order of Unidata's format specification."""

    file: BinaryIO
    version: int  # 1, 2 (64-bit offsets) or 5 (64-bit counts too)

    def file_bytes(self) -> int:
        """Where the last value ends."""
        records, lengths, ends, slabs = self._count(), [], [0], []
        for _ in self._entries():
            lengths.append(self._count())
        self._skip_attributes()
        for _ in self._entries():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = _TYPE_BYTES[self._integer(4)] * math.prod(filter(None, shape))
            self._count()  # the stored size, which overflows for a large variable
            start = self._integer(4 if self.version == 1 else 8)
            if 0 in shape:  # the record dimension has no length of its own
                slabs.append((start, size))
            else:
                ends.append(start + size)
        # A record holds one slab of each such variable, padded unless there is only one.
        stride = sum(_padded(size) if len(slabs) > 1 else size for _, size in slabs)
        ends += [start + (records - 1) * stride + size for start, size in slabs if records]
        return max(ends)

    def _entries(self) -> Iterator[None]:
        """Steps over the name of each entry in a list, and leaves the rest to the caller."""
        self._integer(4)  # the kind of list
        for _ in range(self._count()):
            self._skip(self._count())
            yield

    def _skip_attributes(self) -> None:
        for _ in self._entries():
            self._skip(_TYPE_BYTES[self._integer(4)] * self._count())

    def _skip(self, size: int) -> None:
        self.file.seek(_padded(size), os.SEEK_CUR)

    def _count(self) -> int:
        return self._integer(8 if self.version == 5 else 4)

    def _integer(self, size: int) -> int:
        return int.from_bytes(self.file.read(size), "big")


def _padded(size: int) -> int:
    return size + -size % 4
