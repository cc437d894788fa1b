"""Lay the cells of any grid out on a map: regular, curved or unstructured, in any projection."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.spatial
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.plots import cartography
from pca_dist.sources.coordinates import degrees_per_unit, flattened

_MOST_PIXELS = 1000
_PIXELS = 900  # across a map that is not drawn cell by cell
# Fewer places along one dimension are stations, and no grid.
_LEAST_CELLS = 500
# Where a map of the world may be cut: the date line, or through Africa, which spares the oceans.
_SEAMS = (-180, 20)
_COARSE = 10  # degrees between longitudes, beyond which a grid shows no such detail


def angles_of(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The longitudes and latitudes of a map's cells, in degrees; None if it is no map."""
    angles = []
    for axis in ("longitude", "latitude"):
        known = [c for c in values.coords.values() if c.ndim and degrees_per_unit(c, axis)]
        if not known:
            return None
        true = max(known, key=lambda coordinate: coordinate.ndim)  # not a rotated pole's own
        angles.append(true.astype(float) * degrees_per_unit(true, axis))
    longitude, latitude = angles
    dims = {*longitude.dims, *latitude.dims}
    enough = len(dims) == 2 or latitude.size >= _LEAST_CELLS
    spread_out = all(angle.max() > angle.min() for angle in angles)
    return (longitude, latitude) if enough and spread_out and abs(latitude).max() < 91 else None


@dataclass(frozen=True)
class View:
    """A map as rows and columns of boxes, each of which shows one cell of the data."""

    x: Array  # the centres of the columns, ascending: degrees east, or the projection's units
    y: Array
    cells: Array  # (y, x): numbers in the flattened data, and -1 where it has none
    projection: Any = None  # Cartopy's

    @classmethod
    def of(cls, energy: xr.DataArray, projection: object = None) -> "View":
        """The view of a grid. A map of the world is not cut where this `energy` is high."""
        angles, sizes = angles_of(energy), {str(dim): n for dim, n in energy.sizes.items()}
        assert angles is not None
        longitudes, latitudes = (flattened(angle, sizes) for angle in angles)
        regular = angles[0].ndim == angles[1].ndim == 1 and energy.ndim == 2
        shown = np.isfinite(longitudes + latitudes) & (regular | energy.notnull().data.ravel())
        west = _west_edge(longitudes[shown], np.nan_to_num(energy.data.ravel()[shown]), regular)
        longitudes = (longitudes - west) % 360 + west
        if regular and projection is None:
            numbers = energy.copy(data=np.arange(energy.size).reshape(energy.shape))
            (x, columns), (y, rows) = (
                _thinned((angles[0].data - west) % 360 + west),
                _thinned(angles[1].data),
            )
            cells = numbers.transpose(*angles[1].dims, *angles[0].dims).data[np.ix_(rows, columns)]
            return cls(x, y, cells)
        crs = cartography.projection_for(projection, longitudes[shown], latitudes[shown])
        x, y = _pixels(*cartography.bounds(crs, longitudes[shown], latitudes[shown]))
        places = cartography.unprojected(crs, *np.meshgrid(x, y))
        cells = _nearest_cells(_on_sphere(longitudes, latitudes), energy.shape, _on_sphere(*places))
        return cls(x, y, cells, crs)

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        x, y = (
            np.concatenate(
                [[1.5 * c[0] - c[1] / 2], (c[1:] + c[:-1]) / 2, [1.5 * c[-1] - c[-2] / 2]]
            )
            for c in (self.x, self.y)
        )
        return x, y if self.projection else y.clip(-90, 90)

    @cached_property
    def covered(self) -> Array:
        """(y, x) bool: within the grid. An ocean model's has holes where there is only land."""
        return scipy.ndimage.binary_fill_holes(self.cells >= 0)

    @property
    def aspect(self) -> float:
        """Height over width. Shapes are true at the middle latitude, unless that gives a sliver."""
        width, height = map(np.ptp, self.edges)
        if self.projection:
            return float(height / width)
        squeeze = np.cos(np.deg2rad(self.y[[0, -1]].mean())) if width < 300 else 1
        return float(np.clip(height / (width * squeeze), 0.13, 1.5))

    def boxes(self, values: xr.DataArray) -> Array:
        """(y, x): the values as they are drawn, NaN where there are none."""
        return np.append(values.to_numpy().astype(float).ravel(), np.nan)[self.cells]


def _west_edge(longitudes: Array, energy: Array, regular: bool) -> float:
    """Where the map begins: after the widest gap, so that a region stays in one piece."""
    ordered = np.unique(longitudes % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if gaps.max() > max(1.5 * np.median(gaps), 0 if regular else _COARSE):
        west = ordered[(gaps.argmax() + 1) % len(ordered)] - 1e-6
        return float(west - 360 * (west + 360 - gaps.max() > 360 or west > longitudes.max()))

    def cut(seam: float) -> float:
        return float(energy[np.abs((longitudes - seam + 180) % 360 - 180) < 20].sum())

    if regular and gaps.max() > _COARSE:
        return float(longitudes.min()) - 1e-6
    stored, best = float(longitudes.min()) - 1e-6, min(_SEAMS, key=cut)
    return best if not regular or cut(best) < cut(stored) / 3 else stored


def _thinned(degrees: Array) -> tuple[Array, Array]:
    """The distinct ones in order, no more than a picture can show, and where each stands."""
    ordered, places = np.unique(degrees, return_index=True)
    step = -(-len(ordered) // _MOST_PIXELS)
    return ordered[::step], places[::step]


def _pixels(west: float, east: float, south: float, north: float) -> tuple[Array, Array]:
    size = max(east - west, 1.5 * (north - south)) / _PIXELS
    x, y = (
        low + (np.arange(count := max(2, round((high - low) / size))) + 0.5) * (high - low) / count
        for low, high in ((west, east), (south, north))
    )
    return x, y


def _on_sphere(longitudes: Array, latitudes: Array) -> Array:
    """(..., 3) unit vectors, which know no seam and no pole. An unknown place lies far off."""
    known = np.isfinite(longitudes + latitudes)
    east, north = (np.deg2rad(np.where(known, angle, 0)) for angle in (longitudes, latitudes))
    points = np.stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1
    )
    return np.where(known[..., None], points, 9)


def _nearest_cells(centres: Array, shape: tuple[int, ...], places: Array) -> Array:
    """The cell that each place lies in, or -1 if the nearest is further than its own size."""
    tree = scipy.spatial.KDTree(centres)
    if len(shape) == 1:
        sizes = tree.query(centres, [5])[0][:, 0]
    else:
        grid, sides = centres.reshape(*shape, 3), []
        for axis in (0, 1):
            steps = np.linalg.norm(np.diff(grid, axis=axis), axis=-1)
            # The shorter side, since the other neighbour may lie across a seam.
            padded = (np.insert(steps, at, np.inf, axis) for at in (0, steps.shape[axis]))
            sides.append(np.minimum(*padded))
        sizes = 0.65 * np.hypot(*sides).ravel()
    sizes = np.where(centres[:, 0] > 1, 0, sizes)
    distances, cells = tree.query(places, distance_upper_bound=np.quantile(sizes, 0.999) * 1.5)
    return np.where(distances < np.append(sizes, 0)[cells], cells, -1)
