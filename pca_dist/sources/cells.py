"""What CF keeps beside a grid's coordinates: the bounds of its cells, and its grid mapping."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr


def with_bounds(coords: xr.Dataset, labels: xr.Dataset) -> xr.Dataset:
    """Some of the labels' coordinates, with the bounds of each as one more."""
    for name, coordinate in coords.coords.variables.items():
        named = str(coordinate.attrs.get("bounds", coordinate.encoding.get("bounds")))
        if named in labels.variables and _are_bounds(bounds := labels.variables[named], coordinate):
            loaded = xr.Variable(bounds.dims, bounds.to_numpy())
            coords = coords.assign_coords({named: loaded})
            coords.variables[name].attrs["bounds"] = named
    return coords


def _are_bounds(bounds: xr.Variable, coordinate: xr.Variable) -> bool:
    """Whether they have the shape that CF asks for, and still lie around their labels."""
    if not coordinate.ndim or bounds.dims[:-1] != coordinate.dims:
        return False
    kinds = {bounds.dtype.kind, coordinate.dtype.kind}
    if bounds.shape[:-1] != coordinate.shape or not (len(kinds) == 1 or kinds <= set("iuf")):
        return False
    if bounds.shape[-1] != 2:  # the corners of a cell may lie across the date line
        return True
    ends, labels = np.sort(bounds.to_numpy()), coordinate.to_numpy()
    slack = (ends[..., 1] - ends[..., 0]) / 100
    return bool(((ends[..., 0] - slack <= labels) & (labels <= ends[..., 1] + slack)).all())


def with_grid_mapping(
    coords: xr.Dataset, labels: xr.Dataset, fields_attrs: Iterable[Mapping[str, Any]]
) -> xr.Dataset:
    """Coordinates with the grid mapping that the fields name, as a scalar one. Only its attributes
    have a meaning."""
    for attrs in fields_attrs:
        name = str(attrs.get("grid_mapping")).partition(":")[0].strip()
        if name in labels.data_vars:
            coords = coords.assign_coords({name: ((), np.int32(0), labels[name].attrs)})
    return coords
