"""NetCDF files as a Source: one, or several that continue each other along one dimension."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from pca_dist.data.coordinates import agree, is_time
from pca_dist.data.fields import Field, Source, regular_edges
from pca_dist.data.locations import storage_errors
from pca_dist.data.readers import Joined, Region
from pca_dist.data.sources.choice import choose, data_variables
from pca_dist.data.sources.conventions import (
    Unpacked,
    decode_dataset,
    split_attrs,
    units_differ,
    unpack,
)
from pca_dist.data.sources.netcdf_classic import check_length
from pca_dist.data.stamps import Stamps, file_stamp
from pca_dist.errors import DataError, StoreError, require
from pca_dist.linalg.arrays import Array


def _library() -> Any:
    return require("netCDF4", "netcdf", "Reading NetCDF")


@dataclass(frozen=True)
class _Reader:
    """Opens the file for each read: an open one keeps a cache of chunks, and cannot travel."""

    path: str
    name: str

    def __getitem__(self, region: Region) -> Array:
        # The NetCDF library is not thread-safe, and the caller's own xarray objects use it too.
        with (
            storage_errors(f"read {self.path}"),
            NETCDF4_PYTHON_LOCK,
            _library().Dataset(self.path) as file,
        ):
            variable = file.variables[self.name]
            variable.set_auto_maskandscale(False)
            if isinstance(variable.chunking(), list):
                variable.set_var_chunk_cache(size=0)
            return variable[region]


@dataclass(frozen=True)
class _File:
    path: str
    raw: xr.Dataset
    dataset: xr.Dataset

    @classmethod
    def open(cls, path: str) -> "_File":
        with storage_errors(f"open {path}"), warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            with xr.open_dataset(path, engine="netcdf4", decode_cf=False, cache=False) as raw:
                check_length(path)
                return cls(path, raw, decode_dataset(raw))

    def field(self, name: str) -> Field:
        variable = self.raw[name].variable
        packing, attrs = split_attrs(variable.attrs)
        if variable.dtype.kind == "f" and "_FillValue" not in variable.attrs:
            # What the library returns for values that were never written.
            packing["_FillValue"] = variable.dtype.type(_library().default_fillvals["f8"])
        reader: Any = _Reader(self.path, name)
        chunks = variable.encoding.get("chunksizes")
        return Field(
            name,
            tuple(map(str, variable.dims)),
            variable.shape,
            unpack(np.zeros(1, variable.dtype), packing).dtype,
            tuple(map(regular_edges, variable.shape, chunks))
            if chunks
            else (None,) * variable.ndim,
            Unpacked(reader, packing) if packing else reader,
            attrs,
            stamps=Stamps.single(variable.shape, file_stamp(self.path)),
        )


def open_netcdf(paths: list[str], variables: Sequence[str] | None) -> Source:
    _library()
    files = [_File.open(path) for path in paths]
    candidates = list(dict.fromkeys(name for f in files for name in data_variables(f.dataset)))
    present = list(dict.fromkeys(str(name) for f in files for name in f.dataset.data_vars))
    if not present:
        raise StoreError(
            f"{paths[0]} has no variables at its top level. Open a NetCDF group with xarray, or a "
            "file of Cell Ranger 2 with scanpy, and pass the outcome in Python."
        )
    names = choose(variables, candidates, present)
    series = [_series([f for f in files if name in f.dataset], name, names) for name in names]
    labels = xr.merge([own for _, own in series], compat="override", join="exact")
    return Source(tuple(field for field, _ in series), labels)


def _series(files: list[_File], name: str, chosen: list[str]) -> tuple[Field, xr.Dataset]:
    """One variable from all the files that hold it, and its labels."""
    if len(files) == 1:
        return files[0].field(name), files[0].dataset.drop_vars(chosen, errors="ignore")
    dim = _joining_dim(files, name)
    files = sorted(files, key=lambda file: file.dataset[dim].to_numpy().flat[0])
    fields = [file.field(name) for file in files]
    fields = [field if dim in field.dims else field.with_leading(dim) for field in fields]
    along = [xr.Dataset({n: v.compute() for n, v in _along(f.dataset, dim)}) for f in files]
    joined = xr.concat(along, dim, data_vars="all", coords="minimal", join="exact")
    if not (index := joined.indexes[dim]).is_unique:
        raise DataError(
            f"The files overlap: {dim} {index[index.duplicated()][0]} is in two of them, and would "
            "count twice. Leave one out, or open them with xarray and drop the repeats."
        )
    first = files[0].dataset
    rest = first.drop_vars([*chosen, *(n for n, _ in _along(first, dim))], errors="ignore")
    labels = rest.drop_dims(dim, errors="ignore").assign(joined.variables)
    return _joined(fields, dim), labels.set_coords([n for n in first.coords if n in labels])


def _along(dataset: xr.Dataset, dim: str) -> list[tuple[Any, xr.Variable]]:
    """The variables that lie along this dimension alone, which may still be a scalar."""
    if dim not in dataset.dims:
        return [(dim, dataset[dim].variable.set_dims(dim))]
    return [(name, own) for name, own in dataset.variables.items() if own.dims == (dim,)]


def _joining_dim(files: list[_File], name: str) -> str:
    """The one coordinate in which the files differ. Everything else must agree."""
    first, varying = files[0].dataset[name], {}
    for file in files[1:]:
        other = file.dataset[name]
        if other.dims != first.dims or units_differ(first.attrs, other.attrs):
            raise DataError(
                f"{name!r} has other dimensions or units in {file.path} than in {files[0].path}. "
                "Convert one of them, or open the files with xarray."
            )
        for dim in first.dims:
            if other.sizes[dim] != first.sizes[dim] or not agree(first[dim], other[dim]):
                varying[str(dim)] = file.path
    dates = [str(n) for n, c in files[0].dataset.coords.items() if not c.ndim and is_time(c)]
    dims = list(varying) or [n for n in ("time", *dates) if n in dates][:1]
    if len(dims) > 1:
        dim = next(dim for dim in reversed(dims) if not is_time(first[dim]))
        raise DataError(
            f"The coordinate {dim!r} of {varying[dim]} differs from the others'. Regrid it."
        )
    if not dims or dims[0] not in files[0].dataset.coords:
        raise DataError(
            f"The files have no coordinate that puts them in order, or hold the same samples of "
            f"{name!r}. Join them with xarray, and pass the outcome in Python."
        )
    return dims[0]


def _joined(fields: list[Field], dim: str) -> Field:
    first, axis = fields[0], fields[0].dims.index(dim)
    ends = np.cumsum([0, *(field.shape[axis] for field in fields)])
    edges = list(first.edges)
    if edges[axis] is not None:
        own = (f.edges[axis] if f.edges[axis] is not None else np.array([0]) for f in fields)
        edges[axis] = np.union1d(
            np.concatenate([e + at for e, at in zip(own, ends, strict=False)]), ends
        )
    return replace(
        first,
        shape=(*first.shape[:axis], int(ends[-1]), *first.shape[axis + 1 :]),
        dtype=np.result_type(*(field.dtype for field in fields)),
        edges=tuple(edges),
        values=Joined([field.values for field in fields], axis, ends),
        stamps=Stamps.joined([field.stamps for field in fields if field.stamps], axis),
    )
