"""Means over runs of time steps, formed as the stored chunks are read."""

import dataclasses
import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef

from pca_dist.linalg.arrays import Array, dense, to_host
from pca_dist.matrix.lazy import staged
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Shape, largest_box
from pca_dist.matrix.sizing import BLOCK_BYTES, natural_grid
from pca_dist.matrix.tasks import as_chunks, unique_name
from pca_dist.sources.locations import storage_errors
from pca_dist.sources.readers import Reader, Region, with_item
from pca_dist.sources.source import Field, Source, dask_edges
from pca_dist.sources.stamps import Stamps

# A mean passes over gaps, but is itself a gap if they are more than this share of its steps.
MOST_GAPS = 0.2
# Of the memory: for all the means, if they are to be kept, and for a tile in each thread.
_KEPT_SHARE, _TILE_SHARE = 0.25, 1 / 32
_READING_CHUNKS = 4  # what a thread holds while it reads


@dataclass(frozen=True)
class TimeMeans(Source):
    """A source of means, with what they were formed from."""

    steps: Matrix = field(kw_only=True)  # the stored time steps of all the periods
    bounds: Array = field(kw_only=True)  # where each period begins among those, and the last ends

    @classmethod
    def of(cls, steps: Matrix, bounds: Array, labels: xr.Dataset) -> "TimeMeans":
        kept = {key.name: getattr(steps.source, key.name) for key in dataclasses.fields(Source)}
        changed: dict[str, Any] = {"fields": _mean_fields(steps, bounds), "labels": labels}
        return cls(**kept | changed, steps=steps, bounds=bounds)


def _mean_fields(matrix: Matrix, bounds: Array) -> tuple[Field, ...]:
    """The matrix's variables as float64 means over the steps between each two bounds. Lazy.

    Each stored chunk is decoded by one task, which leaves only sums. A period that goes on in the
    next chunk is carried over to it, so a task's memory does not depend on a period's length.
    """
    resources = matrix.resources
    room = min(BLOCK_BYTES / 2, _TILE_SHARE * resources.memory_bytes / resources.threads)
    room = min(room, max(BLOCK_BYTES / 32, matrix.nbytes / (4 * resources.threads)))  # for balance
    grid = natural_grid(matrix, max(1, int(room * min(1, matrix.bytes_per_value / 4))))
    fields = []
    for stored, cuts in zip(matrix.fields, grid.columns or (), strict=True):
        axis, chunks = (
            stored.dims.index(matrix.series_dim),
            as_chunks(matrix, stored, grid.rows, cuts),
        )
        means = _means(stored, chunks, axis, bounds, matrix.source.location)
        # A task holds its tile, the chunk that is being decoded, and their marks of gaps.
        decoded = largest_box(grid.rows) * largest_box(cuts) + stored.chunk_values
        fields.append(
            Field(
                stored.name,
                stored.dims,
                means.shape,
                means.dtype,
                dask_edges(means),
                means,
                stored.attrs,
                stored_chunk=decoded * max(4, stored.dtype.itemsize) // 8,
                stamps=stored.stamps and _period_stamps(stored.stamps, axis, bounds),
            )
        )
    return tuple(fields)


def is_worth_keeping(matrix: Matrix) -> bool:
    """Whether this is a matrix of means that are yet to be formed, and small enough to keep."""
    source, resources = matrix.source, matrix.resources
    if not isinstance(source, TimeMeans) or source.staged or not matrix.has_dask:
        return False
    has_room = _READING_CHUNKS * matrix.chunk_bytes <= resources.memory_bytes
    return has_room and matrix.nbytes <= _KEPT_SHARE * resources.own_memory_bytes


def kept_if_small(matrix: Matrix) -> Matrix:
    """Form a matrix of means now, if it is small, so that no later pass reads the store again."""
    if not is_worth_keeping(matrix):
        return matrix
    resources = matrix.resources
    room = (resources.memory_bytes - matrix.nbytes) // (_READING_CHUNKS * matrix.chunk_bytes)
    threads = max(1, min(resources.readers(matrix.is_remote), room))
    kept = staged(matrix, threads, 1).source
    fields = tuple(replace(variable, stored_chunk=0) for variable in kept.fields)
    resources = resources.in_this_process().less(matrix.nbytes)
    return replace(matrix, source=replace(kept, fields=fields, local=True), resources=resources)


