"""Arrays without labels as Fields: NumPy and its like, Dask, sparse, and open HDF5 datasets."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse

from pca_dist.errors import DataError, DataTypeError
from pca_dist.linalg.arrays import Array, DenseOrSparse, namespace, read_only
from pca_dist.sources.formats.compressed import Compressed, as_float
from pca_dist.sources.formats.packing import ATTRIBUTES, Packing, unpacked, with_default_fill
from pca_dist.sources.readers import Mapped, Reader, Region
from pca_dist.sources.source import Field, check_chunk_count, dask_edges
from pca_dist.sources.units import without_units

# Types that NumPy converts without losing a label or a mask, by library and class.
_PLAIN_TYPES = {
    ("array", "array"),
    ("array_api_strict", "Array"),
    ("builtins", "memoryview"),
    ("builtins", "range"),
    ("h5py", "Dataset"),
    ("jax", "Array"),
    ("jaxlib", "ArrayImpl"),
    ("mlx", "array"),
    ("numpy", "generic"),
    ("numpy", "ndarray"),
    ("pandas", "ExtensionArray"),
    ("pandas", "Index"),
    ("polars", "Series"),
    ("pyarrow", "Array"),
    ("pyarrow", "ChunkedArray"),
    ("sklearn", "_NotAnArray"),
    ("tensorflow", "EagerTensor"),
    ("torch", "Tensor"),
    ("zarr", "Array"),
}
# Their subclasses that hold more than NumPy sees.
_MASKED_TYPES = {("torch", "MaskedTensor"), ("astropy", "Masked")}
_SCALARS = (numbers.Number, np.generic, str, bytes, type(None), type(pd.NA))
_ACCEPTED = (
    "Pass a path, or an xarray, Dask, Zarr, NumPy, pandas, polars, Arrow, AnnData or sparse object "
    "that holds only numbers."
)


def type_names(data: object) -> set[tuple[str, str]]:
    """The library and name of an object's class and of its bases, which needs no import."""
    return {(base.__module__.partition(".")[0], base.__name__) for base in type(data).__mro__}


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


def is_sparse(values: DenseOrSparse) -> bool:
    """Whether this is SciPy's sparse array, or the `sparse` package's with zeros left out."""
    return bool(scipy.sparse.issparse(values) or (_is_pydata(values) and values.fill_value == 0))


def is_held_as_it_is(values: object) -> bool:
    """Whether this is an array that NumPy should not convert: on a GPU, or sparse."""
    return namespace(values) is not np or _is_pydata(values)


def _is_sparse_on_gpu(values: object) -> bool:
    """Whether this is one of CuPy's sparse arrays. Their `get` gives SciPy's, for the CPU."""
    return bool(type_names(values) & {("cupyx", "spmatrix"), ("cupyx", "sparray")})


def _is_pydata(values: object) -> bool:
    return ("sparse", "SparseArray") in type_names(values)


@dataclass(frozen=True)
class ArrayReader:
    array: Array

    def __getitem__(self, region: Region) -> Array:
        return protected(self.array[region])


def protected(values: DenseOrSparse) -> Array:
    """Protect memory that belongs to someone else from kernels that work in place."""
    if scipy.sparse.issparse(values):
        return values
    if _is_pydata(values):
        return values.asformat("coo") if is_sparse(values) else values.todense()
    return read_only(np.asarray(_unmasked(values)) if namespace(values) is np else values)


def array_field(data: Any) -> Field:
    """Describe an array. Raises for a type that is not known to be free of labels and masks."""
    data, attrs = without_units(data.get() if _is_sparse_on_gpu(data) else data)
    if isinstance(data, da.Array):
        return dask_field(data, None, plain_dims(data.shape), attrs)
    if ("anndata", "BaseCompressedSparseDataset") in type_names(data):
        parts = data.group["data"], data.group["indices"], data.group["indptr"][:]
        reader = Compressed(*parts, data.shape, by_rows=data.format == "csr")
        return reader.field(None, plain_dims(data.shape), data.dtype)
    if scipy.sparse.issparse(data) or (is_sparse(data) and data.ndim == 2):
        return _compressed_field(data)
    if type_names(data) & {("h5py", "Dataset"), ("zarr", "Array")}:
        return _stored_field(data)
    array = data if is_held_as_it_is(data) else as_numbers(data)
    return memory_field(array, None, plain_dims(array.shape), attrs)


def memory_field(
    array: DenseOrSparse, name: str | None, dims: tuple[str, ...], attrs: dict[str, Any]
) -> Field:
    """Describe a NumPy or CuPy array, or one of the `sparse` package."""
    if _is_pydata(array):
        array = array.asformat("coo")
    return widened(array, name, dims, ArrayReader(array), attrs=attrs, density=density_of(array))


