"""How far a store that grows has been written. A writer resizes it first, and fills it later."""

from operator import attrgetter

import numpy as np

from pca_dist.data import blocks
from pca_dist.data.fields import Field, Source
from pca_dist.data.partition import Grid
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.table import Table
from pca_dist.linalg.arrays import Array, dense
from pca_dist.solvers.scoring import tiles

_STAGED_SHARE = 0.1


def stored_steps(source: Source, dim: str, known: int, fill_is_data: bool) -> int:
    """How many steps lie before the trailing chunks that are absent. Reads no values.

    Chunks across a step may arrive one by one, so it also waits for those that were always there
    among the first `known` steps, unless `fill_is_data`.
    """
    return min(_stored_steps(field, dim, known, fill_is_data) for field in source.fields)


def _stored_steps(field: Field, dim: str, known: int, fill_is_data: bool) -> int:
    axis = field.dims.index(dim)
    if field.absent is None:
        return field.shape[axis]
    edges: Array = field.edges[axis]
    present = ~np.moveaxis(field.absent, axis, 0).reshape(len(edges) - 1, -1)
    whole = present.any(axis=1)
    if whole.any() and not fill_is_data:
        begun = np.flatnonzero(whole)
        settled = begun[: max(1, int((edges[begun] < known).sum()) or len(begun) // 2)]
        whole &= present[:, present[settled].all(axis=0)].all(axis=1)
    return int(edges[np.flatnonzero(whole).max(initial=-1) + 1])


def in_memory_if_small(table: Table, resources: Resources) -> Table:
    """New samples are checked, folded in and scored. They need be decoded only once for that, if
    this process can hold them and has no cluster that should read them."""
    size = table.shape[0] * table.shape[1] * table.bytes_per_value + 4 * table.chunk_bytes
    is_small = size <= _STAGED_SHARE * resources.own_memory_bytes
    if not (is_small and table.source.lazy) or resources.client is not None or table.is_sparse:
        return table
    tiled = tiles(table, resources, 1, "cpu")
    return blocks.in_memory(table, tiled.grid, tiled.runner)


def values_of(table: Table, resources: Resources) -> Array:
    """Read a few samples as one dense array."""
    whole = blocks.Blocks(table, Grid(table.sample_axes.whole()), Runner(resources, 1))
    return dense(whole.reduce(attrgetter("values"), "Looking"))
