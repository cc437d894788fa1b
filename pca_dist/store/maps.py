"""Arrange a result so that CDO reads every map.

Beside a map's own dimensions CDO places two: the file's unlimited one, which must come first, and
one of levels. It stops at a file with any other shape, so `mode` becomes the unlimited dimension
where it stands beside a level, and what is still too deep is split into a variable for each value.
"""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from pca_dist.store.cf import horizontal_dims
from pca_dist.variables import MODE

# The attribute that tells, for each map that was rearranged, the way back.
_REARRANGED = "rearranged_maps"


def for_cdo(dataset: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """The dataset with its maps rearranged, and its unlimited dimension if it needs one."""
    grids, ways_back = horizontal_dims(dataset), {}
    if not grids:
        return dataset, []
    dataset = dataset.copy()
    fields = [name for name in dataset.data_vars if "description" in dataset[name].attrs]
    others = {name: _other_dims(dataset.variables[name], grids) for name in fields}
    records = [MODE] if any(MODE in dims and len(dims) > 1 for dims in others.values()) else []
    for name, dims in others.items():
        variable = dataset.variables[name]
        if not any(set(grid) <= set(variable.dims) for grid in grids):
            if _baffles_cdo(variable, dataset, records):
                variable.attrs["cdi"] = "ignore"  # CDO's own mark
            continue
        leading, levels = [d for d in dims if d in records], [d for d in dims if d not in records]
        apart, order = levels[:-1], (*leading, *levels[-1:])
        if not apart and variable.dims[: len(order)] == order:
            continue
        ordered, parts = variable.transpose(*apart, *order, ...), {}
        for place in np.ndindex(ordered.shape[: len(apart)]):
            ending = "".join(f"_{dim}_{at + 1}" for dim, at in zip(apart, place, strict=True))
            parts[f"{name}{ending}"] = ordered[place]
        dataset = dataset.drop_vars([name]).assign(parts)
        sizes = {dim: variable.sizes[dim] for dim in apart}
        ways_back[name] = {"dims": variable.dims, "split": sizes, "parts": list(parts)}
    return dataset.assign_attrs({_REARRANGED: json.dumps(ways_back)} if ways_back else {}), records


def _other_dims(variable: xr.Variable, grids: list[tuple[str, ...]]) -> list[Hashable]:
    """The dimensions of a map besides its grid's. Any other variable has none."""
    grid = max((grid for grid in grids if set(grid) <= set(variable.dims)), key=len, default=None)
    return [] if grid is None else [dim for dim in variable.dims if dim not in grid]


def _baffles_cdo(variable: xr.Variable, dataset: xr.Dataset, records: list[str]) -> bool:
    """Whether CDO would warn of a variable that is no map, or stop at it."""
    has_text = any(dataset[dim].dtype.kind in "OUT" for dim in variable.dims)
    return has_text or variable.ndim > 2 or any(dim in records for dim in variable.dims[1:])


def rejoined(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with its maps as they were before `for_cdo`."""
    dataset = dataset.copy()
    for name, way in json.loads(dataset.attrs.pop(_REARRANGED, "{}")).items():
        first, sizes = dataset.variables[way["parts"][0]], way["split"]
        values = np.stack([dataset.variables[part].to_numpy() for part in way["parts"]])
        values = values.reshape(*sizes.values(), *first.shape)
        whole = xr.Variable((*sizes, *first.dims), values, first.attrs).transpose(*way["dims"])
        dataset = dataset.drop_vars(way["parts"]).assign({name: whole})
    return dataset
