"""The files of a glob or a folder, in natural order."""

import glob
import os
import re
from collections.abc import Iterable, Sequence

from fsspec.utils import glob_translate

from pca_dist.errors import StoreError
from pca_dist.sources.locations import filesystem, is_remote, parents
from pca_dist.sources.requests import list_tree

_COMPRESSED = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")
# How the files of each format end. Tables are known by this, and so is the data in a folder.
SUFFIXES = {
    "CSV": tuple(f".{text}{z}" for text in ("csv", "tsv", "tab", "txt") for z in _COMPRESSED),
    "HDF5": (".h5ad", ".h5"),
    "NetCDF": (".nc", ".nc3", ".nc4", ".cdf", ".netcdf"),
    "NumPy": (".npy", ".npz"),
    "Parquet": (".parquet", ".parq", ".pq"),
    "PLINK": (".bed",),
    "safetensors": (".safetensors",),
    "Zarr": (".zarr", ".zarr.zip", ".vcz"),
}
# What programs leave beside their data.
_SIDECARS = (".bim", ".fam", ".log", ".crc", ".json", ".md", ".md5", ".sha256", ".yaml")
_IN_A_STORE = re.compile(r"(?<=\.zarr)[/\\].*|(?<=\.vcz)[/\\].*")


def format_by_suffix(path: str) -> str | None:
    """The format that a file's name suggests."""
    return next((name for name, ends in SUFFIXES.items() if path.lower().endswith(ends)), None)


def matching(pattern: str) -> list[str]:
    """Expand a glob. The folders at its start that exist are taken literally, like `run[1]`."""
    folder = _start_of(pattern)
    if is_remote(pattern):
        system, key = filesystem(pattern)
        matches = [_url_of(match, pattern) for match in system.glob(key)]
    else:
        matches = glob.glob(glob.escape(folder) + pattern.removeprefix(folder), recursive=True)
    return natural_order(path for path in matches if _is_data(path, folder))


def would_match(pattern: str, path: str) -> bool:
    """Whether a glob would find this file, or a folder around it, once it is written."""
    if not glob.has_magic(pattern) or os.path.exists(pattern):
        return False
    folder = _start_of(pattern)
    rest = re.compile(glob_translate(pattern.removeprefix(folder)))
    places = (at for at in (path, *parents(path)) if at.startswith(folder))
    return _is_data(path, folder) and any(rest.match(at.removeprefix(folder)) for at in places)


def _start_of(pattern: str) -> str:
    """The folder in which a glob begins."""
    if is_remote(pattern):
        return next((at for at in parents(pattern) if not glob.has_magic(at)), "")
    return next(filter(os.path.isdir, parents(pattern)), "")


def within(folder: str) -> list[str]:
    """The data files and Zarr stores at any depth below a folder. They must be of one format."""
    if is_remote(folder):
        system, key = filesystem(folder)
        paths = [_url_of(file["name"], folder) for file in list_tree(system, key)]
    else:
        walk = os.walk(folder, onerror=_raise, followlinks=True)
        paths = [os.path.join(parent, name) for parent, _, names in walk for name in names]
    whole = {path[: len(folder)] + _IN_A_STORE.sub("", path[len(folder) :]) for path in paths}
    paths = natural_order(path for path in whole if _is_data(path, folder))
    # Beside other data, a .txt file is a note.
    paths = [path for path in paths if not path.lower().endswith(".txt")] or paths
    examples = {kind: path for path in reversed(paths) if (kind := format_by_suffix(path))}
    if len(examples) > 1:
        raise StoreError(
            f"The folder {folder} holds files of several formats: {', '.join(examples.values())}. "
            "Choose among them with a glob, as in 'folder/*.parquet'."
        )
    # Hive and Athena write Parquet files that have no suffix.
    return [p for p in paths if (format_by_suffix(p) if examples else not os.path.splitext(p)[1])]


def natural_order(paths: Iterable[str]) -> list[str]:
    """Sort with numbers by their value, so that part-2 comes before part-10."""

    def key(path: str) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]+)", path)
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path

    return sorted(paths, key=key)


def short_names(paths: Sequence[str]) -> list[str]:
    """A name for each file: its path below the folder that they share, less the suffix."""
    folders = set.intersection(*(set(parents(path)) for path in paths))
    shared = max(folders, key=len, default="")
    return [os.path.splitext(path[len(shared) :].lstrip("/\\"))[0] for path in paths]


def _is_data(path: str, folder: str) -> bool:
    """Whether a file is neither a sidecar nor, below the folder, hidden as `_SUCCESS` is."""
    *steps, name = re.split(r"[/\\]", path[len(folder) :])
    if any(step.startswith((".", "_")) and "=" not in step for step in steps):
        return False
    is_marker = name.startswith("_") and not format_by_suffix(name)
    return not (is_marker or name.startswith(".") or name.lower().endswith(_SIDECARS))


def _url_of(key: str, like: str) -> str:
    """A listed key as a URL with the scheme of another."""
    return key if is_remote(key) else f"{like.partition('://')[0]}://{key}"


def _raise(error: OSError) -> None:
    raise error
