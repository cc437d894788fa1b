"""What a coordinate means, and whether two of them hold the same labels."""

from collections.abc import Hashable
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import EPS32, Array

_AXES = {
    "latitude": (("lat", "lats", "latitude", "nav_lat"), ("degrees_north", "degree_north")),
    "longitude": (("lon", "lons", "longitude", "nav_lon"), ("degrees_east", "degree_east")),
}


def is_axis(coordinate: xr.DataArray, axis: str) -> bool:
    """Whether this is a "latitude" or a "longitude", by name or by the CF conventions."""
    names, units = _AXES[axis]
    return coordinate.dtype.kind in "iuf" and (
        str(coordinate.name).lower() in names
        or coordinate.attrs.get("standard_name") == axis
        or coordinate.attrs.get("units") in units
    )


def is_time(coordinate: xr.DataArray) -> bool:
    if coordinate.dtype != object or not coordinate.size:
        return coordinate.dtype.kind == "M"
    return isinstance(coordinate.to_numpy().flat[0], cftime.datetime)


def time_dim(samples: xr.DataArray | xr.Dataset) -> str | None:
    """The dimension that holds dates or is named for time, if there is one."""
    for dim in map(str, samples.dims):
        if dim.lower() == "time" or (dim in samples.indexes and is_time(samples[dim])):
            return dim
    return None


def rounding(coordinate: xr.DataArray) -> float:
    """How far a label may have moved by being stored as float32."""
    labels = coordinate.to_numpy().astype(np.float64)
    largest = 360 if is_axis(coordinate, "longitude") else np.nanmax(np.abs(labels))
    # Large float64 labels, such as seconds since 1970, lie closer together than that.
    spacing = np.diff(np.unique(labels[~np.isnan(labels)])) if coordinate.ndim == 1 else labels[:0]
    return float(min(2 * EPS32 * largest, spacing.min(initial=np.inf) / 4))


def as_text(labels: Any) -> Array:
    """As a result holds labels that are neither numbers nor dates. NetCDF's text comes as bytes."""

    def text(label: Any) -> str:
        return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)

    return np.asarray(np.frompyfunc(text, 1, 1)(np.asarray(labels, object)), object)


def from_series(values: pd.Series, dim: Hashable) -> xr.DataArray:
    """An index that only counts gives no labels."""
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    coords = None if numbered else {dim: values.index.to_numpy()}
    return xr.DataArray(values.to_numpy(), coords, (dim,))


def flattened(values: xr.DataArray, sizes: dict[str, int]) -> Array:
    """Broadcast to these dimensions, in their order, and flattened."""
    return values.variable.set_dims(sizes).transpose(*sizes).to_numpy().reshape(-1)


def positions(wanted: xr.DataArray, offered: xr.DataArray, subject: str) -> Array:
    """Where each wanted label is among the offered ones. Both are dimension coordinates."""
    theirs, ours = offered.to_index(), wanted.to_index()
    if theirs.equals(ours):
        return np.arange(len(ours))
    name = wanted.name
    ours, theirs = _comparable(ours, theirs)
    if not (theirs.is_unique and ours.is_unique):
        found = np.flatnonzero(theirs.isin(ours))
        if theirs[found].equals(ours):
            return found
        if not (ours.is_unique and theirs[found].is_unique):
            raise DataError(
                f"The labels of {name!r} repeat, and {subject} has them in another order or "
                "number, so they cannot be matched. Make the labels unique."
            )
        return found[positions(wanted, offered[found], subject)]
    found = theirs.get_indexer(ours)
    kinds = {wanted.dtype.kind, offered.dtype.kind}
    inexact = "f" in kinds or is_axis(wanted, "longitude")
    if (found < 0).any() and len(theirs) and kinds <= set("iuf") and inexact:
        found = np.where(found < 0, _nearest(wanted, offered), found)
    if (found < 0).any() or len(np.unique(found)) < len(found):
        absent = ours[found < 0] if (found < 0).any() else ours[pd.Index(found).duplicated()]
        raise DataError(
            f"The coordinate {name!r} of {subject} lacks {len(absent)} of the {len(ours)} labels "
            f"needed, first {absent[0]}. Put it on the same grid or give it the same names."
        )
    return found


def _comparable(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """A saved model holds unusual labels as text, so beside text they count as that."""
    if ours.nlevels == theirs.nlevels > 1:
        levels = [
            _comparable(ours.get_level_values(level), theirs.get_level_values(level))
            for level in range(ours.nlevels)
        ]
        ours, theirs = map(pd.MultiIndex.from_arrays, zip(*levels, strict=True))
    elif (ours.inferred_type == "string") != (theirs.inferred_type == "string"):
        ours, theirs = pd.Index(as_text(ours)), pd.Index(as_text(theirs))
    return ours, theirs


def _nearest(wanted: xr.DataArray, offered: xr.DataArray) -> Array:
    ours, theirs = (labels.to_numpy().astype(np.float64) for labels in (wanted, offered))
    tolerance = rounding(wanted)
    if is_axis(wanted, "longitude"):
        ours, theirs = (ours + 2 * tolerance) % 360, (theirs + 2 * tolerance) % 360
    values, first = np.unique(theirs, return_index=True)
    tolerance = min(tolerance, rounding(offered))
    found = pd.Index(values).get_indexer(ours, method="nearest", tolerance=tolerance)
    return np.where(found < 0, -1, first[found])


def agree(ours: xr.DataArray, theirs: xr.DataArray) -> bool:
    """Whether two auxiliary coordinates, such as the latitudes of a curved grid, are the same."""
    if set(ours.dims) != set(theirs.dims):
        return False
    mine, other = ours.to_numpy(), theirs.transpose(*ours.dims).to_numpy()
    if mine.dtype.kind != "f" or other.dtype.kind != "f":
        return bool((mine == other).all() or (as_text(mine) == as_text(other)).all())
    distance = mine.astype(np.float64) - other
    if is_axis(ours, "longitude"):
        distance = (distance + 180) % 360 - 180
    return bool(((np.abs(distance) <= rounding(ours)) | (np.isnan(mine) & np.isnan(other))).all())
