"""Compute Dask arrays into memory or into a store, on the threads or the cluster of a job."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import dask.array as da
import dask.core
import numpy as np
from dask.array.core import slices_from_chunks
from dask.task_spec import Task, TaskRef

from pca_dist.linalg.arrays import Array
from pca_dist.matrix import runner
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.progress import progress_of
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.runner import Graph
from pca_dist.matrix.sizing import natural_grid
from pca_dist.matrix.tasks import as_chunks, unique_name
from pca_dist.sources.formats.arrays import ArrayReader


class Target(Protocol):
    """Anything that regions of an array can be written to."""

    def __setitem__(self, region: Any, values: Any, /) -> None: ...


def store_arrays(
    arrays: Sequence[da.Array], targets: Sequence[Target], resources: Resources, stage: str
) -> None:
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
    _run(resources, graph, keys, stage)


def computed(array: Array | da.Array, resources: Resources, stage: str) -> Array:
    """An array in this process's memory, whether or not it was lazy."""
    if not isinstance(array, da.Array):
        return array
    result = np.empty(array.shape, array.dtype)
    if resources.client is None:
        store_arrays([array], [result], resources, stage)
        return result
    keys = list(dask.core.flatten(array.__dask_keys__()))
    parts = _run(resources, dict(array.__dask_graph__()), keys, stage)
    for region, part in zip(slices_from_chunks(array.chunks), parts, strict=True):
        result[region] = runner.fetch(part)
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
