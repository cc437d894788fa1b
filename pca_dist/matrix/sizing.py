"""Choose the blocks of a pass, and how many threads read them, so that it fits in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from dask.utils import format_bytes

from pca_dist.errors import MemoryLimitError
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid, chunk_shape, cut, largest_box, uncut
from pca_dist.matrix.tree import run_length

BLOCK_BYTES = 2**25
_GPU_BLOCK_BYTES = 2**30
_LEAST_BLOCK_BYTES = 2**16
# A slab of about this size stays in the processor's cache.
_SLAB_BYTES = 2**23
_SLAB_LINES = (32, 4096)

# Blocks of whole rows, panels of whole columns, or tiles that follow the chunks both ways.
Blocking = Literal["rows", "columns", "tiles"]


@dataclass(frozen=True)
class Needs:
    """The memory that some work takes, in bytes, besides that of reading its blocks.

    A *line* is a row of a block, or a column of a panel. A *slab* is the few lines that a kernel
    works on at a time.
    """

    name: str
    blocking: Blocking = "rows"
    per_line: float = 0  # for each line of a block
    per_slab_line: float = 0  # for each line of a slab
    per_task: float = 0
    summary: float = 0  # what a block comes to. Some of these wait to be merged
    sample: float = 0  # rows that are gathered from all the blocks
    resident: float = 0  # held by the caller from start to end
    algebra: float = 0  # what the caller needs besides, between and after the passes
    sweeps: int = 1  # how often the blocks are gone through, typically
    centred_itemsize: int = 0  # if blocks are centred in a float of this size as they are read
    kept_per_line: float | None = None  # if a block that is kept takes more than its raw values
    kept_besides: float = 0  # and this for the whole block
    overflow_bytes: int = 0  # on disk, for the blocks that are not kept in memory
    ample_lines: int = 0  # a shorter block would cost more in merging than in work
    longest_slab: int | None = None  # by default, as suits the cache
    prefers_one_block: bool = False  # if there is nothing to decode

    @property
    def slab_lines(self) -> int:
        in_cache = int(_SLAB_BYTES // max(1, self.per_slab_line))
        return self.longest_slab or min(max(in_cache, _SLAB_LINES[0]), _SLAB_LINES[1])


@dataclass(frozen=True)
class Plan:
    """How some work cuts its matrix into blocks, and what that will cost."""

    needs: Needs
    grid: Grid
    staged: bool  # whether the store is first read into memory, since its chunks lie across
    threads: int
    kept: int  # blocks held in memory between passes
    reads: float  # of the store; for an iteration, a typical number
    memory_bytes: int  # the most that it adds to any one process
    excess_bytes: float  # by how much it misses the limit; at most 0 if it fits
    overflows: bool = False  # whether the blocks that are not kept in memory are kept on disk
    seconds: float | None = None  # the expected time, if its solver can tell

    @property
    def solver(self) -> str:
        return self.needs.name

    @property
    def passes(self) -> int:
        return whole_passes(self.reads)


def whole_passes(reads: float) -> int:
    return math.ceil(reads - 1e-6)


def block_lines(line_bytes: float) -> int:
    """How many rows, or columns, of this size make a block."""
    return max(1, int(BLOCK_BYTES / line_bytes))


def is_one_block(matrix_bytes: float) -> bool:
    """Whether a matrix is so small that cutting it costs more than more threads would gain."""
    return matrix_bytes <= BLOCK_BYTES / 8


def plan_for(matrix: Matrix, needs: Needs) -> Plan:
    """The plan that reads least and keeps most threads busy. Raises if none fits."""
    plan = cheapest_plan(matrix, needs, lambda plan: plan.reads / math.sqrt(plan.threads))
    if plan.excess_bytes > 0:
        raise refusal(matrix, f"The smallest plan for {needs.name}", plan.excess_bytes)
    return plan


def cheapest_plan(
    matrix: Matrix, needs: Needs, cost: Callable[[Plan], float], staged: bool = False
) -> Plan:
    """The plan of least cost among those that fit, or else the one that comes nearest."""
    resources, plans = matrix.resources, list[Plan]()
    threads = resources.readers(matrix.is_remote)
    while True:
        plans += _shrinking(matrix, needs, cost, staged, threads)
        best = min(plans, key=lambda plan: (max(0, plan.excess_bytes), cost(plan)))
        # Splitting a chunk means decoding it twice, which may cost more than a thread does.
        whole_chunks = staged or matrix.rereads(best.grid) <= 1
        if (best.excess_bytes <= 0 and whole_chunks) or threads == 1 or resources.workers:
            return best
        threads = max(threads // 2, resources.threads * (threads > resources.threads))


def refusal(matrix: Matrix, subject: str, excess_bytes: float, *remedies: str) -> MemoryLimitError:
    """The error for work that needs so many bytes more than the limit."""
    limit, held = matrix.resources.limit_bytes, matrix.resources.held_bytes
    needed, (samples, features) = int(limit + excess_bytes), matrix.shape
    remedies = (f"raise memory_limit to {format_bytes(int(1.05 * needed))}", *remedies)
    if 4 * matrix.chunk_bytes > limit:
        remedies += (f"write smaller chunks than {format_bytes(matrix.chunk_bytes)}",)
    taken = f" ({format_bytes(held)} of it for Python, its libraries and the labels)" * bool(held)
    return MemoryLimitError(
        f"{subject} of {samples:,} samples by {features:,} features needs {format_bytes(needed)} "
        f"of memory{taken}, and the limit is {format_bytes(limit)}. To make it fit, "
        f"{', or '.join(remedies)}."
    )


def natural_grid(matrix: Matrix, block_bytes: int | None = None) -> Grid:
    """Tiles of about that size that follow the chunks, as wide as they can be."""
    values = max(1, int((block_bytes or BLOCK_BYTES) / matrix.bytes_per_value))
    chunk_rows = math.prod(chunk_shape(matrix.sample_edges))
    columns = tuple(
        cut(shape, edges, max(values // chunk_rows, math.prod(chunk_shape(edges))))
        for shape, edges in zip(matrix.feature_shapes, matrix.feature_edges, strict=True)
    )
    rows = max(chunk_rows, values // max(map(largest_box, columns)))
    return Grid(cut(matrix.sample_shape, matrix.sample_edges, rows), columns)


def _shrinking(
    matrix: Matrix, needs: Needs, cost: Callable[[Plan], float], staged: bool, threads: int
) -> Iterator[Plan]:
    """Plans with ever smaller blocks, for as long as that helps."""
    last_cost = last_excess = math.inf
    for grid in _grids(matrix, needs, staged):
        yield (plan := plan_on(matrix, needs, grid, threads, staged))
        if plan.excess_bytes > 0.95 * last_excess > 0:
            return  # it is not the blocks that are too large
        # Smaller blocks are slower, unless they leave room to keep more in memory.
        roomy = plan.kept == grid.count or needs.sweeps <= 2
        if plan.excess_bytes <= 0 and (roomy or cost(plan) >= last_cost):
            return
        last_cost = cost(plan) if plan.excess_bytes <= 0 else math.inf
        last_excess = plan.excess_bytes


def _grids(matrix: Matrix, needs: Needs, staged: bool) -> Iterator[Grid]:
    """The grids to try, from the best size of block down."""
    resources, by_columns = matrix.resources, needs.blocking == "columns"
    shape = matrix.shape[0], matrix.source_width
    split, spanned = shape[::-1] if by_columns else shape
    columns = None
    if needs.blocking == "tiles" and not matrix.lacks_features:  # which only whole rows can show
        room = max(_LEAST_BLOCK_BYTES, resources.memory_bytes // (8 * resources.threads))
        columns = natural_grid(matrix, min(BLOCK_BYTES, room)).columns or ()
        spanned = max(map(largest_box, columns))
    line_bytes = spanned * matrix.bytes_per_value
    lines = max(block_lines(max(line_bytes, needs.per_line / 4)), needs.ample_lines)
    if matrix.is_on_gpu:
        lines = max(lines, int(_GPU_BLOCK_BYTES / line_bytes))
    elif not is_one_block(split * line_bytes):
        # Whole rounds of blocks, so that no thread is idle in the last.
        slots = resources.threads * max(1, resources.workers)
        share = math.ceil(split / (slots * math.ceil(split / (slots * lines))))
        alone = needs.prefers_one_block and not matrix.source.lazy
        lines = min(lines, max(share, needs.ample_lines * alone))
    shapes = matrix.feature_shapes if by_columns else (matrix.sample_shape,)
    chunks = matrix.feature_edges if by_columns else (matrix.sample_edges,)
    if not staged:
        lines = max(lines, *(math.prod(chunk_shape(edges)) for edges in chunks))
    while lines:
        pairs = zip(shapes, chunks, strict=True)
        cuts = tuple(cut(shape, None if staged else edges, lines) for shape, edges in pairs)
        grid = Grid(uncut(matrix.sample_shape), cuts) if by_columns else Grid(cuts[0], columns)
        yield (
            grid if matrix.order is None else grid.holding(matrix.order >= 0, matrix.feature_shapes)
        )
        longest = max(map(largest_box, cuts))
        if longest * (line_bytes + needs.per_line) <= _LEAST_BLOCK_BYTES:
            return
        lines = int(0.6 * longest)


def plan_on(
    matrix: Matrix, needs: Needs, grid: Grid, threads: int, staged: bool = False, kept: int = 0
) -> Plan:
    """The memory and the reads of work on these blocks. It keeps as many as there is room for, or
    must find room for those that are `kept` already."""
    resources, workers = matrix.resources, max(1, matrix.resources.workers)
    block_bytes, task_bytes = _block_and_task_bytes(matrix, needs, grid)
    run = run_length(grid.count, threads, resources.workers)
    waiting = (math.ceil(math.log2(grid.count)) + (threads - 1) * math.log2(run)) * needs.summary
    in_flight = min(threads, grid.count) * task_bytes + waiting + 2 * needs.sample
    held = staged * matrix.nbytes + kept * block_bytes / workers
    reading = held + max(in_flight, staged * threads * 4 * matrix.chunk_bytes)
    solving = needs.resident + needs.algebra
    if not resources.workers:
        reading = max(needs.resident + reading, held + solving)
    excess = max(reading - resources.memory_bytes, solving - resources.own_memory_bytes)
    plan = Plan(needs, grid, staged, threads, kept, 0, int(max(reading, solving)), excess)
    # Blocks that cost nothing to read are worth keeping only if they are centred again and again.
    saves_reads = matrix.source.lazy and not staged and needs.sweeps > 1
    if not kept and (saves_reads or (needs.centred_itemsize and needs.sweeps > 2)):
        spare = 0.9 * max(0, resources.memory_bytes - reading) * workers
        kept = min(grid.count, int(spare / block_bytes))
        memory = max(reading + kept * block_bytes / workers, solving)
        plan = replace(plan, kept=kept, memory_bytes=int(memory))
    sweeps = 1 + (needs.sweeps - 1) * (1 - kept / grid.count)
    measuring = len(matrix.unmeasured) * grid.cuts_rows
    reads = 1 if staged else measuring + sweeps * matrix.rereads(grid)
    overflows = saves_reads and 0 < (grid.count - kept) * block_bytes <= needs.overflow_bytes
    return replace(plan, reads=reads, overflows=overflows)


def _block_and_task_bytes(matrix: Matrix, needs: Needs, grid: Grid) -> tuple[float, float]:
    """What a block takes when it is kept, and the peak of a task: reading it or working on it."""
    rows = largest_box(grid.rows)
    columns = max(map(largest_box, grid.columns)) if grid.columns else matrix.source_width
    columns = max(columns, matrix.shape[1] * matrix.lacks_features)
    lines, values = columns if needs.blocking == "columns" else rows, rows * columns
    raw, itemsize = values * matrix.bytes_per_value, needs.centred_itemsize
    # Centring marks the gaps, in up to three masks, and may convert the block.
    masks = 3 * values * bool(itemsize)
    if matrix.is_sparse:
        loading = 5 * raw + 2**25 if itemsize or matrix.steps else 3 * raw + matrix.chunk_bytes
        loading += 3 * 12 * rows * matrix.lacks_features  # each is stored as NaN
    elif matrix.is_read_in_place:
        converted = values * itemsize * (matrix.bytes_per_value != itemsize)
        loading = raw + max(2 * matrix.chunk_bytes, masks + converted)
    else:
        copies = 4 if matrix.steps else 3
        loading = max(copies * raw + 2 * matrix.chunk_bytes, raw + masks + 2 * values * itemsize)
    block = raw if needs.kept_per_line is None else lines * needs.kept_per_line + needs.kept_besides
    if matrix.is_sparse and matrix.shape[1] < matrix.source_width:
        # The features that are kept may hold all the entries.
        block = max(block, min(1.5 * raw, 12 * rows * matrix.shape[1]))
    scratch = min(lines, needs.slab_lines) * needs.per_slab_line + needs.per_task
    return block, lines * needs.per_line + max(loading, block + scratch + needs.summary)
