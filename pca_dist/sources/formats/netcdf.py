"""A NetCDF file as a Source, local or at a URL."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from pca_dist.errors import DataError, ParameterError, StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import METADATA_BYTES, FileReader, open_binary, stamp_at
from pca_dist.sources.formats.choice import choose, data_variables
from pca_dist.sources.formats.conventions import decode_dataset
from pca_dist.sources.formats.hdf5_reader import LibraryReader, hdf5_file, reader_of
from pca_dist.sources.formats.netcdf_classic import read_header
from pca_dist.sources.formats.packing import Packing, is_packed, unpacked, with_default_fill
from pca_dist.sources.label_memory import admit_coordinates
from pca_dist.sources.lazy_labels import lazy_values
from pca_dist.sources.locations import is_remote, storage_errors
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.source import Field, Source
from pca_dist.sources.stamps import Stamps
from pca_dist.sources.units import counts_from_a_date

_UNDECODED: dict[str, Any] = {"decode_cf": False, "cache": False, "create_default_indexes": False}
# What HDF5 calls a variable that has the name of a dimension, and is not its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if not signature.startswith((b"CDF", b"\x89HDF")):
        return None
    _library()
    stamp = stamp_at(path)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        header, arrays = read_header(path) if signature.startswith(b"CDF") else (b"", {})
        by_library = not is_remote(path) and (bool(header) or not _has_scalar_text(path))
        raw = _by_library(path) if by_library else _by_own_readers(path, header, arrays)
        dataset = decode_dataset(_with_label_fills(raw))
    if not dataset.data_vars:
        raise ParameterError(
            f"{path} has no variables at its top level. Open a NetCDF group with xarray, or a "
            "file of Cell Ranger 2 with scanpy, and pass the outcome in Python."
        )
    names = choose(variables, data_variables(dataset), list(map(str, dataset.data_vars)))
    fields = []
    for name in names:
        variable = raw.variables[name]
        reader = arrays[name] if header else _hdf5_reader(path, name, variable.shape, by_library)
        watched = _Growing(FileReader(reader, path, stamp), name, variable.size)
        fields.append(_field(name, variable, watched, stamp))
    return Source(tuple(fields), dataset.drop_vars(names))


def _field(name: str, variable: xr.Variable, reader: Reader, stamp: int) -> Field:
    attrs, chunks = variable.attrs, variable.encoding.get("chunksizes")
    stamps = Stamps.single(variable.shape, stamp)
    stored = Field.of(variable, name, variable.dims, reader, chunks, attrs=attrs, stamps=stamps)
    return unpacked(stored, Packing.of(with_default_fill(attrs, variable.dtype), variable.dtype))


def _has_scalar_text(path: str) -> bool:
    """Whether a NetCDF-4 file has a string without dimensions, as ERA5's `expver` can be. The
    NetCDF library then crashes the process if the caller has the file open too."""
    with suppress(OSError), hdf5_file(path) as file:
        nodes = (node for node in file.values() if getattr(node, "shape", None) == ())
        return any(node.dtype.kind == "O" for node in nodes)
    return False


def _by_library(path: str) -> xr.Dataset:
    """The undecoded variables of a file. xarray opens it again for those that are read."""
    try:
        lazy = xr.open_dataset(path, engine="netcdf4", **_UNDECODED)
    except OSError as error:
        if "HDF error" not in str(error):
            raise
        with hdf5_file(path):  # h5py gives the cause, such as that the file is truncated
            raise
    with lazy:
        return _with_indexes(lazy)


def _with_indexes(lazy: xr.Dataset) -> xr.Dataset:
    admit_coordinates(lazy.variables)
    return lazy.assign_coords({dim: lazy.variables[dim] for dim in lazy.dims if dim in lazy.coords})


def _by_own_readers(path: str, header: bytes, arrays: Mapping[str, Reader]) -> xr.Dataset:
    """The undecoded variables of a file that the NetCDF library cannot be given, as at a URL.
    They keep readers of their own, and no open file."""
    with ExitStack() as stack:
        if header:
            # The library is shown the header alone, and looks a little beyond it.
            with NETCDF4_PYTHON_LOCK:
                file = _library().Dataset("header", memory=header + bytes(METADATA_BYTES))
            lazy = xr.open_dataset(xr.backends.NetCDF4DataStore(file), **_UNDECODED)
        else:
            require("h5netcdf", "netcdf", f"Reading {path}")
            file = stack.enter_context(open_binary(path, METADATA_BYTES))
            lazy = xr.open_dataset(file, engine="h5netcdf", phony_dims="sort", **_UNDECODED)
        for name, variable in stack.enter_context(lazy).variables.items():
            if header or (variable.ndim > 1 and variable.dtype.kind in "iuf"):
                reader = arrays[str(name)] if header else LibraryReader(path, str(name))
                variable.data = lazy_values(reader, variable.shape, variable.dtype)
            elif variable.dims != (name,):
                variable.load()
        return _with_indexes(lazy)


def _hdf5_reader(path: str, name: str, shape: tuple[int, ...], by_library: bool) -> Reader:
    """A reader of a NetCDF-4 variable, which leaves to the library what HDF5 alone gets wrong."""
    library = None if is_remote(path) else _LibraryReader(path, name)
    # h5py is locked out of a file that this process has open for writing, and the library is not.
    with suppress(OSError) if library else nullcontext(), hdf5_file(path) as file:
        dataset = file.get(_NOT_A_COORDINATE + name) or file[name]
        if dataset.shape == shape:  # and not short of an unlimited dimension's length
            needs_plugin = dataset.compression == "unknown"
            return reader_of(dataset, path, library if by_library or needs_plugin else None)
    if library is None:
        raise StoreError(f"{name!r} in {path} is only partly written. Download the file first.")
    return library


@dataclass(frozen=True)
class _Growing:
    """Goes on reading a file that has changed if its variable has grown, as by an append."""

    reader: FileReader
    name: str
    size: int

    def __getitem__(self, region: Region) -> Array:
        try:
            return self.reader[region]
        except DataError:
            with suppress(StoreError):
                library = _LibraryReader(self.reader.path, self.name)
                if not is_remote(library.path) and library.size() > self.size:
                    return library[region]
            raise


def _library() -> ModuleType:
    return require("netCDF4", "netcdf", "Reading NetCDF")


@dataclass(frozen=True)
class _LibraryReader:
    """Opens the file for each read: an open one keeps a cache of chunks, and cannot travel."""

    path: str
    name: str

    def size(self) -> int:
        with self._variable() as variable:
            return int(variable.size)

    def __getitem__(self, region: Region) -> Array:
        with self._variable() as variable:
            variable.set_auto_maskandscale(False)
            if isinstance(variable.chunking(), list):
                variable.set_var_chunk_cache(size=0)
            return variable[region]

    @contextmanager
    def _variable(self) -> Iterator[Any]:
        # The NetCDF library is not thread-safe, and the caller's own xarray objects use it too.
        with (
            storage_errors(f"read {self.path}"),
            NETCDF4_PYTHON_LOCK,
            _library().Dataset(self.path) as file,
        ):
            yield file.variables[self.name]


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
