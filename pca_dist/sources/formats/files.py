"""Recognise what lies at a path or URL, and open it."""

import glob
import os
import pkgutil
import posixpath
import zipfile
from collections.abc import Sequence
from dataclasses import replace

from zarr.storage import ZipStore

from pca_dist.errors import NotFoundError, StoreError
from pca_dist.sources.formats import hdf5, zarr_stores
from pca_dist.sources.formats.netcdf import open_netcdf
from pca_dist.sources.locations import filesystem, is_remote, parents, retrying_at, zarr_store
from pca_dist.sources.source import Source
from pca_dist.sources.stamps import file_stamp

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_FORMATS = "Zarr stores (also zipped), NetCDF files or a glob of them, .npy, .h5ad and 10x .h5"

# Each is asked in turn, with a file's path, its first bytes and the variables that are wanted. It
# answers None if the file is not of its format.
FILE_FORMATS = [
    "npy:open_file",
    "files:open_zip_file",
    "hdf5:open_file",
    "netcdf:open_file",
]


def open_location(location: str, variables: Sequence[str] | None) -> Source:
    source = retrying_at("open", location, lambda at: _open(at, variables))
    return replace(source, location=location, lazy=True, xarray_out=True)


def _open(location: str, variables: Sequence[str] | None) -> Source:
    if is_remote(location):
        if location.endswith((".nc", ".nc4", ".npy", ".zip", *hdf5.SUFFIXES)):
            raise StoreError(f"Only Zarr stores are read from a URL. Download {location} first.")
        return _open_zarr(location, variables)
    if _is_matrix_market(location):
        raise StoreError(
            f"{location} is a Matrix Market text matrix, which cannot be read in pieces. Give the "
            ".h5 file that Cell Ranger writes beside it, or pass scanpy.read_10x_mtx(folder)."
        )
    if os.path.isdir(location):
        return _open_zarr(location, variables)
    if os.path.isfile(location):
        return _open_file(location, variables)
    archive, inner = split_archive(location)
    if inner and os.path.isfile(archive):
        return _open_zip(archive, inner, variables)
    if matches := _matching_files(location):
        return open_netcdf(matches, variables)
    raise NotFoundError(f"The source {location} does not exist. Check the path.")


def _matching_files(pattern: str) -> list[str]:
    """Expand a glob. The folders at its start that exist are taken literally, like `run[1]`."""
    folder = next(filter(os.path.isdir, parents(pattern)), "")
    return sorted(glob.glob(glob.escape(folder) + pattern.removeprefix(folder), recursive=True))


def split_archive(path: str, separator: str = os.sep) -> tuple[str, str]:
    """Split a local path that leads into a zip file: that file, and the key within it."""
    archive, suffix, inner = path.partition(f".zip{separator}")
    return (f"{archive}.zip", inner.replace(separator, "/")) if suffix else (path, "")


def _is_matrix_market(location: str) -> bool:
    paths = location, *(os.path.join(location, name) for name in ("matrix.mtx", "matrix.mtx.gz"))
    return any(path.endswith((".mtx", ".mtx.gz")) and os.path.isfile(path) for path in paths)


def _open_zarr(location: str, variables: Sequence[str] | None) -> Source:
    """Open a store. An array is opened from its group, which holds its coordinates."""
    parent, name = (posixpath if is_remote(location) else os.path).split(location)
    system, path = filesystem(parent)
    if any(system.isfile(f"{path}/{marker}") for marker in _ZARR_MARKERS[:2] if path.strip("/")):
        return zarr_stores.open_store(zarr_store(parent), name, variables, location)
    return zarr_stores.open_store(zarr_store(location), "", variables, location)


def _open_file(path: str, variables: Sequence[str] | None) -> Source:
    with open(path, "rb") as file:
        signature = file.read(8)
    for opener in FILE_FORMATS:
        if source := pkgutil.resolve_name(f"{__package__}.{opener}")(path, signature, variables):
            stamped: Source = source.stamped(file_stamp(path))
            return stamped
    raise StoreError(f"The format of {path} is not known. Sources are {_FORMATS}.")


def open_zip_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    is_zip = signature.startswith(b"PK") and not path.lower().endswith(".npz")
    return _open_zip(path, "", variables) if is_zip else None


def _open_zip(path: str, inner: str, variables: Sequence[str] | None) -> Source:
    if not inner:
        # Zipping a folder puts the store one level down.
        with zipfile.ZipFile(path) as archive:
            markers = [n for n in archive.namelist() if posixpath.basename(n) in _ZARR_MARKERS]
        inner = posixpath.dirname(min(markers, key=lambda name: name.count("/"), default=""))
    return zarr_stores.open_store(ZipStore(path, mode="r"), inner, variables, path)
