"""What a coordinate means, and whether two of them hold the same labels."""

import math
import re
from collections.abc import Hashable, Iterable

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import EPS32, Array
from pca_dist.sources.dimensions import time_dims
from pca_dist.sources.nouns import labels_along
from pca_dist.sources.units import in_other_units, powers

TIME_ZONE = "timezone"
_NAMES = {
    "latitude": ("lat", "lats", "latitude", "nav_lat", "rlat", "grid_latitude"),
    "longitude": ("lon", "lons", "longitude", "nav_lon", "rlon", "grid_longitude"),
}
_CF_UNITS = {
    "latitude": re.compile(r"degrees?[_ ]?n(orth)?", re.IGNORECASE),
    "longitude": re.compile(r"degrees?[_ ]?e(ast)?", re.IGNORECASE),
}


def degrees_per_unit(coordinate: xr.DataArray, axis: str) -> float | None:
    """1 for a "latitude" or "longitude" in degrees, 180/π for one in radians, and else None.

    The units decide before the name does: a `lat` in metres is no latitude.
    """
    if coordinate.dtype.kind not in "iuf":
        return None
    units = str(coordinate.attrs.get("units", "")).strip()
    for stated_axis, spelling in _CF_UNITS.items():
        if spelling.fullmatch(units):
            return 1.0 if stated_axis == axis else None
    standard_name = str(coordinate.attrs.get("standard_name"))
    named = str(coordinate.name).lower() in _NAMES[axis] or standard_name in _NAMES[axis]
    if not named or standard_name.startswith("projection_"):
        return None
    if units.lower().startswith("rad"):
        return 180 / math.pi
    in_degrees = units.lower().startswith(("deg", "°", "decimal", "arc_deg", "unknown"))
    return 1.0 if in_degrees or not powers(units) else None


def is_axis(coordinate: xr.DataArray, axis: str) -> bool:
    """Whether this is a "latitude" or a "longitude" in degrees."""
    return degrees_per_unit(coordinate, axis) == 1


def full_turn(coordinate: xr.DataArray) -> float | None:
    """For a longitude, the step in its own units after which its labels repeat."""
    factor = degrees_per_unit(coordinate, "longitude")
    # Some grids run on past 360°, but what passes two turns is no angle, whatever its name.
    if factor is None or (np.abs(coordinate.to_numpy()) * factor > 720).any():
        return None
    return 360 / factor


def is_time(coordinate: xr.DataArray) -> bool:
    """Whether a coordinate holds dates, of any calendar."""
    if coordinate.dtype != object or not coordinate.size:
        return coordinate.dtype.kind == "M"
    return isinstance(coordinate.to_numpy().flat[0], cftime.datetime)


def wall_clock(dates: xr.DataArray) -> xr.DataArray:
    """Give dates as the clocks of their time zone show them, for calendars and for people.

    A table's dates with a time zone are held in UTC, with the zone in an attribute.
    """
    if dates.dtype.kind != "M" or TIME_ZONE not in dates.attrs:
        return dates
    instants = pd.DatetimeIndex(dates.to_numpy().ravel(), tz="UTC")
    local = instants.tz_convert(dates.attrs[TIME_ZONE]).tz_localize(None).to_numpy()
    return xr.DataArray(local.reshape(dates.shape), dims=dates.dims, name=dates.name)


def time_bounds(stamps: xr.DataArray, labels: xr.Dataset | None) -> tuple[Array, Array] | None:
    """Where the interval of each time stamp starts and ends, if CF bounds say so."""
    name = stamps.attrs.get("bounds") or stamps.encoding.get("bounds", "")
    bounds = None if labels is None else labels.get(name)
    if bounds is None or bounds.shape != (*stamps.shape, 2) or not is_time(bounds):
        return None
    values = bounds.to_numpy()
    return values[..., 0], values[..., 1]


def zoned_index(labels: xr.DataArray | xr.Dataset, dim: str) -> pd.Index:
    """The labels of a dimension for pandas, with dates in their time zone again."""
    index, zone = labels.get_index(dim), labels[dim].attrs.get(TIME_ZONE)
    return index.tz_localize("UTC").tz_convert(zone) if zone else index


def time_dim(samples: xr.DataArray | xr.Dataset) -> str | None:
    """The dimension that holds dates or is named for time, if there is one."""
    times = time_dims(samples.dims, samples)
    return next((dim for dim in times if samples.sizes[dim] > 1), times[0] if times else None)


def rounding(coordinate: xr.DataArray) -> float:
    """How far a label may have moved by being stored as float32."""
    labels = coordinate.to_numpy().astype(np.float64).reshape(-1)
    largest = full_turn(coordinate) or np.nanmax(np.abs(labels))
    # Large float64 labels, such as seconds since 1970, lie closer together than that.
    spacing = np.diff(np.unique(labels[~np.isnan(labels)])) if coordinate.ndim == 1 else labels[:0]
    return float(min(2 * EPS32 * largest, spacing.min(initial=np.inf) / 4))


