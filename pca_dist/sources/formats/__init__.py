"""Open any supported input as a Source."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.abc.store import Store

from pca_dist.errors import DataError, PCADistWarning
from pca_dist.sources.formats import anndata_objects, files, opened, unmasked, zarr_stores
from pca_dist.sources.formats.arrays import array_field, type_names
from pca_dist.sources.formats.choice import data_variables
from pca_dist.sources.formats.foreign import as_xarray
from pca_dist.sources.formats.frames import from_frame, is_frame
from pca_dist.sources.formats.labelled import from_xarray, joined
from pca_dist.sources.locations import normalise_source
from pca_dist.sources.source import Source
from pca_dist.variables import RESERVED_NAMES


def open_input(data: object, variables: Sequence[str] | None = None) -> Source:
    """Open data to analyse, renaming any dimension that has the name of a result's variable."""
    source = open_source(data, variables)
    dims = {dim for field in source.fields for dim in field.dims}
    names = {dim: f"input_{dim}" for dim in sorted(dims & RESERVED_NAMES)}
    for old, new in names.items():
        warnings.warn(
            f"Results use the name {old!r} themselves, so that dimension is called {new!r} in "
            "parameters and results.",
            PCADistWarning,
            stacklevel=2,
        )
    if not names:
        return source
    fields = [replace(f, dims=tuple(names.get(dim, dim) for dim in f.dims)) for f in source.fields]
    labels = source.labels
    if labels is not None:
        labels = labels.rename({old: new for old, new in names.items() if old in labels.dims})
    return replace(source, fields=tuple(fields), labels=labels)


def open_source(data: Any, variables: Sequence[str] | None = None) -> Source:
    """Open a path or an object. This reads metadata and coordinates, but no values."""
    if isinstance(data, Source):
        return data
    if _is_location(data):
        return files.open_location(normalise_source(data), variables)
    if isinstance(data, Store | zarr.Group | zarr.Array):
        return zarr_stores.open_object(data, variables)
    if isinstance(data, xr.DataArray | xr.Dataset):
        data = unmasked.with_real_zeros(data)
        return opened.with_absences(from_xarray(data, variables), data)
    if anndata_objects.is_cells(data):
        return anndata_objects.open_cells(data, variables)
    if isinstance(converted := as_xarray(data), xr.DataArray):
        return opened.with_absences(from_xarray(converted, variables), data)
    if is_frame(data):
        return from_frame(data, variables)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return from_frame(pd.DataFrame({name: data[name] for name in data.dtype.names}), variables)
    if ("polars", "Series") in type_names(data) and hasattr(data.dtype, "fields"):
        return from_frame(data.struct.unnest(), variables)
    if isinstance(data, list | tuple) and data:
        return _from_list(data, variables)
    return _from_plain(data)


def _is_location(data: object) -> bool:
    """Whether this is a path or a URL, or a list of them."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)


def _from_list(items: Sequence[Any], variables: Sequence[str] | None) -> Source:
    """Open a list. Labelled arrays in it are variables, and anything else is a sample."""
    if all(isinstance(item, pd.Series) or hasattr(item, "_asdict") for item in items):
        rows = [item if isinstance(item, pd.Series) else item._asdict() for item in items]
        return from_frame(pd.DataFrame(rows), variables)
    if not isinstance(as_xarray(items[0]), xr.DataArray | xr.Dataset):
        return _from_plain(items)
    arrays = [as_xarray(item) for item in items]
    if others := [item for item in arrays if not isinstance(item, xr.DataArray | xr.Dataset)]:
        raise DataError(
            f"The list mixes labelled arrays with a {type(others[0]).__name__}, which cannot be "
            "matched to them. Make each item a DataArray."
        )
    dataset = joined([unmasked.with_real_zeros(array) for array in arrays])
    source = from_xarray(dataset, variables or data_variables(dataset) or None)
    return opened.with_absences(source, dataset)


def _from_plain(data: object) -> Source:
    if isinstance(data, pd.Series):
        raise DataError(
            "Expected samples by features, but a Series has one dimension. Reshape your data: "
            "series.to_frame() for one feature, series.to_frame().T for one sample."
        )
    field = array_field(data)
    return opened.with_absences(Source((field,), lazy=field.is_dask), data)
