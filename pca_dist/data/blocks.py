"""Blocks: a table as lazy blocks. The only builder of Dask graphs."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import dask.core
import distributed
import numpy as np
from dask.array.core import slices_from_chunks
from dask.task_spec import DataNode, Task, TaskRef

from pca_dist.data.fields import Field
from pca_dist.data.partition import Axes, Box, Cuts
from pca_dist.data.progress import current_listener
from pca_dist.data.runner import Runner
from pca_dist.data.sources.objects import ArrayReader
from pca_dist.data.table import Grid, Table

Graph = dict[Any, Any]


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

    def reduce(
        self, of: Callable[[Any], Any], stage: str, merge: Callable[[Any, Any], Any] = _merge
    ) -> Any:
        """One pass: `of` each block, merged in order along a tree fixed by the block count."""
        self._count_reads(self.grid.count - len(self.kept))
        blocks, advance = self.map(of), _progress(stage, self.grid.count)
        if self._is_trivial:
            return blocks._only_block()

        def reduced(graph: Graph, leaves: list[Any]) -> Any:
            root = _tree(graph, leaves, merge)
            return self.runner.fetch(self.runner.run(graph, [root], leaves, advance)[0])

        return functools.reduce(merge, itertools.starmap(reduced, blocks._waves(self.grid.count)))

    def reduce_kept(
        self, count: int, of: Callable[[Any], Any], merge: Callable[[Any, Any], Any]
    ) -> Any:
        """`reduce` over about `count` of the kept blocks, evenly spaced. Reads nothing."""
        graph, leaves = self.map(of)._graph(
            range(0, len(self.kept), len(self.kept) // count)[:count]
        )
        return self.runner.fetch(self.runner.run(graph, [_tree(graph, leaves, merge)], leaves)[0])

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
            for graph, leaves in self._waves(count):
                kept += self.runner.run(graph, leaves, leaves, advance)
        return replace(self, kept=kept, kept_steps=len(self.steps))

    def to_array(
        self,
        finish: Callable[[Any], Any],
        width: int,
        dtype: Any,
        merge: Callable[[Any, Any], Any] = _merge,
    ) -> da.Array:
        """A lazy array of shape (*samples, width). The blocks of each row are merged, and
        `finish` turns the result into an array of shape (rows, width)."""
        graph, leaves = self._graph(range(self.grid.count))
        name, last = _name("rows"), _name("finish")
        across = self.grid.count // self.grid.rows.count
        graph[last] = DataNode(last, finish)
        for number, (place, box) in enumerate(self.grid.rows.boxes()):
            row = _tree(graph, leaves[number * across : (number + 1) * across], merge)
            key = (name, *place, 0)
            graph[key] = Task(key, _shaped, TaskRef(last), TaskRef(row), (*box.extent, width))
        chunks = (*self.grid.rows.lengths, (width,))
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def to_numpy(self, finish: Callable[[Any], Any], width: int, dtype: Any, stage: str) -> Any:
        """`to_array`, computed. For a runner without a cluster."""
        shape = (*self.table.sample_sizes.values(), width)
        if self._is_trivial:
            return _shaped(finish, self._only_block(), shape).astype(dtype, copy=False)
        result = np.empty(shape, dtype)
        store(self.runner, [self.to_array(finish, width, dtype)], [result], stage)
        return result

    @property
    def _is_trivial(self) -> bool:
        """Whether the scheduler can be skipped."""
        here = self.runner.resources.client is None
        return here and self.grid.count == 1 and not any(f.is_dask for f in self.table.fields)

    def _only_block(self) -> Any:
        if self.kept:
            return _apply(self.steps[self.kept_steps :], self.kept[0])
        rows, columns = self._boxes[0]
        block = self.table.loader(self.runner.device)(
            rows[1], {n: b for n, (_, b) in columns.items()}
        )
        return _apply(self.steps, block)

    def _count_reads(self, blocks: int) -> None:
        if not self.table.source.staged:
            self.runner.reads += self.table.rereads(self.grid) * blocks / self.grid.count

    @property
    def _column_cuts(self) -> tuple[Cuts, ...]:
        return self.grid.columns or tuple(map(Axes.whole, self.table.feature_axes))

    @functools.cached_property
    def _boxes(self) -> list[tuple[tuple[Any, Box], dict[int, tuple[Any, Box]]]]:
        """For each block, row by row: its samples, and its features by variable."""
        sizes = [math.prod(axes.shape) for axes in self.table.feature_axes]
        boxes = list(map(Cuts.boxes, self._column_cuts, itertools.accumulate([0, *sizes])))
        if self.grid.columns:
            columns = [{number: box} for number, own in enumerate(boxes) for box in own]
        else:
            columns = [{number: own[0] for number, own in enumerate(boxes)}]
        return list(itertools.product(self.grid.rows.boxes(), columns))

    def _waves(self, count: int) -> Iterable[tuple[Graph, list[Any]]]:
        """Dask holds a chunk until every block that needs it is done. If blocks share the chunks
        of a Dask array, that would be all of them, so they go a few at a time."""
        numbers, size, source = range(count), count, self.table.source
        if any(field.is_dask for field in source.fields) and self.table.rereads(self.grid) > 1:
            size = self.runner.threads * max(1, self.runner.resources.workers)
        return (self._graph(numbers[at : at + size]) for at in range(0, len(numbers), size))

    def _graph(self, numbers: range) -> tuple[Graph, list[Any]]:
        name, load, steps, rest = (_name(n) for n in ("block", "loader", "steps", "later-steps"))
        graph: Graph = {}
        arrays = {
            number: self._rechunked(field, self._column_cuts[number])
            for number, field in enumerate(self.table.fields)
            if field.is_dask
        }
        loader, inputs = self.table.loader(self.runner.device), {n: [] for n in arrays}  # type: ignore[var-annotated]
        for number in numbers:
            key = (name, number)
            if number < len(self.kept):
                graph[key] = Task(key, _apply, TaskRef(rest), _reference(self.kept[number]))
                continue
            (row_place, rows), columns = self._boxes[number]
            chunks = []
            for variable in (n for n in columns if n in arrays):
                place = dict(
                    zip(loader.axes[variable], row_place + columns[variable][0], strict=True)
                )
                inputs[variable].append((arrays[variable].name, *map(place.get, sorted(place))))
                chunks.append(TaskRef(inputs[variable][-1]))
            boxes = DataNode(None, (rows, {n: box for n, (_, box) in columns.items()}))
            graph[key] = Task(key, _read, TaskRef(load), TaskRef(steps), boxes, *chunks)
        for variable, array in arrays.items():
            if inputs[variable]:
                graph |= array.__dask_optimize__(array.__dask_graph__(), inputs[variable])
        if numbers[0] < len(self.kept):
            graph[rest] = DataNode(rest, self.steps[self.kept_steps :])
        if numbers[-1] >= len(self.kept):
            graph[load], graph[steps] = DataNode(load, loader), DataNode(steps, self.steps)
        return graph, [(name, number) for number in numbers]

    def _rechunked(self, field: Field, columns: Cuts) -> da.Array:
        chunks = _chunks(self.table, field, self.grid.rows, columns)
        # One step, without the large intermediate chunks that Dask would otherwise plan.
        array: da.Array = field.values.rechunk(chunks, threshold=2**60, method="tasks")
        return array


def staged(table: Table, grid: Grid, runner: Runner) -> Table:
    """The table read once, along its chunks, into this process's memory. It can then be cut in
    any direction."""
    fields = []
    for variable, cuts in zip(table.fields, grid.columns or (), strict=True):
        lazy = variable.values
        if not variable.is_dask:
            name, chunks = _name("block"), _chunks(table, variable, grid.rows, cuts)
            keys = ((name, *place) for place in np.ndindex(*map(len, chunks)))
            regions = zip(keys, slices_from_chunks(chunks), strict=True)
            graph = {key: Task(key, functools.partial(lazy.__getitem__, at)) for key, at in regions}
            lazy = da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), variable.dtype))
        copy = np.empty(variable.shape, variable.dtype)
        store(runner, [lazy], [copy], "Reading")
        fields.append(replace(variable, edges=(None,) * copy.ndim, values=ArrayReader(copy)))
    runner.reads += 1
    return replace(table, source=replace(table.source, fields=tuple(fields), staged=True))


def _chunks(table: Table, field: Field, rows: Cuts, columns: Cuts) -> tuple[tuple[int, ...], ...]:
    """Cuts as Dask chunks, in the variable's own order of dimensions."""
    dims = (*table.sample_dims, *(dim for dim in field.dims if dim not in table.sample_dims))
    lengths = dict(zip(dims, rows.lengths + columns.lengths, strict=True))
    return tuple(lengths[dim] for dim in field.dims)


