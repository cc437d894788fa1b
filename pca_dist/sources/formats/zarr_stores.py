"""Zarr v2 and v3 stores as Sources: xarray datasets, bare arrays and AnnData."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore

from pca_dist.errors import NotFoundError, StoreError
from pca_dist.sources.formats import anndata, vcf_zarr
from pca_dist.sources.formats.arrays import plain_dims, side_by_side
from pca_dist.sources.formats.choice import choose, data_variables
from pca_dist.sources.formats.conventions import decode_dataset
from pca_dist.sources.formats.packing import Packing, unpacked
from pca_dist.sources.formats.zarr_groups import arrays_of, cf_attrs, dims_of, undecoded_dataset
from pca_dist.sources.formats.zarr_listing import can_list, list_files, shows_rewrites
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.sources.formats.zarr_sparse import SparseVectors
from pca_dist.sources.readers import Reader
from pca_dist.sources.source import Field, Source


def open_object(
    node: Store | zarr.Group | zarr.Array[Any], variables: Sequence[str] | None
) -> Source:
    if isinstance(node, zarr.Array) and not dims_of(node):
        return Source((array_field(node, None),), lazy=True)
    if isinstance(node, zarr.Array | zarr.Group):
        return open_store(node.store, node.path, variables, None)
    return open_store(node, "", variables, None)


def open_store(
    store: Store, path: str, variables: Sequence[str] | None, location: str | None
) -> Source:
    with warnings.catch_warnings():
        # Stray files in a store, and the odd fill values of real data, are no concern of ours.
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        warnings.simplefilter("ignore", xr.SerializationWarning)
        node = _open_node(store, path)
        if node is None:
            raise NotFoundError(
                f"There is no Zarr array or group at {location or store}, nor any file of data. "
                "Check the path; for a zip file or a group, see which folder holds zarr.json, "
                ".zgroup or .zarray."
            )
        if isinstance(node, zarr.Group):
            source = _from_group(node, variables)
        elif dims_of(node) and (member := _group_of(store, path)):
            source = _from_group(member[0], [member[1]])
        else:
            source = _from_bare_arrays({None: node})
    return replace(source, location=location, lazy=True, xarray_out=True)


def _group_of(store: Store, path: str) -> tuple[zarr.Group, str] | None:
    """The group that holds an array's coordinates, and the array's name in it."""
    if not path and isinstance(store, LocalStore):
        store, path = LocalStore(store.root.parent, read_only=True), store.root.name
    parent = _open_node(store, posixpath.dirname(path)) if path else None
    return (parent, posixpath.basename(path)) if isinstance(parent, zarr.Group) else None


def _open_node(store: Store, path: str) -> zarr.Group | zarr.Array[Any] | None:
    # Consolidated metadata goes stale when a store grows, so it is used only as a last resort.
    consolidated = False if can_list(store) else None
    try:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=consolidated)
    except (NodeNotFoundError, zarr.errors.ContainsArrayError):
        try:
            return zarr.open_array(store, path=path, mode="r")
        except NodeNotFoundError:
            return None


class _Storage(SparseVectors):
    """How AnnData's arrays are read from Zarr."""

    def dense(self, node: Any) -> Field:
        return array_field(node, None)

    def column(self, node: Any) -> Reader:
        return cast(Reader, node)


def matrix_field(node: Any) -> Field:
    """Open the array, or the group of a sparse matrix, that an AnnData object is backed by."""
    return anndata.matrix_field(node, _Storage(node))


def _from_group(group: zarr.Group, variables: Sequence[str] | None) -> Source:
    if anndata.is_anndata(group):
        storage = _Storage(group)
        source = anndata.open_anndata(group, variables, storage)
        return source.stamped(stamp) if (stamp := storage.stamp) else source
    if vcf_zarr.is_vcf_zarr(group):
        return vcf_zarr.open_group(group, variables, array_field)
    arrays = arrays_of(group, variables)
    bare = [name for name, array in arrays.items() if dims_of(array) is None]
    dataset = decode_dataset(undecoded_dataset(group, arrays))
    candidates = data_variables(dataset) + [name for name in bare if arrays[name].ndim > 1]
    names = choose(variables, candidates, list(arrays))
    if any(name in bare for name in names):
        return _from_bare_arrays({name: arrays[name] for name in names})
    fields = tuple(array_field(arrays[name], name) for name in names)
    for dim in {dim for field in fields for dim in field.dims} & set(dataset.indexes):
        _check_written(dim, arrays[dim], dataset.indexes[dim], fields)
    return Source(fields, dataset.drop_vars(names))


def _check_written(
    dim: str, array: zarr.Array[Any], labels: pd.Index, fields: Sequence[Field]
) -> None:
    """Refuse a coordinate with a lost chunk, whose fill value would mislabel real data."""
    # In this order, since only labels that are known to be sorted are tested without a hash table.
    is_sorted = labels.is_monotonic_increasing or labels.is_monotonic_decreasing
    if is_sorted and labels.is_unique and not labels.hasnans:
        return
    lost = np.flatnonzero(ZarrReader(array).absent.repeat(array.chunks[0])[: len(labels)])
    if len(lost) == 1 and labels.is_unique and not labels.hasnans:
        return  # a chunk of one label, which really is the fill value
    for field in (field for field in fields if dim in field.dims and len(lost)):
        # A store that is laid out but not yet filled lacks labels and values alike.
        absent = field.selected({dim: lost}).absent
        if absent is None or not absent.all():
            raise StoreError(
                f"The coordinate {dim!r} lacks the chunk for positions {lost[0]} onward, though "
                f"{field.name!r} has values there. Write the coordinate again."
            )


def _from_bare_arrays(arrays: dict[str | None, zarr.Array[Any]]) -> Source:
    return Source(side_by_side([array_field(array, name) for name, array in arrays.items()]))


def array_field(array: zarr.Array[Any], name: str | None) -> Field:
    """One array, masked and unpacked by its CF attributes. Lists its chunks."""
    listing, attrs = list_files(array), cf_attrs(array)
    reader, packing = ZarrReader(array, listing), Packing.of(attrs, array.dtype)
    dims = dims_of(array) or plain_dims(array.shape)
    stamps = listing if shows_rewrites(listing) else None
    stored = Field.of(array, name, dims, reader, array.chunks, attrs=attrs, stamps=stamps)
    blank = np.full(1, reader.fill, array.dtype)
    fill = (packing.unpack(blank) if packing else blank)[0]
    return unpacked(stored, packing).with_absent_chunks(reader.absent, fill, str(array.store_path))
