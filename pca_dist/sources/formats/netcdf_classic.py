"""Where the variables of a classic NetCDF file lie. Its library reads no URL, works under a lock,
and takes the values that a truncated file has lost for zeros."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from pca_dist.sources.file_access import METADATA_BYTES, open_binary, size_of
from pca_dist.sources.formats.raw import RawArray, truncated

# By type code: byte, char, short, int, float, double, and the five integers that CDF-5 adds.
_TYPES = "i1 S1 i2 i4 f4 f8 u1 u2 u4 i8 u8"
_DTYPES = {code: np.dtype(f">{name}") for code, name in enumerate(_TYPES.split(), start=1)}


def read_header(path: str) -> tuple[bytes, dict[str, RawArray]]:
    """The header's own bytes, and the variables by name. Refuses a truncated file."""
    with open_binary(path, METADATA_BYTES) as file:
        arrays, needed = _Header(path, file, version=file.read(4)[3]).variables()
        length = file.tell()
        file.seek(0)
        header = file.read(length)
    if (present := size_of(path)) < needed:
        raise truncated(path, present, needed)
    return header, arrays


@dataclass(frozen=True)
class _Header:
    """Reads on from the signature, in the order of Unidata's format specification."""

    path: str
    file: BinaryIO
    version: int  # 1, 2 (64-bit offsets) or 5 (64-bit counts too)

    def variables(self) -> tuple[dict[str, RawArray], int]:
        """The variables, and where the last value ends."""
        records, arrays, ends, slabs = self._count(), {}, [0], {}
        lengths = [self._count() for _ in self._entries()]
        self._skip_attributes()
        for name in self._entries():
            shape = tuple(lengths[self._count()] for _ in range(self._count()))
            self._skip_attributes()
            dtype = _DTYPES[self._integer(4)]
            size = dtype.itemsize * math.prod(filter(None, shape))
            self._count()  # the stored size, which overflows for a large variable
            start = self._integer(4 if self.version == 1 else 8)
            arrays[name] = RawArray(self.path, start, tuple(n or records for n in shape), dtype)
            if 0 in shape:  # the record dimension has no length of its own
                slabs[name] = size
            else:
                ends.append(start + size)
        # A record holds one slab of each such variable, padded unless there is only one.
        stride = sum(_padded(size) if len(slabs) > 1 else size for size in slabs.values())
        for name, size in slabs.items():
            arrays[name] = replace(arrays[name], record_bytes=stride)
            ends.append(records and arrays[name].start + (records - 1) * stride + size)
        return arrays, max(ends)

    def _entries(self) -> Iterator[str]:
        """Reads the name of each entry in a list, and leaves the rest to the caller."""
        self._integer(4)  # the kind of list
        for _ in range(self._count()):
            length = self._count()
            yield self.file.read(_padded(length))[:length].decode()

    def _skip_attributes(self) -> None:
        for _ in self._entries():
            size = _DTYPES[self._integer(4)].itemsize * self._count()
            self.file.seek(_padded(size), os.SEEK_CUR)

    def _count(self) -> int:
        return self._integer(8 if self.version == 5 else 4)

    def _integer(self, size: int) -> int:
        if len(encoded := self.file.read(size)) < size:
            raise ValueError("it is truncated within its header")
        return int.from_bytes(encoded, "big")


def _padded(size: int) -> int:
    return size + -size % 4