def store(runner: Runner, arrays: list[da.Array], targets: list[Any], stage: str) -> None:
    """Write lazy arrays, which have the targets' chunks, in one pass."""
    graph: Graph = {}
    name = _name("write")
    keys: list[Any] = []
    for array, target in zip(arrays, targets, strict=True):
        graph |= array.__dask_graph__()
        chunks = dask.core.flatten(array.__dask_keys__())
        for chunk, region in zip(chunks, slices_from_chunks(array.chunks), strict=True):
            keys.append(key := (name, len(keys)))
            graph[key] = Task(key, functools.partial(target.__setitem__, region), TaskRef(chunk))
    reads = [key for key in graph if isinstance(key, tuple) and str(key[0]).startswith("block-")]
    runner.run(graph, keys, reads or keys, _progress(stage, len(reads or keys)))


def _reference(held: Any) -> Any:
    return held if isinstance(held, distributed.Future) else DataNode(None, held)


def _name(prefix: str) -> str:
    # Dask reuses the result of a key that it knows, even if the store has changed since.
    return f"{prefix}-{uuid.uuid4().hex}"


def _apply(steps: Iterable[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _read(loader: Any, steps: tuple[Callable[[Any], Any], ...], boxes: Any, *chunks: Any) -> Any:
    value = loader(*boxes, *chunks)
    for step in steps:  # not through `_apply`, whose caller would keep the raw block alive
        value = step(value)
    return value


def _shaped(finish: Callable[[Any], Any], value: Any, shape: tuple[int, ...]) -> Any:
    return finish(value).reshape(shape)


def _tree(graph: Graph, leaves: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Add a binary tree of merges to the graph, and return its root."""
    name, numbers = _name("merge"), itertools.count()
    level = leaves
    while len(level) > 1:
        parents: list[Any] = [(name, next(numbers)) for _ in range(len(level) // 2)]
        for parent, left, right in zip(parents, level[::2], level[1::2], strict=False):
            graph[parent] = Task(parent, merge, TaskRef(left), TaskRef(right))
        level = parents + level[2 * len(parents) :]
    return level[0]


def _progress(stage: str, total: int) -> Callable[[], None] | None:
    listener, done = current_listener(), itertools.count(1)
    if listener is None:
        return None
    listener(stage, 0, total)
    return lambda: listener(stage, next(done), total)
