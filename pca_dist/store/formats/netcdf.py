"""A result as one NetCDF-4 file that follows CF, with a checksum on every chunk of numbers."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from pca_dist.errors import require
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.lazy import store_here
from pca_dist.matrix.resources import Resources
from pca_dist.sources.locations import filesystem, is_remote, retrying_at, split
from pca_dist.store import cf, labels, maps
from pca_dist.store.file_publishing import FileDestination, holds_bytes
from pca_dist.store.files import is_file
from pca_dist.store.long_labels import LongLabels, with_placeholders
from pca_dist.variables import FORMAT_VERSION

LIBRARY = ("netCDF4", "netcdf")
# netCDF4 reads no URLs, and can crash when a file with text is open twice in one process.
_READER = ("h5netcdf", "netcdf")
_BUFFERING = {"cache_type": "blockcache", "block_size": 2**20}
# Text up to this length is stored as characters, since CDO stops at an axis of NetCDF-4's strings.
_LONGEST_CHARACTERS = 256
_SIGNATURE = b"\x89HDF"
_CHUNK_VALUES = 2**17
# Holds, as JSON, the attributes for which NetCDF has no type.
_OTHER_ATTRS = "other_attributes"
_GROUPS = "groups"


class NetCDFDestination(FileDestination):
    """Only a result is replaced, so that a slip of the arguments cannot cost the user's data."""

    def _foreign_files(self) -> set[str]:
        if holds_bytes(self.location) and listing(self.location) is None:
            return {split(self.location)[1]}
        return super()._foreign_files()


