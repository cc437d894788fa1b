"""The private folder for what a job keeps on disk while it runs."""

import getpass
import os
import stat
import tempfile
from pathlib import Path
from typing import Literal, TypeAlias

from pca_dist.errors import ParameterError

# A folder, None for the system's temporary one, or False for no scratch at all.
Scratch: TypeAlias = str | Literal[False] | None


def private_path(scratch: str | None) -> Path:
    """This user's own folder within `scratch`. It may not exist yet."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(scratch or tempfile.gettempdir()).expanduser() / f"pca-dist-{user}"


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
