"""Find a result, in whichever format it lies, and read it."""

import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import xarray as xr

from pca_dist.errors import NotFoundError, StoreError
from pca_dist.matrix.resources import admit_model
from pca_dist.sources.locations import filesystem, is_remote, normalise, retrying
from pca_dist.sources.requests import concurrently
from pca_dist.store import labels
from pca_dist.store.files import is_file
from pca_dist.store.folders import Folder, Version
from pca_dist.store.formats import anndata, netcdf, zarr_result
from pca_dist.store.publishing import last_good, members, root_metadata
from pca_dist.variables import FORMAT_VERSION, LATEST_FORMAT_VERSION, MODE, OUTPUTS, SAMPLES

T = TypeVar("T")

CHECK = zarr_result.CHECK
# Older xarray would take any variable in "days" or "hours", such as a mean, for a duration.
_TIMEDELTAS = xr.coders.CFTimedeltaCoder(decode_via_units=False)


def listing(location: str) -> dict[str, Any] | None:
    """The attributes and the `members` of a whole result, or None if there is none there. Its
    content tells the format, since the first release wrote Zarr under any name."""
    return root_metadata(location) or netcdf.listing(location)


def resolve(location: str | os.PathLike[str]) -> str:
    """Find where a result lies, so that other programs can open it.

    Parameters
    ----------
    location : str or path
        A result or a model folder.

    Returns
    -------
    str
        The result's path or URL: for a model folder, that of its latest version.
    """
    location = last_good(normalise(location))
    if root_metadata(location) or not (folder := Folder(location)).exists():
        return location
    if (latest := folder.latest()) is None:
        raise NotFoundError(f"The model folder {location} has no version yet. Run pca-dist update.")
    return folder.path(latest.result)


def history(location: str | os.PathLike[str]) -> list[Version]:
    """Every version that a model folder has published. A plain result has none."""
    return Folder(normalise(location)).history()


def read_model(location: str | os.PathLike[str]) -> dict[str, xr.Dataset]:
    """Read a result without the variables and labels along the samples, which may be large."""
    by_sample = tuple(name for name, output in OUTPUTS.items() if SAMPLES in output.dims)
    return read_result(location, by_sample)


def read_result(
    location: str | os.PathLike[str], without: tuple[str, ...] = ()
) -> dict[str, xr.Dataset]:
    """The root dataset (under "") and each group, loaded and checked against their checksums.

    The variables `without` are never opened, nor are the coordinates that only they have.
    """
    failed_on = None
    while True:
        # Another run may replace or delete the result during the read. That must neither mix two
        # models nor pass for damage, so only a second failure on the same result counts.
        result = resolve(location)
        root = json.dumps(listing(result))
        try:
            groups = _read(result, without)
        except StoreError:
            if failed_on == (failed_on := (result, root)):
                raise
        else:
            if json.dumps(listing(result)) == root:
                return groups


def _read(location: str, without: tuple[str, ...]) -> dict[str, xr.Dataset]:
    if (root := listing(location)) is None:
        with anndata.kept_model(location) as folder:
            if folder is not None:
                return _read(folder, without)
        system, path = filesystem(location)
        if not retrying(f"open {location}", lambda: system.exists(path), is_remote(location)):
            raise NotFoundError(f"There is no result at {location}. Check the path.")
        raise StoreError(
            f"{location} is not a whole pca-dist result. Check the path, or fit again."
        )
    version = root["attributes"]["format_version"]
    if version not in range(FORMAT_VERSION, LATEST_FORMAT_VERSION + 1):
        raise StoreError(
            f"{location} has format version {version}, and this pca-dist reads up to "
            f"{LATEST_FORMAT_VERSION}. Upgrade pca-dist."
        )
    groups = ["", *(name for name, node in members(root).items() if node["node_type"] == "group")]
    groups = [group for group in groups if group != CHECK]

    def read(group: str) -> xr.Dataset:
        unwanted = [] if group else _with_their_coordinates(root, without)
        with _open(location, group or None, drop_variables=unwanted) as dataset:
            admit_model(location, dataset.nbytes)
            if is_remote(location):  # xarray would ask for one variable after another
                concurrently(lambda variable: variable.load(), dataset.variables.values())
            return labels.with_multi_indexes(dataset.load().drop_encoding())

    return {group: _reading(location, partial(read, group)) for group in groups}


def open_lazily(location: str, group: str | None = None) -> xr.Dataset:
    """Open a result or a draft. Values are read when they are indexed, and are not cached."""
    if anndata.is_stored(location):
        return read_result(location)[group or ""]
    return _reading(location, partial(_open, location, group, cache=False))


def _open(location: str, group: str | None, **options: Any) -> xr.Dataset:
    options["decode_timedelta"] = _TIMEDELTAS
    if is_file(location):
        stored = netcdf.open_group(location, group, **options)
    else:
        stored = zarr_result.open_group(location, group, **options)
    dataset = labels.with_original_names(stored)
    if dataset is not stored:
        dataset.set_close(stored.close)
    return dataset


def _reading(location: str, read: Callable[[], T]) -> T:
    return retrying(f"read the result {location}, which may be damaged", read, is_remote(location))


def _with_their_coordinates(root: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """The root's variables of these names, and the coordinates along dimensions of no other."""
    arrays = {
        name: metadata
        for name, metadata in members(root).items()
        if metadata["node_type"] == "array" and "/" not in name
    }
    dims = {name: set(metadata.get("dimension_names") or ()) for name, metadata in arrays.items()}
    listed = (node["attributes"].get("coordinates", "") for node in (root, *arrays.values()))
    coordinates = set(" ".join(listed).split()).union(*dims.values())
    variables = arrays.keys() - coordinates
    dropped = variables.intersection(names)
    unused = {dim for name in dropped for dim in dims[name]}.difference(
        [MODE], *(dims[name] for name in variables - dropped)
    )
    return [name for name in arrays if name in dropped or dims[name] & unused]
