"""What maps take from Cartopy: projections, and coastlines that are on disk. Nothing downloads.

A projection of None stands for plain degrees, which need no Cartopy.
"""

import inspect
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array

# A polar map of the whole world ends at this latitude.
_POLAR_EDGE = 20


def projection_for(asked: object, longitudes: Array, latitudes: Array) -> Any:
    """The projection that is asked for. One that is given by name is centred on these places."""
    if asked is None:
        return None
    if find_spec("cartopy") is None:
        raise ParameterError("A projection needs Cartopy: pip install 'pca-dist[maps]'.")
    from cartopy import crs

    if isinstance(asked, crs.Projection):
        return asked
    kinds = {name.lower(): kind for name, kind in vars(crs).items() if isinstance(kind, type)}
    kind = kinds.get(str(asked).lower().replace("_", ""), object)
    if not issubclass(kind, crs.Projection) or "central_longitude" not in (
        known := inspect.signature(kind).parameters
    ):
        raise ParameterError(
            f"projection={asked!r} is not known. Give one of Cartopy's, or a name such as "
            "'Robinson', 'Orthographic' or 'NorthPolarStereo'."
        )
    middles = [float(angle.min() + angle.max()) / 2 for angle in (longitudes, latitudes)]
    centre = dict(zip(("central_longitude", "central_latitude"), middles, strict=True))
    if "Polar" in kind.__name__ and np.ptp(longitudes) > 300:
        return kind()
    return kind(**{name: centre[name] for name in centre if name in known})


def bounds(projection: Any, longitudes: Array, latitudes: Array) -> tuple[float, ...]:
    """The west, east, south and north of a map of these places."""
    if projection is None:
        return longitudes.min(), longitudes.max(), latitudes.min(), latitudes.max()
    name = type(projection).__name__
    if np.ptp(latitudes) > 90 and "Polar" in name:
        near = latitudes * (1 if "North" in name else -1) >= _POLAR_EDGE
        longitudes, latitudes = longitudes[near], latitudes[near]
    elif np.ptp(longitudes) > 300 and np.ptp(latitudes) > 150:
        return (*projection.x_limits, *projection.y_limits)
    x, y = projected(projection, longitudes, latitudes)
    if not (seen := np.isfinite(x + y)).any():
        raise ParameterError(f"The data lies outside this {name} projection. Centre it there.")
    x, y = x[seen].clip(*projection.x_limits), y[seen].clip(*projection.y_limits)
    return x.min(), x.max(), y.min(), y.max()


def projected(projection: Any, longitudes: Array, latitudes: Array) -> tuple[Array, Array]:
    points = projection.transform_points(projection.as_geodetic(), longitudes, latitudes)
    return points[..., 0], points[..., 1]


def unprojected(projection: Any, x: Array, y: Array) -> tuple[Array, Array]:
    """The longitudes and latitudes of points on a map; not finite where they are off the globe."""
    if projection is None:
        return x, y
    points = projection.as_geodetic().transform_points(projection, x, y)
    return points[..., 0], points[..., 1]


def coastlines(detailed: bool) -> Array | None:
    """(points, 2) degrees east and north, with NaN between lines. None unless Cartopy has them."""
    if find_spec("cartopy") is None:
        return None
    from cartopy import config
    from cartopy.io import Downloader

    for scale in ("50m", "10m", "110m") if detailed else ("110m", "50m", "10m"):
        which = {"config": config, "category": "physical", "name": "coastline", "resolution": scale}
        # Its `path` would download what is missing, so only ask where it would look.
        finder = Downloader.from_config(("shapefiles", "natural_earth", scale))
        for path in (finder.pre_downloaded_path(which), finder.target_path(which)):
            if path is not None and path.exists():
                return _lines_in(str(path))
    return None


@cache
def _lines_in(shapefile: str) -> Array:
    from cartopy.io.shapereader import Reader

    shapes = Reader(shapefile).geometries()
    lines = (np.array(line.coords) for shape in shapes for line in getattr(shape, "geoms", [shape]))
    return np.concatenate([np.vstack([line, [np.nan, np.nan]]) for line in lines])
