"""Zarr v2 and v3 stores as Sources: xarray datasets, bare arrays and AnnData."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore

from pca_dist.data.fields import Field, Source, regular_edges
from pca_dist.data.sources import anndata
from pca_dist.data.sources.choice import choose, data_variables
from pca_dist.data.sources.conventions import Unpacked, decode_dataset, split_attrs, unpack
from pca_dist.data.sources.objects import plain_dims
from pca_dist.data.sources.zarr_listing import can_list, list_files
from pca_dist.data.sources.zarr_reader import ZarrReader
from pca_dist.data.stamps import stamp_of
from pca_dist.errors import NotFoundError, StoreError


def open_object(
    node: Store | zarr.Group | zarr.Array[Any], variables: Sequence[str] | None
) -> Source:
    if isinstance(node, zarr.Array) and not _dims(node):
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
                f"There is no Zarr array or group at {location or store}. Check the path; for a "
                "zip file or a group, see which folder holds zarr.json, .zgroup or .zarray."
            )
        if isinstance(node, zarr.Group):
            source = _from_group(node, variables)
        elif _dims(node) and (found := _group_of(store, path)):
            source = _from_group(found[0], [found[1]])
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
    try:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=_consolidated(store))
    except (NodeNotFoundError, zarr.errors.ContainsArrayError):
        try:
            return zarr.open_array(store, path=path, mode="r")
        except NodeNotFoundError:
            return None


def _consolidated(store: Store) -> bool | None:
    return False if can_list(store) else None


def _dims(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names = array.attrs.get("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    if not array.ndim:
        return ()
    return tuple(names) if isinstance(names, list | tuple) and all(names) else None


def _from_group(group: zarr.Group, variables: Sequence[str] | None) -> Source:
    if anndata.is_anndata(group):
        return _from_anndata(group, variables)
    arrays = dict(sorted(group.arrays()))
    if not arrays and (groups := sorted(group.group_keys())):
        raise StoreError(
            f"The store holds no arrays, only the groups {', '.join(groups)}. Add one of them to "
            f"the path, as in store.zarr/{groups[0]}."
        )
    bare = [name for name, array in arrays.items() if _dims(array) is None]
    raw = _undecoded_dataset(group, arrays, bare)
    dataset = decode_dataset(raw)
    candidates = data_variables(dataset) + [name for name in bare if arrays[name].ndim > 1]
    names = choose(variables, candidates, list(arrays))
    if any(name in bare for name in names):
        return _from_bare_arrays({name: arrays[name] for name in names})
    fields = tuple(array_field(arrays[name], name, raw[name].attrs) for name in names)
    for dim in {dim for field in fields for dim in field.dims} & set(dataset.indexes):
        _check_written(dim, arrays[dim], dataset.indexes[dim], fields)
    return Source(fields, dataset.drop_vars(names))


def _check_written(dim: str, array: zarr.Array[Any], labels: Any, fields: Sequence[Field]) -> None:
    """A lost chunk of a coordinate reads as the fill value, which would mislabel real data."""
    if (
        labels.is_unique
        and not labels.hasnans
        and (labels.is_monotonic_increasing or labels.is_monotonic_decreasing)
    ):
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
    fields = [array_field(array, name) for name, array in arrays.items()]
    if len(fields) > 1:
        fields = [
            replace(field, dims=(field.dims[0], *(f"{dim}_{field.name}" for dim in field.dims[1:])))
            for field in fields
        ]
    return Source(tuple(fields))


def _undecoded_dataset(
    group: zarr.Group, arrays: dict[str, zarr.Array[Any]], bare: list[str]
) -> xr.Dataset:
    named = {name: array for name, array in arrays.items() if name not in bare}
    variables = {}
    if named:
        backend = xr.backends.ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=_is_v2(group))
        variables = {name: backend.open_store_variable(name) for name in named}
    for variable in variables.values():
        # Version 2 has a fill value of 0 by default, and xarray would turn real zeros into gaps.
        if _is_v2(group) and np.array_equal(variable.attrs.get("_FillValue"), 0):
            del variable.attrs["_FillValue"]
    return xr.Dataset(variables, attrs=dict(group.attrs))


def _is_v2(group: zarr.Group) -> bool:
    return group.metadata.zarr_format == 2


def array_field(
    array: zarr.Array[Any], name: str | None, attrs: dict[str, Any] | None = None
) -> Field:
    if attrs is None:
        attrs = dict(array.attrs)
        if _dims(array) and (array.metadata.zarr_format == 3 or array.fill_value != 0):
            attrs = _lone_array_attrs(array)
    listing = list_files(array)
    reader = ZarrReader(array, listing)
    values: Any = reader
    fill = np.full(1, reader.fill, array.dtype)
    packing, attrs = split_attrs(attrs)
    if packing and array.dtype.kind in "iuf":
        values, fill = Unpacked(reader, packing), unpack(fill, packing)
    return Field(
        name,
        _dims(array) or plain_dims(array.shape),
        array.shape,
        fill.dtype,
        tuple(map(regular_edges, array.shape, array.chunks)),
        values,
        attrs,
        fill=float(fill[0]) if fill.dtype.kind in "biuf" else np.nan,
        absent=reader.absent if reader.absent.any() else None,
        stamps=listing.stamps,
    )


def _lone_array_attrs(array: zarr.Array[Any]) -> dict[str, Any]:
    """The attributes of an array that xarray may have written, with its fill value decoded."""
    attrs: dict[str, Any] = dict(array.attrs)
    if array.metadata.zarr_format == 2 and array.fill_value is not None:
        attrs["_FillValue"] = array.fill_value
    elif isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = xr.backends.zarr.FillValueCoder.decode(
            attrs["_FillValue"], array.dtype
        )
    return attrs


def _from_anndata(group: zarr.Group, variables: Sequence[str] | None) -> Source:
    """A sparse matrix gets one stamp, from all the chunks of the vectors that were opened."""
    vector_stamps = []

    def vector_reader(array: zarr.Array[Any]) -> ZarrReader:
        listing = list_files(array)
        vector_stamps.append(listing.stamps)
        return _checked_vector(array, ZarrReader(array, listing))

    source = anndata.open_anndata(group, variables, array_field, vector_reader)
    if not vector_stamps or not all(vector_stamps):
        return source
    chunks = b"".join(stamps.values.tobytes() for stamps in vector_stamps if stamps)
    return source.stamped(stamp_of(0, chunks))


def _checked_vector(array: zarr.Array[Any], reader: ZarrReader) -> ZarrReader:
    # Sparse entries are not zero, so an absent chunk of them was never written.
    if reader.absent.any() and array.size > array.chunks[0]:
        raise StoreError(
            f"{reader.absent.sum()} chunks of {array.store_path} were never written, the first "
            f"being number {reader.absent.argmax()}. Finish writing the store."
        )
    return reader
