"""Mask what xarray leaves in a variable that it opened: default fills, and invalid values."""

from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats import packing as cf
from pca_dist.sources.formats.origins import Origin, before_decoding, leaves_of
from pca_dist.sources.formats.packing import Packing, numbers, with_default_fill
from pca_dist.sources.readers import Mapped
from pca_dist.sources.source import Field

_VALUES_TO_SAMPLE = 10_000


@dataclass(frozen=True)
class Mask:
    """Turns to NaN the values that were decoded from stored numbers that mean "missing"."""

    packing: Packing
    other_fills: tuple[float, ...] = ()  # decoded, from files that are packed in other ways

    def __call__(self, values: Array) -> Array:
        missing = self.is_missing(values)
        dtype = np.result_type(values.dtype, np.float32)
        if not missing.any():
            return values.astype(dtype, copy=False)
        return np.where(missing, dtype.type(np.nan), values)

    def is_missing(self, values: Array) -> Array:
        packing = self.packing
        if not packing.scaling:
            return packing.is_missing(values)
        scale, offset = packing.scaling.get("scale_factor", 1), packing.scaling.get("add_offset", 0)
        with np.errstate(invalid="ignore", over="ignore"):
            stored = (values.astype(np.float64) - offset) / scale
            rounded = stored if packing.dtype.kind == "f" else np.rint(stored)
            stored = rounded.astype(packing.dtype)
        missing = packing.is_missing(stored)
        # A value that this packing cannot have given came from elsewhere.
        missing[missing] = packing.scaled(stored[missing]) == values[missing]
        return missing | np.isin(values, self.other_fills)


def mask_for(variable: xr.Variable) -> Mask | None:
    """The mask that a variable still needs, if it holds the values that were read from a store.

    xarray drops the encoding, but not the attributes, of the outcome of a computation.
    """
    encoding = variable.encoding
    if "dtype" not in encoding or variable.dtype.kind not in "iuf":
        return None
    stored = np.dtype(encoding["dtype"])
    attrs = {k: v for k, v in (encoding | variable.attrs).items() if k in cf.ATTRIBUTES}
    if is_netcdf := "original_shape" in encoding:  # which only those backends note
        attrs = with_default_fill(attrs, stored)
    for key in cf.MARKERS:
        if not isinstance(encoding.get(key, ""), str | bytes):
            del attrs[key]  # xarray has masked these
    is_undecoded = any(key in variable.attrs for key in (*cf.SCALING, "_Unsigned"))
    if is_undecoded and variable.dtype.kind == "f":  # opening unpacks only integers
        attrs = {key: value for key, value in attrs.items() if key not in cf.SCALING}
    packing = Packing.of(attrs, stored)
    if packing is None or not packing.masks:
        return None
    if not isinstance(variable._data, da.Array):
        return None if not is_undecoded and _was_changed(variable, Mask(packing)) else Mask(packing)
    if (leaves := leaves_of(before_decoding(variable.data)[0])) is None:
        return None
    has_default = is_netcdf and not numbers(encoding.get("_FillValue"))
    return Mask(packing, _decoded_defaults(list(leaves.values())) if has_default else ())


def with_real_zeros(data: xr.DataArray | xr.Dataset) -> xr.DataArray | xr.Dataset:
    """Without Zarr v2's default fill value of 0 as a marker, where xarray was told to keep it."""
    data = data.copy(deep=False)
    for variable in data.variables.values() if isinstance(data, xr.Dataset) else [data.variable]:
        attrs, encoding = variable.attrs, variable.encoding
        # Only the Zarr backend notes compressors, and only for version 3 a serializer.
        is_zarr_v2 = "compressors" in encoding and "serializer" not in encoding
        if is_zarr_v2 and numbers(attrs.get("_FillValue")) == [0] and not cf.is_packed(attrs):
            del attrs["_FillValue"]
    return data


def masked(field: Field, mask: Mask) -> Field:
    """The field, read through the mask."""
    dtype = np.result_type(field.dtype, np.float32)
    if field.is_dask:
        values = field.values.map_blocks(mask, meta=np.empty((0,) * len(field.shape), dtype))
    else:
        values = Mapped(field.values, mask)
    attrs = {k: v for k, v in field.attrs.items() if k not in (*cf.MARKERS, *cf.RANGES)}
    return replace(field, values=values, dtype=dtype, attrs=attrs)


def _was_changed(variable: xr.Variable, mask: Mask) -> bool:
    """Whether values in memory are no longer those that the attributes describe, as after `-=`.

    Markers are few distinct numbers, however often they occur.
    """
    if not variable._in_memory:
        return False
    if not isinstance(values := variable.data, np.ndarray):
        return True
    distinct = np.unique(values.flat[:: values.size // _VALUES_TO_SAMPLE + 1])
    return bool(np.count_nonzero(mask.is_missing(distinct)) > max(len(distinct) / 2, 2))


def _decoded_defaults(leaves: list[object]) -> tuple[float, ...]:
    """What NetCDF's default fill becomes in each of the files that a Dask array reads."""
    fills = set()
    for origin in filter(None, map(Origin.of, leaves)):
        dtype = origin.stored.dtype
        if default := with_default_fill({}, dtype):
            fills.add(float(origin.decode(np.full(1, default["_FillValue"], dtype))[0]))
    return tuple(fill for fill in fills if not np.isnan(fill))
