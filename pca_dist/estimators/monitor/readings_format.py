"""The sensors' readings as a dataset, so that the next run can follow a spell that goes on."""

import json

import numpy as np
import xarray as xr

from pca_dist.diagnostics.stuck import Readings, Runs

READINGS = "readings"  # the group that holds them in a version of a model folder


def readings_to_dataset(readings: Readings) -> xr.Dataset:
    dataset = xr.Dataset(attrs={"labels": json.dumps(list(readings.labels.items()))})
    for name, runs in {"held": readings.held, "lacking": readings.lacking}.items():
        dataset[name] = (f"{name}_run", "column"), runs.table
        dataset[f"{name}_counts"] = "feature", runs.counts
    return dataset


def readings_from_dataset(saved: xr.Dataset) -> Readings:
    held, lacking = (
        Runs(saved[name].to_numpy(), saved[f"{name}_counts"].to_numpy())
        for name in ("held", "lacking")
    )
    labels = dict(json.loads(saved.attrs["labels"]))
    return Readings(held, lacking, np.zeros_like(held.counts), labels)
