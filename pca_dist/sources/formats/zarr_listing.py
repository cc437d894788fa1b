"""Find which files of a Zarr array its store holds, and their stamps, without reading them."""

import itertools
import math
import os
import stat
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from pca_dist.linalg.arrays import Array
from pca_dist.sources.locations import retrying
from pca_dist.sources.requests import concurrently, list_tree
from pca_dist.sources.source import check_chunk_count, regular_edges
from pca_dist.sources.stamps import ABSENT, UNSTAMPED, Stamps, file_stamp, listed_stamp, stamp_of


def list_files(array: zarr.Array[Any]) -> Stamps:
    """Stamp an array's files: its chunks, or its shards if it has any. A listing that fails is
    tried again, and never passes for absence."""
    check_chunk_count(grid_of(array.shape, array.chunks), f"The array {array.store_path}")
    file_shape = array.shards or array.chunks
    grid = grid_of(array.shape, file_shape)

    def stamp_files() -> Array:
        indexes = itertools.product(*map(range, grid))
        stamps = _stamps(array.store, array.path, map(array.metadata.encode_chunk_key, indexes))
        return np.fromiter(stamps, np.uint64, math.prod(grid)).reshape(grid)

    remote = not isinstance(array.store, LocalStore)
    values = retrying(f"list the chunks of {array.store_path}", stamp_files, remote)
    return Stamps(tuple(map(regular_edges, array.shape, file_shape)), values)


def shows_rewrites(stamps: Stamps) -> bool:
    """Whether the store could tell when each file was written."""
    return not (stamps.values == UNSTAMPED).any()


def grid_of(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    """How many chunks lie along each dimension."""
    return tuple(-(-size // max(chunk, 1)) for size, chunk in zip(shape, chunks, strict=True))


def can_list(store: Store) -> bool:
    """Whether a store's listings can be trusted. Web servers need not list their folders."""
    return store.supports_listing and not (
        isinstance(store, FsspecStore) and "http" in store.fs.protocol
    )


def _stamps(store: Store, path: str, keys: Iterable[str]) -> Iterable[int]:
    """The stamp of each of these keys of the array at `path`."""
    prefix = path and f"{path}/"
    if type(store) is LocalStore:
        folder = os.path.join(store.root, path, "")
        return (_local_stamp(folder + key) for key in keys)
    if not can_list(store):
        return concurrently(lambda key: _probe(store, prefix + key), keys)
    listed = _listed_stamps(store, prefix)
    return (listed.get(prefix + key, ABSENT) for key in keys)


def _local_stamp(file: str) -> int:
    """Stamp a file. Unlike `os.path.exists`, this does not take a fault for absence."""
    try:
        status = os.lstat(file)
    except FileNotFoundError:
        return ABSENT
    # Nor a broken link, as git-annex leaves for content that is elsewhere. Reading it fails.
    if stat.S_ISLNK(status.st_mode) and os.path.exists(file):
        return file_stamp(file)
    return stamp_of(status.st_size, status.st_mtime_ns)


def _probe(store: Store, key: str) -> int:
    """Ask for the first byte of a file."""
    head = sync(store.get(key, default_buffer_prototype(), RangeByteRequest(0, 1)))
    return ABSENT if head is None else UNSTAMPED


def _listed_stamps(store: Store, prefix: str) -> dict[str, int]:
    """The stamp of every key that begins with the prefix."""
    if isinstance(store, ZipStore):
        with zipfile.ZipFile(store.path) as archive:
            return {m.filename: stamp_of(m.file_size, m.CRC) for m in archive.infolist()}
    if isinstance(store, FsspecStore):
        folder = store.fs._strip_protocol(f"{store.path}/{prefix}").rstrip("/")
        files = list_tree(store.fs, folder, wait_for=sync)
        return {prefix + f["name"][len(folder) :].lstrip("/"): listed_stamp(f) for f in files}
    return dict.fromkeys(collect_aiterator(store.list_prefix(prefix)), UNSTAMPED)