def write(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    groups = [name for name in datasets if name]
    root = labels.with_stored_names(datasets[""], groups, labels.NOT_IN_NETCDF)
    root, long_labels = with_placeholders(root)
    root, record_dims = maps.for_cdo(cf.described(labels.with_plain_labels(root, but=long_labels)))
    root.attrs = {"format_version": FORMAT_VERSION} | root.attrs
    root.attrs |= {"software": "pca-dist", _GROUPS: json.dumps(groups)}
    lazy = {str(name): variable for name, variable in root.variables.items() if variable.chunks}
    _write_group(draft, None, root.drop_vars(lazy), record_dims)
    if lazy:
        _write_lazily(draft, lazy, long_labels, resources)
    # The groups come last, since CDO crashes if the numbers of the root's dimensions have gaps.
    for name in groups:
        stored = labels.with_stored_names(datasets[name], (), labels.NOT_IN_NETCDF)
        _write_group(draft, name, labels.with_plain_labels(stored), [])


def _write_lazily(
    draft: str,
    lazy: Mapping[str, xr.Variable],
    long_labels: Mapping[str, LongLabels],
    resources: Resources,
) -> None:
    """Add lazy variables to the root. Some stand in for long labels."""
    with NETCDF4_PYTHON_LOCK:
        file = require(*LIBRARY, "Writing NetCDF").Dataset(draft, "a")
    try:
        writers = {name: _Writer.of(file, name, variable) for name, variable in lazy.items()}
        for name, coordinate in long_labels.items():
            coordinate.write(writers.pop(name))
        if arrays := [lazy[name].data for name in writers]:
            store_here(arrays, list(writers.values()), resources, "Scoring")
    finally:
        with NETCDF4_PYTHON_LOCK:
            file.close()


def _write_group(draft: str, group: str | None, dataset: xr.Dataset, records: list[str]) -> None:
    dataset = dataset.copy()
    others = {name: value for name, value in dataset.attrs.items() if not _has_a_type(value)}
    dataset.attrs = {name: value for name, value in dataset.attrs.items() if name not in others}
    if others:
        dataset.attrs[_OTHER_ATTRS] = json.dumps(others, default=lambda value: value.tolist())
    for variable in dataset.variables.values():
        variable.attrs = {key: v for key, v in variable.attrs.items() if _has_a_type(v)}
        if variable.ndim and variable.size and variable.dtype.kind in "biuf":
            chunks = _chunk_shape(variable.shape)
            variable.encoding = variable.encoding | {"fletcher32": True, "chunksizes": chunks}
        elif variable.size and variable.dtype.kind == "O" and _is_short_text(variable.to_numpy()):
            variable.encoding = {"dtype": "S1"}
    dataset.to_netcdf(
        draft, "a" if group else "w", group=group, engine="netcdf4", unlimited_dims=records
    )


def _is_short_text(values: Array) -> bool:
    return isinstance(values.flat[0], str) and max(map(len, values.flat)) <= _LONGEST_CHARACTERS


def _has_a_type(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iufU" and np.ndim(value) < 2


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Whole rows, as far as they fit, in chunks of even lengths: NetCDF pads the last one."""
    most = (max(1, _CHUNK_VALUES // math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    return tuple(math.ceil(n / math.ceil(n / m)) for n, m in zip(shape, most, strict=True))


@dataclass(frozen=True)
class _Writer:
    """Fills a variable. The library is not thread-safe, and a source may be using it too."""

    variable: Any

    @classmethod
    def of(cls, file: Any, name: str, like: xr.Variable) -> "_Writer":
        kind, is_text = like.dtype.kind, like.dtype.kind == "T"
        attrs = like.attrs | ({"dtype": "bool"} if kind == "b" else {})  # as xarray marks flags
        with NETCDF4_PYTHON_LOCK:
            for dim in like.sizes.keys() - file.dimensions:
                file.createDimension(dim, like.sizes[dim])
            variable = file.createVariable(
                name,
                str if is_text else np.int8 if kind == "b" else like.dtype,
                like.dims,
                fletcher32=not is_text,
                chunksizes=_chunk_shape(like.shape) or None,
                fill_value=like.encoding.get("_FillValue", np.nan if kind == "f" else None),
            )
            variable.setncatts({key: v for key, v in attrs.items() if _has_a_type(v)})
            variable.set_auto_maskandscale(False)
        return cls(variable)

    def __setitem__(self, region: Any, values: Array) -> None:
        with NETCDF4_PYTHON_LOCK:
            self.variable[region] = values


def listing(location: str) -> dict[str, Any] | None:
    """A result's attributes and members, in the form of Zarr's root metadata. None if there is no
    NetCDF result at this location."""
    if location.lower().endswith(".h5ad") or not is_file(location):  # h5ad is HDF5 too
        return None
    return retrying_at("read", location, _listing)


def _listing(location: str) -> dict[str, Any] | None:
    system, path = filesystem(location)
    if not system.size(path) or system.cat_file(path, start=0, end=4) != _SIGNATURE:
        return None
    reader = require(*_READER, "Reading a NetCDF result")
    with system.open(path, **_BUFFERING) as file, reader.File(file, "r") as root:
        if str(root.attrs.get("software")) != "pca-dist" or _GROUPS not in root.attrs:
            return None
        nodes: dict[str, Any] = {
            name: {
                "node_type": "array",
                "dimension_names": variable.dimensions,
                "attributes": {"coordinates": " ".join(cf.references(variable.attrs))},
            }
            for name, variable in root.variables.items()
        }
        nodes |= {name: {"node_type": "group"} for name in json.loads(root.attrs[_GROUPS])}
        return {"attributes": _plain(root.attrs), "consolidated_metadata": {"metadata": nodes}}


def open_group(location: str, group: str | None, **options: Any) -> xr.Dataset:
    require(*_READER, "Reading a NetCDF result")
    system, path = filesystem(location)
    file = system.open(path, **_BUFFERING) if is_remote(location) else path
    stored = xr.open_dataset(file, engine="h5netcdf", group=group, **options)
    dataset = stored.copy() if group else cf.undescribed(maps.rejoined(stored))
    dataset.attrs = _plain(dataset.attrs)
    dataset.set_close(stored.close)
    return dataset


def _plain(stored: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as plain values, without those that only the file needs."""
    attrs = {str(name): np.asarray(value).tolist() for name, value in stored.items()}
    attrs |= {name: "" for name, value in attrs.items() if value == b""}  # as h5netcdf gives it
    attrs.pop(_GROUPS, None)
    others = json.loads(attrs.pop(_OTHER_ATTRS, "{}"))
    return attrs | dict(others)
