"""Requests to a store, for sources and results alike: many at once, and whole listings."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem

T = TypeVar("T")
R = TypeVar("R")

MOST_REQUESTS = 16


def concurrently(
    request: Callable[[T], R], items: Iterable[T], at_once: int = MOST_REQUESTS
) -> list[R]:
    """Make a request for each item. After a failure no more start, and all in flight have ended."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(request, items))


def list_tree(
    system: AbstractFileSystem, folder: str, wait_for: Callable[..., Any] | None = None
) -> list[dict[str, Any]]:
    """List the details of every file below a folder, or raise.

    fsspec's generic `find` passes over a folder that it fails to list, so where a file system has
    no `find` of its own, the folders are walked here. `wait_for` runs a coroutine, for a file
    system that belongs to another event loop than fsspec's.
    """
    system = getattr(system, "sync_fs", system)  # Zarr wraps one that is not asynchronous

    def ask(method: str, path: str) -> Any:
        if wait_for and system.async_impl:
            return wait_for(getattr(system, f"_{method}")(path, detail=True))
        return getattr(system, method)(path, detail=True)

    find = type(system)._find if system.async_impl else type(system).find
    if find not in (AsyncFileSystem._find, AbstractFileSystem.find):
        return list(ask("find", f"{folder}/").values())
    files = []
    for entry in ask("ls", folder):
        if entry["type"] != "directory":
            files.append(entry)
        elif (inner := entry["name"].rstrip("/")) != folder:
            files += list_tree(system, inner, wait_for)
    return files
