"""Write a small file all at once or not at all, and if asked only where there is none yet."""

import errno
import os
import re

from pca_dist.sources import owners
from pca_dist.sources.locations import filesystem, http_status, is_remote, join, split
from pca_dist.sources.requests import concurrently
from pca_dist.store.files import remove_file, rename, write_file
from pca_dist.store.turns import taking_turns

# Starts the name of whatever lies beside a record only while it is written.
PARTIAL = ".partial-"
PARTIAL_FILES = re.escape(PARTIAL) + owners.TAG.pattern
_PRECONDITION_FAILED = 412
_CANNOT_FLUSH = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF}


def write_record(location: str, contents: bytes, exclusive: bool) -> bool:
    """Write the file. False if `exclusive` and it is there: of racing runs, one gets True."""
    try:
        if is_remote(location):
            system, path = filesystem(location)
            system.pipe_file(path, contents, mode="create" if exclusive else "overwrite")
        else:
            _write_on_disk(location, contents, exclusive)
    except OSError as error:
        # s3fs raises FileExistsError only if the reply names the condition. MinIO's does not.
        if isinstance(error, FileExistsError) or http_status(error) == _PRECONDITION_FAILED:
            return False
        raise
    return True


def _write_on_disk(path: str, contents: bytes, exclusive: bool) -> None:
    if exclusive and os.path.exists(path):
        raise FileExistsError(path)
    folder = split(path)[0]
    partial = join(folder, PARTIAL + owners.new_tag())
    try:
        write_file(partial, contents)
        flush(partial)
        (_name_if_free if exclusive else rename)(partial, path)
        flush(folder)
    finally:
        remove_file(partial)


def _name_if_free(partial: str, path: str) -> None:
    """Name a file by a link, which fails if the name is taken and is never seen half written."""
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # exFAT and many SMB and FUSE mounts have no links, and say so in many ways
        with taking_turns(join(split(path)[0], f"{PARTIAL}turn"), path) as confirm:
            if os.path.exists(path):
                raise FileExistsError(path) from None
            confirm()
            rename(partial, path)


def flush_tree(root: str) -> None:
    """Bring a folder to the disk, so that no record names what a power cut has lost."""
    paths = [os.path.join(at, name) for at, _, files in os.walk(root) for name in ("", *files)]
    concurrently(flush, [*paths, split(root)[0]])


def flush(path: str) -> None:
    """Bring a file, or the names in a folder, to the disk."""
    # Windows cannot open a folder, and flushes a file only if that is open for writing.
    if os.name == "nt" and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:  # as SMB and FUSE mounts answer for a folder
            raise
    finally:
        os.close(descriptor)
