"""A dataset's labels and names in forms that Zarr and NetCDF can hold, and back."""

import json
import re
from collections.abc import Container, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.sources.coordinates import as_text, is_time
from pca_dist.variables import RESERVED_NAMES

# Zarr makes each name a folder, and reads a slash of either kind as a step into a group.
# Windows, exFAT and SMB also refuse some punctuation, drop a last dot or space, and keep the names
# of devices for themselves.
_NOT_IN_A_NAME = re.compile(
    r'[/\\\x00-\x1f<>:"|?*]|[. ]$|^$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I
)
# NetCDF's names also start with a letter, a digit or an underscore.
NOT_IN_NETCDF = re.compile(rf"{_NOT_IN_A_NAME.pattern}|^(?=\W)", re.I)
# xarray lists the coordinates that are no dimension in one attribute, with spaces between them.
_NOT_IN_A_LIST = re.compile(r"\s")


def with_stored_names(
    dataset: xr.Dataset, groups: Iterable[str] = (), unfit: re.Pattern[str] = _NOT_IN_A_NAME
) -> xr.Dataset:
    """The dataset without a MultiIndex, the source's encodings or a name that cannot be stored.

    `groups` will lie beside the variables, and `unfit` is replaced in names. No values are copied.
    """
    levels = {
        str(dim): list(index.names)
        for dim, index in dataset.indexes.items()
        if dim in dataset.dims and isinstance(index, pd.MultiIndex)
    }
    dataset = dataset.reset_index(list(levels)).copy()
    dataset.encoding = {}
    for variable in dataset.variables.values():
        variable.encoding = {}  # some versions of `drop_encoding` copy the values
    names = _stored_names(dataset, groups, unfit)
    ways_back = {"multi_indexes": levels, "original_names": {v: k for k, v in names.items()}}
    attrs = {key: json.dumps(way) for key, way in ways_back.items() if way}
    return dataset.rename(names).assign_attrs(attrs)


def with_plain_labels(dataset: xr.Dataset, but: Container[str] = ()) -> xr.Dataset:
    """The dataset with each coordinate, but for those named, as `plain_labels`."""
    coords = dataset.coords.variables
    plain = {name: plain_labels(coords[name]) for name in coords if name not in but}
    for name, coordinate in plain.items():
        if (bounds := str(coords[name].attrs.get("bounds"))) in coords:
            coordinate.attrs["bounds"] = bounds
            if is_time(dataset[name]):
                coordinate.encoding = plain[bounds].encoding = _shared(coordinate, plain[bounds])
    return dataset.assign_coords(plain)


def _shared(*times: xr.Variable) -> dict[str, str]:
    """An encoding that holds all these dates exactly. CF has bounds in their coordinate's units."""
    together = xr.Variable("date", np.concatenate([np.ravel(each) for each in times]))
    return dict(xr.coders.CFDatetimeCoder().encode(together).attrs)


def with_original_names(dataset: xr.Dataset) -> xr.Dataset:
    names = json.loads(dataset.attrs.pop("original_names", "{}"))
    return dataset.rename({old: new for old, new in names.items() if old in dataset.variables})


def with_multi_indexes(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with the MultiIndex of each dimension that was read."""
    levels = json.loads(dataset.attrs.pop("multi_indexes", "{}"))
    return dataset.set_index({dim: levels[dim] for dim in levels if dim in dataset.dims})


def _stored_names(
    dataset: xr.Dataset, groups: Iterable[str], unfit: re.Pattern[str]
) -> dict[str, str]:
    """Name the variables whose names cannot be stored. Some disks ignore letter case."""
    given = [name for name in map(str, dataset.variables) if name not in RESERVED_NAMES]
    taken, changed = {"zarr.json", *groups, *RESERVED_NAMES.intersection(dataset.variables)}, {}
    for name in given:
        stored = unfit.sub("_", name)
        if name in dataset.coords and name not in dataset.dims:
            stored = _NOT_IN_A_LIST.sub("_", stored)
        while stored.casefold() in taken or (stored != name and stored in {*given, *dataset.dims}):
            stored += "_"
        taken.add(stored.casefold())
        if stored != name:
            changed[name] = stored
    return changed


def plain_labels(coordinate: xr.Variable) -> xr.Variable:
    """A coordinate as numbers, times or text, with the attributes that JSON can hold."""
    values = coordinate.to_numpy()
    timed = values.size and hasattr(values.flat[0], "calendar")
    if values.dtype.kind in "OSUT" and not timed:
        values = as_text(values)
    attrs = {key: value for key, value in coordinate.attrs.items() if _is_storable(key, value)}
    return xr.Variable(coordinate.dims, values, attrs)


def _is_storable(key: str, value: object) -> bool:
    # A reference to bounds may dangle, so `with_plain_labels` restores those that do not.
    return key not in ("bounds", "climatology") and np.asarray(value).dtype.kind in "biufU"
