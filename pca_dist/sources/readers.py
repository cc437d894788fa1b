"""Readers that wrap other readers. A reader returns an array when indexed with a Region."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array

Region: TypeAlias = tuple[slice, ...]
# Where a dimension's chunks begin and end, or None if it can be cut anywhere at no cost.
Edges: TypeAlias = Array | None

# How many unwanted values a Window may hold at once, besides one chunk.
SPARE_VALUES = 2**20


class Reader(Protocol):
    """What a format must offer for each variable. It is sent to workers, so it must pickle."""

    def __getitem__(self, region: Region, /) -> Array: ...


@dataclass(frozen=True)
class Leading:
    """With one more dimension in front, of length one."""

    reader: Reader

    def __getitem__(self, region: Region) -> Array:
        return self.reader[region[1:]][None]


@dataclass(frozen=True)
class Joined:
    """Several readers, one after another along an axis."""

    readers: list[Reader]
    axis: int
    ends: Array

    def __getitem__(self, region: Region) -> Array:
        wanted, parts = region[self.axis], []
        for number in range(
            np.searchsorted(self.ends, wanted.start, "right") - 1,
            np.searchsorted(self.ends, wanted.stop),
        ):
            start, stop = self.ends[number : number + 2].tolist()
            own = slice(max(wanted.start, start) - start, min(wanted.stop, stop) - start)
            parts.append(
                self.readers[number][(*region[: self.axis], own, *region[self.axis + 1 :])]
            )
        return join(parts, self.axis)


@dataclass(frozen=True)
class Window:
    """Only some ascending positions along each dimension."""

    reader: Reader
    picks: list[Array]
    edges: tuple[Edges, ...]
    density: float

    def __getitem__(self, region: Region) -> Array:
        return self._read([pick[part] for pick, part in zip(self.picks, region, strict=True)])

    def _read(self, picks: list[Array]) -> Array:
        """Reads the box around the picks, after halving it until that wastes little."""
        box = tuple(slice(int(pick[0]), int(pick[-1]) + 1) for pick in picks)
        unwanted = math.prod(part.stop - part.start for part in box) - math.prod(map(len, picks))
        wasteful = unwanted * self.density > SPARE_VALUES
        for axis, pick in enumerate(picks):
            if cut := _cut(pick, self.edges[axis], wasteful):
                halves = [[*picks[:axis], h, *picks[axis + 1 :]] for h in np.split(pick, [cut])]
                return join([self._read(half) for half in halves], axis)
        values = self.reader[box]
        for axis, pick in enumerate(picks):
            if values.shape[axis] != len(pick):
                values = values[(slice(None),) * axis + (pick - pick[0], ...)]
        return values


@dataclass(frozen=True)
class Rearranged:
    """Any positions along each axis, in any order, with the axes in any order too."""

    reader: Reader
    picks: list[Array]
    axes: tuple[int | None, ...]  # for each dimension, the reader's axis; None for a new one
    edges: tuple[Edges, ...]  # the reader's

    def __getitem__(self, region: Region) -> Array:
        parts = dict(zip(self.axes, region, strict=True))
        picks = [pick[parts.get(axis, slice(None))] for axis, pick in enumerate(self.picks)]
        ascending = [np.unique(pick) for pick in picks]
        values = Window(self.reader, ascending, self.edges, 1.0)[(slice(None),) * len(picks)]
        for axis, pick in enumerate(picks):
            if not np.array_equal(pick, ascending[axis]):
                values = values.take(np.searchsorted(ascending[axis], pick), axis)
        return arranged(values, self.axes)


def arranged(values: Array, axes: tuple[int | None, ...]) -> Array:
    """With these axes, in this order. The others, and a new one for each None, have length one."""
    kept = [axis for axis in axes if axis is not None]
    shape = [1 if axis is None else values.shape[axis] for axis in axes]
    return np.moveaxis(values, kept, range(len(kept))).reshape(shape)


@dataclass(frozen=True)
class Mapped:
    """With functions applied in turn to whatever is read."""

    reader: Reader
    steps: tuple[Callable[[Array], Array], ...]

    def __getitem__(self, region: Region) -> Array:
        return applied(self.steps, self.reader[region])


def applied(steps: Iterable[Callable[[Array], Array]], values: Array) -> Array:
    for step in steps:
        values = step(values)
    return values


def _cut(pick: Array, edges: Edges, wasteful: bool) -> int:
    """Where to cut, or 0: always around a chunk that is not needed, and never through one."""
    if edges is None:
        return len(pick) // 2 if wasteful else 0
    steps = np.diff(np.searchsorted(edges, pick, side="right"))
    places = np.flatnonzero(steps > (0 if wasteful else 1))
    return int(places[len(places) // 2]) + 1 if len(places) else 0


def join(parts: list[Any], axis: int) -> Any:
    """Concatenate dense or sparse arrays. Any sparse part makes the whole sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(scipy.sparse.issparse, parts)):
        stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
        return stack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis)
