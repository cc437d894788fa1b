"""Tags that say which process made a temporary file, so that a later run can tell if it died."""

import getpass
import hashlib
import os
import re
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# The machine, the process id, the process's start, and a random part.
TAG = re.compile(r"([0-9a-f]{8})-([0-9a-f]{1,8})-([0-9a-f]{4})[0-9a-f]{8}")
_given_up: set[str] = set()


def new_tag() -> str:
    """A name that no other run uses, and that stands for this process."""
    return f"{_machine()}-{os.getpid():x}-{_start(psutil.Process())}{uuid.uuid4().hex[:8]}"


def give_up(name: str) -> None:
    """Let this process's later runs clear a tagged file that it has failed to delete."""
    _given_up.update(tag[0] for tag in TAG.finditer(name))


def is_alive(name: str) -> bool | None:
    """Whether the owner of a tagged name still runs. None if this machine cannot know."""
    tag = TAG.search(name)
    if tag is None or tag[1] != _machine():
        return None
    try:
        process = psutil.Process(int(tag[2], 16))
        if tag[0] in _given_up or process.status() == psutil.STATUS_ZOMBIE:
            return False
        # Another start means that the id was used again, or only that the clock was set.
        return True if _start(process) == tag[3] else None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _start(process: psutil.Process) -> str:
    return f"{int(process.create_time()) % 2**16:04x}"


@cache
def _machine() -> str:
    """Stands for the processes that can see each other. Containers share a host, cloned machines
    share a name, and one user's processes may be hidden from another."""
    traits = [socket.gethostname()]
    with suppress(KeyError, OSError):  # a container's user may have no name
        traits.append(str(os.getuid()) if hasattr(os, "getuid") else getpass.getuser())
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        traits += [boot, os.readlink("/proc/self/ns/pid")]
    except OSError:
        traits.append(str(uuid.getnode()))
    return hashlib.sha256(repr(traits).encode()).hexdigest()[:8]
