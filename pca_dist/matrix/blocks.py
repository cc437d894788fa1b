"""Blocks: a matrix cut by a plan, and the passes that can be made over it."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import add, is_not
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from numpy.typing import DTypeLike

from pca_dist.linalg.arrays import Array, Positions
from pca_dist.matrix import runner
from pca_dist.matrix.block import Block
from pca_dist.matrix.checkpoints import resumed
from pca_dist.matrix.lazy import computed, staged
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.overflow import Overflow
from pca_dist.matrix.partition import Grid, Shape, box_count, box_lengths, box_place, uncut
from pca_dist.matrix.progress import Advance, as_pass, progress_of
from pca_dist.matrix.reading import BlockReader
from pca_dist.matrix.sizing import Needs, Plan, plan_for, plan_on, whole_passes
from pca_dist.matrix.spilling import overflow_for, spilled
from pca_dist.matrix.step import Step
from pca_dist.matrix.tasks import Kernel, Merge, Tasks, apply, read, unique_name
from pca_dist.matrix.tree import run_length

T = TypeVar("T")


def _merge(first: Any, second: Any) -> Any:
    return first.merge(second)


@dataclass(frozen=True)
class Blocks:
    """Lazy blocks. Reading and every mapped kernel fuse into one task for each block."""

    matrix: Matrix
    plan: Plan
    kernels: tuple[Kernel, ...] = ()
    kept: list[Any] = field(default_factory=list)  # the first few blocks, or futures of them
    overflow: Overflow | None = None  # the others, once a pass has made them
    kept_kernels: int = 0  # how many kernels all those have been through
    reads: list[float] = field(default_factory=list)  # of the store, by each pass so far

    @classmethod
    def of(cls, matrix: Matrix, needs: Needs | Plan) -> "Blocks":
        """The blocks of a plan, or of the best one for these needs. A staged plan reads now."""
        plan = needs if isinstance(needs, Plan) else plan_for(matrix, needs)
        matrix = spilled(matrix.measured(), plan)
        reads: list[float] = []
        if plan.staged:
            matrix, reads = as_pass("Reading", functools.partial(staged, matrix, plan.threads)), [1]
        if plan.grid.cuts_rows and matrix.unmeasured:
            reads += [len(matrix.unmeasured)] * (not matrix.source.staged)
            matrix = cls.measure(matrix)
        return cls(matrix, plan, reads=reads)

    @classmethod
    def measure(cls, matrix: Matrix) -> Matrix:
        """With what its steps measure of each sample, from a pass for each. Blocks that hold whole
        rows need no such pass, since they are measured as they are read."""
        samples = matrix.shape[0]
        needs = Needs("measuring the samples", "tiles", per_line=64, resident=64 * samples)
        for step in matrix.unmeasured:
            earlier = tuple(itertools.takewhile(functools.partial(is_not, step), matrix.steps))
            blocks = cls.of(replace(matrix.unprepared(), steps=earlier), needs)
            parts = blocks.reduce(functools.partial(_measured, step), "Measuring the samples", add)
            tallies = np.zeros((samples, parts[0][1].shape[1]))
            for rows, part in parts:
                tallies[rows] += part
            matrix = matrix.with_per_sample(
                **{step.name: step.conclude(tallies, np.arange(samples))}
            )
        return matrix

    @property
    def grid(self) -> Grid:
        return self.plan.grid

    @property
    def passes(self) -> int:
        """How many times the store has been read, rounded up."""
        return whole_passes(sum(self.reads))

    def map(self, kernel: Kernel) -> "Blocks":
        """Add a kernel, lazily. The first is given a `Block`; each later one, the last's result."""
        return replace(self, kernels=(*self.kernels, kernel))

    def reduce(self, of: Callable[[Any], T], stage: str, merge: Callable[[T, T], T] = _merge) -> T:
        """One pass: `of` each block, merged in order along a tree fixed by the block count."""
        self._count_reads(unread := self.grid.count - len(self.kept))
        make = functools.partial(self.map(of)._merged, stage, merge)
        reads = unread and self.matrix.source.lazy and not self.matrix.source.staged
        return as_pass(stage, make) if reads else make()

    def reduce_kept(self, count: int, of: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        """`reduce` over about `count` of the kept blocks, evenly spaced. Reads nothing."""
        numbers = range(0, len(self.kept), len(self.kept) // count)[:count]
        merged: T = self.map(of)._reduced(numbers, merge, 1, None)
        return merged

    def keep(self) -> "Blocks":
        """Compute as many blocks as the plan has room for, and hold them in memory.

        Later kernels must not overwrite them. A cluster recomputes those that it loses.
        """
        kept, overflow = [], overflow_for(self.plan)
        if count := self.plan.kept:
            self._count_reads(count - len(self.kept))
            kept = as_pass("Reading", functools.partial(self._first, count))
        return replace(self, kept=kept, overflow=overflow, kept_kernels=len(self.kernels))

    def to_array(
        self, finish: Kernel, width: int, dtype: DTypeLike, stage: str, lazy: bool = True
    ) -> Array | da.Array:
        """An array of shape (*samples, width), lazy if the source is and it may be. The blocks of
        each row are merged, and `finish` turns the result into an array of shape (rows, width)."""
        if lazy and self.matrix.source.lazy:
            return self._lazy_array(finish, width, dtype)
        if self._is_trivial:
            shape = (*self.matrix.sample_shape, width)
            return _shaped(finish, self._only_block(), shape).astype(dtype, copy=False)
        resources = replace(self.matrix.resources, threads=self.plan.threads)
        return computed(self._lazy_array(finish, width, dtype), resources, stage)

    def _lazy_array(self, finish: Kernel, width: int, dtype: DTypeLike) -> da.Array:
        tasks, name, across = Tasks(self), unique_name("rows"), self.grid.across
        finishing, chunks = tasks.shared("finish", finish), box_lengths(self.grid.rows)
        for number in range(box_count(self.grid.rows)):
            place = box_place(self.grid.rows, number)
            shape = (*(lengths[at] for lengths, at in zip(chunks, place, strict=True)), width)
            row = tasks.tree(range(number * across, (number + 1) * across), _merge, 1)
            tasks.add((name, *place, 0), _shaped, finishing, TaskRef(row), shape)
        meta = np.empty((0,) * (len(chunks) + 1), dtype)
        return da.Array(tasks.graph(), name, (*chunks, (width,)), meta=meta)

    @property
    def _is_trivial(self) -> bool:
        """Whether the scheduler can be skipped."""
        here = self.matrix.resources.client is None
        return here and self.grid.count == 1 and not self.matrix.has_dask

    def _merged(self, stage: str, merge: Callable[[T, T], T]) -> T:
        advance = progress_of(stage, self.grid.count)
        run = run_length(self.grid.count, self.plan.threads, self.matrix.resources.workers)

        def subtree(numbers: range) -> Any:
            parts = (self._reduced(wave, merge, run, advance) for wave in self._waves(numbers))
            return self._only_block() if self._is_trivial else functools.reduce(merge, parts)

        def work() -> object:
            return BlockReader(self.matrix, self.grid), self.kernels, merge

        merged: T = resumed(self.matrix, self.plan, work, subtree, merge, advance)
        return merged

    def _first(self, count: int) -> list[Any]:
        advance, blocks = progress_of("Reading", count), []
        if self._is_trivial:
            return [self._only_block()]
        for numbers in self._waves(range(count)):
            tasks = Tasks(self)
            blocks += tasks.run([tasks.block(number) for number in numbers], advance)
        return blocks

    def _only_block(self) -> Any:
        if self.kept:
            return apply(self.kernels[self.kept_kernels :], self.kept[0])
        return read(BlockReader(self.matrix, self.grid), self.kernels, 0)

    def _reduced(self, numbers: range, merge: Merge, run: int, advance: Advance | None) -> Any:
        tasks = Tasks(self)
        return runner.fetch(tasks.run([tasks.tree(numbers, merge, run)], advance)[0])

    def _count_reads(self, blocks: int) -> None:
        if not self.matrix.source.staged:
            self.reads.append(self.matrix.rereads(self.grid) * blocks / self.grid.count)

    def _waves(self, numbers: range) -> list[range]:
        """The blocks that go in one graph: all, or a few at a time if they share the chunks of a
        Dask array, since Dask holds a chunk until every block that needs it is done."""
        size = len(numbers)
        if self.matrix.has_dask and self.matrix.rereads(self.grid) > 1:
            size = self.plan.threads * max(1, self.matrix.resources.workers)
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def read_whole(matrix: Matrix, stage: str) -> Block:
    """A matrix of a few samples as one block."""
    plan = plan_on(matrix, Needs(stage), Grid(uncut(matrix.sample_shape)), threads=1)
    return Blocks.of(matrix, plan).reduce(_unchanged, stage)


def _measured(step: Step, block: Block) -> list[tuple[Positions, Array]]:
    return [(block.rows, step.measure(block))]


def _unchanged(block: Block) -> Block:
    return block


def _shaped(finish: Kernel, value: object, shape: Shape) -> Array:
    rows: Array = finish(value)
    return rows.reshape(shape)
