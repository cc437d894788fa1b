"""Paths and URLs: their one spelling, their file systems, and faults on the way to them."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from pca_dist.errors import (
    NotFoundError,
    ParameterError,
    PCADistError,
    StoreError,
    TransientError,
    require,
)

T = TypeVar("T")

RETRY_DELAYS_SECONDS = (0.2, 1.0, 3.0)
_LASTING = (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError, ValueError)
_PASSING_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY}
_NETWORK_PACKAGES = {"aiobotocore", "aiohttp", "botocore"}
# Cached listings would hide samples appended, or versions published, since the last look.
_UNCACHED = {"use_listings_cache": False}


def is_remote(location: str) -> bool:
    return "://" in location


def normalise(location: str | os.PathLike[str], base: Path | None = None) -> str:
    """An absolute path, which means the same on every worker, or a URL free of secrets."""
    if not isinstance(location, str | os.PathLike):
        raise ParameterError(f"{location!r:.80} is not a path or a URL.")
    text = os.fspath(location).removeprefix("file://")
    if not is_remote(text):
        return os.path.abspath((base or Path()) / os.path.expanduser(text))
    url = urlsplit(text)
    if "@" in url.netloc or "=" in url.query or "::" in text:
        raise ParameterError(
            f"A {url.scheme} URL may not hold credentials, a query or a chain of protocols, since "
            "it is logged and saved. Give the plain URL, and put credentials in the environment "
            "(for S3: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL)."
        )
    return text.rstrip("/")


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    if location.startswith(("s3://", "s3a://")):
        require("s3fs", "s3", "Reading or writing S3")
    try:
        system, path = fsspec.url_to_fs(location, **_UNCACHED)
    except (ImportError, ValueError) as error:
        raise StoreError(f"Cannot open {location}: {error}") from error
    return system, path


def zarr_store(location: str, read_only: bool = True) -> Store:
    if not is_remote(location):
        return LocalStore(location, read_only=read_only)
    filesystem(location)  # names a missing extra
    return FsspecStore.from_url(location, storage_options=_UNCACHED, read_only=read_only)


def is_transient(error: BaseException, remote: bool = False) -> bool:
    """Whether trying again could help."""
    if isinstance(error, PCADistError):
        return isinstance(error, TransientError)
    if isinstance(error, _LASTING) or "Credentials" in type(error).__name__:
        return False
    if isinstance(error, OSError):
        passing = isinstance(error, ConnectionError | TimeoutError)
        return passing or error.errno in _PASSING_ERRNOS or (remote and error.errno != errno.EINVAL)
    return type(error).__module__.partition(".")[0] in _NETWORK_PACKAGES


@contextmanager
def storage_errors(action: str, remote: bool = False) -> Iterator[None]:
    """Give a failure of storage, or of a file format's library, our type and a subject."""
    try:
        yield
    except (PCADistError, MemoryError):
        raise
    except Exception as error:
        message = f"Could not {action}: {str(error).rstrip('.') or type(error).__name__}."
        if is_transient(error, remote):
            raise TransientError(f"{message} Check the connection and try again.") from error
        if isinstance(error, FileNotFoundError):
            raise NotFoundError(f"{message} Check the path.") from error
        raise StoreError(f"{message} Check the path, the permissions and the data.") from error


def retrying(action: str, call: Callable[[], T], remote: bool = False) -> T:
    """`call()`, under `storage_errors`, tried again after a transient fault."""
    for delay in RETRY_DELAYS_SECONDS:
        try:
            with storage_errors(action, remote):
                return call()
        except TransientError:
            time.sleep(delay)
    with storage_errors(action, remote):
        return call()
