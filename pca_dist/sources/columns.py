"""Find what a name in `select` stands for: a coordinate, a column of a table, or a count."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array, dense, slabs, to_host
from pca_dist.sources.coordinates import degrees_per_unit
from pca_dist.sources.readers import SPARE_VALUES, Region, with_item
from pca_dist.sources.source import Field, Source
from pca_dist.validation import did_you_mean

# What scanpy's filters go by: the dimension that each lies along, and whether it sums the counts.
_TALLIES = {
    "n_genes": ("obs", False),
    "n_counts": ("obs", True),
    "total_counts": ("obs", True),
    "n_cells": ("var", False),
}


def named_column(source: Source, name: str) -> xr.DataArray:
    """The values to choose from. Only a table's analysed column, or a tally of counts, is read."""
    if (column := labelled_column(source, name)) is not None:
        return column
    sizes, first = _sizes(source), source.fields[0]
    labels = xr.Dataset() if source.labels is None else source.labels
    if name in sizes:
        return xr.DataArray(np.arange(sizes[name]), dims=name, name=name)
    if meanings := [str(n) for n in labels if str(n).partition(".")[2] == name]:
        raise ParameterError(
            f"select: {name!r} names a column of the samples and one of the features. Write "
            f"{' or '.join(map(repr, meanings))}."
        )
    if _is_analysed(source, name):
        place = list(labels.indexes["feature"]).index(name)
        return xr.DataArray(_column(first, place), dims=first.dims[0], name=name)
    if name in _TALLIES and first.dims == ("obs", "var"):
        return xr.DataArray(_tally(first, *_TALLIES[name]), dims=_TALLIES[name][0], name=name)
    others = [str(n) for n in labels.variables if n not in sizes and labels[n].ndim in (1, 2)]
    known = [*sizes, *others]
    raise ParameterError(
        f"select: {name!r} is not a dimension, coordinate or column of the data."
        f"{did_you_mean(name, known)} Choose among: {', '.join(known[:24])}."
    )


def labelled_column(source: Source, name: str) -> xr.DataArray | None:
    """The label of this name. `lat` also finds the only latitude, and `lon` the only longitude."""
    labels, sizes = source.labels, _sizes(source)
    if labels is None:
        return None
    usable = [n for n, v in labels.variables.items() if v.ndim in (1, 2) and {*v.dims} <= {*sizes}]
    if name in usable:
        return labels[name]
    for axis in ("latitude", "longitude"):
        if name not in sizes and name in (axis, axis[:3]):
            angles = [labels[n] for n in usable if degrees_per_unit(labels[n], axis)]
            return angles[0] if len(angles) == 1 else None
    return None


def dims_of_column(source: Source, name: str) -> tuple[str, ...]:
    """The dimensions of `named_column`, or none if it is no column. Reads nothing."""
    if (column := labelled_column(source, name)) is not None:
        return tuple(map(str, column.dims))
    if _is_analysed(source, name):
        return source.fields[0].dims[:1]
    return _TALLIES[name][:1] if name in _TALLIES else ()


def _is_analysed(source: Source, name: str) -> bool:
    """Whether this is one of the columns of a table that are its features."""
    if source.labels is None or source.fields[0].dims[1:] != ("feature",):
        return False
    return name in list(source.labels.indexes.get("feature", ()))


def _sizes(source: Source) -> dict[str, int]:
    return {dim: size for field in source.fields for dim, size in field.sizes.items()}


def _tally(counts: Field, dim: str, sums: bool) -> Array:
    """For each cell or gene, the sum of its counts, or how many of them are above 0."""
    axis = counts.dims.index(dim)
    totals = np.zeros(counts.shape[axis])
    for region, slab in _slabs(counts):
        slab = scipy.sparse.csr_array(slab) if scipy.sparse.issparse(slab) else to_host(dense(slab))
        totals[region[axis]] += (slab if sums else slab > 0).sum(axis=1 - axis, dtype=np.float64)
    return totals


def _column(table: Field, place: int) -> Array:
    values = np.empty(table.shape[0], table.dtype)
    for (rows, _), slab in _slabs(table.selected({table.dims[1]: np.array([place])}), table):
        values[rows] = to_host(dense(slab))[:, 0]
    return values


def _slabs(matrix: Field, stored: Field | None = None) -> Iterator[tuple[Region, Array]]:
    """Read a matrix, or a part of a `stored` one, in slabs of whole chunks, cut along the axis
    that has more of them."""
    shape = (stored or matrix).shape
    chunks = [1 if along is None else int(np.diff(along).max()) for along in matrix.edges]
    axis = int(matrix.shape[1] / chunks[1] > matrix.shape[0] / chunks[0] and chunks[0] > 1)
    lines = 4 * SPARE_VALUES / (shape[1 - axis] * (matrix.density or 1))
    for part in slabs(matrix.shape[axis], max(1, int(lines // chunks[axis])) * chunks[axis]):
        region = with_item([slice(0, size) for size in matrix.shape], axis, part)
        values = matrix.values[region]
        yield region, values.compute() if matrix.is_dask else values