def _means(
    stored: Field, chunks: tuple[Shape, ...], axis: int, bounds: Array, location: str | None
) -> da.Array:
    """The graph: sums for each tile, and along each line of tiles in time, carries and means."""
    name, edges = unique_name("means"), [np.cumsum((0, *along)).tolist() for along in chunks]
    graph: dict[Any, Task] = {}
    if stored.is_dask:
        array = stored.values.rechunk(chunks, threshold=2**60, method="tasks")
        graph |= array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())
    read = functools.partial(_read, stored.values, location)

    def add(key: tuple[Any, ...], *call: Any) -> TaskRef:
        graph[key] = Task(key, *call)
        return TaskRef(key)

    finished = np.searchsorted(bounds, edges[axis], "right") - 1  # periods, before each edge
    lines = np.ndindex(*with_item([len(along) for along in chunks], axis, 1))
    for line in lines:
        carry, count = None, 0
        for number, (start, stop) in enumerate(itertools.pairwise(edges[axis])):
            place, (first, last) = with_item(line, axis, number), finished[number : number + 2]
            region = tuple(slice(*ends[at : at + 2]) for ends, at in zip(edges, place, strict=True))
            tile = TaskRef((array.name, *place)) if stored.is_dask else Task(None, read, region)
            ends = np.unique(bounds[first : last + 2].clip(start, stop)) - start
            sums = add((f"block-{name}", *place), _sums, tile, axis, ends)
            if last > first:
                key, lengths = with_item(line, axis, count), np.diff(bounds[first : last + 1])
                add((name, *key), _finished, sums, carry, lengths, axis)
                carry, count = None, count + 1
            if bounds[last] < stop:
                carry = add((f"carry-{name}", *place), _carried, sums, carry)
    by_period = tuple(np.diff(np.unique(finished)).tolist())
    meta = np.empty((0,) * len(chunks))
    return da.Array(graph, name, with_item(chunks, axis, by_period), meta=meta)


def _read(reader: Reader, location: str | None, region: Region) -> Array:
    with storage_errors(f"read {location or 'the data'}"):
        return reader[region]


def _sums(tile: Array, axis: int, ends: Array) -> Array:
    """Of shape (2, periods, ...): the sum of each period's values, and the count of its gaps."""
    values = np.moveaxis(to_host(dense(tile)), axis, 0)
    sums = np.zeros((2, len(ends) - 1, *values.shape[1:]))
    for period, steps in enumerate(np.split(values, ends[1:-1])):
        with np.errstate(invalid="ignore"):
            sums[0, period] = steps.sum(axis=0, dtype=np.float64)
            if np.isnan(sums[0, period]).any():
                gaps = np.isnan(steps)
                sums[0, period] = steps.sum(axis=0, dtype=np.float64, where=~gaps)
                sums[1, period] = gaps.sum(axis=0)
    return sums


def _carried(sums: Array, carry: Array | None) -> Array:
    """The sums so far of the period that a tile leaves unfinished."""
    return sums[:, -1] + (0 if carry is None else carry)


def _finished(sums: Array, carry: Array | None, lengths: Array, axis: int) -> Array:
    """The means of the periods that end in a tile, and have so many steps each."""
    totals, gaps = both = sums[:, : len(lengths)].copy()
    if carry is not None:
        both[:, 0] += carry
    lengths = lengths.reshape(-1, *[1] * (totals.ndim - 1))
    means = totals / np.where(gaps > MOST_GAPS * lengths, np.nan, lengths - gaps)
    return np.moveaxis(means, 0, axis)


def _period_stamps(stamps: Stamps, axis: int, bounds: Array) -> Stamps:
    """For each period, the sum of the stamps of its files."""
    totals = np.insert(stamps.values.cumsum(axis), 0, 0, axis)
    first = np.searchsorted(stamps.edges[axis], bounds[:-1], "right") - 1
    beyond = np.searchsorted(stamps.edges[axis], bounds[1:])
    edges = with_item(stamps.edges, axis, np.arange(len(bounds)))
    return Stamps(edges, totals.take(beyond, axis) - totals.take(first, axis))
