"""Grow a store, and run the update job on it."""

import xarray as xr
import zarr

from pca_dist.config import make_config
from pca_dist.jobs import run_job

K3 = {"n_components": 3}


def update(folder, source, method=None, **keys):
    paths = {"output": str(folder), "source": str(source), "cluster": "threads"}
    return run_job(make_config({"job": "update", "method": method} | paths | keys))


def append(path, rows):
    zarr.open_array(str(path), mode="r+").append(rows)


def revise(path, where, values):
    zarr.open_array(str(path), mode="r+")[where] = values


def daily(values, start="2001-01-01", **options):
    dates = {"time": xr.date_range(start, periods=len(values), **options)}
    return xr.DataArray(values, dates, ("time", "x"), "v")


def append_field(path, field):
    field.drop_encoding().to_zarr(path, append_dim="time")
