"""Datasets to and from Zarr, with a checksum on every chunk."""

import json
import math
import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.errors import ZarrUserWarning

from pca_dist.errors import NotFoundError, OutputExistsError, StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.lazy import store_arrays
from pca_dist.matrix.resources import Resources
from pca_dist.sources.formats.zarr_reader import StrictStore, ZarrReader
from pca_dist.sources.locations import filesystem, is_remote, normalise, retrying, zarr_store
from pca_dist.sources.readers import Region
from pca_dist.store import labels
from pca_dist.store.files import remove
from pca_dist.store.folders import Folder, Version
from pca_dist.store.long_labels import with_placeholders
from pca_dist.store.publishing import Destination, last_good, members, root_metadata
from pca_dist.variables import FORMAT_VERSION, LATEST_FORMAT_VERSION, MODE, OUTPUTS, SAMPLES

T = TypeVar("T")

# The group in which a version keeps the check of its new samples. It is no part of the model.
CHECK = "check"
# Older xarray would take any variable in "days" or "hours", such as a mean, for a duration.
_TIMEDELTAS = xr.coders.CFTimedeltaCoder(decode_via_units=False)
_CHUNK_BYTES = 2**22


def save_result(
    path: str | os.PathLike[str],
    overwrite: bool,
    datasets: Mapping[str, xr.Dataset],
    resources: Resources,
) -> None:
    """Write and publish a model. A failure leaves an earlier result in place."""
    destination = Destination.checked(path, overwrite, [datasets[""].attrs["source"]])
    if "scores" in members(root_metadata(destination.location)):
        raise OutputExistsError(
            f"{destination.location} also holds scores, which a saved model does not, so they "
            "would be lost. Save to another path, or delete that result first."
        )
    with destination.draft() as draft:
        write_draft(draft, datasets, resources)
        seal(draft)
        destination.publish(draft)


def write_draft(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    """Write the root dataset (under "") and each group, computing the root's lazy variables in one
    pass. It is not yet a result."""
    dataset, groups = datasets[""], {name: datasets[name] for name in datasets if name}
    dataset, long_labels = with_placeholders(labels.with_stored_names(dataset, [*groups, CHECK]))
    dataset = _in_regular_chunks(labels.with_plain_labels(dataset, but=long_labels))
    groups = {n: labels.with_plain_labels(labels.with_stored_names(g)) for n, g in groups.items()}
    lazy = [str(name) for name, variable in dataset.data_vars.items() if variable.chunks]

    def write_eager() -> dict[str, "_Writer"]:
        remove(draft)  # what an earlier try has left. Zarr's own "w" takes keys for patterns
        store = zarr_store(draft, read_only=False)
        for group, contents in {"": dataset, **groups}.items():
            contents.to_zarr(
                store,
                group=group or None,
                mode="w-",
                encoding={name: _encoding(contents, name) for name in contents.variables},
                compute=False,
                consolidated=False,
                zarr_format=3,
                write_empty_chunks=True,
            )
        return {name: _Writer(store, name, is_remote(draft)) for name in (*lazy, *long_labels)}

    writers = _writing(draft, write_eager)
    for name, coordinate in long_labels.items():
        coordinate.write(writers[name])
    if lazy:
        arrays = [dataset[name].data for name in lazy]
        store_arrays(arrays, [writers[name] for name in lazy], resources, "Scoring")
    for name in lazy:
        if ZarrReader(writers[name].array).absent.any():
            raise StoreError(
                f"The workers' chunks of {name!r} did not arrive at {draft}. Write to "
                "storage that every worker shares, or leave the scores out."
            )


def seal(draft: str) -> None:
    """Mark a draft as whole. It keeps the format version of its dataset, if that named one."""

    def write() -> None:
        store = zarr_store(draft, read_only=False)
        root = zarr.open_group(store, mode="r+", use_consolidated=False)
        version = root.attrs.get("format_version", FORMAT_VERSION)
        root.attrs.update({"software": "pca-dist", "format_version": version})
        zarr.consolidate_metadata(store)

    _writing(draft, write)


def _writing(draft: str, write: Callable[[], T]) -> T:
    # Zarr warns that its own consolidated metadata is not yet in the specification.
    with warnings.catch_warnings(action="ignore", category=ZarrUserWarning):
        return retrying(f"write {draft}", write, is_remote(draft))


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
        root = json.dumps(root_metadata(result))
        try:
            groups = _read(result, without)
        except StoreError:
            if failed_on == (failed_on := (result, root)):
                raise
        else:
            if json.dumps(root_metadata(result)) == root:
                return groups


def _read(location: str, without: tuple[str, ...]) -> dict[str, xr.Dataset]:
    root = root_metadata(location)
    if root is None:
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
        dataset = _open(location, group or None, drop_variables=unwanted)
        return labels.with_multi_indexes(dataset.load().drop_encoding())

    return {group: _reading(location, partial(read, group)) for group in groups}


def open_lazily(location: str, group: str | None = None) -> xr.Dataset:
    """Open a result or a draft. Values are read when they are indexed, and are not cached."""
    return _reading(location, partial(_open, location, group, cache=False, consolidated=False))


def _open(location: str, group: str | None, **options: Any) -> xr.Dataset:
    store: Any = StrictStore(zarr_store(location))
    dataset = xr.open_dataset(
        store, engine="zarr", group=group, zarr_format=3, decode_timedelta=_TIMEDELTAS, **options
    )
    return labels.with_original_names(dataset)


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


class _Writer:
    """Fills an array of a draft. Every chunk is written, so that a missing one is known to be
    damage."""

    def __init__(self, store: Store, name: str, remote: bool) -> None:
        opened: Any = zarr.open_array(store, path=name)
        config: Any = {"write_empty_chunks": True}
        self.array = zarr.Array(zarr.AsyncArray(opened.metadata, opened.store_path, config))
        self._remote = remote

    def __setitem__(self, region: slice | Region, values: Array) -> None:
        action = f"write {self.array.store_path}"
        retrying(action, lambda: self.array.__setitem__(region, values), self._remote)


def _encoding(dataset: xr.Dataset, name: Hashable) -> dict[str, Any]:
    chunks = dataset.variables[name].chunks
    # Scores are floats with random digits, which compress too little to be worth the time.
    packing = [] if chunks and name in dataset.data_vars else [ZstdCodec(level=1)]
    encoding: dict[str, Any] = {"compressors": [*packing, Crc32cCodec()]}
    return encoding | ({"chunks": [lengths[0] for lengths in chunks]} if chunks else {})


def _in_regular_chunks(dataset: xr.Dataset) -> xr.Dataset:
    """Zarr needs equal chunks. Small ones are joined along the first dimension."""
    lazy = xr.Dataset({n: v for n, v in dataset.data_vars.variables.items() if v.chunks})
    chunks = {dim: max(lengths) for dim, lengths in lazy.chunks.items()}
    for dim in [dim for dim in chunks if dim != MODE][:1]:
        chunks[dim] *= max(1, _CHUNK_BYTES // (8 * math.prod(chunks.values())))
    return dataset.assign(lazy.chunk(chunks).variables)
