"""List, copy and delete files, on a disk or in an object store, by their literal names.

fsspec's `rm` and `copy` take a name with `[`, `*` or `?` for a pattern, its generic `exists` takes
any failure for absence, and its generic `find` takes a failed listing for an empty folder. So none
of them is used on results.
"""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress

from fsspec import AbstractFileSystem

from pca_dist.sources.locations import filesystem, is_remote, join, resolved, retrying_at, split
from pca_dist.sources.requests import concurrently, list_tree

ROOT = "zarr.json"
# Marks the files of an interrupted move as ours, so that the next run may clear them.
INCOMPLETE = ".pca-dist-incomplete"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", ""}
_SHARING_DELAYS_SECONDS = (0.05, 0.2, 1.0, 3.0)


def entries(location: str) -> set[str]:
    """The names in a folder; for a file, its own."""
    system, path = filesystem(location)
    try:
        listing = system.ls(path, detail=False)
    except FileNotFoundError:
        return set()
    names = {entry.rstrip("/").rpartition("/")[2] for entry in listing if entry != f"{path}/"}
    # On exFAT and SMB, macOS keeps the attributes of each file in another that starts with "._".
    return {name for name in names - _CLUTTER if not name.startswith("._")}


def is_file(location: str) -> bool:
    """Whether a file, and no folder, has this name."""

    def look(at: str) -> bool:
        system, path = filesystem(at)
        try:
            return bool(system.info(path if is_remote(at) else resolved(path))["type"] == "file")
        except (FileNotFoundError, NotADirectoryError):
            return False

    return retrying_at("open", location, look)


def files_below(location: str) -> list[str]:
    """Every file below a URL, by its relative name."""
    system, root = filesystem(location)
    try:
        keys = [file["name"] for file in list_tree(system, root)]
    except FileNotFoundError:
        if entries(location):
            raise  # a subfolder has failed
        return []
    return [key.removeprefix(f"{root}/") for key in keys if key.startswith(f"{root}/")]


def read_file(location: str) -> bytes | None:
    """The contents of a file, or None if there is none."""
    system, path = filesystem(location)
    try:
        return bytes(system.cat_file(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_file(location: str, contents: bytes) -> None:
    """Write a file, and on a disk its folder. A reader of a disk may see it half written."""
    system, path = filesystem(location)
    if not is_remote(location):
        os.makedirs(split(location)[0], exist_ok=True)
    system.pipe_file(path, contents)


def write_files(folder: str, files: Mapping[str, bytes]) -> None:
    """Write files by their relative names, in an object store many at a time."""
    if is_remote(folder):
        system, path = filesystem(folder)  # once, for all the threads
        concurrently(lambda name: system.pipe_file(f"{path}/{name}", files[name]), files)
    else:
        for name, contents in files.items():
            write_file(join(folder, name), contents)


def remove_file(location: str) -> None:
    """Delete one file, if it is there."""
    _remove_key(*filesystem(location))


def _remove_key(system: AbstractFileSystem, path: str) -> None:
    with suppress(FileNotFoundError):
        system.rm_file(path)


def remove(location: str) -> None:
    """Delete a result. Its root metadata goes first, so that the rest is not taken for one."""
    if not is_remote(location):
        if os.path.isdir(location):
            remove_file(join(location, ROOT))
            shutil.rmtree(location)
        else:
            remove_file(location)
    elif names := set(files_below(location)):
        system, path = filesystem(location)  # once, for all the threads
        write_file(join(location, INCOMPLETE), b"")
        for batch in ([ROOT], names - {ROOT, INCOMPLETE}, [INCOMPLETE]):
            concurrently(lambda name: _remove_key(system, f"{path}/{name}"), batch)


def copy_result(source: str, target: str) -> None:
    """Copy within an object store. The root metadata goes last: without it, nothing opens."""
    (system, origin), (_, goal) = filesystem(source), filesystem(target)
    names = set(files_below(source)) - {ROOT, INCOMPLETE}
    write_file(join(target, INCOMPLETE), b"")
    for batch in (names, [ROOT]):
        concurrently(lambda name: system.cp_file(f"{origin}/{name}", f"{goal}/{name}"), batch)
    remove_file(join(target, INCOMPLETE))


def rename(source: str, target: str) -> None:
    """Rename on a disk, over a file or an empty folder, as POSIX does it and Windows does not."""
    if os.path.isdir(target):
        os.rmdir(target)
    # Windows refuses for as long as a reader or a virus scanner has one of the files open.
    for delay in _SHARING_DELAYS_SECONDS if os.name == "nt" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(delay)
    return os.replace(source, target)
