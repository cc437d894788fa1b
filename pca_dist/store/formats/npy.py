"""The scores as one `.npy` file, of shape (*samples, mode)."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.lib.format import open_memmap

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array, Positions
from pca_dist.matrix.lazy import store_here
from pca_dist.matrix.resources import Resources


def write(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    root = datasets[""]
    if "scores" not in root:
        raise ParameterError("This result has no scores. Export it as .parquet or .csv.")
    scores = root["scores"]
    if "imaginary_scores" in root:
        scores = scores + 1j * root["imaginary_scores"]
    store({draft: scores.variable}, resources)


def store(variables: Mapping[str, xr.Variable], resources: Resources) -> None:
    """Write each variable to its path, computing the lazy ones in one pass."""
    files = {path: NpyFile.for_values(path, values) for path, values in variables.items()}
    lazy = [path for path in variables if variables[path].chunks]
    for path in variables.keys() - lazy:
        files[path][...] = variables[path].to_numpy()
    if lazy:
        store_here(
            [variables[p].data for p in lazy], [files[p] for p in lazy], resources, "Scoring"
        )


def computed_into(dataset: xr.Dataset, folder: str, resources: Resources) -> xr.Dataset:
    """The dataset with its lazy variables computed into a folder, and read lazily from there."""
    lazy = {name: v for name, v in dataset.data_vars.variables.items() if v.chunks}
    paths = {name: os.path.join(folder, str(number)) for number, name in enumerate(lazy)}
    store({paths[name]: variable for name, variable in lazy.items()}, resources)
    for name, variable in lazy.items():
        read, meta = NpyFile(paths[name]).block, np.empty((0,) * variable.ndim, variable.dtype)
        values = da.map_blocks(read, chunks=variable.chunks, dtype=variable.dtype, meta=meta)
        lazy[name] = variable.copy(data=values)
    return dataset.assign(lazy)


@dataclass(frozen=True)
class NpyFile:
    """Maps its file only while a region is copied, since mapped pages count as memory in use."""

    path: str

    @classmethod
    def for_values(cls, path: str, values: xr.Variable) -> "NpyFile":
        open_memmap(path, "w+", values.dtype, values.shape)
        if hasattr(os, "posix_fallocate"):  # else a full disk would kill the process in mid-write
            with open(path, "r+b") as file:
                os.posix_fallocate(file.fileno(), 0, os.path.getsize(path))
        return cls(path)

    def __setitem__(self, region: Any, values: Array) -> None:
        open_memmap(self.path, "r+")[region] = values

    def block(self, block_info: Any = None) -> Array:
        """The values of a chunk, as Dask's `map_blocks` asks for them."""
        region = tuple(slice(*ends) for ends in block_info[None]["array-location"])
        return np.array(open_memmap(self.path, "r")[region])

    def rows(self, rows: Positions, width: int) -> Array:
        """Some rows of the values, seen as a matrix of this width."""
        return np.array(open_memmap(self.path, "r").reshape(-1, width)[rows], order="F")
