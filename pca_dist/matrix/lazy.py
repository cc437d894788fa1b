"""Compute Dask arrays into memory or into a store, on the threads or the cluster of a job."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import dask.array as da
import dask.core
import numpy as np
from dask.array.core import slices_from_chunks
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.matrix import runner
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.progress import progress_of
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.runner import Graph
from pca_dist.matrix.sizing import natural_grid
from pca_dist.matrix.tasks import as_chunks, unique_name
from pca_dist.sources.formats.arrays import ArrayReader

# Of a worker's memory, for results that wait to be fetched.
_WAVE_SHARE = 0.1


class Target(Protocol):
    """Anything that regions of an array can be written to."""

    def __setitem__(self, region: Any, values: Any, /) -> None: ...


def store_arrays(
    arrays: Sequence[da.Array], targets: Sequence[Target], resources: Resources, stage: str
) -> None:
    """Write lazy arrays, which have the targets' chunks, in one pass. Workers write their own."""
    graph, name = _graph_of(arrays), unique_name("write")
    keys: list[Any] = []
    for chunk, target, region in _chunks_of(arrays, targets):
        keys.append(key := (name, len(keys)))
        graph[key] = Task(key, functools.partial(target.__setitem__, region), TaskRef(chunk))
    _run(resources, graph, keys, stage)


def store_here(
    arrays: Sequence[da.Array], targets: Sequence[Target], resources: Resources, stage: str
) -> None:
    """`store_arrays` for targets that only this process can reach. A cluster computes a wave of
    rows at a time, so that its workers do not fill up with what is still to be fetched."""
    if resources.client is None or not arrays:
        return store_arrays(arrays, targets, resources, stage)
    graph, depth = _graph_of(arrays), min(array.ndim for array in arrays)
    # The arrays' chunks of the same rows come from one read, so they go in one wave.
    rows = defaultdict(list)
    for chunk in _chunks_of(arrays, targets):
        rows[chunk[0][1 : 1 + depth]].append(chunk)
    row_bytes = sum(math.prod(array.chunksize) * array.itemsize for array in arrays)
    each = max(resources.threads, int(_WAVE_SHARE * resources.memory_bytes / max(1, row_bytes)))
    groups, advance = list(rows.values()), progress_of(stage, len(rows))
    for wave in slabs(len(groups), each * resources.workers):
        chunks = [chunk for group in groups[wave] for chunk in group]
        keys = [key for key, _, _ in chunks]
        parts = runner.run(resources, resources.threads, cull(graph, keys)[0], keys, {}, None)
        for _, target, region in chunks:
            target[region] = runner.fetch(parts.pop(0))
        if advance:
            advance(len(groups[wave]))


def _graph_of(arrays: Sequence[da.Array]) -> Graph:
    return {key: task for array in arrays for key, task in array.__dask_graph__().items()}


def _chunks_of(
    arrays: Sequence[da.Array], targets: Sequence[Target]
) -> Iterator[tuple[Any, Target, Any]]:
    """The key of each chunk, with its target and its region there."""
    for array, target in zip(arrays, targets, strict=True):
        keys = dask.core.flatten(array.__dask_keys__())
        for key, region in zip(keys, slices_from_chunks(array.chunks), strict=True):
            yield key, target, region


def computed(array: Array | da.Array, resources: Resources, stage: str) -> Array:
    """An array in this process's memory, whether or not it was lazy."""
    if not isinstance(array, da.Array):
        return array
    result = np.empty(array.shape, array.dtype)
    store_here([array], [result], resources, stage)
    return result


def staged(matrix: Matrix, threads: int, block_bytes: int | None = None) -> Matrix:
    """The matrix read once, along its chunks, into this process's memory. It can then be cut in
    any direction."""
    grid, fields = natural_grid(matrix, block_bytes), []
    for variable, cuts in zip(matrix.fields, grid.columns or (), strict=True):
        values = variable.values
        if not variable.is_dask:
            name, chunks = unique_name("block"), as_chunks(matrix, variable, grid.rows, cuts)
            keys = ((name, *place) for place in np.ndindex(*map(len, chunks)))
            reads = (functools.partial(values.__getitem__, at) for at in slices_from_chunks(chunks))
            graph = {key: Task(key, read) for key, read in zip(keys, reads, strict=True)}
            meta = np.empty((0,) * len(chunks), variable.dtype)
            values = da.Array(graph, name, chunks, meta=meta)
        copy = computed(values, replace(matrix.resources, threads=threads), "Reading")
        fields.append(replace(variable, edges=(None,) * copy.ndim, values=ArrayReader(copy)))
    return replace(matrix, source=replace(matrix.source, fields=tuple(fields), staged=True))


def in_memory(matrix: Matrix) -> Matrix:
    """The matrix as `staged` reads it, and from then on like any array in memory."""
    copy = staged(matrix, matrix.resources.threads, matrix.chunk_bytes).source
    fields = tuple(replace(field, absent=None, stored_chunk=0) for field in copy.fields)
    return replace(matrix, source=replace(copy, fields=fields, lazy=False, staged=False))


def _run(resources: Resources, graph: Graph, keys: list[Any], stage: str) -> list[Any]:
    reads = [key for key in graph if isinstance(key, tuple) and str(key[0]).startswith("block-")]
    watched = dict.fromkeys(reads or keys, 1)
    advance = progress_of(stage, len(watched))
    return runner.run(resources, resources.threads, graph, keys, watched, advance)
