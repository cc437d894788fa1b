"""Sources that are already Python objects: xarray, Dask, pandas, SciPy sparse and NumPy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from pca_dist.data.fields import Field, Source, check_chunk_count, dask_edges, regular_edges
from pca_dist.data.readers import Edges, Region
from pca_dist.data.sources.choice import choose, data_variables
from pca_dist.data.sources.compressed import Compressed, as_float
from pca_dist.errors import DataError, DataTypeError
from pca_dist.linalg.arrays import Array, namespace


def plain_dims(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Names for the dimensions of an array that has none."""
    if len(shape) < 2:
        raise DataError(
            f"Expected samples by features, but the array has shape {shape}. Reshape your data: "
            "array.reshape(-1, 1) for one feature, array.reshape(1, -1) for one sample."
        )
    if len(shape) == 2:
        return "sample", "feature"
    return "sample", *(f"feature_{axis}" for axis in range(1, len(shape)))


def is_sparse(values: Any) -> bool:
    """A SciPy sparse array, or one of the `sparse` package."""
    return bool(scipy.sparse.issparse(values)) or hasattr(values, "to_scipy_sparse")


@dataclass(frozen=True)
class _VariableReader:
    variable: xr.Variable

    def __getitem__(self, region: Region) -> Array:
        return read_only(self.variable[region].data)


@dataclass(frozen=True)
class ArrayReader:
    array: Array

    def __getitem__(self, region: Region) -> Array:
        return read_only(self.array[region])


def read_only(values: Array) -> Array:
    """Protect memory that belongs to someone else from kernels that work in place."""
    if is_sparse(values):
        return values
    if namespace(values) is not np:
        return values.copy()  # CuPy has no such flag
    view = np.asarray(_unmasked(values)).view()
    view.flags.writeable = False
    return view


def from_xarray(data: xr.DataArray | xr.Dataset, variables: Sequence[str] | None) -> Source:
    if isinstance(data, xr.DataArray):
        name = None if data.name is None else str(data.name)
        fields, labels = [_variable_field(name, data.variable)], data.coords.to_dataset()
    else:
        names = choose(variables, data_variables(data), list(map(str, data.data_vars)))
        fields = [_variable_field(name, data[name].variable) for name in names]
        labels = data.drop_vars(names)
    lazy = any(field.is_dask for field in fields)
    return Source(tuple(fields), labels, lazy=lazy, xarray_out=True)


def _variable_field(name: str | None, variable: xr.Variable) -> Field:
    dims, attrs = tuple(map(str, variable.dims)), dict(variable.attrs)
    if variable.chunks is not None:
        return _dask_field(variable.data, name, dims, attrs)
    stored = variable.encoding.get("preferred_chunks", {})
    edges = tuple(
        regular_edges(size, stored[dim]) if isinstance(stored.get(dim), int) else None
        for dim, size in zip(dims, variable.shape, strict=True)
    )
    return Field(
        name, dims, variable.shape, variable.dtype, edges, _VariableReader(variable), attrs
    )


def _dask_field(
    array: da.Array, name: str | None, dims: tuple[str, ...], attrs: dict[str, Any]
) -> Field:
    check_chunk_count(array.numblocks, "The Dask array")
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    density = None
    if is_sparse(array._meta):
        largest = tuple(int(np.argmax(chunks)) for chunks in array.chunks)
        block = array.blocks[largest].compute()
        density = block.nnz / max(1, int(np.prod(block.shape)))
    return Field(name, dims, array.shape, array.dtype, dask_edges(array), array, attrs, density)


def from_array(data: Any, variables: Sequence[str] | None) -> Source:
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, variables)
    if hasattr(data, "to_dask_array") and hasattr(data, "columns"):  # importing it needs pyarrow
        return _from_dask_frame(data, variables)
    if isinstance(data, da.Array):
        return Source((_dask_field(data, None, plain_dims(data.shape), {}),), lazy=True)
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        raise DataTypeError(
            "A list of text is no source. For several files give a glob, as in '*.nc'."
        )
    if is_sparse(data):
        if len(data.shape) != 2:
            raise DataError(f"Sparse input must have two dimensions, not shape {data.shape}.")
        matrix = data if getattr(data, "format", None) == "csc" else data.tocsr()
        parts = matrix.data, matrix.indices, matrix.indptr
        reader = Compressed(*parts, matrix.shape, by_rows=matrix.format == "csr")
        return Source((reader.field(None, plain_dims(matrix.shape), matrix.dtype),))
    return Source((_array_field(data),))


def _array_field(data: Any) -> Field:
    array = data if namespace(data) is not np else _numbers(data)
    edges: tuple[Edges, ...] = (None,) * array.ndim
    return Field(None, plain_dims(array.shape), array.shape, array.dtype, edges, ArrayReader(array))


def _unmasked(data: Any) -> Any:
    return as_float(data).filled(np.nan) if np.ma.isMaskedArray(data) else data


def _numbers(data: Any) -> Array:
    try:
        array = np.asarray(_unmasked(data))
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise DataTypeError(
            f"Cannot read this {type(data).__name__} as numbers: {error}. Pass a path, or an "
            "xarray, Dask, Zarr, NumPy, pandas or SciPy sparse object that holds only numbers."
        ) from error


def _from_frame(frame: pd.DataFrame, variables: Sequence[str] | None) -> Source:
    frame = _with_columns(frame, variables).infer_objects()
    coords = {"feature": _numeric_names(frame)}
    values = frame.to_numpy()
    if values.dtype == object:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    if isinstance(frame.index, pd.DatetimeIndex):
        coords["sample"] = frame.index.tz_localize(None).to_numpy()
    elif frame.index.nlevels == 1 and not frame.index.equals(pd.RangeIndex(len(frame))):
        coords["sample"] = frame.index.to_numpy()
    return Source((_array_field(values),), xr.Dataset(coords=coords))


def _from_dask_frame(frame: Any, variables: Sequence[str] | None) -> Source:
    """Computes the partitions once, for their lengths. The index is not read."""
    frame = _with_columns(frame, variables)
    labels = xr.Dataset(coords={"feature": _numeric_names(frame)})
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    array = frame.astype(np.float32 if single else np.float64).to_dask_array()
    return Source((_dask_field(array, None, plain_dims(array.shape), {}),), labels, lazy=True)


def _with_columns(frame: Any, variables: Sequence[str] | None) -> Any:
    if variables is None:
        return frame
    names = list(map(str, frame.columns))
    chosen = choose(variables, [], names)
    return frame.iloc[:, [i for name in chosen for i, own in enumerate(names) if own == name]]


def _numeric_names(frame: Any) -> Array:
    """The labels of the columns, which must all hold numbers."""
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufc"]:
        raise DataTypeError(
            f"The columns {text[:10]} hold text, categories or dates, not numbers. Drop them, "
            "make them the index, or name the numeric ones in variables=."
        )
    if isinstance(frame.columns, pd.MultiIndex):
        return np.array(["_".join(map(str, levels)) for levels in frame.columns], object)
    return frame.columns.to_numpy()
