"""Labelled arrays of other libraries as DataArrays: netCDF4 variables and iris cubes."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.core import indexing

from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.arrays import protected, type_names
from pca_dist.sources.formats.conventions import decode_dataset

# The others say how values are stored, which netCDF4 has undone.
_DESCRIPTIVE = ("units", "long_name", "standard_name", "axis", "calendar", "_CoordinateAxisType")


def as_xarray(data: Any) -> Any:
    """A variable of netCDF4 or xarray, or an iris cube, as a DataArray with NaN for its mask.
    Anything else is returned as it is."""
    names = type_names(data)
    if isinstance(data, xr.Variable):
        return xr.DataArray(data)
    if ("iris", "Cube") in names:
        floats = data.core_data().astype(np.result_type(data.dtype, np.float32))
        return xr.DataArray.from_iris(data.copy(floats))
    if names & {("netCDF4", "Variable"), ("netCDF4", "_Variable")}:
        return _from_netcdf4(data)
    return data


def _from_netcdf4(variable: Any) -> xr.DataArray:
    """With the coordinates of its file. xarray's own reader would turn off the file's masks."""
    wanted = [*variable.dimensions, *str(getattr(variable, "coordinates", "")).split()]
    coords = {
        name: xr.Variable(other.dimensions, _filled(_decoded(other, ...)), _attrs(other))
        for name in wanted
        if (other := _neighbour(variable, name)) is not None
        and set(other.dimensions) <= set(variable.dimensions)
    }
    values = indexing.LazilyIndexedArray(_OpenVariable(variable))
    labels = decode_dataset(xr.Dataset(coords=coords)).coords
    name = getattr(variable, "_name", None)
    array = xr.DataArray(xr.Variable(variable.dimensions, values, _attrs(variable)), name=name)
    return array.assign_coords(labels)


class _OpenVariable(BackendArray):
    """Reads an open netCDF4 variable in pieces."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.shape = variable, tuple(variable.shape)
        corner = _decoded(variable, (slice(0, 1),) * len(self.shape))
        numeric = corner.dtype.kind in "biuf"
        self.dtype = np.result_type(corner.dtype, np.float32) if numeric else corner.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, region: Any) -> Array:
        return protected(_decoded(self.variable, region)).astype(self.dtype, copy=False)


def _decoded(variable: Any, region: Any) -> Array:
    """Masked and unpacked by netCDF4, even if the variable's owner has turned that off."""
    with NETCDF4_PYTHON_LOCK:
        if ("netCDF4", "Variable") not in type_names(variable):  # of several files
            return np.ma.asarray(variable[region])
        mask, scale = variable.mask, variable.scale
        variable.set_auto_maskandscale(True)
        try:
            return np.ma.asarray(variable[region])
        finally:
            variable.set_auto_mask(mask)
            variable.set_auto_scale(scale)


def _filled(labels: Array) -> Array:
    """Whole numbers and text keep their type unless some are masked."""
    return protected(labels) if np.ma.is_masked(labels) else labels.data


def _neighbour(variable: Any, name: str) -> Any:
    """The variable of this name in the same group or the nearest one above, or None."""
    if ("netCDF4", "Variable") not in type_names(variable):
        # Of several files: one that continues through them is not to be had from the first.
        other = variable._mastervar.group().variables.get(name)
        return None if other is None or variable.dimensions[0] in other.dimensions else other
    group = variable.group()
    while group is not None and name not in group.variables:
        group = group.parent
    return None if group is None else group.variables[name]


def _attrs(variable: Any) -> dict[str, Any]:
    return {key: getattr(variable, key) for key in _DESCRIPTIVE if key in variable.ncattrs()}
