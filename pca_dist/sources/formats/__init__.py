"""Open any supported input as a Source."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr
import zarr
from zarr.abc.store import Store

from pca_dist.errors import PCADistWarning
from pca_dist.sources.formats import anndata, files, objects, opened, unmasked, zarr_stores
from pca_dist.sources.formats.labelled import from_xarray
from pca_dist.sources.locations import normalise
from pca_dist.sources.source import Source
from pca_dist.variables import RESERVED_NAMES


def open_input(data: Any, variables: Sequence[str] | None = None) -> Source:
    """`open_source` for data to analyse, whose dimensions will lie beside a result's variables."""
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
    """Reads metadata and coordinates, but none of the variables' values."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return files.open_location(normalise(data), variables)
    if isinstance(data, Store | zarr.Group | zarr.Array):
        return zarr_stores.open_object(data, variables)
    if isinstance(data, xr.DataArray | xr.Dataset):
        data = unmasked.with_real_zeros(data)
        return opened.with_absences(from_xarray(data, variables), data)
    if hasattr(data, "obs_names") and hasattr(data, "layers"):
        return anndata.from_memory(data, variables)
    return opened.with_absences(objects.from_array(data, variables), data)
