"""A NetCDF file as a Source."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from pca_dist.errors import ParameterError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.choice import choose, data_variables
from pca_dist.sources.formats.conventions import decode_dataset
from pca_dist.sources.formats.netcdf_classic import check_length
from pca_dist.sources.formats.packing import Packing, is_packed, unpacked, with_default_fill
from pca_dist.sources.label_memory import admit_coordinates
from pca_dist.sources.locations import storage_errors
from pca_dist.sources.readers import Region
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


def _undecoded(path: str) -> xr.Dataset:
    with (
        storage_errors(f"open {path}"),
        warnings.catch_warnings(action="ignore", category=xr.SerializationWarning),
        xr.open_dataset(
            path, engine="netcdf4", decode_cf=False, cache=False, create_default_indexes=False
        ) as lazy,
    ):
        check_length(path)
        admit_coordinates(lazy.variables)
        return lazy.assign_coords({d: lazy.variables[d] for d in lazy.dims if d in lazy.coords})


def _field(path: str, name: str, variable: xr.Variable) -> Field:
    reader = _Reader(path, name)
    attrs, chunks = variable.attrs, variable.encoding.get("chunksizes")
    stamps = Stamps.single(variable.shape, file_stamp(path))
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
    if not signature.startswith((b"CDF", b"\x89HDF")):
        return None
    _library()
    raw = _undecoded(path)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        dataset = decode_dataset(_with_label_fills(raw))
    if not dataset.data_vars:
        raise ParameterError(
            f"{path} has no variables at its top level. Open a NetCDF group with xarray, or a "
            "file of Cell Ranger 2 with scanpy, and pass the outcome in Python."
        )
    names = choose(variables, data_variables(dataset), list(map(str, dataset.data_vars)))
    fields = tuple(_field(path, name, raw.variables[name]) for name in names)
    return Source(fields, dataset.drop_vars(names))
