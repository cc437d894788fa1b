"""A dataset's variables along the samples as a table, with a row for each sample."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.matrix.resources import Resources
from pca_dist.sources.coordinates import as_text
from pca_dist.store.formats import npy
from pca_dist.variables import OUTPUTS, SAMPLES

# An attribute of a variable of numbers, with the text that a table shows for each.
VALUE_NAMES = "value_names"
# Of the memory limit, for the values of the slabs in hand. Each exists in a few copies.
_SLAB_SHARE = 1 / 32
_LEAST_SLAB_VALUES = 2**16


def sample_dims_of(dataset: xr.Dataset) -> dict[str, tuple[str, ...]]:
    """The variables that have values for each sample, each with the dimensions of the samples."""
    outputs = {str(name): OUTPUTS.get(str(name)) for name in dataset.data_vars}
    return {
        name: tuple(map(str, dataset[name].dims[: dataset[name].ndim + 1 - len(output.dims)]))
        for name, output in outputs.items()
        if output is not None and SAMPLES in output.dims
    }


@dataclass(frozen=True)
class Table:
    """The samples' labels, and then their values. Rows run through the samples in C order."""

    sizes: dict[str, int]  # of the sample dimensions
    labels: dict[str, tuple[tuple[str, ...], Any]]  # each one's dimensions and flat Arrow array
    values: list[tuple[list[str], Callable[[slice], Array]]]  # columns' names, and their reader
    value_names: dict[str, dict[int, str]]  # by column

    @classmethod
    def of(cls, dataset: xr.Dataset, scratch: str, resources: Resources) -> "Table":
        """Lazy variables are computed into files whose names start with `scratch`. So their blocks
        may come in any order, and in any shape."""
        dims_of = sample_dims_of(dataset)
        if not dims_of:
            raise ParameterError("This result has no values for each sample, to make a table of.")
        names = sorted(dims_of, key=list(OUTPUTS).index)
        sizes = {dim: dataset.sizes[dim] for dim in dims_of[names[0]]}
        paths = {name: f"{scratch}.{name}" for name in names if dataset[name].chunks}
        npy.store({path: dataset[name].variable for name, path in paths.items()}, resources)
        values: list[tuple[list[str], Callable[[slice], Array]]] = []
        value_names: dict[str, dict[int, str]] = {}
        for name in names:
            columns = _column_names(dataset[name], len(sizes))
            if VALUE_NAMES in dataset[name].attrs:
                value_names |= dict.fromkeys(columns, dataset[name].attrs[VALUE_NAMES])
            if name in paths:
                values.append((columns, partial(npy.NpyFile(paths[name]).rows, width=len(columns))))
            else:
                values.append((columns, dataset[name].data.reshape(-1, len(columns)).__getitem__))
        taken = {column for columns, _ in values for column in columns}
        return cls(sizes, _labels(dataset, sizes, taken), values, value_names)

    def slabs(self, most_values: int, resources: Resources) -> Iterator[slice]:
        """Ranges of rows, of which one for each thread fits in the memory limit."""
        width = len(self.labels) + sum(len(columns) for columns, _ in self.values)
        room = int(_SLAB_SHARE * resources.own_memory_bytes / 8 / resources.threads)
        values = min(most_values, max(room, _LEAST_SLAB_VALUES))
        return slabs(math.prod(self.sizes.values()), max(1, values // width))

    def __getitem__(self, rows: slice) -> Any:
        """Some rows as an Arrow table. NaN becomes null."""
        import pyarrow as pa
        import pyarrow.compute as pc

        places = np.unravel_index(np.arange(rows.start, rows.stop), [1, *self.sizes.values()])
        along = dict(zip(self.sizes, places[1:], strict=True))
        columns = {}
        for name, (dims, labels) in self.labels.items():
            shape = [1, *(self.sizes[dim] for dim in dims)]
            at = np.ravel_multi_index([places[0], *(along[dim] for dim in dims)], shape)
            columns[name] = labels[rows] if dims == tuple(self.sizes) else labels.take(at)
        for names, read in self.values:
            parts = (pa.array(column, from_pandas=True) for column in read(rows).T)
            columns |= dict(zip(names, parts, strict=True))
        for name, names_of in self.value_names.items():
            at = pc.index_in(columns[name], pa.array(list(names_of), columns[name].type))
            columns[name] = pa.array(list(names_of.values()), pa.string()).take(at)
        return pa.table(columns)


def _column_names(variable: xr.DataArray, sample_ndim: int) -> list[str]:
    if variable.ndim == sample_ndim:
        return [str(variable.name)]
    stem = "PC" if variable.name == "scores" else f"{variable.name}_"
    return [f"{stem}{number + 1}" for number in range(variable.shape[-1])]


def _labels(
    dataset: xr.Dataset, sizes: dict[str, int], taken: set[str]
) -> dict[str, tuple[tuple[str, ...], Any]]:
    """The coordinates along the samples, ids first. Of several dimensions, one without a coordinate
    is numbered from 0. A name that is `taken` gets "input_" in front."""
    levels = [dim for dim in sizes if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]
    ids = [dim for dim in sizes if dim in dataset.coords or len(sizes) > 1]
    labels = {}
    for name in dict.fromkeys([*ids, *map(str, dataset.coords)]):
        coordinate, column = dataset[name], name
        if name in levels or set(coordinate.dims) - set(sizes) or (sizes and not coordinate.ndim):
            continue
        while column in taken or (column != name and column in dataset.coords):
            column = f"input_{column}"
        labels[column] = tuple(map(str, coordinate.dims)), _as_arrow(coordinate.variable)
    return labels


def _as_arrow(coordinate: xr.Variable) -> Any:
    import pyarrow as pa

    values = coordinate.data
    if not isinstance(values, pd.api.extensions.ExtensionArray):
        values = np.ravel(coordinate.to_numpy())
    if values.dtype.kind == "S":
        values = as_text(values)
    try:
        labels = pa.array(values, from_pandas=True)
    except pa.ArrowException:  # such as dates of other calendars, or objects of mixed types
        return pa.array(as_text(values))
    if (zone := coordinate.attrs.get("timezone")) and pa.types.is_timestamp(labels.type):
        return labels.cast(pa.timestamp(labels.type.unit, zone))
    return labels
