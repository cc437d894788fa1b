"""Blocks: a table as lazy blocks. With `tasks`, the only builder of Dask graphs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import dask.core
import numpy as np
from dask.array.core import slices_from_chunks
from dask.task_spec import Task, TaskRef

from pca_dist.data.partition import Grid
from pca_dist.data.progress import current_listener
from pca_dist.data.runner import Runner
from pca_dist.data.sources.objects import ArrayReader
from pca_dist.data.table import Table
from pca_dist.data.tasks import Graph, Merge, Tasks, apply, as_chunks, read, unique_name
from pca_dist.data.tree import run_length


def _merge(first: Any, second: Any) -> Any:
    return first.merge(second)


@dataclass(frozen=True)
class Blocks:
    """Reading and every mapped step fuse into one task per block."""

    table: Table
    grid: Grid
    runner: Runner
    steps: tuple[Callable[[Any], Any], ...] = ()
    kept: list[Any] = field(default_factory=list)  # the first few blocks, or futures of them
    kept_steps: int = 0  # how many steps those have been through

    def map(self, step: Callable[[Any], Any]) -> "Blocks":
        """Lazy. The first step is given a `Block`; each later one, the result of the last."""
        return replace(self, steps=(*self.steps, step))

    def reduce(self, of: Callable[[Any], Any], stage: str, merge: Merge = _merge) -> Any:
        """One pass: `of` each block, merged in order along a tree fixed by the block count."""
        self._count_reads(self.grid.count - len(self.kept))
        blocks, advance = self.map(of), _progress(stage, self.grid.count)
        if self._is_trivial:
            return blocks._only_block()
        resources = self.runner.resources
        run = run_length(self.grid.count, self.runner.threads, resources.workers)
        waves = self._waves(self.grid.count)
        return functools.reduce(merge, (blocks._reduced(w, merge, run, advance) for w in waves))

    def reduce_kept(self, count: int, of: Callable[[Any], Any], merge: Merge) -> Any:
        """`reduce` over about `count` of the kept blocks, evenly spaced. Reads nothing."""
        numbers = range(0, len(self.kept), len(self.kept) // count)[:count]
        return self.map(of)._reduced(numbers, merge, 1, None)

    def keep(self, count: int, stage: str) -> "Blocks":
        """Compute the first `count` blocks and hold them in memory. Later steps must not
        overwrite them. A cluster recomputes those that it loses."""
        if not count:
            return self
        self._count_reads(count)
        advance, kept = _progress(stage, count), []
        if self._is_trivial:
            kept = [self._only_block()]
        else:
            for numbers in self._waves(count):
                tasks = Tasks(self)
                keys = [tasks.block(number) for number in numbers]
                kept += self.runner.run(tasks.graph(), keys, tasks.watched, advance)
        return replace(self, kept=kept, kept_steps=len(self.steps))

    def to_array(
        self, finish: Callable[[Any], Any], width: int, dtype: Any, merge: Merge = _merge
    ) -> da.Array:
        """A lazy array of shape (*samples, width). The blocks of each row are merged, and
        `finish` turns the result into an array of shape (rows, width)."""
        tasks, name, across = Tasks(self), unique_name("rows"), self.grid.across
        last = tasks.shared("finish", finish)
        for number in range(self.grid.rows.count):
            box = self.grid.rows.box(number)
            row = tasks.tree(range(number * across, (number + 1) * across), merge, 1)
            tasks.add((name, *box.place, 0), _shaped, last, TaskRef(row), (*box.extent, width))
        chunks = (*self.grid.rows.lengths, (width,))
        return da.Array(tasks.graph(), name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def to_numpy(self, finish: Callable[[Any], Any], width: int, dtype: Any, stage: str) -> Any:
        """`to_array`, computed."""
        shape = (*self.table.sample_sizes.values(), width)
        if self._is_trivial:
            return _shaped(finish, self._only_block(), shape).astype(dtype, copy=False)
        return computed(self.runner, self.to_array(finish, width, dtype), stage)

    @property
    def _is_trivial(self) -> bool:
        """Whether the scheduler can be skipped."""
        here = self.runner.resources.client is None
        return here and self.grid.count == 1 and not self.table.has_dask

    def _only_block(self) -> Any:
        if self.kept:
            return apply(self.steps[self.kept_steps :], self.kept[0])
        return read(self.table.loader(self.grid, self.runner.device), self.steps, 0)

    def _reduced(
        self, numbers: range, merge: Merge, run: int, advance: Callable[[int], None] | None
    ) -> Any:
        tasks = Tasks(self)
        root = tasks.tree(numbers, merge, run)
        return self.runner.fetch(self.runner.run(tasks.graph(), [root], tasks.watched, advance)[0])

    def _count_reads(self, blocks: int) -> None:
        if blocks and not self.table.source.staged:
            self.runner.reads += self.table.rereads(self.grid) * blocks / self.grid.count

    def _waves(self, count: int) -> list[range]:
        """Dask holds a chunk until every block that needs it is done. If blocks share the chunks
        of a Dask array, that would be all of them, so they go a few at a time."""
        size = count
        if self.table.has_dask and self.table.rereads(self.grid) > 1:
            size = self.runner.threads * max(1, self.runner.resources.workers)
        return [range(count)[at : at + size] for at in range(0, count, size)]


def staged(table: Table, grid: Grid, runner: Runner) -> Table:
    """The table read once, along its chunks, into this process's memory. It can then be cut in
    any direction."""
    fields = []
    for variable, cuts in zip(table.fields, grid.columns or (), strict=True):
        lazy = variable.values
        if not variable.is_dask:
            name, chunks = unique_name("block"), as_chunks(table, variable, grid.rows, cuts)
            keys = ((name, *place) for place in np.ndindex(*map(len, chunks)))
            regions = zip(keys, slices_from_chunks(chunks), strict=True)
            graph = {key: Task(key, functools.partial(lazy.__getitem__, at)) for key, at in regions}
            lazy = da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), variable.dtype))
        copy = np.empty(variable.shape, variable.dtype)
        store(runner, [lazy], [copy], "Reading")
        fields.append(replace(variable, edges=(None,) * copy.ndim, values=ArrayReader(copy)))
    runner.reads += 1
    return replace(table, source=replace(table.source, fields=tuple(fields), staged=True))


def in_memory(table: Table, grid: Grid, runner: Runner) -> Table:
    """`staged`, as a table that is from then on like any array in memory."""
    copy = staged(table, grid, runner).source
    fields = tuple(replace(own, absent=None, stored_chunk=0) for own in copy.fields)
    return replace(table, source=replace(copy, fields=fields, lazy=False, staged=False))


def store(runner: Runner, arrays: list[da.Array], targets: list[Any], stage: str) -> None:
    """Write lazy arrays, which have the targets' chunks, in one pass."""
    graph: Graph = {}
    name = unique_name("write")
    keys: list[Any] = []
    for array, target in zip(arrays, targets, strict=True):
        graph |= array.__dask_graph__()
        chunks = dask.core.flatten(array.__dask_keys__())
        for chunk, region in zip(chunks, slices_from_chunks(array.chunks), strict=True):
            keys.append(key := (name, len(keys)))
            graph[key] = Task(key, functools.partial(target.__setitem__, region), TaskRef(chunk))
    _run_lazy(runner, graph, keys, stage)