def as_text(labels: ArrayLike) -> Array:
    """Turn labels into text, as a result holds the unusual ones. NetCDF's text comes as bytes."""

    def text(label: object) -> str:
        return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)

    return np.asarray(np.frompyfunc(text, 1, 1)(np.asarray(labels, object)), object)


def from_series(values: pd.Series, dim: Hashable) -> xr.DataArray:
    """Turn a Series into a DataArray. An index that only counts gives no labels."""
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    coords = None if numbered else {dim: values.index.to_numpy()}
    return xr.DataArray(values.to_numpy(), coords, (dim,))


def coords_along(labels: xr.Dataset, dims: Iterable[str], scalars: bool) -> xr.Dataset:
    """The coordinates that lie on these dimensions, loaded."""
    others = [
        name
        for name, variable in labels.variables.items()
        if name not in labels.coords
        or not set(variable.dims) <= set(dims)
        or not (variable.ndim or scalars)
    ]
    return labels.drop_vars(others).drop_attrs(deep=False).compute()


def flattened(values: xr.DataArray, sizes: dict[str, int]) -> Array:
    """Broadcast to these dimensions, in their order, and flattened."""
    return values.variable.set_dims(sizes).transpose(*sizes).to_numpy().reshape(-1)


def positions(
    wanted: xr.DataArray, offered: xr.DataArray, subject: str, partly: bool = False
) -> Array:
    """Where each wanted label is among the offered ones. Both are dimension coordinates. If they
    may match only `partly`, an absent label is at -1."""
    if in_other_units(wanted.attrs, offered.attrs):
        raise DataError(
            f"The coordinate {wanted.name!r} of {subject} is in {offered.attrs['units']!r}, and is "
            f"needed in {wanted.attrs['units']!r}. Convert it, and set its `units`."
        )
    theirs, ours = offered.to_index(), wanted.to_index()
    if theirs.equals(ours):
        return np.arange(len(ours))
    name = wanted.name
    ours, theirs = _comparable(ours, theirs)
    if not (theirs.is_unique and ours.is_unique):
        places = np.flatnonzero(theirs.isin(ours))
        if theirs[places].equals(ours):
            return places
        if not (ours.is_unique and theirs[places].is_unique):
            raise DataError(
                f"The labels of {name!r} repeat, and {subject} has them in another order or "
                "number, so they cannot be matched. Make the labels unique."
            )
        return np.append(places, -1)[positions(wanted, offered[places], subject, partly)]
    places = theirs.get_indexer(ours)
    kinds = {wanted.dtype.kind, offered.dtype.kind}
    inexact = "f" in kinds or full_turn(wanted) is not None
    if (places < 0).any() and len(theirs) and kinds <= set("iuf") and inexact:
        places = np.where(places < 0, _nearest(wanted, offered), places)
    needed = places[places >= 0] if partly and (places >= 0).any() else places
    if (needed < 0).any() or len(np.unique(needed)) < len(needed):
        absent = ours[places < 0] if (places < 0).any() else ours[pd.Index(places).duplicated()]
        remedy = "Put it on the same grid" if inexact else "Add them, or mend their names"
        raise DataError(
            f"The {labels_along(name)} do not match: {subject} lacks {len(absent)} of the "
            f"{len(ours)} that are needed, first {absent[0]}. {remedy}."
        )
    return places


def _comparable(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Make two indexes alike. A saved model holds unusual labels as text, so they match text."""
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
    if turn := full_turn(wanted):
        ours, theirs = (ours + 2 * tolerance) % turn, (theirs + 2 * tolerance) % turn
    values, first = np.unique(theirs, return_index=True)
    tolerance = min(tolerance, rounding(offered))
    places = pd.Index(values).get_indexer(ours, method="nearest", tolerance=tolerance)
    return np.where(places < 0, -1, first[places])


def agree(ours: xr.DataArray, theirs: xr.DataArray) -> bool:
    """Whether two auxiliary coordinates, such as the latitudes of a curved grid, are the same."""
    if set(ours.dims) != set(theirs.dims) or in_other_units(ours.attrs, theirs.attrs):
        return False
    mine, other = ours.to_numpy(), theirs.transpose(*ours.dims).to_numpy()
    if mine.dtype.kind != "f" or other.dtype.kind != "f":
        return bool((mine == other).all() or (as_text(mine) == as_text(other)).all())
    distance = mine.astype(np.float64) - other
    if turn := full_turn(ours):
        distance = (distance + turn / 2) % turn - turn / 2
    return bool(((np.abs(distance) <= rounding(ours)) | (np.isnan(mine) & np.isnan(other))).all())