def widened(
    array: Array,
    name: str | None,
    dims: tuple[str, ...],
    values: Reader,
    chunks: Sequence[int | None] | None = None,
    **rest: Any,
) -> Field:
    """As `Field.of`, but bfloat16 and its like are read as float32, which holds them exactly."""
    if _is_small_float(array.dtype):
        array = np.broadcast_to(np.float32(0), array.shape)
        values = Mapped(values, methodcaller("astype", np.float32))
    return Field.of(array, name, dims, values, chunks, **rest)


def _is_small_float(dtype: np.dtype[Any]) -> bool:
    module = getattr(dtype, "type", type(dtype)).__module__
    return bool(module == "ml_dtypes" and np.can_cast(dtype, np.float32))


def side_by_side(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Give each of several arrays without labels its own dimensions of features."""
    if len(fields) == 1:
        return tuple(fields)
    return tuple(
        replace(field, dims=(field.dims[0], *(f"{dim}_{field.name}" for dim in field.dims[1:])))
        for field in fields
    )


def dask_field(
    array: da.Array, name: str | None, dims: tuple[str, ...], attrs: dict[str, Any]
) -> Field:
    check_chunk_count(array.numblocks, "The Dask array")
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    density = None
    if _is_small_float(array.dtype):
        array = array.astype(np.float32)
    if _is_sparse_on_gpu(array._meta):
        array = array.map_blocks(methodcaller("get"), meta=array._meta.get())
    if is_sparse(array._meta):
        meta = array._meta
        if meta.format not in ("csr", "csc", "coo"):  # Dask cannot cut or join the others
            convert = methodcaller("asformat", "coo" if _is_pydata(meta) else "csr")
            array = array.map_blocks(convert, meta=convert(meta))
        largest = tuple(int(np.argmax(chunks)) for chunks in array.chunks)
        density = density_of(array.blocks[largest].compute())
    return Field(name, dims, array.shape, array.dtype, dask_edges(array), array, attrs, density)


def density_of(values: DenseOrSparse) -> float | None:
    """The share of the entries that are stored, or None if the array is dense."""
    return values.nnz / max(1, math.prod(values.shape)) if is_sparse(values) else None


def _compressed_field(data: Any) -> Field:
    if len(data.shape) != 2:
        raise DataError(f"Sparse input must have two dimensions, not shape {data.shape}.")
    data = data.asformat("coo").tocsr() if _is_pydata(data) else data
    matrix = data if data.format == "csc" else data.tocsr()
    parts = matrix.data, matrix.indices, matrix.indptr
    reader = Compressed(*parts, matrix.shape, by_rows=matrix.format == "csr")
    return reader.field(None, plain_dims(matrix.shape), matrix.dtype)


def _stored_field(array: Any) -> Field:
    """An open HDF5 or Zarr array, read in pieces. It may be a packed NetCDF variable."""
    attrs = {key: array.attrs[key] for key in ATTRIBUTES if key in array.attrs}
    if "_Netcdf4Coordinates" in array.attrs:
        attrs = with_default_fill(attrs, array.dtype)
    stored = Field.of(array, None, plain_dims(array.shape), array, array.chunks)
    return unpacked(stored, Packing.of(attrs, array.dtype))


def as_numbers(data: object) -> Array:
    """A NumPy array in memory, with NaN where `data` is masked or null."""
    try:
        array = np.asarray(_convertible(without_units(data)[0]))
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except DataTypeError:
        raise
    except (RuntimeError, TypeError, ValueError) as error:
        raise DataTypeError(
            f"Cannot read this {type(data).__name__} as numbers: {error}. {_ACCEPTED}"
        ) from error
    return array


def _convertible(data: Any) -> Any:
    """What `numpy.asarray` converts without loss. It would drop the masks within a list."""
    if isinstance(data, list | tuple):
        scalars = all(issubclass(kind, _SCALARS) for kind in set(map(type, data)))
        return data if scalars else [_convertible(item) for item in data]
    if isinstance(data, da.Array):
        data = data.compute()
    names = type_names(data)
    known = isinstance(data, _SCALARS) or (names & _PLAIN_TYPES and not names & _MASKED_TYPES)
    if not known or without_units(data)[1]:
        raise DataTypeError(
            f"Cannot read an object of type {type(data).__module__}.{type(data).__name__}: as a "
            f"plain array it could lose labels, units or a mask. {_ACCEPTED} If it has none of "
            "those, pass numpy.asarray of it."
        )
    if ("torch", "Tensor") in names and str(data.dtype).startswith(("torch.bf", "torch.float8")):
        return data.float()  # PyTorch hands NumPy only the types that NumPy has itself
    return _unmasked(data)


def _unmasked(data: Any) -> Any:
    return np.ma.filled(as_float(data), np.nan) if np.ma.isMaskedArray(data) else data
