"""Weights that stand for the area of a grid's cells."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import degrees_per_unit
from pca_dist.sources.units import powers

AREA_NAMES = ("cell_area", "areacella", "areacello")
_LENGTHS = ("m", "km", "cm")
# How far the cells' area may stray from the cosine of a 2-D latitude, as a ratio over the grid.
_UNEVEN = 1.1
_ROOT = "Use weights='area', or pass the root of the cells' area: np.sqrt(area).drop_attrs()."


def coslat(dims: Sequence[str], coords: xr.Dataset | None) -> xr.DataArray:
    """The root of the cosine of the latitude that the cells' area follows."""
    latitudes = angles("latitude", dims, coords)
    if not latitudes:
        raise ParameterError(
            f"weights='coslat' found no latitude in degrees or radians along {', '.join(dims)}. "
            "Name the coordinate 'lat' or 'latitude', give it the units 'degrees_north', or pass "
            "an array of weights."
        )
    latitude = latitudes[0]
    for other in latitudes[1:]:
        if _preference(other) == _preference(latitude) and abs(other - latitude).max() > 1e-3:
            raise ParameterError(
                f"weights='coslat' could follow {latitude.name!r} or {other.name!r}, which differ. "
                "Drop one of them, or pass an array of weights."
            )
    if abs(latitude).max() > 90.001:
        raise ParameterError(
            f"weights='coslat' needs degrees of latitude, but {latitude.name!r} reaches "
            f"{float(abs(latitude).max()):g}. Pass an array of weights."
        )
    if coords is not None and not _area_follows(latitude, coords):
        raise ParameterError(
            f"weights='coslat' does not suit this projected or curved grid: the area of its cells "
            f"does not follow the cosine of {latitude.name!r}. {_ROOT} An equal-area grid needs "
            "no weights."
        )
    return latitude.copy(data=np.sqrt(_cosine(latitude.to_numpy())))


def check_not_area(weights: xr.DataArray, labels: xr.Dataset | None, by_name: bool) -> None:
    """Refuse an area as weights: they multiply the values, so it would count twice in a variance.

    xarray keeps attributes through `np.sqrt`, so what is marked as an area passes if it is
    plainly the root of one: of another variable of the source, or of the cosine of latitude.
    """
    named = by_name and str(weights.name).lower() in AREA_NAMES
    if not (named or is_marked_as_area(weights)):
        return
    others = [] if labels is None else [labels[name] for name in labels.variables]
    areas = [other for other in others if is_marked_as_area(other)]
    for latitude in angles("latitude", list(map(str, weights.dims)), labels):
        areas.append(latitude.copy(data=_cosine(latitude.to_numpy())))
    if not any(_is_root(weights, area) for area in areas):
        raise ParameterError(
            f"weights is a cell area ({weights.name or 'by its attributes'}), but weights multiply "
            f"the values, so a variance would be weighted by the area squared. {_ROOT} If that is "
            "what you mean, or the root is taken already, pass weights.drop_attrs()."
        )


def is_marked_as_area(values: xr.DataArray) -> bool:
    in_square_units = powers(values.attrs.get("units")) in [{unit: 2} for unit in _LENGTHS]
    named = "area" in f"{values.name} {values.attrs.get('long_name')}".lower()
    return str(values.attrs.get("standard_name")) == "cell_area" or (in_square_units and named)


def _is_root(weights: xr.DataArray, area: xr.DataArray) -> bool:
    """Whether the weights are in proportion to the root of this area, and not to the area."""
    if any(weights.sizes.get(dim) != size for dim, size in area.sizes.items()):
        return False
    roots = weights.to_numpy().astype(np.float64)
    areas = area.variable.set_dims(dict(weights.sizes)).to_numpy().astype(np.float64)
    positive = (roots > 0) & (areas > 0)
    roots, areas = np.log(roots[positive]), np.log(areas[positive])
    if np.allclose(roots, areas):
        return False
    return np.allclose(2 * roots, areas) or np.std(2 * roots - areas) < np.std(roots - areas) / 4


def angles(axis: str, dims: Sequence[str], coords: xr.Dataset | None) -> list[xr.DataArray]:
    """The latitudes or longitudes along these dimensions, in degrees, the grid's own first."""
    along = [
        coordinate.copy(data=coordinate.to_numpy().astype(np.float64) * factor)
        for coordinate in (() if coords is None else coords.coords.values())
        if coordinate.ndim
        and set(coordinate.dims) <= set(dims)
        and (factor := degrees_per_unit(coordinate, axis))
    ]
    return sorted(along, key=_preference)


def is_rotated(angle: xr.DataArray) -> bool:
    """Whether this is a latitude or longitude about a rotated pole."""
    names = f"{angle.name} {angle.attrs.get('standard_name')}".lower()
    return names.startswith(("rlat", "rlon")) or "grid_l" in names


def _preference(angle: xr.DataArray) -> tuple[bool, bool, int]:
    """A sort key that puts a rotated pole's own angles first, as its grid is regular in those."""
    return not is_rotated(angle), angle.name not in angle.dims, angle.ndim


def _cosine(degrees: Array) -> Array:
    # The sine of the distance from the pole is exactly 0 there; the cosine of 90° is not.
    return np.sin(np.deg2rad(90 - np.abs(degrees)).clip(0))


def _area_follows(latitude: xr.DataArray, coords: xr.Dataset) -> bool:
    """Whether the cells' area follows this latitude, as far as the coordinates tell.

    It does if they have much the same extent in degrees. It also does, if more loosely, on an
    ocean model's grid, where the cosine is nearer to the area than a constant is.
    """
    if latitude.ndim != 2 or min(latitude.shape) < 2:
        return True
    north = np.gradient(latitude.to_numpy())
    if any((np.abs(np.nan_to_num(steps)) < 1e-5).all() for steps in north):
        return True  # the rows are parallels, as on a regular grid
    dims = list(map(str, latitude.dims))
    longitudes = [angle for angle in angles("longitude", dims, coords) if angle.ndim == 2]
    if not longitudes:
        lengths = [{unit: 1} for unit in _LENGTHS]
        return not any(powers(latitude[dim].attrs.get("units")) in lengths for dim in dims)
    longitude = longitudes[0].transpose(*dims).to_numpy()
    east = [np.gradient(np.unwrap(longitude, period=360, axis=a), axis=a) for a in (0, 1)]
    extents = np.abs(north[0] * east[1] - north[1] * east[0])
    areas = extents * _cosine(latitude.to_numpy())
    if not (areas > 0).any():
        return True
    return _unevenness(extents[areas > 0]) <= max(_UNEVEN, _unevenness(areas[areas > 0]))


def _unevenness(values: Array) -> float:
    """The ratio of large values to small ones, without the few at a grid's seams and poles."""
    return float(np.percentile(values, 95) / np.percentile(values, 5))
