"""Paths and URLs: their one spelling, their file systems, and faults on the way to them.

A location is a URL, or a path as this platform spells it. Take one apart, extend it and compare it
only with the functions here, which know the difference. A source may also be a list of locations,
which is spelt as one text, in JSON, so that it can be stored and shown wherever one location is.
"""

import errno
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar
from urllib.parse import unquote

import fsspec
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from pca_dist import errors
from pca_dist.sources.urls import refuse_secrets

T = TypeVar("T")
PathOrURL: TypeAlias = str | os.PathLike[str]

RETRY_DELAYS_SECONDS = (0.2, 1.0, 3.0)
_LASTING = (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError, ValueError)
_PASSING_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY}
_NETWORK_PACKAGES = {"aiobotocore", "aiohttp", "botocore"}
# Of the 4xx replies, only a time-out, a conflict, "too early" and "too many" may pass.
_PASSING_STATUSES = {408, 409, 425, 429, 500, *range(502, 600)}
_FILE_URL = re.compile("(file|local)://", re.IGNORECASE)
_MANGLED_URL = re.compile(r"(\w{2,}):[/\\]")
_SCHEME_ALIASES = {"s3a": "s3", "gcs": "gs", "az": "abfs", "abfss": "abfs"}
# Cached listings would hide samples appended, or versions published, since the last look.
_UNCACHED = {"use_listings_cache": False}


def is_remote(location: str) -> bool:
    return "://" in location


def normalise(location: str | os.PathLike[str], base: Path | None = None) -> str:
    """An absolute path, which means the same on every worker, or a URL free of secrets."""
    if not isinstance(location, str | os.PathLike):
        raise errors.ParameterError(f"A {type(location).__name__} is not a path or a URL.")
    text = os.fspath(location)
    if file_url := _FILE_URL.match(text):
        text = _path_of_file_url(text[file_url.end() :])
    if is_remote(text):
        refuse_secrets(text)
        return text.rstrip("/")
    if (mangled := _MANGLED_URL.match(text)) and mangled[1] in fsspec.available_protocols():
        raise errors.ParameterError(
            f"A path starts with {mangled[0]}, like a URL that has lost a slash. Start it with "
            f"{mangled[1]}://, and give it as a string: pathlib.Path cannot hold a URL."
        )
    return os.path.abspath(os.path.join(base or "", os.path.expanduser(text)))


def normalise_source(source: PathOrURL | Sequence[PathOrURL], base: Path | None = None) -> str:
    """As `normalise`, for a source, which may be a list."""
    if isinstance(source, str):
        source = listed(source)
    items = source if isinstance(source, Sequence) else [source]
    paths = [normalise(item, base) for item in items]
    if not paths:
        raise errors.ParameterError("The source is an empty list. Give at least one path.")
    return paths[0] if len(paths) == 1 else json.dumps(paths, ensure_ascii=False)


def listed(source: str) -> list[str]:
    """The locations that a source names: itself, or those of its list."""
    try:
        return list(json.loads(source)) if source.startswith('["') else [source]
    except ValueError:
        return [source]


def _path_of_file_url(path: str) -> str:
    """Turn what follows `file://` into a path. Escapes are decoded, unless a file is so named."""
    path = re.sub("^localhost(?=/)", "", path)
    if os.path.splitdrive(path.removeprefix("/"))[0].endswith(":"):
        path = path.removeprefix("/")
    elif not path.startswith(("/", "~", ".")):
        refuse_secrets(f"file://{path}")
        if os.path.splitdrive(f"//{path}")[0]:  # a server's share, on Windows
            path = f"//{path}"
    return path if os.path.exists(path) else unquote(path)


def join(location: str, *names: str) -> str:
    """A path or URL below another. Within a name, a slash steps into a folder on any platform."""
    steps = [step for name in names for step in name.split("/")]
    return "/".join([location, *steps]) if is_remote(location) else os.path.join(location, *steps)


def split(location: str) -> tuple[str, str]:
    """The parent and the name of a path or URL. A drive, share or bucket is its own parent."""
    if not is_remote(location):
        return os.path.split(location)
    parent, _, name = location.rpartition("/")
    return (parent, name) if is_remote(parent) else (location, "")


def parents(location: str) -> Iterator[str]:
    """The folders around a location, from the nearest to the drive, share or bucket."""
    while (parent := split(location)[0]) != location:
        yield (location := parent)


def resolved(location: str) -> str:
    """A location without symbolic links."""
    return location if is_remote(location) else os.path.realpath(location)


