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
    """Open complex data, lazily if it is lazy. None if the data is not complex."""
    if isinstance(data, str | os.PathLike):
        data = _complex_file(os.fspath(data), variables)
    if isinstance(data, xr.Dataset):
        names = [n for n in variables or data.data_vars if n in data and data[n].dtype.kind == "c"]
        if len(names) > 1:
            raise DataError(f"The variables {names} are all complex. Choose one with `variables`.")
        data = data[names[0]] if names else None
    if getattr(getattr(data, "dtype", None), "kind", None) != "c":
        return None
    data = da.from_array(data) if isinstance(data, zarr.Array | np.memmap) else data
    parts = data.real, data.imag + 0 * data.real  # a gap is often NaN in the real part alone
    if isinstance(data, xr.DataArray):
        return open_input(xr.Dataset(dict(zip(PARTS, parts, strict=True))), PARTS)
    real, imaginary = map(open_input, parts)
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
