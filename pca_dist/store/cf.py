"""The attributes that the CF conventions ask of a result in NetCDF."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.sources.coordinates import is_axis

_FILE_ATTRS = {"Conventions": "CF-1.11", "title": "A result of pca-dist"}
# They describe the source's file, and not the labels that were taken from it.
_STALE = ("actual_range", "_ChunkSizes", "formula_terms", "coordinates", "grid_mapping")
# By the power of the analysed values' unit that each is in.
_POWERS = {
    0: "components explained_variance_ratio loadings feature_variance_ratio error_estimate t2",
    1: "scores singular_values",
    2: "explained_variance sampling_error scree feature_variance q",
}
# With any of these, the scores are not in the data's units.
_RESCALING = ("standardize", "whiten", "balance_variables", "normalize", "steps")


def described(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset as the file holds it: only dimensions have coordinates, and each variable names
    its other ones, and its grid mapping, in attributes."""
    dataset = dataset.copy()
    coords = dataset.coords.variables
    mappings = [str(name) for name in coords if _is_grid_mapping(coords[name].attrs)]
    bounds = [coordinate.attrs.get("bounds") for coordinate in coords.values()]
    auxiliary = [str(n) for n in coords if n not in (*dataset.dims, *mappings, *bounds)]
    grids = [set(grid) for grid in (*horizontal_dims(dataset), located_dims(dataset)) if grid]
    scalars, units = [n for n in auxiliary if not coords[n].dims], _units(dataset.attrs)
    for name in coords:
        _describe_coordinate(dataset, name)
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        along = [n for n in auxiliary if coords[n].dims and set(coords[n].dims) <= {*variable.dims}]
        # CDO skips a map that has both modes and a scalar height.
        if along := along + scalars * (set(variable.dims) in grids):
            variable.attrs["coordinates"] = " ".join(along)
        if mappings and any(grid <= set(variable.dims) for grid in grids):
            variable.attrs["grid_mapping"] = mappings[0]
        if name in units:
            variable.attrs.setdefault("units", units[name])
    plain = dataset.reset_coords([name for name in coords if name not in dataset.dims])
    return plain.assign_attrs(_FILE_ATTRS | ({"coordinates": " ".join(scalars)} if scalars else {}))


def _describe_coordinate(dataset: xr.Dataset, name: Hashable) -> None:
    variable = dataset.variables[name]
    variable.attrs = {key: v for key, v in variable.attrs.items() if key not in _STALE}
    if variable.dtype.kind == "f":  # a coordinate has no missing values
        variable.encoding = variable.encoding | {"_FillValue": None}
    for axis, units in (("latitude", "degrees_north"), ("longitude", "degrees_east")):
        is_rotated = str(name).lower().startswith(("r", "grid_"))
        if "units" not in variable.attrs and not is_rotated and is_axis(dataset[name], axis):
            variable.attrs |= {"units": units, "standard_name": axis}


def _is_grid_mapping(attrs: Mapping[str, Any]) -> bool:
    return "grid_mapping_name" in attrs or "crs_wkt" in attrs


def located_dims(dataset: xr.Dataset) -> set[Hashable]:
    """The dimensions of latitudes, longitudes and a projection's axes."""
    return {
        dim
        for name, coordinate in dataset.variables.items()
        if str(coordinate.attrs.get("axis")) in ("X", "Y")
        or str(coordinate.attrs.get("standard_name")).startswith("projection_")
        or any(is_axis(dataset[name], axis) for axis in ("latitude", "longitude"))
        for dim in coordinate.dims
    }


def horizontal_dims(dataset: xr.Dataset) -> list[tuple[Hashable, ...]]:
    """The dimensions of each grid that a result has maps on: the located ones of an input variable,
    or else its last two."""
    located = located_dims(dataset)
    if "layout" in dataset.attrs:
        fields = [entry["dims"] for entry in json.loads(dataset.attrs["layout"])["variables"]]
    else:  # it holds no model
        variables = dataset.data_vars.variables.values()
        fields = [each.dims for each in variables if located.intersection(each.dims)]
    grids = (
        tuple([dim for dim in dims if dim in located] or dims[-2:])
        for dims in fields
        if len(dims) > 1 or located.intersection(dims)
    )
    return list(dict.fromkeys(grids))


def _units(attrs: Mapping[str, Any]) -> dict[str, str]:
    """The units of a PCA's variables, where its parameters leave no doubt of them."""
    if attrs.get("method") != "pca":
        return {}
    parameters, layout = json.loads(attrs["parameters"]), json.loads(attrs["layout"])
    given = {variable["attrs"].get("units") for variable in layout["variables"]}
    unit = given.pop() if len(given) == 1 else None
    if any(map(parameters.get, _RESCALING)) or parameters["weights"] not in (None, "coslat"):
        unit = None
    powers = {0: "1"} | ({1: unit, 2: f"({unit})^2"} if unit and " since " not in unit else {})
    return {name: text for power, text in powers.items() for name in _POWERS[power].split()}


def references(attrs: Mapping[Hashable, Any]) -> list[str]:
    """The names of the coordinates that a variable's attributes point to."""
    keys = ("coordinates", "bounds", "grid_mapping")
    return [name for key in keys for name in str(attrs.get(key, "")).split()]


def undescribed(dataset: xr.Dataset) -> xr.Dataset:
    """A file's dataset with its bounds and grid mapping as coordinates again."""
    dataset = dataset.copy()
    named = [name for each in dataset.variables.values() for name in references(each.attrs)]
    named += [str(n) for n, v in dataset.variables.items() if _is_grid_mapping(v.attrs)]
    for variable in dataset.variables.values():
        for key in ("grid_mapping", "cdi", "CDI_grid_type"):
            variable.attrs.pop(key, None)
    dataset.attrs = {key: v for key, v in dataset.attrs.items() if key not in _FILE_ATTRS}
    return dataset.set_coords(np.intersect1d(named, list(map(str, dataset.variables))).tolist())
