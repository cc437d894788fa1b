"""A plan: how a job cuts its table into blocks, and what that will cost."""

import math
from dataclasses import dataclass
from typing import Any

from pca_dist.data.partition import Grid
from pca_dist.data.table import Table

# Up to this width the incremental summary is exact.
EXACT_FEATURES = 4096
BLOCK_BYTES = 2**25


@dataclass(frozen=True)
class Plan:
    solver: str
    by_rows: bool  # row blocks, or else column panels
    dtype: Any
    grid: Grid
    staging: Grid | None  # how to read the store into memory first, if its chunks lie across
    threads: int
    kept: int  # blocks held in memory between passes
    count: int  # components to compute
    width: int  # of a Krylov block
    capacity: int  # rows of the Krylov basis
    rank: int | None  # of a truncated incremental summary
    reads: float  # of the store; for the randomized solver, a typical number
    memory_bytes: int  # the most that it adds to any one process
    seconds: float
    patience: float = math.inf  # Krylov steps that cost as much as a Gram matrix of the kept blocks

    @property
    def passes(self) -> int:
        return whole_passes(self.reads)


def whole_passes(reads: float) -> int:
    return math.ceil(reads - 1e-6)


def block_lines(line_bytes: float) -> int:
    """How many rows, or columns, of this size make a block."""
    return max(1, int(BLOCK_BYTES / line_bytes))


def is_one_block(table_bytes: float) -> bool:
    """Whether a table is so small that cutting it costs more than more threads would gain."""
    return table_bytes <= BLOCK_BYTES / 8


def block_bytes_within(room: int) -> int:
    """The usual size of a block, or less if there is no room for that."""
    return min(BLOCK_BYTES, max(2**16, room))


def natural_grid(table: Table, block_bytes: int | None = None) -> Grid:
    """Tiles of about that size that follow the chunks, as wide as they can be."""
    values = max(1, int((block_bytes or BLOCK_BYTES) / table.bytes_per_value))
    chunk_rows = math.prod(table.sample_axes.chunk)
    columns = tuple(
        axes.cut(max(values // chunk_rows, math.prod(axes.chunk))) for axes in table.feature_axes
    )
    rows = max(chunk_rows, values // max(cuts.largest for cuts in columns))
    return Grid(table.sample_axes.cut(rows), columns)
