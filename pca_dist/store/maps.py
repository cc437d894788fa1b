"""Arrange a result so that CDO reads every map.

Beside a map's own dimensions CDO places two: the file's unlimited one, which must come first, and
one of levels. It stops at a file with any other shape, so `mode` becomes the unlimited dimension
where it stands beside a level, and what is still too deep is split into a variable for each value.
"""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from pca_dist.sources.coordinates import is_time
from pca_dist.store.cf import horizontal_dims, located_dims, references
from pca_dist.store.formats.table import sample_dims_of
from pca_dist.variables import MODE

# The attribute that tells, for each map that was rearranged, the way back.
_REARRANGED = "rearranged_maps"


def for_cdo(dataset: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """The dataset with its maps rearranged, and its unlimited dimension if it needs one."""
    dataset, ways_back = dataset.copy(), {}
    maps, located = _maps(dataset), located_dims(dataset)
    records = [MODE] if any(MODE in dims and len(dims) > 1 for dims in maps.values()) else []
    axes = located.union(*maps.values())
    for name in dataset.variables.keys() - maps.keys() - _coordinates(dataset) - axes:
        if not _is_placed(dataset[name], located, records):
            dataset.variables[name].attrs["cdi"] = "ignore"  # else CDO would warn of it, or stop
    for name, dims in maps.items():
        variable = dataset.variables[name]
        if variable.ndim == len(dims) + 1 and "coordinates" in variable.attrs:
            variable.attrs["CDI_grid_type"] = "unstructured"  # else `mode` may pass for its y
        leading, levels = [d for d in dims if d in records], [d for d in dims if d not in records]
        levels.sort(key=variable.sizes.__getitem__)  # the longest stays whole
        apart, order = levels[:-1], (*leading, *levels[-1:])
        if not apart and variable.dims[: len(leading)] == tuple(leading):
            continue
        ordered, parts = variable.transpose(*apart, *order, ...), {}
        for place in np.ndindex(ordered.shape[: len(apart)]):
            ending = "".join(f"_{dim}_{at + 1}" for dim, at in zip(apart, place, strict=True))
            parts[f"{name}{ending}"] = ordered[place]
        dataset = dataset.drop_vars([name]).assign(parts)
        sizes = {dim: variable.sizes[dim] for dim in apart}
        ways_back[name] = {"dims": variable.dims, "split": sizes, "parts": list(parts)}
    return dataset.assign_attrs({_REARRANGED: json.dumps(ways_back)} if ways_back else {}), records


def _is_placed(variable: xr.DataArray, located: set[Hashable], records: list[str]) -> bool:
    """Whether CDO can read a variable that is no map of the features, such as the scores."""
    others = [variable[dim] for dim in variable.dims if dim not in located]
    if any(dim in records for dim in variable.dims[1:]):
        return False
    if any(coordinate.dtype.kind in "OUT" and not is_time(coordinate) for coordinate in others):
        return False
    return len(others) < 2 or (len(others) == 2 and is_time(variable[variable.dims[0]]))


def _maps(dataset: xr.Dataset) -> dict[Hashable, list[Hashable]]:
    """Each map of the features, with its dimensions besides those of its grid."""
    grids, maps = sorted(horizontal_dims(dataset), key=len), {}
    others = {*_coordinates(dataset), *sample_dims_of(dataset)}
    for name, variable in dataset.data_vars.variables.items():
        for grid in grids if name not in others else ():
            if set(grid) <= set(variable.dims):
                maps[name] = [dim for dim in variable.dims if dim not in grid]
    return maps


def _coordinates(dataset: xr.Dataset) -> set[str]:
    return {name for each in dataset.variables.values() for name in references(each.attrs)}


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
