"""A result as a Zarr store, with a checksum on every chunk."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.errors import ZarrUserWarning

from pca_dist.errors import StoreError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.lazy import store_arrays
from pca_dist.matrix.resources import Resources
from pca_dist.sources.formats.zarr_reader import StrictStore, ZarrReader
from pca_dist.sources.locations import is_remote, retrying, zarr_store
from pca_dist.sources.readers import Region
from pca_dist.store import labels
from pca_dist.store.files import remove, write_files
from pca_dist.store.formats.gathering_store import GatheringStore
from pca_dist.store.long_labels import with_placeholders
from pca_dist.store.publishing import root_metadata
from pca_dist.variables import FORMAT_VERSION, MODE

T = TypeVar("T")

# The group in which a version keeps the check of its new samples. It is no part of the model.
CHECK = "check"
_CHUNK_BYTES = 2**22


def write(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    write_draft(draft, datasets, resources)
    seal(draft)


def open_group(location: str, group: str | None, **options: Any) -> xr.Dataset:
    store: Any = StrictStore(zarr_store(location))
    sealed = root_metadata(location) is not None
    return xr.open_dataset(
        store, engine="zarr", group=group, zarr_format=3, consolidated=sealed, **options
    )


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
        gathering = GatheringStore(store := zarr_store(draft, read_only=False))
        for group, contents in {"": dataset, **groups}.items():
            contents.to_zarr(
                gathering,
                group=group or None,
                mode="w-",
                encoding={name: _encoding(contents, name) for name in contents.variables},
                compute=False,
                consolidated=False,
                zarr_format=3,
                write_empty_chunks=True,
            )
        write_files(draft, gathering.files())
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
    encoding = dataset.variables[name].encoding | {"compressors": [*packing, Crc32cCodec()]}
    return encoding | ({"chunks": [lengths[0] for lengths in chunks]} if chunks else {})


def _in_regular_chunks(dataset: xr.Dataset) -> xr.Dataset:
    """Zarr needs equal chunks. Small ones are joined along the first dimension."""
    lazy = xr.Dataset({n: v for n, v in dataset.data_vars.variables.items() if v.chunks})
    chunks = {dim: max(lengths) for dim, lengths in lazy.chunks.items()}
    for dim in [dim for dim in chunks if dim != MODE][:1]:
        chunks[dim] *= max(1, _CHUNK_BYTES // (8 * math.prod(chunks.values())))

    def rechunked(variable: xr.Variable) -> xr.Variable:
        # Only neighbours are joined. To choose a method itself, Dask would import `distributed`.
        lengths = tuple(chunks[dim] for dim in variable.dims)
        return variable.copy(deep=False, data=variable.data.rechunk(lengths, method="tasks"))

    return dataset.assign({name: rechunked(array) for name, array in lazy.variables.items()})
