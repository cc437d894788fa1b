"""Complex data as a source of two variables: its real and its imaginary part."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from pca_dist.errors import DataError, DataTypeError
from pca_dist.sources.formats import open_input, open_source
from pca_dist.sources.source import Source

PARTS = ("real", "imag")


def in_parts(data: Any, variables: Sequence[str] | None) -> Source | None:
    """Open complex data, without reading its values. None if the data is not complex."""
    if isinstance(data, str | os.PathLike):
        data = _complex_file(os.fspath(data), variables)
    if isinstance(data, xr.Dataset):
        names = [n for n in variables or data.data_vars if n in data and data[n].dtype.kind == "c"]
        if len(names) > 1:
            raise DataError(f"The variables {names} are all complex. Choose one with `variables`.")
        data = data[names[0]] if names else None
    if getattr(getattr(data, "dtype", None), "kind", None) != "c":
        return None
    if isinstance(data, xr.DataArray):
        return open_input(xr.Dataset(dict(zip(PARTS, (data.real, data.imag), strict=True))), PARTS)
    data = da.from_zarr(data) if isinstance(data, zarr.Array) else data
    real, imaginary = map(open_input, (data.real, data.imag))
    fields = zip(PARTS, real.fields + imaginary.fields, strict=True)
    return replace(real, fields=tuple(replace(field, name=name) for name, field in fields))


def _complex_file(location: str, variables: Sequence[str] | None) -> object:
    """The contents of a file that our own readers refuse for its dtype."""
    try:
        open_source(location, variables)
    except DataTypeError:
        if location.endswith(".npy"):
            return np.load(location, mmap_mode="r")
        if location.rstrip("/").endswith(".zarr"):
            node = zarr.open(location, mode="r")
            return (
                node if isinstance(node, zarr.Array) else xr.open_zarr(location, consolidated=False)
            )
    return None
