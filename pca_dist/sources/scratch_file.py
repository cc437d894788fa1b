"""ScratchFile: arrays in a temporary file of the process that wrote them.

The file has no name, so no other user can open it, and it goes when its process does.
"""

import math
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.scratch import lives_in_memory, scratch_folder

T = TypeVar("T")

# A copy pays if a value is this many times slower to make than the copy is to write.
_SLOWER = 1.5
_TRIAL_SECONDS = 0.1
_SLAB_BYTES = 2**22
# What is left free for others: this share of the disk, but no more than so many bytes.
_FREE_SHARE, _FREE_BYTES = 0.1, 2**32


@dataclass(frozen=True)
class Stored:
    """An array in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def slabs(self, rows: slice) -> list[slice]:
        """These rows, in runs of a few megabytes."""
        parts = slabs(rows.stop - rows.start, max(1, _SLAB_BYTES // self.row_bytes))
        return [slice(rows.start + part.start, rows.start + part.stop) for part in parts]


class ScratchFile:
    """The file is made by the first write. Threads may share it."""

    def __init__(self, scratch: str | None) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._file: IO[bytes] | None = None
        self._size = 0  # in bytes
        self.is_full = not hasattr(os, "preadv")

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def write(self, arrays: list[Array]) -> tuple[Stored, ...] | None:
        """Where the arrays now lie. None if the disk is full, which only means reading again."""
        try:
            return tuple(map(self._append, arrays))
        except OSError:
            self.is_full = True
            return None

    def read(self, stored: Stored, rows: slice | None = None, out: Array | None = None) -> Array:
        """Some rows of an array, or all of them."""
        assert self._file is not None
        rows = rows or slice(0, stored.shape[0])
        if out is None:
            out = np.empty((rows.stop - rows.start, *stored.shape[1:]), stored.dtype)
        left, at = _bytes_of(out), stored.offset + int(rows.start) * stored.row_bytes
        while len(left):  # one call reads at most 2 GiB
            count = os.preadv(self._file.fileno(), [left], at)
            left, at = left[count:], at + count
        return out

    def _append(self, values: Array) -> Stored:
        with self._lock:
            if self._file is None:
                self._folder = _on_disk(self._scratch)
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            # Asked each time, since other workers and jobs fill the same disk.
            if values.nbytes > _room_in(self._folder):
                raise OSError("no room")
            stored = Stored(self._size, values.shape, values.dtype)
            self._size += values.nbytes
        for rows in stored.slabs(slice(0, len(values))):
            slab, at = np.ascontiguousarray(values[rows]), rows.start * stored.row_bytes
            if os.pwrite(self._file.fileno(), _bytes_of(slab), stored.offset + at) < slab.nbytes:
                raise OSError("no room")
        return stored


@dataclass
class Savings:
    """The time that copies on disk will save. No more are written once it is used up."""

    seconds: float = _TRIAL_SECONDS

    def made(self, make: Callable[[], T], write: Callable[[T], None]) -> T:
        """Make a value, and write it if that has paid so far."""
        start, value = time.perf_counter(), make()
        if self.seconds > 0:
            made = time.perf_counter()
            write(value)
            self.seconds += made - start - _SLOWER * (time.perf_counter() - made)
        return value


def room_bytes(scratch: str | None) -> int:
    """How much such files may still hold."""
    try:
        return _room_in(_on_disk(scratch)) * hasattr(os, "preadv")
    except OSError:
        return 0


def _room_in(folder: Path) -> int:
    total, _, free = shutil.disk_usage(folder)
    return free - int(min(_FREE_SHARE * total, _FREE_BYTES))


def _on_disk(scratch: str | None) -> Path:
    if lives_in_memory(folder := scratch_folder(scratch)):
        raise OSError("no folder on a disk")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _bytes_of(values: Array) -> memoryview:
    return values.reshape(-1).view(np.uint8).data
