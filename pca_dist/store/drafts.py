"""Drafts: hidden places beside an output, where it is written until it is whole."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from pca_dist.sources import owners
from pca_dist.sources.locations import filesystem, is_remote, join, split, storage_errors
from pca_dist.store.files import entries, files_below, remove

# A draft is written to all the time. One from another machine that rests so long is abandoned.
IDLE_SECONDS = 24 * 3600


def beside(location: str, suffix: str) -> str:
    """A hidden neighbour of a location."""
    folder, name = split(location)
    return join(folder, f".{name}.{suffix}")


@contextmanager
def drafting(location: str) -> Iterator[str]:
    """A fresh name beside a location. Whatever is left there afterwards is deleted, and so are the
    drafts that killed runs have left in the same folder."""
    folder, name = split(location)
    untagged = rf"\.{re.escape(name)}\.draft-[0-9a-f]{{12}}"  # as earlier releases named them
    clear_abandoned(folder, rf"\..+\.draft-{owners.TAG.pattern}|{untagged}")
    draft = draft_beside(location)
    try:
        yield draft
    finally:
        try:
            remove(draft)
        except Exception:  # the fault that got us here matters more
            owners.give_up(draft)


@contextmanager
def local_draft(location: str | None = None) -> Iterator[str]:
    """A draft that is a folder on this machine: beside a path, or else among temporary files."""
    if location is None or is_remote(location):
        location = join(tempfile.gettempdir(), "pca-dist")
    with drafting(location) as draft:
        with storage_errors(f"write to {split(draft)[0]}"):
            os.makedirs(draft)
        yield draft


def draft_beside(location: str) -> str:
    """A name for a draft that no other run uses."""
    return beside(location, f"draft-{owners.new_tag()}")


def clear_abandoned(folder: str, pattern: str) -> None:
    """Delete what dead runs have left in a folder, of the names that match a regular expression.

    It never fails: the folder may not be ours to list, and another run may be clearing it too.
    """
    with suppress(Exception):
        for name in filter(re.compile(pattern).fullmatch, entries(folder)):
            with suppress(OSError):
                location, alive = join(folder, name), owners.is_alive(name)
                if alive is False or (alive is None and _is_idle(location)):
                    remove(location)


def _is_idle(draft: str) -> bool:
    limit = time.time() - IDLE_SECONDS
    if is_remote(draft):
        system, path = filesystem(draft)
        return all(system.modified(f"{path}/{n}").timestamp() < limit for n in files_below(draft))
    inside = (join(at, name) for at, folders, files in os.walk(draft) for name in folders + files)
    return all(os.path.getmtime(path) < limit for path in chain([draft], inside))
