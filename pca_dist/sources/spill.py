"""Spill: decoded parts of a source, in a temporary file of the process that read them.

The file has no name, so no other user can open it, and it goes when its process does.
"""

import math
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.scratch import lives_in_memory, scratch_folder

# A copy pays if the source is this many times slower to read than the copy is to write.
_SLOWER = 1.5
_TRIAL_SECONDS = 0.1
_SLAB_BYTES = 2**22
# What is left free for others: this share of the disk, but no more than so many bytes.
_FREE_SHARE, _FREE_BYTES = 0.1, 2**32


@dataclass(frozen=True)
class _Stored:
    """An array in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


@dataclass
class _Variable:
    """The parts of one variable that are in the file. No two overlap."""

    boxes: list[list[tuple[int, int]]] = field(default_factory=list)
    parts: list[tuple[_Stored, ...]] = field(default_factory=list)  # dense, or CSR's three arrays
    gain_seconds: float = _TRIAL_SECONDS  # no more parts are kept once this is used up
    _corners: Array | None = None

    def overlaps(self, box: Array) -> tuple[Array, Array]:
        """The numbers of the parts that a box meets, and the boxes that they share with it."""
        if self._corners is None or len(self._corners) < len(self.boxes):
            known = [] if self._corners is None else [self._corners]
            new = np.reshape(self.boxes[sum(map(len, known)) :], (-1, *box.shape)).astype(int)
            self._corners = np.concatenate([*known, new])
        shared = self._corners.clip(box[:, :1], box[:, 1:])
        numbers = np.flatnonzero((np.diff(shared) > 0).all(axis=(1, 2)))
        return numbers, shared[numbers]


class Spill:
    """The parts that one job has kept in this process. Threads may share it."""

    def __init__(self, scratch: str | None) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._variables: dict[int, _Variable] = defaultdict(_Variable)
        self._file: IO[bytes] | None = None
        self._size = 0  # in bytes
        self._is_full = not hasattr(os, "preadv")

    def read(self, reader: Reader, variable: int, region: Region, keep: bool) -> Array:
        """A region, from the file if all of it is there. Otherwise it is read, and perhaps kept."""
        box = np.array([(along.start, along.stop) for along in region], int).reshape(-1, 2)
        with self._lock:
            held = self._variables[variable]
            numbers, shared = held.overlaps(box)
        if len(numbers) and np.diff(shared).prod(axis=1).sum() == np.diff(box).prod():
            return self._assembled(held, numbers, shared, box)
        start = time.perf_counter()
        values = reader[region]
        if keep and held.gain_seconds > 0 and not (len(numbers) or self._is_full):
            read = time.perf_counter()
            self._keep(held, box, values)
            held.gain_seconds += read - start - _SLOWER * (time.perf_counter() - read)
        return values

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def _keep(self, held: _Variable, box: Array, values: Any) -> None:
        if scipy.sparse.issparse(values) and values.format == "csr":
            arrays = [values.data, values.indices, values.indptr]
        elif type(values) is np.ndarray and values.ndim and values.size:
            arrays = [values]
        else:
            return
        try:
            part = tuple(map(self._write, arrays))
        except OSError:  # a full disk only means reading again
            self._is_full = True
            return
        with self._lock:
            if not len(held.overlaps(box)[0]):
                held.parts.append(part)
                held.boxes.append(box.tolist())

    def _write(self, values: Array) -> _Stored:
        with self._lock:
            if self._file is None:
                self._folder = _on_disk(self._scratch)
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            # Asked each time, since other workers and jobs fill the same disk.
            if values.nbytes > _room_in(self._folder):
                raise OSError("no room")
            stored = _Stored(self._size, values.shape, values.dtype)
            self._size += values.nbytes
        for rows in _slabs_of(stored, slice(0, len(values))):
            slab, at = np.ascontiguousarray(values[rows]), rows.start * stored.row_bytes
            if os.pwrite(self._file.fileno(), _bytes_of(slab), stored.offset + at) < slab.nbytes:
                raise OSError("no room")
        return stored

    def _assembled(self, held: _Variable, numbers: Array, shared: Array, box: Array) -> Array:
        pieces = [
            (held.parts[number], _slices(common, held.boxes[number]), _slices(common, box))
            for number, common in zip(numbers, shared, strict=True)
        ]
        shape = tuple(np.diff(box)[:, 0].tolist())
        if len(pieces[0][0]) > 1:
            bands = defaultdict(list)
            for part, inside, place in sorted(pieces, key=lambda piece: piece[2][1].start):
                bands[place[0].start].append(self._sparse(part, inside))
            return _stacked([_stacked(bands[row], "hstack") for row in sorted(bands)], "vstack")
        values = np.empty(shape, pieces[0][0][0].dtype)
        for (stored,), inside, place in pieces:
            target, first = values[place], inside[0].start
            if target.shape[1:] == stored.shape[1:] and target.flags.c_contiguous:
                self._rows(stored, inside[0], target)
                continue
            for rows in _slabs_of(stored, inside[0]):
                slab = self._rows(stored, rows)[(slice(None), *inside[1:])]
                target[rows.start - first : rows.stop - first] = slab
        return values

    def _sparse(self, part: tuple[_Stored, ...], inside: Region) -> scipy.sparse.csr_array:
        rows, columns = inside
        starts = self._rows(part[2], slice(rows.start, rows.stop + 1))
        data, indices = (self._rows(stored, slice(starts[0], starts[-1])) for stored in part[:2])
        width = max(columns.stop, int(indices.max(initial=0)) + 1)
        values = scipy.sparse.csr_array(
            (data, indices, starts - starts[0]), (len(starts) - 1, width)
        )
        return values if (columns.start, columns.stop) == (0, width) else values[:, columns]

    def _rows(self, stored: _Stored, rows: slice, out: Array | None = None) -> Array:
        assert self._file is not None
        if out is None:
            out = np.empty((rows.stop - rows.start, *stored.shape[1:]), stored.dtype)
        left, at = _bytes_of(out), stored.offset + int(rows.start) * stored.row_bytes
        while len(left):  # one call reads at most 2 GiB
            count = os.preadv(self._file.fileno(), [left], at)
            left, at = left[count:], at + count
        return out


def room_bytes(scratch: str | None) -> int:
    """How much a spill may hold."""
    try:
        return _room_in(_on_disk(scratch))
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


def _slabs_of(stored: _Stored, rows: slice) -> list[slice]:
    length = max(1, _SLAB_BYTES // stored.row_bytes)
    parts = slabs(rows.stop - rows.start, length)
    return [slice(rows.start + part.start, rows.start + part.stop) for part in parts]


def _slices(box: Array, within: Any) -> Region:
    """A box as an index into another that holds it."""
    return tuple(slice(*ends) for ends in (box - np.asarray(within)[:, :1]).tolist())


def _bytes_of(values: Array) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _stacked(parts: list[Array], how: str) -> Array:
    return parts[0] if len(parts) == 1 else getattr(scipy.sparse, how)(parts, format="csr")
