"""Cut a table into boxes that follow its chunks."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_dist.data.fields import regular_edges
from pca_dist.data.readers import Edges, Region
from pca_dist.linalg.arrays import Array


@dataclass(frozen=True)
class Box:
    """A box within some dimensions, whose entries are numbered in C order from `offset`."""

    region: Region
    shape: tuple[int, ...]
    place: tuple[int, ...]  # in its grid
    offset: int = 0

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.region)

    def index(self) -> slice | Array:
        """The numbers of its entries."""
        first, last = (
            int(np.ravel_multi_index(corner, self.shape)) if self.shape else 0
            for corner in ([p.start for p in self.region], [p.stop - 1 for p in self.region])
        )
        if last - first + 1 == math.prod(self.extent):
            return slice(self.offset + first, self.offset + last + 1)
        return self.offset + np.ravel_multi_index(np.ogrid[self.region], self.shape).reshape(-1)


@dataclass(frozen=True)
class Axes:
    """Some dimensions of a variable, and how they are chunked."""

    shape: tuple[int, ...]
    edges: tuple[Edges, ...]

    @cached_property
    def chunk(self) -> tuple[int, ...]:
        return tuple(1 if edges is None else int(np.diff(edges).max()) for edges in self.edges)

    def unchunked(self) -> "Axes":
        return Axes(self.shape, (None,) * len(self.shape))

    def whole(self) -> "Cuts":
        return Cuts(tuple(np.array([0, size]) for size in self.shape))

    def cut(self, size: int) -> "Cuts":
        """Boxes of at most `size` entries. Chunks are joined, and split only if they must be."""
        lengths = list(self.chunk)
        axes = range(len(lengths))
        splitting = math.prod(lengths) > size
        for axis in axes if splitting else reversed(axes):
            room = max(1, size // (math.prod(lengths) // lengths[axis]))
            if splitting:
                lengths[axis] = min(lengths[axis], room)
            else:
                lengths[axis] = min(self.shape[axis], max(1, room // lengths[axis]) * lengths[axis])
        return Cuts(tuple(map(_cut_axis, self.shape, self.edges, lengths)))

    def rereads(self, cuts: "Cuts") -> float:
        """How often each chunk is decoded, on average, when every box is read."""
        factor = 1.0
        for size, edges, ends in zip(self.shape, self.edges, cuts.ends, strict=True):
            if edges is not None:
                starts = edges[np.searchsorted(edges, ends[:-1], side="right") - 1]
                factor *= float((edges[np.searchsorted(edges, ends[1:])] - starts).sum()) / size
        return factor


@dataclass(frozen=True)
class Cuts:
    """A grid of boxes: where they begin and end along each dimension."""

    ends: tuple[Array, ...]

    @property
    def count(self) -> int:
        return math.prod(len(ends) - 1 for ends in self.ends)

    @cached_property
    def largest(self) -> int:
        return math.prod(int((ends[1:] - ends[:-1]).max()) for ends in self.ends)

    @property
    def lengths(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple((ends[1:] - ends[:-1]).tolist()) for ends in self.ends)

    def box(self, number: int, offset: int = 0) -> Box:
        """Boxes are numbered in C order."""
        place: tuple[int, ...] = ()
        for ends in reversed(self.ends):
            number, at = divmod(number, len(ends) - 1)
            place = (at, *place)
        pairs = zip(self.ends, place, strict=True)
        region = tuple(slice(*ends[at : at + 2].tolist()) for ends, at in pairs)
        return Box(region, tuple(int(ends[-1]) for ends in self.ends), place, offset)


@dataclass(frozen=True)
class Grid:
    """How a table is cut into blocks, which are numbered row by row."""

    rows: Cuts
    columns: tuple[Cuts, ...] | None = None  # for each variable; None if blocks span them all

    @property
    def across(self) -> int:
        return sum(cuts.count for cuts in self.columns) if self.columns else 1

    @property
    def count(self) -> int:
        return self.rows.count * self.across

    def boxes(self, number: int, whole: tuple[Cuts, ...]) -> tuple[Box, dict[int, Box]]:
        """A block's samples, and its features by variable. `whole` leaves each variable uncut."""
        row, column = divmod(number, self.across)
        found, offset = {}, 0
        for variable, cuts in enumerate(self.columns or whole):
            if 0 <= column < cuts.count:
                found[variable] = cuts.box(column, offset)
            column -= cuts.count if self.columns else 0
            offset += whole[variable].largest
        return self.rows.box(row), found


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
