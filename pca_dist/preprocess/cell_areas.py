"""The area of each cell of a grid: as the file states it, from its bounds, or from its spacing."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.preprocess.areas import AREA_NAMES, angles, is_marked_as_area
from pca_dist.sources.coordinates import degrees_per_unit
from pca_dist.sources.source import Field

_EARTH_RADIUS_METRES = 6_371_000


def cell_areas(field: Field, dims: Sequence[str], labels: xr.Dataset | None) -> xr.DataArray | None:
    """The areas of a variable's cells along its feature `dims`, or None if it has no latitude.

    They are in the units of the file's own areas, or else in m². The grid must be uncut, since
    without bounds a cell reaches halfway to its neighbours.
    """
    if labels is None:
        return None
    if (stated := _stated(field, dims, labels)) is not None:
        return xr.DataArray(stated.to_numpy().astype(np.float64), dims=stated.dims)
    if not (latitudes := angles("latitude", dims, labels)):
        return None
    latitude, longitude = latitudes[0], next(iter(angles("longitude", dims, labels)), None)
    north = _bounds(latitude, "latitude", labels)
    east = None if longitude is None else _bounds(longitude, "longitude", labels)
    if latitude.ndim == 1 and (longitude is None or {*longitude.dims}.isdisjoint(latitude.dims)):
        solid_angles = _bands(latitude, north)
        if longitude is not None:
            solid_angles = solid_angles * _widths(longitude, east)
    elif north is not None and east is not None and north.shape[-1] > 2:
        solid_angles = xr.DataArray(_polygons(north, east), dims=latitude.dims)
    else:
        raise ParameterError(
            f"The area of this grid's cells does not follow from {latitude.name!r} alone. Pass the "
            "file or the whole Dataset, with its cell_measures variable or the cells' bounds."
        )
    return solid_angles * _EARTH_RADIUS_METRES**2


def area_measure(field: Field) -> str | None:
    """The name that CF's `cell_measures` gives for the area."""
    measure = re.search(r"area:\s*(\S+)", str(field.attrs.get("cell_measures")))
    return measure[1] if measure else None


def _stated(field: Field, dims: Sequence[str], labels: xr.Dataset) -> xr.DataArray | None:
    """The variable that CF's `cell_measures` names, or else the only one that is marked as area."""
    fitting = [n for n, v in labels.variables.items() if v.ndim and {*v.dims} <= {*dims}]
    if (measure := area_measure(field)) in fitting:
        return labels[measure]
    marked = [name for name in fitting if name in AREA_NAMES or is_marked_as_area(labels[name])]
    return labels[marked[0]] if len(marked) == 1 else None


def _bounds(angle: xr.DataArray, axis: str, labels: xr.Dataset) -> Array | None:
    """A coordinate's CF bounds in radians, with the corners of each cell along the last axis."""
    stored = labels[angle.name]
    bounds = labels.get(stored.attrs.get("bounds") or stored.encoding.get("bounds", ""))
    if bounds is None or bounds.ndim != angle.ndim + 1:
        return None
    corners = bounds.transpose(*angle.dims, ...).to_numpy().astype(np.float64)
    return np.deg2rad(corners * (degrees_per_unit(stored, axis) or 1))


def _halfway(centres: Array) -> Array:
    """Bounds that lie halfway between the centres, which may come in any order."""
    ordered, places = np.unique(centres, return_inverse=True)
    if len(ordered) < 2:
        return centres[:, None] + np.deg2rad([-0.5, 0.5])
    padded = np.pad(ordered, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.column_stack([edges[:-1], edges[1:]])[places]


def _bands(latitude: xr.DataArray, bounds: Array | None) -> xr.DataArray:
    """The solid angle of each band of latitude, for one radian of longitude."""
    bounds = _halfway(np.deg2rad(latitude.to_numpy())) if bounds is None else bounds
    return xr.DataArray(np.ptp(np.sin(bounds.clip(-np.pi / 2, np.pi / 2)), 1), dims=latitude.dims)


def _widths(longitude: xr.DataArray, bounds: Array | None) -> xr.DataArray:
    """The width of each cell in radians. A regional grid may lie across the end of the circle."""
    if bounds is None:
        centres = np.deg2rad(longitude.to_numpy() % 360)
        around = np.unique(centres)
        widest = np.diff(around, prepend=around[-1] - 2 * np.pi).argmax()
        bounds = _halfway((centres - around[widest]) % (2 * np.pi))
    widths = np.ptp(bounds, 1)
    is_wrapped = (widths > np.pi) & (longitude.size > 1)
    return xr.DataArray(np.where(is_wrapped, 2 * np.pi - widths, widths), dims=longitude.dims)


def _polygons(north: Array, east: Array) -> Array:
    """The solid angles within corners that great circles join, as fans of triangles."""

    def corner(number: int) -> Array:
        lat, lon = north[..., number], east[..., number]
        return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])

    total, apex, last = np.zeros(north.shape[:-1]), corner(0), corner(1)
    for point in map(corner, range(2, north.shape[-1])):
        # Van Oosterom and Strackee's formula. A mesh pads cells of fewer corners with NaN.
        volume = (apex * np.cross(last - apex, point - apex, axis=0)).sum(axis=0)
        cosines = (apex * last + last * point + point * apex).sum(axis=0)
        total, last = total + np.nan_to_num(2 * np.arctan2(volume, 1 + cosines)), point
    return np.abs(total)
