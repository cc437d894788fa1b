"""Solver: one way to find the components, with what it costs in memory and in time.

Times are rough. They are stated for a usual core, and scaled by what `matrix/rates.py` measures.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.lags import pairs_for_noise, pairs_to_keep
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.rates import FLOPS, Rates, rates_for
from pca_dist.matrix.resources import machine_bytes
from pca_dist.matrix.sizing import Needs, Plan, plan_on
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.persistence import is_series
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Spectrum

SECONDS_PER_VALUE = 1e-9  # a sweep through memory
_SYMMETRIC_GAIN = 1.5  # XᵀX runs nearer the peak than a product with a thin matrix
_SECONDS_PER_TASK = 5e-4
_GPU_SPEEDUP = 500  # over one core, in products
_GPU_SERIAL_SPEEDUP = 10  # in factorisations

CentredBlocks = RowBlocks | ColumnPanels


@dataclass(frozen=True)
class Unconverged:
    """Why an attempt has no answer, so that the next can do better."""

    error: float  # the worst relative error that it reached
    needs_more: bool = False  # accurate, but too few components for the goal
    needs_float64: bool = False  # whether that is likely to be enough
    stalled: bool = False
    successor: "Solver | None" = None  # one that would be quicker on the same blocks
    vectors: Array | None = None  # a warm start, along the whole spanned side


@dataclass(frozen=True)
class Solver:
    """A method in one orientation. Its blocks span one side of the matrix and split the other.

    A subclass gives `solve`, its memory in `needs`, and its time in `arithmetic_seconds`.
    """

    name: ClassVar[str]
    takes_panels: ClassVar[bool] = True

    matrix: Matrix
    goal: Goal
    count: int  # of components to compute
    by_rows: bool  # row blocks, or else column panels
    float64: bool = False  # even if float32 looks enough

    def solve(self, side: CentredBlocks) -> Spectrum | Unconverged:
        raise NotImplementedError

    def arithmetic_seconds(self, blocks: int) -> tuple[float, float]:
        """On one core: the part that is spread over the blocks, and the part that is not."""
        raise NotImplementedError

    def variants(self) -> Iterator[Self]:
        """The settings that the planner should price."""
        yield self

    def planned(self, plan: Plan) -> tuple[Self, Plan]:
        """This solver and its plan, once that is chosen."""
        return self, plan

    def successors(self) -> Iterator["Solver"]:
        """The solvers that could do its work on blocks that are kept in its precision."""
        return iter(())

    def beside_kept(self, plan: Plan) -> Plan | None:
        """The plan with room for this solver too, if it keeps all its blocks and that fits."""
        if plan.kept < plan.grid.count:
            return None
        own = plan_on(self.matrix, self.needs(), plan.grid, plan.threads, plan.staged, plan.kept)
        if own.excess_bytes > 0:
            return None
        return replace(plan, memory_bytes=max(plan.memory_bytes, own.memory_bytes))

    def needs(self) -> Needs:
        """What any solver needs. A subclass adds its scratch, its summary and its algebra."""
        matrix, groups, features = self.matrix, self.groups, self.matrix.shape[1]
        regressors = len(matrix.recipe.design)
        per_value: float = self.itemsize
        if matrix.is_sparse:
            per_value = matrix.bytes_per_value * (self.itemsize + 4) / (matrix.dtype.itemsize + 4)
        if not self.by_rows:  # a panel holds its supplementary features twice
            per_value *= 1 + matrix.recipe.supplementary.mean()
        # Picked samples as read, as float64, in pairs, and as the pairs' sums and differences.
        picked = 32 * min(self.split, 2 * self.picked_pairs) * self.spanned * self.by_rows
        return Needs(
            self.name,
            "rows" if self.by_rows else "columns",
            per_line=48 + 16 * groups + 64 * regressors,
            summary=self.spanned * (8 * groups + 40 + 40 * regressors),
            resident=8 * features * (10 + 6 * groups) + picked,
            algebra=8 * 4 * self.count * features,
            sweeps=self.sweeps + (not self.by_rows) * (1 + bool(matrix.recipe.balanced)),
            centred_itemsize=self.itemsize,
            kept_per_line=per_value * self.spanned + 24 + 8 * regressors,
            kept_besides=8 * (groups + 2) * self.spanned,
        )

    def seconds(self, plan: Plan) -> float:
        """The expected time of a plan."""
        matrix, blocks = self.matrix, plan.grid.count
        workers = max(1, matrix.resources.workers)
        cores, copies = workers * matrix.resources.threads, plan.reads
        if plan.staged:
            copies += 0.75 + (1 + (plan.needs.sweeps - 1) * (1 - plan.kept / blocks)) / 4
        # An overflow that the system's file cache can hold costs a copy, and no read.
        is_cached = plan.overflows and matrix.nbytes < machine_bytes() / 2
        reads = min(1, copies) if is_cached else copies
        reading = matrix.source.lazy * self.rates.reading_seconds(matrix.nbytes, reads)
        reading += copies * matrix.nbytes * 3e-10
        parallel, serial = self.arithmetic_seconds(blocks)
        if self.on_gpu:
            reading *= not matrix.is_on_gpu
            serial, parallel = serial / _GPU_SERIAL_SPEEDUP, parallel * cores / _GPU_SPEEDUP
        else:
            serial, parallel = serial / self.rates.speed, parallel / self.rates.speed
        seconds = serial + (reading + parallel) / cores + self.sweeps * blocks * _SECONDS_PER_TASK
        # The last round of blocks may leave some threads idle.
        busy = blocks / math.ceil(blocks / (plan.threads * workers))
        return seconds * math.sqrt(max(1, cores / busy))

    def side(self, blocks: Blocks) -> CentredBlocks:
        """The blocks, centred, and as many of them kept as the plan has room for."""
        if self.by_rows:
            return RowBlocks(blocks, self.goal, self.dtype, self.picked_pairs, self.packs_blocks)
        return ColumnPanels(blocks, self.goal, self.dtype)

    @property
    def description(self) -> str:
        return f"{self.name} {np.dtype(self.dtype)}"

    @property
    def sweeps(self) -> int:
        """How often a typical spectrum has it go through the blocks."""
        return 1

    @property
    def gains_by_float32(self) -> bool:
        """Whether there is time to save, and precision to spare."""
        return False

    @property
    def packs_blocks(self) -> bool:
        """Whether a copy of each block without the masked features repays itself."""
        return False

    @property
    def picked_pairs(self) -> int:
        """How many pairs of neighbouring samples the first pass copies, to measure persistence."""
        features = self.matrix.shape[1]
        if is_series(self.matrix, self.goal):
            return pairs_to_keep(features)
        # These only refine the suggestions, so they get at most a twentieth of the memory.
        room = self.matrix.resources.memory_bytes // (20 * 64 * features)
        return min(pairs_to_keep(features), pairs_for_noise(features), max(4, room))

    @cached_property
    def rates(self) -> Rates:
        return rates_for(self.matrix)

    @cached_property
    def dtype(self) -> type[np.floating]:
        """The precision of the products. Float32 halves their time."""
        matrix = self.matrix
        allowed = matrix.dtype == np.float32 and self.goal.tol >= 1e-6 and not self.float64
        # A sparse block keeps its seasonal cycle until after the products, where it costs digits.
        allowed = allowed and not (matrix.is_sparse and matrix.recipe.n_seasons)
        allowed = allowed and not matrix.recipe.design  # a trend is taken out in float64
        return np.float32 if allowed and self.gains_by_float32 and not self.on_gpu else np.float64

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def spanned(self) -> int:
        """The length of the side that each block spans, and so the size of the eigenproblem."""
        return self.matrix.shape[self.by_rows]

    @property
    def split(self) -> int:
        """The length of the other side."""
        return self.matrix.shape[not self.by_rows]

    @property
    def groups(self) -> int:
        """How many means and slopes each feature has."""
        return min(self.matrix.recipe.n_coefficients, self.matrix.shape[0])

    @property
    def on_gpu(self) -> bool:
        """Whether the products run on a GPU. There all is float64: data-centre cards do it at full
        speed, and no product is silently made in reduced precision."""
        matrix = self.matrix
        return (matrix.resources.device == "cuda" or matrix.is_on_gpu) and not matrix.is_sparse

    @property
    def solved_count(self) -> int:
        """How many eigenpairs a direct method finds: all, unless the count is known."""
        return self.count if self.goal.count else min(self.spanned, self.split)

    def scatter_seconds(self, rows: float) -> float:
        """The time to multiply every block by itself, into a summary of so many rows."""
        sweeps = 9 if self.matrix.is_sparse else 0.3
        per_value = rows / _SYMMETRIC_GAIN / FLOPS[self.itemsize] + sweeps * SECONDS_PER_VALUE
        return self.split * self.spanned * per_value

    def eigen_seconds(self, size: float) -> float:
        """The time of a dense eigenproblem."""
        return size**3 * (5e-11 if self.solved_count < size / 8 else 1.2e-10)
