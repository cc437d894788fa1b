"""Spill: decoded parts of a source on local disk, from which any region can be put together."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.scratch_file import Savings, ScratchFile, Stored


@dataclass
class _Variable:
    """The parts of one variable that are in the file. No two overlap."""

    boxes: list[list[tuple[int, int]]] = field(default_factory=list)
    parts: list[tuple[Stored, ...]] = field(default_factory=list)  # dense, or CSR's three arrays
    savings: Savings = field(default_factory=Savings)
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
        self._file, self._lock = ScratchFile(scratch), threading.Lock()
        self._variables: dict[int, _Variable] = defaultdict(_Variable)

    def read(self, reader: Reader, variable: int, region: Region, keep: bool) -> Array:
        """A region, from the file if all of it is there. Otherwise it is read, and perhaps kept."""
        box = np.array([(along.start, along.stop) for along in region], int).reshape(-1, 2)
        with self._lock:
            held = self._variables[variable]
            numbers, shared = held.overlaps(box)
        if len(numbers) and np.diff(shared).prod(axis=1).sum() == np.diff(box).prod():
            return self._assembled(held, numbers, shared, box)
        if not keep or len(numbers) or self._file.is_full:
            return reader[region]
        return held.savings.made(lambda: reader[region], partial(self._keep, held, box))

    def _keep(self, held: _Variable, box: Array, values: Any) -> None:
        if scipy.sparse.issparse(values) and values.format == "csr":
            arrays = [values.data, values.indices, values.indptr]
        elif type(values) is np.ndarray and values.ndim and values.size:
            arrays = [values]
        else:
            return
        part = self._file.write(arrays)
        with self._lock:
            if part and not len(held.overlaps(box)[0]):
                held.parts.append(part)
                held.boxes.append(box.tolist())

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
                self._file.read(stored, inside[0], target)
                continue
            for rows in stored.slabs(inside[0]):
                slab = self._file.read(stored, rows)[(slice(None), *inside[1:])]
                target[rows.start - first : rows.stop - first] = slab
        return values

    def _sparse(self, part: tuple[Stored, ...], inside: Region) -> scipy.sparse.csr_array:
        rows, columns = inside
        starts = self._file.read(part[2], slice(rows.start, rows.stop + 1))
        data, indices = (
            self._file.read(stored, slice(starts[0], starts[-1])) for stored in part[:2]
        )
        width = max(columns.stop, int(indices.max(initial=0)) + 1)
        values = scipy.sparse.csr_array(
            (data, indices, starts - starts[0]), (len(starts) - 1, width)
        )
        return values if (columns.start, columns.stop) == (0, width) else values[:, columns]


def _slices(box: Array, within: Any) -> Region:
    """A box as an index into another that holds it."""
    return tuple(slice(*ends) for ends in (box - np.asarray(within)[:, :1]).tolist())


def _stacked(parts: list[Array], how: str) -> Array:
    return parts[0] if len(parts) == 1 else getattr(scipy.sparse, how)(parts, format="csr")