def is_within(location: str, folder: str) -> bool:
    """Whether a location is this folder or lies inside it, however the two are spelled. Of a
    list, any one counts."""
    arounds = {at for path in map(resolved, listed(location)) for at in (path, *parents(path))}
    return any(_is_same(at, other) for other in map(resolved, listed(folder)) for at in arounds)


def _is_same(first: str, second: str) -> bool:
    if is_remote(first) or is_remote(second):
        return _without_alias(first) == _without_alias(second)
    if os.path.normcase(first).rstrip(os.path.sep) == os.path.normcase(second).rstrip(os.path.sep):
        return True
    # macOS, exFAT and SMB ignore letter case too. Some mounts give every file the number 0.
    try:
        return os.path.samefile(first, second) and os.stat(first).st_ino != 0
    except OSError:
        return False


def _without_alias(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    return _SCHEME_ALIASES.get(scheme, scheme), rest


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The fsspec file system of a location, and the path within it."""
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    if location.startswith(("s3://", "s3a://")):
        errors.require("s3fs", "s3", "Reading or writing S3")
    try:
        system, path = fsspec.url_to_fs(location, **_UNCACHED)
    except (ImportError, ValueError) as error:
        raise errors.StoreError(f"Cannot open {location}: {error}") from error
    return system, path


class _StoreWithoutLinks(LocalStore):
    """Zarr guards a new group with a hard link, which exFAT and many SMB and FUSE mounts lack.
    What we write has one writer, and needs no guard."""

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):
            await self.set(key, value)


def zarr_store(location: str, read_only: bool = True) -> Store:
    """Open a location for Zarr. Never delete through a remote store: keys are globs to it."""
    if not is_remote(location):
        return (LocalStore if read_only else _StoreWithoutLinks)(location, read_only=read_only)
    # To fetch an object in parts, s3fs first asks for its size, which doubles the requests.
    whole = {"max_concurrency": 1} if "s3" in filesystem(location)[0].protocol and read_only else {}
    return FsspecStore.from_url(location, storage_options=_UNCACHED | whole, read_only=read_only)


def http_status(error: BaseException | None) -> int | None:
    """The status of the reply behind an error, as aiohttp, Azure, Google or boto give it."""
    while error is not None:
        reply = getattr(error, "response", None)
        if isinstance(reply, dict):
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            names = (name for name in ("status", "status_code", "code") if hasattr(error, name))
            status = next((getattr(error, name) for name in names), None)
        if isinstance(status, int) and 400 <= status < 600:
            return status
        error = error.__cause__
    return None


def is_denied(error: BaseException | None) -> bool:
    """Whether the storage refused access. gcsfs says so in words only."""
    in_words = isinstance(error, OSError) and str(error).startswith("Forbidden")
    return in_words or isinstance(error, PermissionError) or http_status(error) in (401, 403)


def is_transient(error: BaseException, remote: bool = False) -> bool:
    """Whether trying again could help."""
    if isinstance(error, errors.PCADistError):
        return isinstance(error, errors.TransientError)
    if isinstance(error, _LASTING) or "Credentials" in type(error).__name__ or is_denied(error):
        return False
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if status := http_status(error):
        return status in _PASSING_STATUSES
    if isinstance(error, OSError):
        return error.errno in _PASSING_ERRNOS or (remote and error.errno != errno.EINVAL)
    return type(error).__module__.partition(".")[0] in _NETWORK_PACKAGES


@contextmanager
def storage_errors(action: str, remote: bool = False) -> Iterator[None]:
    """Give a failure of storage, or of a file format's library, our type and a subject."""
    try:
        yield
    except (errors.PCADistError, MemoryError):
        raise
    except Exception as error:
        message = f"Could not {action}: {str(error).rstrip('.') or type(error).__name__}."
        if is_transient(error, remote):
            raise errors.TransientError(f"{message} Check the connection and try again.") from error
        if remote and is_denied(error):
            raise errors.StoreError(
                f"{message} Access was denied: check the credentials and their permissions."
            ) from error
        if isinstance(error, FileNotFoundError):
            raise errors.NotFoundError(f"{message} Check the path.") from error
        raise errors.StoreError(
            f"{message} Check the path, the permissions and the data."
        ) from error


def retrying(action: str, call: Callable[[], T], remote: bool = False) -> T:
    """Run `call` under `storage_errors`, and again after a transient fault."""
    for delay in RETRY_DELAYS_SECONDS:
        try:
            with storage_errors(action, remote):
                return call()
        except errors.TransientError:
            time.sleep(delay)
    with storage_errors(action, remote):
        return call()


def retrying_at(verb: str, location: str, call: Callable[[str], T]) -> T:
    """Run `call(location)` as `retrying` does. An error says "Could not <verb> <location>"."""
    return retrying(f"{verb} {location}", lambda: call(location), is_remote(location))
