"""The private folder for what a job keeps on disk while it runs."""

import getpass
import os
import stat
import tempfile
from pathlib import Path
from typing import Literal, TypeAlias

import psutil

from pca_dist.errors import ParameterError

# A folder, None for the system's temporary one, or False for no scratch at all.
Scratch: TypeAlias = str | Literal[False] | None


def scratch_folder(scratch: str | None) -> Path:
    """The folder that was given. By default the temporary one, unless that lives in memory."""
    if scratch:
        return Path(scratch).expanduser()
    temporary, lasting = Path(tempfile.gettempdir()), Path("/var/tmp")
    return lasting if lives_in_memory(temporary) and os.access(lasting, os.W_OK) else temporary


def lives_in_memory(folder: Path) -> bool:
    """Whether files in a folder would get round the memory limit."""
    path, mounts = folder.resolve(), psutil.disk_partitions(all=True)
    holders = [mount for mount in mounts if path.is_relative_to(mount.mountpoint)]
    nearest = sorted(holders, key=lambda mount: len(mount.mountpoint))[-1:]
    return any(mount.fstype in ("tmpfs", "ramfs") for mount in nearest)


def private_path(scratch: str | None) -> Path:
    """This user's own folder within `scratch`. It may not exist yet."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return scratch_folder(scratch) / f"pca-dist-{user}"


def private_folder(scratch: str | None) -> Path:
    """Make that folder. What lies in it is trusted, so nobody else may have access to it."""
    folder = private_path(scratch)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    is_shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o077)
    if is_shared or not stat.S_ISDIR(status.st_mode):
        raise ParameterError(
            f"The scratch folder {folder} is open to other users, or is a link. Remove it, or set "
            "scratch to another folder."
        )
    return folder
