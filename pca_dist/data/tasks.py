"""The Dask tasks behind Blocks, and the functions that they run."""

import uuid
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import dask.array as da
import distributed
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from pca_dist.data.fields import Field
from pca_dist.data.partition import Cuts
from pca_dist.data.runner import Watched
from pca_dist.data.table import Loader, Table
from pca_dist.data.tree import fold
from pca_dist.linalg.blas import blas_threads

if TYPE_CHECKING:
    from pca_dist.data.blocks import Blocks

Graph = dict[Any, Any]
Merge = Callable[[Any, Any], Any]


class Tasks:
    """A graph under construction. Each method adds tasks, and returns the key of the last."""

    def __init__(self, blocks: "Blocks") -> None:
        self._blocks, self._graph = blocks, Graph()
        self._names = {prefix: unique_name(prefix) for prefix in ("block", "merge")}
        self.watched: Watched = {}
        table, grid = blocks.table, blocks.grid
        self._at_once = min(grid.count, blocks.runner.threads)
        self._loader = table.loader(grid, blocks.runner.device)
        self._arrays = {
            number: _rechunked(table, own, grid.rows, (grid.columns or self._loader.whole)[number])
            for number, own in enumerate(table.fields)
            if own.is_dask
        }
        self._inputs: dict[int, list[Any]] = {number: [] for number in self._arrays}

    def shared(self, prefix: str, value: Any) -> TaskRef:
        """A value that travels to each worker once."""
        if prefix not in self._names:
            key = self._names[prefix] = unique_name(prefix)
            self._graph[key] = DataNode(key, value)
        return TaskRef(self._names[prefix])

    def add(self, key: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        self._graph[key] = Task(key, _among, self._at_once, function, *arguments)
        return key

    def block(self, number: int) -> Any:
        blocks, key = self._blocks, (self._names["block"], number)
        self.watched[key] = 1
        if number < len(blocks.kept):
            held = blocks.kept[number]
            held = held if isinstance(held, distributed.Future) else DataNode(None, held)
            later = self.shared("later-steps", blocks.steps[blocks.kept_steps :])
            return self.add(key, apply, later, held)
        return self.add(key, read, *self._reading(), number, *self._chunks(number))

    def tree(self, numbers: range, merge: Merge, run: int) -> Any:
        """Blocks merged along their tree, of which each task reads up to `run`."""

        def leaf(part: range) -> Any:
            if len(part) == 1:
                return self.block(part[0])
            if len(part) > run or self._arrays or part[0] < len(self._blocks.kept):
                return None
            self.watched[key := (self._names["block"], part[0])] = len(part)
            return self.add(key, _read_run, *self._reading(), part, merge)

        def joined(left: Any, right: Any) -> Any:
            key = (self._names["merge"], len(self._graph))
            return self.add(key, merge, TaskRef(left), TaskRef(right))

        return fold(numbers, leaf, joined)

    def graph(self) -> Graph:
        for number, array in self._arrays.items():
            if keys := self._inputs[number]:
                self._graph |= array.__dask_optimize__(array.__dask_graph__(), keys)
        return self._graph

    def _reading(self) -> tuple[TaskRef, TaskRef]:
        return self.shared("loader", self._loader), self.shared("steps", self._blocks.steps)

    def _chunks(self, number: int) -> Iterable[TaskRef]:
        """What a block needs of the variables that are Dask arrays."""
        if not self._arrays:
            return
        rows, columns = self._blocks.grid.boxes(number, self._loader.whole)
        for variable in (n for n in columns if n in self._arrays):
            axes, place = self._loader.axes[variable], rows.place + columns[variable].place
            in_order = (at for _, at in sorted(zip(axes, place, strict=True)))
            self._inputs[variable].append((self._arrays[variable].name, *in_order))
            yield TaskRef(self._inputs[variable][-1])


def _rechunked(table: Table, field: Field, rows: Cuts, columns: Cuts) -> da.Array:
    chunks = as_chunks(table, field, rows, columns)
    # One step, without the large intermediate chunks that Dask would otherwise plan.
    array: da.Array = field.values.rechunk(chunks, threshold=2**60, method="tasks")
    return array


def as_chunks(table: Table, field: Field, rows: Cuts, columns: Cuts) -> tuple[tuple[int, ...], ...]:
    """Cuts as Dask chunks, in the variable's own order of dimensions."""
    dims = (*table.sample_dims, *(dim for dim in field.dims if dim not in table.sample_dims))
    lengths = dict(zip(dims, rows.lengths + columns.lengths, strict=True))
    return tuple(lengths[dim] for dim in field.dims)


def unique_name(prefix: str) -> str:
    # Dask reuses the result of a key that it knows, even if the store has changed since.
    return f"{prefix}-{uuid.uuid4().hex}"


def apply(steps: Iterable[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def read(loader: Loader, steps: Iterable[Callable[[Any], Any]], number: int, *chunks: Any) -> Any:
    value = loader(number, *chunks)
    for step in steps:  # not through `apply`, whose caller would keep the raw block alive
        value = step(value)
    return value


def _read_run(loader: Loader, steps: Any, numbers: range, merge: Merge) -> Any:
    # In a list, since a step may give None.
    def leaf(part: range) -> list[Any] | None:
        return [read(loader, steps, part[0])] if len(part) == 1 else None

    return fold(numbers, leaf, lambda left, right: [merge(*left, *right)])[0]


def _among(tasks: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """A lazy array is computed by its user's scheduler, which knows nothing of BLAS."""
    with blas_threads(CPU_COUNT // tasks):
        return function(*arguments)
