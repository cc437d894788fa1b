"""The month or day of the year of each sample."""

from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.coordinates import flattened, is_time
from pca_dist.data.selection import chosen
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array

SEASONS = {"month": 12, "dayofyear": 366}


def seasons(anomalies: str, sizes: dict[str, int], coords: xr.Dataset | None) -> Array:
    """(samples,) counted from 1."""
    time = _time(sizes, coords)
    if time.isnull().any():
        raise DataError(f"The coordinate {time.name!r} has missing dates. Fill or drop them.")
    return flattened(getattr(time.dt, anomalies), sizes).astype(np.int16)


def in_period(period: Any, sizes: dict[str, int], coords: xr.Dataset | None) -> Array:
    """(samples,) bool."""
    dates = xr.DataArray(flattened(_time(sizes, coords), sizes), dims="sample", name="base_period")
    return chosen(dates, period)


def _time(sizes: dict[str, int], coords: xr.Dataset | None) -> xr.DataArray:
    dates: dict[Any, xr.DataArray] = (
        {} if coords is None else {n: c for n, c in coords.coords.items() if is_time(c)}
    )
    for name in ("time", *sizes, *dates):
        if name in dates:
            return dates[name]
    raise DataError(
        f"anomalies need dates, but no coordinate along {', '.join(sizes) or 'the samples'} holds "
        "any. Add a time coordinate, or check sample_dims."
    )
