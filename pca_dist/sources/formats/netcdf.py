"""NetCDF files as a Source: one, or several that continue each other along one dimension."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from pca_dist.errors import DataError, StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats import series
from pca_dist.sources.formats.choice import choose, data_variables
from pca_dist.sources.formats.conventions import decode_dataset
from pca_dist.sources.formats.netcdf_classic import check_length
from pca_dist.sources.formats.packing import Packing, is_packed, unpacked, with_default_fill
from pca_dist.sources.label_memory import admit_coordinates
from pca_dist.sources.locations import storage_errors
from pca_dist.sources.readers import Joined, Region, with_item
from pca_dist.sources.source import Field, Source
from pca_dist.sources.stamps import Stamps, file_stamp
from pca_dist.sources.units import counts_from_a_date


def _library() -> ModuleType:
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


def _open(path: str) -> series.File:
    with (
        storage_errors(f"open {path}"),
        warnings.catch_warnings(action="ignore", category=xr.SerializationWarning),
        xr.open_dataset(
            path, engine="netcdf4", decode_cf=False, cache=False, create_default_indexes=False
        ) as lazy,
    ):
        check_length(path)
        admit_coordinates(lazy.variables)
        raw = lazy.assign_coords({d: lazy.variables[d] for d in lazy.dims if d in lazy.coords})
        return series.File(path, raw, decode_dataset(_with_label_fills(raw)))


def _field(file: series.File, name: str) -> Field:
    variable, reader = file.raw[name].variable, _Reader(file.path, name)
    attrs, chunks = variable.attrs, variable.encoding.get("chunksizes")
    stamps = Stamps.single(variable.shape, file_stamp(file.path))
    stored = Field.of(variable, name, variable.dims, reader, chunks, attrs=attrs, stamps=stamps)
    return unpacked(stored, Packing.of(with_default_fill(attrs, variable.dtype), variable.dtype))


def _with_label_fills(raw: xr.Dataset) -> xr.Dataset:
    """Mark what was never written in the variables that may serve as labels or weights.

    Integers and dates are left alone, since they have no NaN.
    """
    marked = raw.copy()
    for variable in marked.variables.values():
        is_float = variable.dtype.kind == "f" or is_packed(variable.attrs)
        if is_float and not counts_from_a_date(variable.attrs):
            variable.attrs = with_default_fill(variable.attrs, variable.dtype)
    return marked


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    return open_netcdf([path], variables) if signature.startswith((b"CDF", b"\x89HDF")) else None


def open_netcdf(paths: list[str], variables: Sequence[str] | None) -> Source:
    _library()
    files = [_open(path) for path in paths]
    candidates = list(dict.fromkeys(name for f in files for name in data_variables(f.dataset)))
    present = list(dict.fromkeys(str(name) for f in files for name in f.dataset.data_vars))
    if not present:
        raise StoreError(
            f"{paths[0]} has no variables at its top level. Open a NetCDF group with xarray, or a "
            "file of Cell Ranger 2 with scanpy, and pass the outcome in Python."
        )
    names = choose(variables, candidates, present)
    datasets = series.on_one_epoch([file.dataset for file in files])
    files = [replace(file, dataset=dataset) for file, dataset in zip(files, datasets, strict=True)]
    holders = {name: [file for file in files if name in file.dataset] for name in names}
    series.check_shared_grid({name: held[0] for name, held in holders.items()})
    joined = [_series(held, name, names) for name, held in holders.items()]
    fields, labels = zip(*joined, strict=True)
    return Source(fields, xr.merge(labels, compat="override", join="exact"))


def _series(files: list[series.File], name: str, chosen: list[str]) -> tuple[Field, xr.Dataset]:
    """One variable from all the files that hold it, and its labels."""
    files = [file for file in files if file.dataset[name].size] or files[:1]
    if len(files) == 1:
        return _field(files[0], name), files[0].dataset.drop_vars(chosen, errors="ignore")
    dim = series.joining_dim(files, name)
    files = sorted(files, key=lambda file: file.dataset[dim].to_numpy().flat[0])
    fields = [_field(file, name) for file in files]
    fields = [field if dim in field.dims else field.with_leading(dim) for field in fields]
    along = [xr.Dataset(_along(file.dataset, dim)).compute() for file in files]
    joined = xr.concat(along, dim, data_vars="all", coords="minimal", join="exact")
    if not (index := joined.indexes[dim]).is_unique:
        raise DataError(
            f"The files overlap: {dim} {index[index.duplicated()][0]} is in two of them, and would "
            "count twice. Leave one out, or open them with xarray and drop the repeats."
        )
    first = files[0].dataset
    rest = first.drop_vars([*chosen, *_along(first, dim)], errors="ignore")
    labels = rest.drop_dims(dim, errors="ignore").assign(joined.variables)
    return _joined(fields, dim), labels.set_coords([n for n in first.coords if n in labels])


def _along(dataset: xr.Dataset, dim: str) -> dict[Hashable, xr.Variable]:
    """The variables that lie along this dimension alone, which may still be a scalar."""
    if dim not in dataset.dims:
        return {dim: dataset[dim].variable.set_dims(dim)}
    return {name: v for name, v in dataset.variables.items() if v.dims == (dim,)}


def _joined(fields: list[Field], dim: str) -> Field:
    first, axis = fields[0], fields[0].dims.index(dim)
    ends = np.cumsum([0, *(field.shape[axis] for field in fields)])
    edges = first.edges[axis]
    if edges is not None:
        starts = zip((field.edges[axis] for field in fields), ends, strict=False)
        edges = np.unique(np.concatenate([ends, *(e + at for e, at in starts if e is not None)]))
    return replace(
        first,
        shape=with_item(first.shape, axis, int(ends[-1])),
        dtype=np.result_type(*(field.dtype for field in fields)),
        edges=with_item(first.edges, axis, edges),
        values=Joined([field.values for field in fields], axis, ends),
        stamps=Stamps.joined([field.stamps for field in fields if field.stamps], axis),
    )
