"""Open any supported input as a Source."""

import os
from collections.abc import Sequence
from typing import Any

import xarray as xr
import zarr
from zarr.abc.store import Store

from pca_dist.data.fields import Source
from pca_dist.data.locations import normalise
from pca_dist.data.sources import anndata, files, objects, zarr_stores


def open_source(data: Any, variables: Sequence[str] | None = None) -> Source:
    """Reads metadata and coordinates, but none of the variables' values."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return files.open_location(normalise(data), variables)
    if isinstance(data, Store | zarr.Group | zarr.Array):
        return zarr_stores.open_object(data, variables)
    if isinstance(data, xr.DataArray | xr.Dataset):
        return objects.from_xarray(data, variables)
    if hasattr(data, "obs_names") and hasattr(data, "layers"):
        return anndata.from_memory(data, variables)
    return objects.from_array(data, variables)
