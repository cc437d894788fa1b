"""A gridded store with planted patterns, and the job that finds them."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.config import Config, make_config
from pca_dist.errors import OutputExistsError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.locations import storage_errors

PLANTED_VARIANCES = (900.0, 400.0, 100.0)
_TITLE = "pca-dist demo: three planted patterns, noise and an island"
# Leaning ellipses, in degrees: the latitude and longitude of the centre, the half-axes, the lean.
_CONTINENTS = (
    (48, 75, 22, 62, 0.3),
    (22, 100, 12, 12, 0.0),
    (19, 12, 14, 27, 0.0),
    (-8, 25, 24, 14, 0.0),
    (-25, 134, 10, 18, 0.0),
    (48, 262, 22, 26, -0.2),
    (18, 264, 12, 6, -1.2),
    (-8, 301, 17, 19, 0.0),
    (-33, 294, 20, 8, 0.3),
)


def planted_field(days: int = 3650, periods: tuple[int, ...] = (1400, 365, 50)) -> xr.Dataset:
    """Make a lazy field whose leading variances are `PLANTED_VARIANCES`, plus a little noise. The
    patterns come and go with these `periods`, in steps."""
    latitude = xr.DataArray(np.linspace(-59, 59, 60), dims="lat", attrs={"units": "degrees_north"})
    longitude = xr.DataArray(
        np.linspace(1.5, 358.5, 120), dims="lon", attrs={"units": "degrees_east"}
    )
    y, x = np.meshgrid(np.deg2rad(latitude), np.deg2rad(longitude), indexing="ij")
    sea = ~_land(np.rad2deg(y), np.rad2deg(x)).ravel()
    shapes = np.stack(
        [
            np.exp(-30 * y**2 - 1.5 * (x - 4.2) ** 2)
            - 0.4 * np.exp(-20 * (np.abs(y) - 0.55) ** 2 - 4 * (x - 3.4) ** 2),
            np.sin(3 * y) * np.cos(x),
            np.cos(1.5 * y) * np.sin(3 * x),
        ]
    ).reshape(3, -1)
    patterns = np.full(shapes.shape, np.nan)
    patterns[:, sea] = np.linalg.qr(shapes[:, sea].T)[0].T

    waves = np.sin(2 * np.pi * np.arange(days)[:, None] / np.array(periods))
    waves += 0.3 * np.random.default_rng(0).standard_normal(waves.shape)
    series = np.linalg.qr(waves - waves.mean(axis=0))[0] * np.sqrt(
        (days - 1) * np.array(PLANTED_VARIANCES)
    )
    noise = da.random.default_rng(1).normal(0, 0.1, (days, sea.size), chunks=(365, -1))
    values = 288 + 12 * np.cos(2 * y.ravel()) + da.from_array(series, (365, -1)) @ patterns + noise
    field = values.reshape(days, *y.shape).astype(np.float32)
    return xr.Dataset(
        {"temperature": (("time", "lat", "lon"), field, {"units": "K"})},
        {"time": pd.date_range("2010-01-01", periods=days), "lat": latitude, "lon": longitude},
        {"title": _TITLE},
    )


def _land(latitude: Array, longitude: Array) -> Array:
    """Which cells lie on the continents."""
    shore = 1 + 0.12 * np.sin(latitude / 3.5) + 0.12 * np.sin(longitude / 4.5)
    land = np.zeros(latitude.shape, bool)
    for north, east, height, width, lean in _CONTINENTS:
        across = (longitude - east - lean * (latitude - north) + 180) % 360 - 180
        land |= np.hypot((latitude - north) / height, across / width) < shore
    return land


def prepare_demo(folder: Path) -> Config:
    """Write the store, and return the job. Only an earlier demo's store is replaced."""
    store = folder / "field.zarr"
    with storage_errors(f"write {store}"):
        root = store / "zarr.json"
        if store.exists() and not (root.is_file() and _TITLE.encode() in root.read_bytes()):
            raise OutputExistsError(
                f"{store} is not from the demo. Run the demo in another folder."
            )
        planted_field().to_zarr(store, mode="w", consolidated=False, zarr_format=3)
    paths = {"source": str(store), "output": str(folder / "field-pca.zarr")}
    return make_config(
        paths | {"method": {"n_components": len(PLANTED_VARIANCES)}, "overwrite": True}
    )
