"""Trace the values of an xarray or Dask object back to the stored array that they come from.

This looks inside xarray's lazy wrappers and Dask's graphs. Whatever is not recognised is taken for
a computation by the user, of which only the leaves are looked at.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.core import slices_from_chunks
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.local import get_sync
from xarray.backends.zarr import ZarrArrayWrapper
from xarray.core import indexing

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Axes

# Wrappers that pass the values on unchanged. Once loaded or assigned to, they hold a NumPy array.
_TRANSPARENT = (
    indexing.ImplicitToExplicitIndexingAdapter,
    indexing.CopyOnWriteArray,
    indexing.MemoryCachedArray,
)
_LAZY = (indexing.LazilyIndexedArray, indexing.LazilyVectorizedIndexedArray)
# Dask's names for the layers that index an array, and for those that move values in other ways.
_INDEXING = ("getitem-", "shuffle-", "rechunk-")
_MOVING = (*_INDEXING, "concatenate-", "stack-", "reshape-")
_GETTERS = (da.core.getter, da.core.getter_inline, da.core.getter_nofancy)


@dataclass(frozen=True)
class Origin:
    """A stored array, as xarray decodes it."""

    stored: Any  # a Zarr array, or xarray's wrapper of another format
    steps: tuple[Callable[[Array], Array], ...]  # what xarray does to each stored value, in order
    key: Any  # xarray's indexer of the part that is taken, or None for all of it

    @classmethod
    def of(cls, lazy: Any) -> "Origin | None":
        """The origin of the `_data` of an xarray variable, or of the leaf of a Dask graph."""
        steps: list[Any] = []
        while isinstance(lazy, _TRANSPARENT) or type(lazy).__name__ == "_ElementwiseFunctionArray":
            steps += [lazy.func] if hasattr(lazy, "func") else []
            lazy = lazy.array
        if isinstance(lazy, zarr.Array):
            return cls(lazy, tuple(reversed(steps)), None)
        if not isinstance(lazy, _LAZY):
            return None
        stored = lazy.array.get_array() if isinstance(lazy.array, ZarrArrayWrapper) else lazy.array
        return cls(stored, tuple(reversed(steps)), lazy.key)

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of a Zarr array's dimensions, if it has any."""
        names = getattr(self.stored.metadata, "dimension_names", None)
        return tuple(names or self.stored.attrs.get("_ARRAY_DIMENSIONS", ()))

    def decode(self, values: Array) -> Array:
        """Turn stored values into those that xarray gives."""
        return reduce(lambda decoded, step: step(decoded), self.steps, values)

    def positions(self) -> list[Array]:
        """For each stored axis, where the values lie along it. These broadcast to the part."""
        shape = self.stored.shape
        parts = (slice(None),) * len(shape) if self.key is None else self.key.tuple
        if isinstance(self.key, indexing.VectorizedIndexer):
            return [part % size for part, size in zip(parts, shape, strict=True)]
        picks = [np.arange(size)[part] for part, size in zip(parts, shape, strict=True)]
        grids = iter(np.ix_(*(pick for pick in picks if pick.ndim)))
        return [next(grids) if pick.ndim else pick for pick in picks]


def before_decoding(array: da.Array) -> tuple[da.Array, tuple[Callable[[Array], Array], ...]]:
    """Undo `xarray.decode_cf` of a Dask array: the array that it was given, and its steps."""
    layers, dependencies, name = dict(array.dask.layers), dict(array.dask.dependencies), array.name
    steps: list[Any] = []
    while isinstance(layers.get(name), Blockwise):
        step = getattr(layers[name].task, "func", None)
        module = getattr(getattr(step, "func", step), "__module__", "")
        if not str(module).startswith("xarray.coding"):
            break
        steps.insert(0, step)
        del layers[name]
        (name,) = dependencies.pop(name)
    if not steps:
        return array, ()
    graph = HighLevelGraph(layers, dependencies)
    return da.Array(graph, name, array.chunks, dtype=array.dtype), tuple(steps)


