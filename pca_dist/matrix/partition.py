"""Cut some dimensions into boxes that follow their chunks."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from pca_dist.linalg.arrays import Array, Positions
from pca_dist.sources.readers import Edges, Region
from pca_dist.sources.source import regular_edges

Shape: TypeAlias = tuple[int, ...]
# A grid of boxes: where they begin and end along each dimension. Boxes are numbered in C order.
Cuts: TypeAlias = tuple[Array, ...]


@dataclass(frozen=True)
class Grid:
    """How a matrix is cut into blocks, which are numbered row by row."""

    rows: Cuts
    columns: tuple[Cuts, ...] | None = None  # for each variable; None if blocks span them all
    wanted: tuple[int, ...] = ()  # the boxes of columns that are read, if not all

    @property
    def across(self) -> int:
        """How many blocks lie side by side."""
        return len(self.wanted) or (sum(map(box_count, self.columns)) if self.columns else 1)

    @property
    def cuts_rows(self) -> bool:
        """Whether a block lacks some of the source's columns."""
        return bool(self.wanted) or self.across > 1

    def holding(self, is_wanted: Array, shapes: tuple[Shape, ...]) -> "Grid":
        """Without the blocks that hold none of the wanted columns (a mask)."""
        if not self.columns:
            return self
        masks, held = np.split(is_wanted, np.cumsum(list(map(math.prod, shapes)))[:-1]), []
        for mask, shape, cuts in zip(masks, shapes, self.columns, strict=True):
            boxes = mask.reshape(shape)
            for axis, ends in enumerate(cuts):
                boxes = np.logical_or.reduceat(boxes, ends[:-1], axis)
            held += boxes.reshape(-1).tolist()
        return self if all(held) else replace(self, wanted=tuple(np.flatnonzero(held).tolist()))

    @property
    def count(self) -> int:
        return box_count(self.rows) * self.across

    def boxes(self, number: int, shapes: tuple[Shape, ...]) -> tuple[int, dict[int, int]]:
        """The box of a block's samples, and that of its features in each variable that it holds."""
        row, column = divmod(number, self.across)
        if not self.columns:
            return row, dict.fromkeys(range(len(shapes)), 0)
        column = self.wanted[column] if self.wanted else column
        for variable, cuts in enumerate(self.columns):
            if column < box_count(cuts):
                return row, {variable: column}
            column -= box_count(cuts)
        raise IndexError(number)


def chunk_shape(edges: tuple[Edges, ...]) -> Shape:
    """The largest chunk. A dimension that can be cut anywhere counts as 1."""
    return tuple(1 if along is None else int(np.diff(along).max()) for along in edges)


def uncut(shape: Shape) -> Cuts:
    """One box that holds everything."""
    return tuple(np.array([0, size]) for size in shape)


def cut(shape: Shape, edges: tuple[Edges, ...] | None, size: int) -> Cuts:
    """Boxes of at most `size` entries. Chunks are joined, and split only if they must be."""
    edges = edges or (None,) * len(shape)
    extents = list(chunk_shape(edges))
    axes = range(len(extents))
    splitting = math.prod(extents) > size
    for axis in axes if splitting else reversed(axes):
        room = max(1, size // (math.prod(extents) // extents[axis]))
        if splitting:
            extents[axis] = min(extents[axis], room)
        else:
            extents[axis] = min(shape[axis], max(1, room // extents[axis]) * extents[axis])
    return tuple(map(_cut_axis, shape, edges, extents))


def rereads(edges: tuple[Edges, ...], cuts: Cuts) -> float:
    """How often each chunk is decoded, on average, when every box is read."""
    factor = 1.0
    for along, ends in zip(edges, cuts, strict=True):
        if along is not None:
            starts = along[np.searchsorted(along, ends[:-1], side="right") - 1]
            factor *= float((along[np.searchsorted(along, ends[1:])] - starts).sum() / ends[-1])
    return factor


def box_count(cuts: Cuts) -> int:
    return math.prod(len(ends) - 1 for ends in cuts)


def largest_box(cuts: Cuts) -> int:
    """The most entries that a box holds."""
    return math.prod(int((ends[1:] - ends[:-1]).max()) for ends in cuts)


def box_lengths(cuts: Cuts) -> tuple[Shape, ...]:
    """The cuts in the form of Dask's chunks."""
    return tuple(tuple((ends[1:] - ends[:-1]).tolist()) for ends in cuts)


def box_place(cuts: Cuts, number: int) -> Shape:
    """Where a box lies in its grid."""
    place: Shape = ()
    for ends in reversed(cuts):
        number, position = divmod(number, len(ends) - 1)
        place = (position, *place)
    return place


def box_region(cuts: Cuts, number: int) -> Region:
    pairs = zip(cuts, box_place(cuts, number), strict=True)
    return tuple(slice(*ends[position : position + 2].tolist()) for ends, position in pairs)


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def flat_positions(region: Region, shape: Shape, offset: int = 0) -> Positions:
    """The numbers of a region's entries, when all are numbered in C order from `offset`."""
    first, last = (
        int(np.ravel_multi_index(corner, shape)) if shape else 0
        for corner in ([part.start for part in region], [part.stop - 1 for part in region])
    )
    if last - first + 1 == math.prod(extent(region)):
        return slice(offset + first, offset + last + 1)
    return offset + np.ravel_multi_index(np.ogrid[region], shape).reshape(-1)


def _cut_axis(size: int, edges: Edges, length: int) -> Array:
    if edges is None or length >= size:
        return regular_edges(size, math.ceil(size / math.ceil(size / length)))
    # From each edge, the farthest one within reach, and the next at least.
    farthest = np.searchsorted(edges, edges + length, side="right") - 1
    reach, picks = np.maximum(farthest, np.arange(1, len(edges) + 1)).tolist(), [0]
    while picks[-1] < len(edges) - 1:
        picks.append(reach[picks[-1]])
    starts, spans = edges[picks[:-1]], np.diff(edges[picks])
    pieces = -(-spans // length)
    owner = np.repeat(np.arange(len(spans)), pieces)
    piece = np.arange(1, len(owner) + 1) - (np.cumsum(pieces) - pieces)[owner]
    return np.append(0, starts[owner] + spans[owner] * piece // pieces[owner])
