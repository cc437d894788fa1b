"""Recognise what lies at a path or URL, and open it."""

import os
import pkgutil
import posixpath
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from zarr.storage import ZipStore

from pca_dist.errors import NotFoundError, ParameterError, StoreError
from pca_dist.sources.file_access import FileReader, open_binary, stamp_at
from pca_dist.sources.formats import icechunk, listing, tables, zarr_stores
from pca_dist.sources.formats.many import open_many
from pca_dist.sources.locations import filesystem, is_remote, listed, retrying_at, zarr_store
from pca_dist.sources.source import Field, Source

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_UNREADABLE = {
    (".mtx", ".mtx.gz"): "a Matrix Market text matrix, which cannot be read in pieces. Give the "
    ".h5 file that Cell Ranger writes beside it, or pass scanpy.read_10x_mtx(folder).",
    (".grib", ".grib1", ".grib2", ".grb", ".grb2"): "a GRIB file. In Python, pass "
    "xarray.open_dataset(path, engine='cfgrib', chunks={'time': 10}), or convert it to NetCDF.",
    (".vcf", ".vcf.gz", ".bcf"): "a VCF file, which cannot be read in pieces. Convert it with "
    "vcf2zarr or with plink2 --make-bed.",
}

# Each is asked in turn, with a file's path or URL, its first 8 bytes and the variables that are
# wanted. It answers None if the file is not of its format. Joining files is none of its business.
FILE_FORMATS = [
    "npy:open_file",
    "tensors:open_npz",
    "tensors:open_safetensors",
    "plink:open_file",
    "files:open_zip_file",
    "hdf5:open_file",
    "netcdf:open_file",
]


def open_location(location: str, variables: Sequence[str] | None) -> Source:
    """Open a file, a store, a folder, a glob, or a list of those."""
    source = retrying_at("open", location, lambda at: _open(at, variables))
    return replace(source, lazy=True, xarray_out=True)


def _open(location: str, variables: Sequence[str] | None) -> Source:
    paths = [path for item in listed(location) for path in _members(item)]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise ParameterError(f"{repeated[0]} is given twice, and would count twice. Give it once.")
    source: Source
    if _is_table(paths[0]):
        # The shards of a table share one choice of columns and one parser.
        source = tables.open_files(paths, variables)
    elif len(paths) > 1:
        source = open_many(paths, variables, _open_member)
    elif icechunk.is_pinned(paths[0]):
        return icechunk.open_pinned(paths[0], variables)  # whose location names the snapshot
    else:
        source = _open_one(paths[0], variables)
    return replace(source, location=location)


def _is_table(path: str) -> bool:
    if kind := listing.format_by_suffix(path):
        return kind in ("CSV", "Parquet")
    is_file = _is_file(path) if is_remote(path) else os.path.isfile(path)
    return is_file and _signature(path).startswith(b"PAR1")


def _members(location: str) -> list[str]:
    """The files and stores that a location stands for."""
    _refuse_if_unreadable(location)
    if _is_file(location) or _is_zarr(location):
        return [location]
    system, path = filesystem(location)
    if "http" in system.protocol:  # web servers need not list their folders
        return [location]
    if pinned := icechunk.pinned(location):
        return [pinned]
    if _is_file(f"{location}.bed"):  # PLINK's users name its three files by their prefix
        return [f"{location}.bed"]
    if system.isdir(path):
        return listing.within(location) or [location]  # which is then no Zarr store either
    if matches := listing.matching(location):
        return list(dict.fromkeys(path for match in matches for path in _members(match)))
    raise NotFoundError(f"The source {location} does not exist. Check the path.")


def _is_file(location: str) -> bool:
    if not is_remote(location):
        return os.path.isfile(split_archive(location)[0]) or os.path.isfile(location)
    system, path = filesystem(location)
    # A web server answers for a folder as it does for a file.
    if "http" in system.protocol and listing.format_by_suffix(location) in (None, "Zarr"):
        return False
    try:
        return bool(system.info(path)["type"] == "file")
    except FileNotFoundError:
        return False


def _is_zarr(location: str, markers: Sequence[str] = _ZARR_MARKERS) -> bool:
    system, path = filesystem(location)
    return bool(path.strip("/")) and any(system.isfile(f"{path}/{name}") for name in markers)


def _open_member(path: str, variables: Sequence[str] | None) -> Source:
    return retrying_at("open", path, lambda at: _open_one(at, variables))


def _open_one(location: str, variables: Sequence[str] | None) -> Source:
    if icechunk.is_pinned(location):
        return icechunk.open_pinned(location, variables)
    if not _is_file(location):
        return _open_zarr(location, variables)
    if is_remote(location) or os.path.isfile(location):
        return _open_file(location, variables)
    return _open_zip(*split_archive(location), variables)


def split_archive(path: str, separator: str = os.sep) -> tuple[str, str]:
    """Split a local path that leads into a zip file: that file, and the key within it."""
    archive, suffix, inner = path.partition(f".zip{separator}")
    return (f"{archive}.zip", inner.replace(separator, "/")) if suffix else (path, "")


def _refuse_if_unreadable(location: str) -> None:
    """Say how the formats that cannot be read in pieces get in."""
    paths = location, *(os.path.join(location, name) for name in ("matrix.mtx", "matrix.mtx.gz"))
    for suffixes, cause_and_remedy in _UNREADABLE.items():
        if any(path.lower().endswith(suffixes) and os.path.isfile(path) for path in paths):
            raise StoreError(f"{location} is {cause_and_remedy}")


def _open_zarr(location: str, variables: Sequence[str] | None) -> Source:
    """Open a store. An array is opened from its group, which holds its coordinates."""
    parent, name = (posixpath if is_remote(location) else os.path).split(location)
    if _is_zarr(parent, _ZARR_MARKERS[:2]):
        return zarr_stores.open_store(zarr_store(parent), name, variables, location)
    return zarr_stores.open_store(zarr_store(location), "", variables, location)


def _open_file(path: str, variables: Sequence[str] | None) -> Source:
    stamp, signature = stamp_at(path), _signature(path)
    for opener in FILE_FORMATS:
        if source := pkgutil.resolve_name(f"{__package__}.{opener}")(path, signature, variables):
            fields = tuple(_watched(field, path, stamp) for field in source.fields)
            stamped: Source = replace(source, fields=fields, files={path: stamp}).stamped(stamp)
            return stamped
    cause = "is of no known format" if signature else "is empty"
    remedy = " If it is a table in text, rename it to end in .csv." if signature else ""
    raise StoreError(f"{path} {cause}. The formats are {', '.join(listing.SUFFIXES)}.{remedy}")


def _signature(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read(8)


def _watched(field: Field, path: str, stamp: int) -> Field:
    """Refuse a file once it changes. A format whose files may grow stamps its own fields."""
    return field if field.stamps else replace(field, values=FileReader(field.values, path, stamp))


def open_zip_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    return _open_zip(path, "", variables) if signature.startswith(b"PK") else None


def _open_zip(path: str, inner: str, variables: Sequence[str] | None) -> Source:
    if is_remote(path):
        raise StoreError(f"A zip file is not read from a URL. Download {path} first.")
    if not inner:
        # Zipping a folder puts the store one level down.
        with zipfile.ZipFile(path) as archive:
            markers = [n for n in archive.namelist() if posixpath.basename(n) in _ZARR_MARKERS]
        inner = posixpath.dirname(min(markers, key=lambda name: name.count("/"), default=""))
    return zarr_stores.open_store(ZipStore(path, mode="r"), inner, variables, path)