def leaves_of(array: da.Array, only_indexed: bool = False) -> dict[str, Any] | None:
    """The stored arrays that a graph reads, by key. None if it does more than move their values,
    or with `only_indexed`, more than index and transpose them."""
    graph, leaves = array.dask, {}
    for name, layer in graph.layers.items():
        if (leaf := _leaf_in(graph, name)) is not None:
            leaves[name] = leaf
        elif isinstance(layer, Blockwise):  # a user's function is always one, whatever its name
            if getattr(layer.task, "func", None) not in (np.transpose, *_GETTERS):
                return None
        elif not name.startswith(_INDEXING if only_indexed else _MOVING):
            is_in_memory = not graph.dependencies[name]
            if only_indexed or not is_in_memory:
                return None
    return leaves


def with_leaves(array: da.Array, replacement: Callable[[Any], Any]) -> da.Array:
    """The same computation on the `replacement` of each stored array that it reads."""
    graph, changed = array.dask, dict[str, Any]()
    for name, layer in graph.layers.items():
        leaf = _leaf_in(graph, name)
        if leaf is None or (new := replacement(leaf)) is leaf:
            continue
        if isinstance(layer, Blockwise):
            inlined = changed[name] = copy.copy(layer)
            inlined.indices = ((new, None), *layer.indices[1:])
            vars(inlined).pop("_cached_dict", None)
        else:
            changed[name] = MaterializedLayer({name: new})
    if not changed:
        return array
    graph = HighLevelGraph({**graph.layers, **changed}, graph.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=array._meta)


def _leaf_in(graph: HighLevelGraph, name: str) -> Any:
    """The array that a layer holds for Dask to slice, or None."""
    layer, leaf = graph.layers[name], None
    if isinstance(layer, Blockwise):  # with inline_array=True
        if getattr(layer.task, "func", None) in _GETTERS and not graph.dependencies[name]:
            leaf = layer.indices[0][0]
    elif str(name).startswith("original-"):
        leaf = layer[name]
    return getattr(leaf, "value", leaf)


def picks_of(
    origin: Origin, array: da.Array | None, shape: tuple[int, ...]
) -> tuple[list[Array], Axes] | None:
    """The positions that an object takes along each stored axis, and the stored axis of each of
    its dimensions (None for one of length one). None if it takes single points."""
    picks, axes = [], list[int | None]([None] * len(shape))
    for axis, positions in enumerate(origin.positions()):
        if sum(np.ptp(positions, along).any() for along in range(positions.ndim)) > 1:
            return None
        traced = np.broadcast_to(positions, shape) if array is None else _traced(array, positions)
        lines = [_first_line(traced, dim) for dim in range(len(shape))]
        dims = [dim for dim, line in enumerate(lines) if np.ptp(line)]
        if dims and axes[dims[0]] is not None:
            return None
        if dims:
            axes[dims[0]] = axis
        picks.append(lines[dims[0]] if dims else lines[0][:1])
    is_traced = all(axis is not None or size == 1 for axis, size in zip(axes, shape, strict=True))
    return (picks, tuple(axes)) if is_traced else None


def _traced(array: da.Array, positions: Array) -> da.Array:
    """The same graph with `positions` in place of its stored array, so that it reads nothing."""
    ((key, leaf),) = (leaves_of(array) or {}).items()
    values = np.broadcast_to(positions, leaf.shape)
    if isinstance(layer := array.dask.layers[key], Blockwise):
        slices: Any = next(iter(layer.io_deps.values()))
        chunks = zip(np.ndindex(slices.numblocks), slices_from_chunks(slices.chunks), strict=True)
        stand_in = MaterializedLayer({(key, *place): values[region] for place, region in chunks})
    else:
        stand_in = MaterializedLayer({key: values})
    graph = HighLevelGraph({**array.dask.layers, key: stand_in}, array.dask.dependencies)
    return da.Array(graph, array.name, array.chunks, dtype=positions.dtype)


def _first_line(values: Array, dim: int) -> Array:
    line = values[tuple(slice(None) if other == dim else 0 for other in range(values.ndim))]
    # Never on the cluster, which may know these keys with their real values.
    return line.compute(scheduler=get_sync) if isinstance(line, da.Array) else line
