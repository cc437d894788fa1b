"""Zarr v2 and v3 stores as Sources: xarray datasets, bare arrays and AnnData."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.errors import NodeNotFoundError

from pca_dist.data.fields import Absent, Field, Source, regular_edges
from pca_dist.data.readers import Region
from pca_dist.data.sources import anndata
from pca_dist.data.sources.choice import choose, data_variables
from pca_dist.data.sources.objects import plain_dims
from pca_dist.data.sources.zarr_reader import ZarrReader, can_list
from pca_dist.errors import NotFoundError, StoreError
from pca_dist.linalg.arrays import Array

_CF_ENCODING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def open_object(
    node: Store | zarr.Group | zarr.Array[Any], variables: Sequence[str] | None
) -> Source:
    if isinstance(node, zarr.Array):
        return Source((array_field(node, None),), lazy=True)
    if isinstance(node, zarr.Group):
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
        elif (
            path
            and _dims(node)
            and isinstance(up := _open_node(store, posixpath.dirname(path)), zarr.Group)
        ):
            source = _from_group(up, [posixpath.basename(path)])
        else:
            source = _from_bare_arrays({None: node})
    return replace(source, location=location, lazy=True, xarray_out=True)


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
        return anndata.open_anndata(group, variables, array_field, _vector_reader)
    arrays = dict(sorted(group.arrays()))
    if not arrays and (groups := sorted(group.group_keys())):
        raise StoreError(
            f"The store holds no arrays, only the groups {', '.join(groups)}. Add one of them to "
            f"the path, as in store.zarr/{groups[0]}."
        )
    bare = [name for name, array in arrays.items() if _dims(array) is None]
    raw = _undecoded_dataset(group, arrays, bare)
    dataset = xr.decode_cf(raw, decode_timedelta=False)
    candidates = data_variables(dataset) + [name for name in bare if arrays[name].ndim > 1]
    names = choose(variables, candidates, list(arrays))
    if any(name in bare for name in names):
        return _from_bare_arrays({name: arrays[name] for name in names})
    fields = tuple(array_field(arrays[name], name, raw[name].attrs) for name in names)
    return Source(fields, dataset.drop_vars(names))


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


@dataclass(frozen=True)
class _Decoded:
    """Masks and unpacks values by the CF conventions, as xarray does."""

    reader: ZarrReader
    encoding: dict[str, Any]

    def __getitem__(self, region: Region) -> Array:
        return self.decode(self.reader[region])

    def decode(self, values: Array) -> Array:
        variable = xr.Variable(["value"], values.reshape(-1), self.encoding)
        decoded = xr.conventions.decode_cf_variable("values", variable, decode_times=False)
        return decoded.to_numpy().reshape(values.shape)


def array_field(
    array: zarr.Array[Any], name: str | None, attrs: dict[str, Any] | None = None
) -> Field:
    if attrs is None:
        attrs = dict(array.attrs)
        if _dims(array) and (array.metadata.zarr_format == 3 or array.fill_value != 0):
            attrs = _lone_array_attrs(array)
    reader = ZarrReader(array)
    values: Any = reader
    fill = np.full(1, reader.fill, array.dtype)
    encoding = {
        key: attrs[key]
        for key in _CF_ENCODING
        if key in attrs
        and not (isinstance(attrs[key], float | np.floating) and np.isnan(attrs[key]))
    }
    if encoding and array.dtype.kind in "iuf":
        values = _Decoded(reader, encoding)
        fill = values.decode(fill)
    field = Field(
        name,
        _dims(array) or plain_dims(array.shape),
        array.shape,
        fill.dtype,
        tuple(map(regular_edges, array.shape, array.chunks)),
        values,
        {key: value for key, value in attrs.items() if key not in _CF_ENCODING},
    )
    return (
        replace(field, absent=Absent(reader.absent, float(fill[0])))
        if reader.absent.any()
        else field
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


def _vector_reader(array: zarr.Array[Any]) -> ZarrReader:
    reader = ZarrReader(array)
    # Sparse entries are not zero, so an absent chunk of them was never written.
    if reader.absent.any() and array.size > array.chunks[0]:
        raise StoreError(
            f"{reader.absent.sum()} chunks of {array.store_path} were never written, the first "
            f"being number {reader.absent.argmax()}. Finish writing the store."
        )
    return reader
