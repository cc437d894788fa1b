"""Recognise a source that is already a Python object, and open it."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, DataTypeError
from pca_dist.sources.formats import anndata
from pca_dist.sources.formats.arrays import (
    array_field,
    type_names,
)
from pca_dist.sources.formats.choice import data_variables
from pca_dist.sources.formats.foreign import as_xarray
from pca_dist.sources.formats.frames import from_frame, is_frame
from pca_dist.sources.formats.labelled import from_xarray, joined
from pca_dist.sources.formats.opened import with_absences
from pca_dist.sources.formats.unmasked import with_real_zeros
from pca_dist.sources.source import Source


def from_array(data: Any, variables: Sequence[str] | None) -> Source:
    """Any object that is no path, store, xarray object or AnnData. Raises for an unknown type."""
    data = as_xarray(data)
    if isinstance(data, xr.DataArray):
        return from_xarray(data, variables)
    if is_frame(data):
        return from_frame(data, variables)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return from_frame(pd.DataFrame({name: data[name] for name in data.dtype.names}), variables)
    if anndata.is_collection(data):
        return anndata.from_memory(data, variables)
    if ("polars", "Series") in type_names(data) and hasattr(data.dtype, "fields"):
        return from_frame(data.struct.unnest(), variables)
    if ("polars", "LazyFrame") in type_names(data):
        raise DataTypeError("A polars LazyFrame cannot be read in pieces. Pass frame.collect().")
    if isinstance(data, list | tuple) and data:
        return _from_list(data, variables)
    return _from_plain(data)


def _from_list(items: Sequence[Any], variables: Sequence[str] | None) -> Source:
    """Labelled arrays are variables. Anything else is a sample."""
    if isinstance(items[0], str | os.PathLike):
        raise DataTypeError(
            "A list of text is no source. For several files give a glob, as in '*.nc'."
        )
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
    dataset = joined([with_real_zeros(array) for array in arrays])
    return with_absences(
        from_xarray(dataset, variables or data_variables(dataset) or None), dataset
    )


def _from_plain(data: Any) -> Source:
    if isinstance(data, pd.Series):
        raise DataError(
            "Expected samples by features, but a Series has one dimension. Reshape your data: "
            "series.to_frame() for one feature, series.to_frame().T for one sample."
        )
    field = array_field(data)
    return Source((field,), lazy=field.is_dask)
