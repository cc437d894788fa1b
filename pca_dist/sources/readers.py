"""Readers that wrap other readers. A reader returns an array when indexed with a Region."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array

T = TypeVar("T")
Region: TypeAlias = tuple[slice, ...]
# Where a dimension's chunks begin and end, or None if it can be cut anywhere at no cost.
Edges: TypeAlias = Array | None
# For each dimension, the axis that it comes from, or None for a new one of length one.
Axes: TypeAlias = tuple[int | None, ...]

# How many unwanted values a Window may hold at once, besides one chunk.
SPARE_VALUES = 2**20


class Reader(Protocol):
    """What a format must offer for each variable. It is sent to workers, so it must pickle."""

    def __getitem__(self, region: Region, /) -> Array: ...


@dataclass(frozen=True)
class Arranged:
    """A reader with its axes `arranged`."""

    reader: Reader
    ndim: int  # the reader's
    axes: Axes

    def __getitem__(self, region: Region) -> Array:
        parts = dict(zip(self.axes, region, strict=True))
        inner = tuple(parts.get(axis, slice(0, 1)) for axis in range(self.ndim))
        return arranged(self.reader[inner], self.axes)


def arranged(values: Array, axes: Axes) -> Array:
    """A view with these axes, in this order. Those that are left out must have length one."""
    kept = [axis for axis in axes if axis is not None]
    if len(kept) < values.ndim:
        values = values[tuple(slice(None) if axis in kept else 0 for axis in range(values.ndim))]
    if kept != sorted(kept):
        values = values.transpose(np.searchsorted(sorted(kept), kept).tolist())
    return values[tuple(None if axis is None else slice(None) for axis in axes)]


def picked(by_axis: Sequence[T], axes: Axes, new: T) -> tuple[T, ...]:
    """Arrange what is kept for each axis, such as its name or length. A new axis gets `new`."""
    return tuple(new if axis is None else by_axis[axis] for axis in axes)


@dataclass(frozen=True)
class Joined:
    """Several readers, one after another along an axis."""

    readers: list[Reader]
    axis: int
    ends: Array

    def __getitem__(self, region: Region) -> Array:
        wanted, parts = region[self.axis], []
        for number in range(len(self.readers))[chunks_holding(wanted, self.ends)]:
            start, stop = self.ends[number : number + 2].tolist()
            part = slice(max(wanted.start, start) - start, min(wanted.stop, stop) - start)
            parts.append(self.readers[number][with_item(region, self.axis, part)])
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

    def _read(self, picks: Sequence[Array]) -> Array:
        """Read the box around the picks, after halving it until that wastes little."""
        box = tuple(slice(int(pick[0]), int(pick[-1]) + 1) for pick in picks)
        unwanted = math.prod(part.stop - part.start for part in box) - math.prod(map(len, picks))
        wasteful = unwanted * self.density > SPARE_VALUES
        for axis, pick in enumerate(picks):
            if cut := _cut(pick, self.edges[axis], wasteful):
                halves = [with_item(picks, axis, half) for half in np.split(pick, [cut])]
                return join([self._read(half) for half in halves], axis)
        values = self.reader[box]
        for axis, pick in enumerate(picks):
            if values.shape[axis] != len(pick):
                values = values[(slice(None),) * axis + (pick - pick[0], ...)]
        return values


@dataclass(frozen=True)
class Shuffled:
    """As `Window`, for positions in any order, which may repeat."""

    reader: Reader
    picks: list[Array]
    edges: tuple[Edges, ...]
    density: float = 1.0

    def __getitem__(self, region: Region) -> Array:
        picks = [pick[part] for pick, part in zip(self.picks, region, strict=True)]
        ascending = [np.unique(pick) for pick in picks]
        values = Window(self.reader, ascending, self.edges, self.density)[
            (slice(None),) * len(picks)
        ]
        for axis, pick in enumerate(picks):
            if not np.array_equal(pick, ascending[axis]):
                places = np.searchsorted(ascending[axis], pick)
                values = values[(slice(None),) * axis + (places, ...)]
        return values


@dataclass(frozen=True)
class Mapped:
    """With a function applied to whatever is read."""

    reader: Reader
    function: Callable[[Array], Array]

    def __getitem__(self, region: Region) -> Array:
        return self.function(self.reader[region])


def chunks_holding(part: slice, edges: Array) -> slice:
    """The numbers of the chunks that a range of positions lies in."""
    return slice(np.searchsorted(edges, part.start, "right") - 1, np.searchsorted(edges, part.stop))


def with_item(by_axis: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    """A copy with another item for one axis."""
    return (*by_axis[:axis], item, *by_axis[axis + 1 :])


def _cut(pick: Array, edges: Edges, wasteful: bool) -> int:
    """Where to cut, or 0: always around a chunk that is not needed, and never through one."""
    if edges is None:
        return len(pick) // 2 if wasteful else 0
    steps = np.diff(np.searchsorted(edges, pick, side="right"))
    places = np.flatnonzero(steps > (0 if wasteful else 1))
    return int(places[len(places) // 2]) + 1 if len(places) else 0


def join(parts: list[Array], axis: int) -> Array:
    """Concatenate dense or sparse arrays. Any sparse part makes the whole sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(scipy.sparse.issparse, parts)):
        stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
        return stack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis)
