"""The arrays of a Zarr group, with their dimensions and attributes as xarray lays them out."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import xarray as xr
import zarr
from xarray.backends.zarr import FillValueCoder, ZarrArrayWrapper
from xarray.core.indexing import LazilyIndexedArray
from zarr.core.sync import collect_aiterator

from pca_dist.errors import StoreError
from pca_dist.sources.formats.packing import is_packed, numbers
from pca_dist.sources.formats.zarr_listing import can_list
from pca_dist.sources.label_memory import admit_coordinates
from pca_dist.sources.requests import concurrently

_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


def dims_of(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    """The names of an array's dimensions, or None for a bare array, which has none."""
    names = array.attrs.get("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    if not array.ndim:
        return ()
    return tuple(names) if isinstance(names, list | tuple) and all(names) else None


def cf_attrs(array: zarr.Array[Any], is_label: bool = False) -> dict[str, Any]:
    """An array's attributes as NetCDF would hold them, with its `_FillValue` among them."""
    attrs: dict[str, Any] = {
        key: value
        for key, value in array.attrs.items()
        if key != "_ARRAY_DIMENSIONS" and not key.lower().startswith("_nc")
    }
    marker = attrs.get("_FillValue")
    if isinstance(marker, str | list) and not numbers(marker):
        # xarray writes floats and bytes in base 64. Any other text marks no value.
        del attrs["_FillValue"]
        with suppress(Exception):
            dtype = {"S": "bytes", "T": "string"}.get(array.dtype.kind, array.dtype)
            attrs["_FillValue"] = FillValueCoder.decode(marker, dtype)
    if array.metadata.zarr_format == 3 or array.fill_value is None or dims_of(array) is None:
        return attrs
    # In version 2, xarray keeps `_FillValue` as the array's fill value. But that is also 0 by
    # default, and real zeros must not become gaps. Packing sets a number aside for them.
    if np.array_equal(array.fill_value, 0) and (is_label or marker or not is_packed(attrs)):
        return attrs
    if numbers(marker) and not is_label:
        return attrs | {"_FillValue": [*numbers(marker), array.fill_value]}
    return attrs | {"_FillValue": array.fill_value}


def undecoded_dataset(group: zarr.Group, arrays: Mapping[str, zarr.Array[Any]]) -> xr.Dataset:
    """The arrays that have named dimensions, as a lazy dataset."""
    variables: dict[Hashable, xr.Variable] = {}
    for name, array in arrays.items():
        if (dims := dims_of(array)) is not None:
            values = LazilyIndexedArray(ZarrArrayWrapper(array))
            # Without its dtype in the encoding, xarray would read all text at once to convert it.
            encoding = {"dtype": array.dtype} if array.dtype.kind == "T" else None
            variables[name] = xr.Variable(dims, values, cf_attrs(array, is_label=True), encoding)
    admit_coordinates(variables)
    return xr.Dataset(variables, attrs=dict(group.attrs))


def arrays_of(group: zarr.Group, variables: Sequence[str] | None) -> dict[str, zarr.Array[Any]]:
    """A group's arrays, by name. One that Zarr cannot open is an error only if it may be needed."""
    members = _open_members(group, {*_member_names(group), *(variables or ())})
    asked = [members.get(name) for name in variables or ()]
    labels = {n for node in asked if isinstance(node, zarr.Array) for n in _label_names(node)}
    members |= _open_members(group, labels - set(members))
    for name, node in members.items():
        if isinstance(node, Exception) and (variables is None or name in (*variables, *labels)):
            raise StoreError(
                f"Zarr cannot open the array {name!r} of {group.store_path}: {node}. Install the "
                "package that provides its codec or data type, or choose other variables."
            ) from node
    arrays = {name: node for name, node in sorted(members.items()) if isinstance(node, zarr.Array)}
    if not arrays and members:
        groups = sorted(members)
        raise StoreError(
            f"The store holds no arrays, only the groups {', '.join(groups)}. Add one of them to "
            f"the path, as in store.zarr/{groups[0]}."
        )
    if not arrays and not can_list(group.store):
        raise StoreError(
            f"The server does not list {group.store_path}, and the store has no consolidated "
            "metadata, so its arrays cannot be found. Name one that it holds with variables= or "
            "--variable, or run zarr.consolidate_metadata on it."
        )
    return arrays


def _member_names(group: zarr.Group) -> list[str]:
    if consolidated := group.metadata.consolidated_metadata:
        return list(consolidated.metadata)
    if can_list(group.store):
        return list(collect_aiterator(group.store.list_dir(group.path)))
    # A web server may answer with a page of links, among which the members are, or may refuse.
    try:
        links = collect_aiterator(group.store.list_dir(group.path))
    except Exception as error:
        if getattr(error, "status", None) not in (400, 401, 403, 405):
            raise
        return []
    names = (unquote(link).removeprefix("./").rstrip("/") for link in links)
    return [name for name in names if name.strip(".") and not set(name) & set("/?#")]


def _open_members(group: zarr.Group, names: Iterable[str]) -> dict[str, object]:
    """Open those of these names that exist. Each gives an array, a group or an error."""

    def member(name: str) -> tuple[str, object]:
        try:
            return name, group.get(name)
        except (ValueError, TypeError) as error:
            return name, error

    members = concurrently(member, (name for name in names if name not in _METADATA))
    return {name: node for name, node in members if node is not None}


def _label_names(array: zarr.Array[Any]) -> list[str]:
    """The names of the arrays that would be its coordinates."""
    return [*(dims_of(array) or ()), *str(array.attrs.get("coordinates", "")).split()]
