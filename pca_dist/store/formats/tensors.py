"""A dataset's arrays by name, as `.npz` or safetensors."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.matrix.resources import Resources

LIBRARY = ("safetensors", "tensors")


def write_npz(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    with open(draft, "wb") as file:  # NumPy would add a suffix to a name
        np.savez(file, **_arrays(datasets[""]))


def write_safetensors(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    """Safetensors has no arrays of text, so those go in its metadata, as JSON."""
    from safetensors.numpy import save

    arrays = _arrays(datasets[""])
    text = {name: arrays.pop(name) for name in list(arrays) if arrays[name].dtype.kind == "U"}
    with open(draft, "wb") as file:  # `save_file` would make it unreadable for other users
        file.write(save(arrays, {name: json.dumps(text[name].tolist()) for name in text}))


def _arrays(dataset: xr.Dataset) -> dict[str, Any]:
    return {str(name): np.ascontiguousarray(dataset[name]) for name in dataset.variables}
