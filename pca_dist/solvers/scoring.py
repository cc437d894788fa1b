"""Apply a fitted model to a table, and turn scores back into data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from pca_dist.data.blocks import Blocks
from pca_dist.data.layout import Layout
from pca_dist.data.partition import Grid
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.table import Block, Table
from pca_dist.errors import DataError, MemoryLimitError
from pca_dist.linalg.arrays import Array, numbers, to_host
from pca_dist.linalg.projection import Projection
from pca_dist.linalg.scaling import Scaling
from pca_dist.solvers.plan import block_bytes_within, natural_grid


def tiles(table: Table, resources: Resources, width: int, device: str) -> Blocks:
    """Blocks that follow the chunks, for work that adds up over features and yields `width`
    values per sample."""
    block_bytes = block_bytes_within(resources.memory_bytes // (8 * resources.threads))
    grid = natural_grid(table, block_bytes)
    if grid.rows.largest * width * 8 > block_bytes:
        rows = max(block_bytes // (8 * width), math.prod(table.sample_axes.chunk))
        grid = Grid(table.sample_axes.cut(rows), grid.columns)
    widest = max(cuts.largest for cuts in grid.columns or ())
    rows = grid.rows.largest
    if table.is_sparse and rows * widest * table.bytes_per_value > 2 * block_bytes:
        rows = max(1, int(block_bytes / (widest * table.bytes_per_value)))
        grid = Grid(table.sample_axes.cut(rows), grid.columns)
    copies = 1 if table.is_read_in_place else 3
    task = rows * (copies * widest * table.bytes_per_value + 32 * width) + table.chunk_bytes
    if task > resources.memory_bytes:
        raise MemoryLimitError(
            f"One block needs {format_bytes(int(task))} of memory, and only "
            f"{format_bytes(max(0, resources.memory_bytes))} is free within the limit. Raise "
            "memory_limit, or write the source with smaller chunks."
        )
    threads = min(resources.readers(table.is_remote), int(resources.memory_bytes // task))
    return Blocks(table, grid, Runner(resources, threads, device))


@dataclass(frozen=True)
class _Projected:
    rows: Any
    projection: Projection

    def merge(self, other: "_Projected") -> "_Projected":
        return _Projected(self.rows, self.projection.merge(other.projection))


class Projector(NamedTuple):
    """Two functions that travel apart, so that a worker is sent the axes only once."""

    of: Callable[[Block], _Projected]
    finished: Callable[[_Projected], Array]  # from the merged tiles of some samples


def projector(
    layout: Layout, scaling: Scaling, axes: Array, finish: Callable[[Array, Array], Array]
) -> Projector:
    """`finish(scores, squared_residuals)` makes each row's values. Samples that are all NaN give
    NaN, and any other gap is an error."""
    return Projector(
        partial(_project, scaling=scaling, axes=axes),
        partial(_finish, layout=layout, features=int(scaling.valid.sum()), finish=finish),
    )


def _project(block: Block, scaling: Scaling, axes: Array) -> _Projected:
    found = Projection.of(block.values, block.columns, block.seasons, scaling, axes)
    return _Projected(block.rows, found)


def _finish(row: _Projected, layout: Layout, features: int, finish: Callable[..., Array]) -> Array:
    found = row.projection
    bad = found.infinite | ((found.gaps > 0) & (found.gaps < features))
    if bad.any():
        first = int(bad.argmax())
        raise DataError(
            f"Sample {numbers(row.rows)[first]} has {found.gaps[first]} NaN or infinite value(s) "
            f"where the model has none, the first at {layout.describe(found.first_gap[first])}. "
            "Fill them or drop the sample, or use a method made for gaps (ProbabilisticPCA)."
        )
    residuals = found.squares - np.einsum("ij,ij->i", found.scores, found.scores)
    return finish(found.scores, residuals.clip(0))


def reconstructed(block: Block, scaling: Scaling, axes: Array) -> Array:
    """A block of scores in the data's own units, and in the precision of `axes`."""
    values = to_host(block.values).astype(axes.dtype, copy=False) @ axes
    return scaling.restored(values, block.seasons)
