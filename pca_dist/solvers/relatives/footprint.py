"""Plan row blocks for a method that works through them in slabs."""

import math
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from pca_dist.data.partition import Grid
from pca_dist.data.resources import Resources
from pca_dist.data.table import Table
from pca_dist.errors import MemoryLimitError
from pca_dist.solvers.plan import Plan, block_lines, is_one_block

_SLAB_VALUES = 2**20
_SLAB_ROWS = (32, 4096)


@dataclass(frozen=True)
class Footprint:
    """What a method needs, counted in float64 values."""

    solver: str
    row: int  # scratch for each row of a slab
    summary: int  # of a slab or block, with the model that is sent to it
    own: int = 0  # held by the caller
    sweeps: int = 1  # typically, over the blocks
    sample: int = 0  # rows that the caller gathers
    copies: int = 0  # whole float64 copies that a task makes of its block
    algebra: int = 0  # what the caller needs besides, between passes
    output: int = 0  # for each row of a block

    @property
    def slab_rows(self) -> int:
        return int(np.clip(_SLAB_VALUES // self.row, *_SLAB_ROWS))


def sample_rows(table: Table, resources: Resources, wanted: int, copies: int, least: int) -> int:
    """The size of a sample of which `copies` take no more than a third of the memory."""
    room = resources.own_memory_bytes // (3 * 8 * copies * table.shape[1])
    return min(table.shape[0], max(least, min(wanted, room)))


def plan_rows(table: Table, resources: Resources, needs: Footprint) -> Plan:
    """The largest blocks and the most threads that fit. What is left keeps blocks in memory."""
    (samples, features), workers = table.shape, max(1, resources.workers)
    line, own = features * table.bytes_per_value, 8 * needs.own
    lines = block_lines(max(line, 4 * needs.output))
    if not is_one_block(samples * line):
        lines = min(lines, math.ceil(samples / (resources.threads * workers)))
    lines, threads = max(lines, math.prod(table.sample_axes.chunk)), resources.threads
    while True:
        grid = Grid(table.sample_axes.cut(lines))
        lines = grid.rows.largest
        task = lines * (line * (1 if table.is_read_in_place else 3) + 8 * features * needs.copies)
        task += 2 * table.chunk_bytes + 8 * min(lines, needs.slab_rows) * needs.row
        task += 3 * 8 * needs.summary + 2 * 8 * lines * needs.output
        busy = min(threads, grid.count) * task + 8 * needs.summary * math.log2(2 * grid.count)
        busy += 2 * 8 * needs.sample * features if resources.workers else own
        between = own + 8 * needs.algebra
        busy = busy if resources.workers else max(busy, between)
        excess = max(busy - resources.memory_bytes, between - resources.own_memory_bytes)
        if excess <= 0:
            break
        # Splitting a chunk means decoding it twice, which costs more than a thread does.
        small = lines <= max(needs.slab_rows, math.prod(table.sample_axes.chunk))
        if small and threads > 1 and not resources.workers:
            threads //= 2
        elif lines > 1:
            lines //= 2
        else:
            limit = resources.limit_bytes
            raise MemoryLimitError(
                f"The {needs.solver} solver needs {format_bytes(int(limit + excess))} of memory "
                f"for {samples:,} samples by {features:,} features, and the limit is "
                f"{format_bytes(limit)}. Raise memory_limit, ask for a smaller model, or write "
                "smaller chunks."
            )
    kept = 0
    if table.source.lazy and needs.sweeps > 1:
        kept = min(grid.count, int(0.8 * (resources.memory_bytes - busy) * workers / lines / line))
    return Plan(
        solver=needs.solver,
        by_rows=True,
        dtype=np.float64,
        grid=grid,
        staging=None,
        threads=threads,
        kept=kept,
        count=0,
        width=0,
        capacity=0,
        rank=None,
        reads=(1 + (needs.sweeps - 1) * (1 - kept / grid.count)) * table.rereads(grid),
        memory_bytes=int(busy + kept * lines * line / workers),
        seconds=math.nan,
    )
