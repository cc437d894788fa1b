"""Cut a table into boxes that follow its chunks."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from pca_dist.data.fields import regular_edges
from pca_dist.data.readers import Edges, Region
from pca_dist.linalg.arrays import Array


@dataclass(frozen=True)
class Box:
    """A box within some dimensions, whose entries are numbered in C order from `offset`."""

    region: Region
    shape: tuple[int, ...]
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

    @property
    def chunk(self) -> list[int]:
        return [1 if edges is None else int(np.diff(edges).max()) for edges in self.edges]

    def whole(self) -> "Cuts":
        return Cuts(tuple(np.array([0, size]) for size in self.shape))

    def cut(self, size: int) -> "Cuts":
        """Boxes of at most `size` entries. Chunks are joined, and split only if they must be."""
        lengths = self.chunk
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

    @property
    def largest(self) -> int:
        return math.prod(max(lengths) for lengths in self.lengths)

    @property
    def lengths(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple((ends[1:] - ends[:-1]).tolist()) for ends in self.ends)

    def boxes(self, offset: int = 0) -> list[tuple[tuple[int, ...], Box]]:
        """Each box with its place in the grid, in C order."""
        shape = tuple(int(ends[-1]) for ends in self.ends)
        parts = [list(itertools.starmap(slice, itertools.pairwise(e.tolist()))) for e in self.ends]
        places = itertools.product(*(range(len(part)) for part in parts))
        regions = itertools.product(*parts)
        return [
            (at, Box(region, shape, offset)) for at, region in zip(places, regions, strict=True)
        ]


def _cut_axis(size: int, edges: Edges, length: int) -> Array:
    if edges is None or length >= size:
        return regular_edges(size, math.ceil(size / math.ceil(size / length)))
    ends = [0]
    while (start := ends[-1]) < size:
        after = int(np.searchsorted(edges, start + length, side="right"))
        if edges[after - 1] > start:
            ends.append(int(edges[after - 1]))
        else:
            span = int(edges[after]) - start
            pieces = math.ceil(span / length)
            ends.extend(start + span * piece // pieces for piece in range(1, pieces + 1))
    return np.array(ends)