def computed(runner: Runner, array: da.Array, stage: str) -> Any:
    """A lazy array in this process's memory, on no more threads than the runner has."""
    result = np.empty(array.shape, array.dtype)
    if runner.resources.client is None:
        store(runner, [array], [result], stage)
        return result
    keys = list(dask.core.flatten(array.__dask_keys__()))
    parts = _run_lazy(runner, dict(array.__dask_graph__()), keys, stage)
    for region, part in zip(slices_from_chunks(array.chunks), parts, strict=True):
        result[region] = runner.fetch(part)
    return result


def _run_lazy(runner: Runner, graph: Graph, keys: list[Any], stage: str) -> list[Any]:
    reads = [key for key in graph if isinstance(key, tuple) and str(key[0]).startswith("block-")]
    watched = dict.fromkeys(reads or keys, 1)
    return runner.run(graph, keys, watched, _progress(stage, len(watched)))


def _shaped(finish: Callable[[Any], Any], value: Any, shape: tuple[int, ...]) -> Any:
    return finish(value).reshape(shape)


def _progress(stage: str, total: int) -> Callable[[int], None] | None:
    listener, done = current_listener(), 0
    if listener is None:
        return None

    def advance(blocks: int) -> None:
        nonlocal done
        done += blocks
        listener(stage, done, total)

    advance(0)
    return advance
