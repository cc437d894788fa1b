"""The Dask tasks of a pass, and the functions that they run."""

import uuid
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import dask.array as da
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.blas import blas_threads
from pca_dist.matrix import runner
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.overflow import Overflow
from pca_dist.matrix.partition import Cuts, Shape, box_lengths, box_place
from pca_dist.matrix.progress import Advance
from pca_dist.matrix.reading import BlockReader
from pca_dist.matrix.tree import fold
from pca_dist.sources.source import Field

if TYPE_CHECKING:
    from pca_dist.matrix.blocks import Blocks

# From a block, or from what the kernel before made of it, to anything.
Kernel: TypeAlias = Callable[[Any], Any]
Merge: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class _OverflowReader:
    """Gives blocks that have been through some kernels, from disk where it can."""

    overflow: Overflow
    reader: BlockReader
    kernels: tuple[Kernel, ...]

    def read(self, number: int) -> Any:
        return self.overflow.block(number, partial(read, self.reader, self.kernels, number))


_Reads: TypeAlias = BlockReader | _OverflowReader


class Tasks:
    """A graph under construction. A method that adds tasks returns the key of the last."""

    def __init__(self, blocks: "Blocks") -> None:
        self._blocks, self._graph = blocks, runner.Graph()
        self._names = {prefix: unique_name(prefix) for prefix in ("block", "merge")}
        self._watched: runner.Watched = {}
        matrix, grid = blocks.matrix, blocks.grid
        self._at_once = min(grid.count, blocks.plan.threads)
        self._reader = BlockReader(matrix, grid)
        self._arrays = {
            variable: _rechunked(matrix, field, grid.rows, self._reader.columns[variable])
            for variable, field in enumerate(matrix.fields)
            if field.is_dask
        }
        self._inputs: dict[int, list[Any]] = {variable: [] for variable in self._arrays}

    def shared(self, prefix: str, value: object) -> TaskRef:
        """A value that travels to each worker once."""
        if prefix not in self._names:
            key = self._names[prefix] = unique_name(prefix)
            self._graph[key] = DataNode(key, value)
        return TaskRef(self._names[prefix])

    def add(self, key: Hashable, function: Callable[..., Any], *arguments: object) -> Hashable:
        self._graph[key] = Task(key, _with_blas_threads, self._at_once, function, *arguments)
        return key

    def block(self, number: int) -> Hashable:
        blocks, key = self._blocks, (self._names["block"], number)
        self._watched[key] = 1
        if number < len(blocks.kept):
            held = blocks.kept[number]
            held = held if runner.is_future(held) else DataNode(None, held)
            later = self.shared("later-kernels", blocks.kernels[blocks.kept_kernels :])
            return self.add(key, apply, later, held)
        return self.add(key, read, *self._reading(), number, *self._chunks(number))

    def tree(self, numbers: range, merge: Merge, run: int) -> Any:
        """Blocks merged along their tree, of which each task reads up to `run`."""

        def leaf(part: range) -> Hashable | None:
            if len(part) == 1:
                return self.block(part[0])
            if len(part) > run or self._arrays or part[0] < len(self._blocks.kept):
                return None
            self._watched[key := (self._names["block"], part[0])] = len(part)
            return self.add(key, _read_run, *self._reading(), part, merge)

        def joined(left: Any, right: Any) -> Hashable:
            key = (self._names["merge"], len(self._graph))
            return self.add(key, merge, TaskRef(left), TaskRef(right))

        return fold(numbers, leaf, joined)

    def graph(self) -> runner.Graph:
        for variable, array in self._arrays.items():
            if keys := self._inputs[variable]:
                self._graph |= array.__dask_optimize__(array.__dask_graph__(), keys)
        return self._graph

    def run(self, keys: list[Hashable], advance: Advance | None) -> list[Any]:
        """Compute these keys, on the plan's threads or on the cluster."""
        resources, threads = self._blocks.matrix.resources, self._blocks.plan.threads
        return runner.run(resources, threads, self.graph(), keys, self._watched, advance)

    def _reading(self) -> tuple[TaskRef, TaskRef]:
        blocks = self._blocks
        reader: _Reads = self._reader
        kernels = blocks.kernels
        if blocks.overflow is not None:
            earlier, kernels = kernels[: blocks.kept_kernels], kernels[blocks.kept_kernels :]
            reader = _OverflowReader(blocks.overflow, self._reader, earlier)
        return self.shared("reader", reader), self.shared("kernels", kernels)

    def _chunks(self, number: int) -> Iterable[TaskRef]:
        """What a block needs of the variables that are Dask arrays."""
        if not self._arrays:
            return
        reader, grid = self._reader, self._reader.grid
        row, boxes = grid.boxes(number, reader.feature_shapes)
        for variable in (variable for variable in boxes if variable in self._arrays):
            place = box_place(grid.rows, row) + box_place(reader.columns[variable], boxes[variable])
            pairs = sorted(zip(reader.axes[variable], place, strict=True))
            self._inputs[variable].append((self._arrays[variable].name, *(at for _, at in pairs)))
            yield TaskRef(self._inputs[variable][-1])


def _rechunked(matrix: Matrix, field: Field, rows: Cuts, columns: Cuts) -> da.Array:
    chunks = as_chunks(matrix, field, rows, columns)
    # One step, without the large intermediate chunks that Dask would otherwise plan.
    array: da.Array = field.values.rechunk(chunks, threshold=2**60, method="tasks")
    return array


def as_chunks(matrix: Matrix, field: Field, rows: Cuts, columns: Cuts) -> tuple[Shape, ...]:
    """Cuts as Dask chunks, in the variable's own order of dimensions."""
    dims = (*matrix.sample_dims, *(dim for dim in field.dims if dim not in matrix.sample_dims))
    lengths = dict(zip(dims, box_lengths(rows + columns), strict=True))
    return tuple(lengths[dim] for dim in field.dims)


def unique_name(prefix: str) -> str:
    """Dask reuses the result of a key that it knows, even if the store has changed since."""
    return f"{prefix}-{uuid.uuid4().hex}"


def apply(kernels: Iterable[Kernel], value: object) -> Any:
    for kernel in kernels:
        value = kernel(value)
    return value


def read(reader: _Reads, kernels: Iterable[Kernel], number: int, *chunks: Array) -> Any:
    value = reader.read(number, *chunks)
    for kernel in kernels:  # not through `apply`, whose caller would keep the raw block alive
        value = kernel(value)
    return value


def _read_run(reader: _Reads, kernels: Iterable[Kernel], numbers: range, merge: Merge) -> Any:
    # In a list, since a kernel may give None.
    def leaf(part: range) -> list[Any] | None:
        return [read(reader, kernels, part[0])] if len(part) == 1 else None

    return fold(numbers, leaf, lambda left, right: [merge(*left, *right)])[0]


def _with_blas_threads(tasks: int, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function on its share of the cores, which a user's own scheduler would not do."""
    with blas_threads(CPU_COUNT // tasks):
        return function(*arguments)
