"""The plans of one solver in one orientation, each with its memory and its time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.data.partition import Grid
from pca_dist.data.tree import run_length
from pca_dist.linalg.gram import slab_rows
from pca_dist.linalg.lags import PAIRS_FOR_MODES, pairs_for_noise, pairs_to_keep
from pca_dist.solvers.costs import Work
from pca_dist.solvers.plan import EXACT_FEATURES, Plan, block_lines, is_one_block, natural_grid
from pca_dist.solvers.problem import Problem

_GPU_BLOCK_BYTES = 2**30


@dataclass(frozen=True)
class Route:
    """What is left to choose is how large its blocks are."""

    problem: Problem
    solver: str
    by_rows: bool
    staged: bool
    float64: bool
    count: int
    earlier_rows: int

    def plans(self) -> Iterator[tuple[Plan, float]]:
        """Plans, each with the number of bytes by which it misses the limit."""
        resources = self.problem.resources
        for width, depth in self._bases():
            threads = resources.readers(self.problem.table.is_remote)
            while True:
                found = list(self._shrinking(threads, width, depth))
                yield from found
                if min(excess for _, excess in found) <= 0 or threads == 1 or resources.workers:
                    break
                threads = max(threads // 2, resources.threads * (threads > resources.threads))

    def _shrinking(self, threads: int, width: int, depth: int) -> Iterator[tuple[Plan, float]]:
        """With ever smaller blocks, for as long as that helps."""
        last_seconds = last_excess = math.inf
        for grid, lines in self._grids(width):
            plan, excess = self._plan(grid, lines, threads, width, depth)
            yield plan, excess
            if excess > 0.95 * last_excess > 0:
                return  # it is not the blocks that are too large
            # Smaller blocks are slower, unless they leave room to keep more in memory.
            roomy = plan.kept == grid.count or self.solver != "randomized"
            if excess <= 0 and (roomy or plan.seconds > last_seconds):
                return
            last_seconds, last_excess = plan.seconds if excess <= 0 else math.inf, excess

    @property
    def _sides(self) -> tuple[int, int]:
        samples, features = self.problem.table.shape
        return (features, samples) if self.by_rows else (samples, features)

    @property
    def _on_gpu(self) -> bool:
        """There, all is float64: data-centre cards do it at full speed, and no product is silently
        made in reduced precision."""
        table = self.problem.table
        return (self.problem.device == "cuda" or table.is_on_gpu) and not table.is_sparse

    def _bases(self) -> list[tuple[int, int]]:
        if self.solver != "randomized":
            return [(0, 0)]
        count, size = self.count, self._sides[0]
        usual, broad = (8 * math.ceil(n / 8) for n in (max(1.4 * count, count + 20), 3 * count + 4))
        bases = [(usual, 8), (broad, 5), (broad, 3), (usual, 5), (usual, 3), (count + 6, 3)]
        return list(dict.fromkeys((min(width, size), depth) for width, depth in bases))

    def _dtype(self) -> Any:
        """Float32 halves the time, where there is time to save and precision to spare."""
        table, goal, (size, split) = self.problem.table, self.problem.goal, self._sides
        worthwhile = {
            "gram": size > 128 and split * size**2 > 2e9 and self.count <= size / 4,
            "randomized": split * size > 4e6,
        }.get(self.solver, False)
        allowed = table.dtype == np.float32 and goal.tol >= 1e-6 and not self.float64
        # A sparse block keeps its seasonal cycle until after the products, where it costs digits.
        allowed &= not (table.is_sparse and goal.recipe.seasons)
        return np.float32 if worthwhile and allowed and not self._on_gpu else np.float64

    def _grids(self, width: int) -> Iterator[tuple[Grid, int]]:
        """From the best size down, each with the lines of its largest block."""
        table, resources, (size, split) = self.problem.table, self.problem.resources, self._sides
        line_bytes = size * table.bytes_per_value
        # A block should be long enough that merging its summary is a small part of its cost.
        by_solver = {"gram": max(2 * size, slab_rows(size)), "randomized": 10 * width}
        ample = by_solver.get(self.solver, min(8 * size, 2**15))
        lines = max(block_lines(line_bytes), ample)
        if table.is_on_gpu:
            lines = max(lines, int(_GPU_BLOCK_BYTES / line_bytes))
        elif not is_one_block(split * line_bytes):
            # Whole rounds of blocks, so that no thread is idle in the last.
            slots = resources.threads * max(1, resources.workers)
            share = math.ceil(split / (slots * math.ceil(split / (slots * lines))))
            # With nothing to decode, one block on every BLAS thread beats merging factors.
            costly_merge = self.solver in ("tsqr", "incremental") and not table.source.lazy
            lines = min(lines, max(share, ample * costly_merge))
        axes = (table.sample_axes,) if self.by_rows else table.feature_axes
        if self.staged:
            axes = tuple(own.unchunked() for own in axes)
        lines = max(lines, *(math.prod(own.chunk) for own in axes))
        while lines:
            cuts = tuple(own.cut(lines) for own in axes)
            lines = max(own.largest for own in cuts)
            yield Grid(cuts[0]) if self.by_rows else Grid(table.sample_axes.whole(), cuts), lines
            lines = int(lines * 0.6) if lines * line_bytes > 2**16 else 0

    def _extras(self, solver: str) -> dict[str, Any]:
        """What supplementary features and the measuring of persistence add to the work."""
        problem, iterating = self.problem, solver == "randomized"
        (samples, features), supplementary = problem.table.shape, problem.goal.recipe.supplementary
        if not self.by_rows:
            return {"copied_share": float(supplementary.mean())}
        pairs = pairs_for_noise(features) if iterating else pairs_to_keep(features)
        scored = problem.is_series * min(samples, 2 * PAIRS_FOR_MODES)
        picked = problem.is_series * min(samples, 2 * pairs)
        return {"carried": iterating * (int(supplementary.sum()) + scored), "picked": picked}

    def _plan(
        self, grid: Grid, lines: int, threads: int, width: int, depth: int
    ) -> tuple[Plan, float]:
        problem, (size, split), dtype = self.problem, self._sides, self._dtype()
        table, resources, goal = problem.table, problem.resources, problem.goal
        rank = None
        if problem.solver == "incremental" and size > EXACT_FEATURES and goal.count:
            rank = max(4 * goal.count, goal.count + 100)
        groups = min(max(1, goal.recipe.groups), table.shape[0] + self.earlier_rows)
        exact_fraction = self.solver != "randomized" and goal.count is None
        work = Work(
            table=table,
            solver=self.solver,
            itemsize=np.dtype(dtype).itemsize,
            spanned=size,
            split=split + self.earlier_rows,
            lines=lines,
            blocks=grid.count,
            count=min(size, split + self.earlier_rows) if exact_fraction else self.count,
            groups=groups,
            width=width,
            depth=depth,
            rank=rank,
            on_gpu=self._on_gpu,
            **self._extras(self.solver),
        )
        workers = max(1, resources.workers)
        staging = natural_grid(table) if self.staged else None
        held = self.staged * size * split * table.bytes_per_value
        run = run_length(grid.count, threads, resources.workers)
        reading = held + max(
            work.pass_bytes(threads, run), self.staged * threads * 4 * table.chunk_bytes
        )
        solving = work.resident_bytes + work.algebra_bytes
        if not resources.workers:
            reading = max(work.resident_bytes + reading, held + solving)
        excess = max(reading - resources.memory_bytes, solving - resources.own_memory_bytes)

        steps = work.steps + (not self.by_rows)
        spare = max(0, resources.memory_bytes - reading) * workers if steps > 1 else 0
        kept = min(grid.count, int(0.9 * spare / work.kept_block_bytes))
        if self.solver != "randomized" and (self.staged or not table.source.lazy):
            kept = 0
        sweeps = 1 + (steps - 1) * (1 - kept / grid.count)
        sweeps += not self.by_rows and bool(goal.recipe.balanced)
        reads = 1 if self.staged else sweeps * table.rereads(grid)
        cores = workers * resources.threads
        # The last round of blocks may leave some threads idle.
        busy = grid.count / math.ceil(grid.count / (threads * workers))
        seconds = work.seconds(reads + self.staged * (0.75 + sweeps / 4), cores)
        seconds *= math.sqrt(max(1, cores / busy))
        kept_bytes, patience = kept * work.kept_block_bytes / workers, math.inf
        memory = max(reading + kept_bytes, solving)
        if problem.solver == "auto" and self.solver == "randomized" and kept == grid.count:
            gram = replace(work, solver="gram", width=0, depth=0, count=goal.count or size)
            gram = replace(gram, **self._extras("gram"))
            needed = held + kept_bytes + gram.resident_bytes
            needed += max(gram.pass_bytes(threads, run), gram.algebra_bytes)
            if needed <= min(resources.memory_bytes, resources.own_memory_bytes):
                patience = steps * gram.seconds(0, cores) / work.seconds(0, cores)
                memory = max(memory, needed)
        plan = Plan(
            solver=self.solver,
            by_rows=self.by_rows,
            dtype=dtype,
            grid=grid,
            staging=staging,
            threads=threads,
            kept=kept,
            count=self.count,
            width=width,
            capacity=width * depth,
            rank=rank,
            reads=reads,
            memory_bytes=int(memory),
            seconds=seconds,
            patience=patience,
        )
        return plan, excess
