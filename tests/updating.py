"""Grow a store, and run the update job on it."""

import zarr

from pca_dist.config import make_config
from pca_dist.jobs import run_job

K3 = {"n_components": 3}


def update(folder, source, method=None, **keys):
    paths = {"output": str(folder), "source": str(source), "cluster": "threads"}
    return run_job(make_config({"job": "update", "method": method} | paths | keys))


def append(path, rows):
    zarr.open_array(str(path), mode="r+").append(rows)


def append_field(path, field):
    field.drop_encoding().to_zarr(path, append_dim="time")
