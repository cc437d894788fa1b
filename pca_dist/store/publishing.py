"""Put a finished result in place without ever losing the one before.

A result is written to a draft beside its destination. Publishing moves any old result aside, moves
the draft in, and only then deletes the old one. On a disk each move is one rename. In an object
store it is many copies, of which the root metadata is the last: without it, nothing opens.
"""

import json
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pca_dist.data.locations import filesystem, is_remote, normalise, retrying, storage_errors
from pca_dist.errors import OutputExistsError, StoreError

ROOT = "zarr.json"
MARKER, IDENTITY = "folder.json", {"software": "pca-dist", "kind": "model folder"}
# Marks the files of an interrupted move as ours, so that the next run may clear them.
_CLAIM = ".pca-dist-incomplete"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def _read_json(location: str, name: str) -> Any:
    """None if there is no such file, or it is no JSON."""
    system, path = filesystem(location)

    def read() -> Any:
        try:
            return json.loads(system.cat_file(f"{path}/{name}"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    return retrying(f"read {location}", read, is_remote(location))


def is_model_folder(location: str) -> bool:
    return bool(_read_json(location, MARKER) == IDENTITY)


def root_metadata(location: str) -> dict[str, Any] | None:
    """The root metadata of a whole result, or None if there is none at this location."""
    root = _read_json(location, ROOT)
    attrs = root.get("attributes", {}) if isinstance(root, dict) else {}
    return root if "format_version" in attrs and attrs.get("software") == "pca-dist" else None


def members(root: dict[str, Any] | None) -> dict[str, Any]:
    """The metadata of a result's arrays and groups, by name."""
    return dict(((root or {}).get("consolidated_metadata") or {}).get("metadata", {}))


def beside(location: str, suffix: str) -> str:
    folder, name = posixpath.split(location)
    return posixpath.join(folder, f".{name}.{suffix}")


def draft_beside(location: str) -> str:
    return beside(location, f"draft-{uuid.uuid4().hex[:12]}")


def last_good(location: str) -> str:
    """The location itself, or where its result was moved by a run that died while publishing."""
    previous = beside(_resolved(location), "previous")
    return previous if not root_metadata(location) and root_metadata(previous) else location


def apart_from(output: str | os.PathLike[str], inputs: Iterable[str | None]) -> str:
    """The location of an output, which must have no file in common with an input."""
    location = _resolved(normalise(output))
    for source in map(_whole_store, filter(None, inputs)):
        if f"{location}/".startswith(f"{source}/") or source.startswith(f"{location}/"):
            raise OutputExistsError(
                f"The output {location} is, holds or lies inside the input {source}. Choose a "
                "path beside it."
            )
    if is_remote(location) and location.count("/") < 3:
        raise StoreError(f"The output {location} is a whole bucket. Add a name to it.")
    if folder := _folder_around(location):
        raise OutputExistsError(
            f"The output {location} lies inside the model folder {folder}, whose versions only "
            "update may write. Choose a path beside the folder."
        )
    return location


def _folder_around(location: str) -> str | None:
    while (parent := posixpath.dirname(location)).count("/") > 2 * is_remote(location):
        if parent == location:
            break
        try:
            if is_model_folder(parent):
                return parent
        except StoreError as error:
            # Access may be granted to the output's own prefix alone.
            if not isinstance(error.__cause__, PermissionError):
                raise
        location = parent
    return None


@dataclass(frozen=True)
class Destination:
    location: str
    overwrite: bool

    @classmethod
    def checked(
        cls, output: str | os.PathLike[str], overwrite: bool, inputs: Iterable[str | None] = ()
    ) -> "Destination":
        """Refuses at once, before any work, a place that publishing would refuse."""
        destination = cls(apart_from(output, inputs), overwrite)
        destination._check()
        return destination

    @contextmanager
    def draft(self) -> Iterator[str]:
        """A fresh location to write to. Whatever is left there afterwards is deleted."""
        draft = draft_beside(self.location)
        try:
            if not is_remote(draft):
                with storage_errors(f"write to {posixpath.dirname(draft)}"):
                    os.makedirs(draft)
            yield draft
        finally:
            with suppress(Exception):  # the fault that got us here matters more
                remove(draft)

    def publish(self, draft: str) -> None:
        previous = beside(self.location, "previous")
        with storage_errors(f"publish {self.location}", is_remote(self.location)):
            self._check()
            self._restore(previous)
            try:
                if root_metadata(self.location):
                    remove(previous)
                    _move(self.location, previous)
                _move(draft, self.location)
            except BaseException:
                with suppress(Exception):  # if this fails too, `last_good` still finds the old one
                    self._restore(previous)
                raise
            with suppress(Exception):  # the new result is in place, and the next run tries again
                remove(previous)

    def _restore(self, previous: str) -> None:
        """Undo an interrupted publication."""
        if root_metadata(self.location):
            return
        if entries(self.location) & {_CLAIM} or not entries(self.location):
            remove(self.location)
        if root_metadata(previous):
            _move(previous, self.location)

    def _check(self) -> None:
        held = retrying(
            f"list {self.location}", lambda: entries(self.location), is_remote(self.location)
        )
        root = root_metadata(self.location)
        if root is not None:
            held -= {ROOT, _CLAIM, *members(root)}
        if held and _CLAIM not in held:
            raise OutputExistsError(
                f"The output {self.location} holds files that are no part of a pca-dist result, "
                f"such as {min(held)!r}, so it is never overwritten. Choose another path."
            )
        if not self.overwrite and root_metadata(last_good(self.location)):
            raise OutputExistsError(
                f"The output {self.location} already holds a result. Choose another path, or "
                "replace it with --overwrite (in a config or in Python, set overwrite to true)."
            )


def _whole_store(location: str) -> str:
    """The outermost Zarr group around an input, since writing inside it would change that store."""
    location = _resolved(location)
    system, _ = filesystem(location)
    while (parent := posixpath.dirname(location)).count("/") > 2 * is_remote(location):
        if not any(system.isfile(f"{parent}/{name}") for name in (ROOT, ".zgroup")):
            break
        location = parent
    return location


def _resolved(location: str) -> str:
    return location if is_remote(location) else os.path.realpath(location)


def entries(location: str) -> set[str]:
    """The names in a folder; for a file, its own."""
    system, path = filesystem(location)
    try:
        listing = system.ls(path, detail=False)
    except FileNotFoundError:
        return set()
    return {posixpath.basename(entry) for entry in listing} - _CLUTTER - {""}


def _move(source: str, target: str) -> None:
    if not is_remote(source):
        os.rename(source, target)
        return
    (system, origin), (_, goal) = filesystem(source), filesystem(target)
    names = [key.removeprefix(origin) for key in system.find(origin)]
    names = [name for name in names if name not in (f"/{ROOT}", f"/{_CLAIM}")]
    system.pipe_file(f"{goal}/{_CLAIM}", b"")
    for batch in (names, [f"/{ROOT}"]):
        system.copy(
            [origin + name for name in batch], [goal + name for name in batch], on_error="raise"
        )
    system.rm_file(f"{goal}/{_CLAIM}")
    remove(source)


def remove(location: str) -> None:
    """The root metadata goes first, so that what is left meanwhile is not taken for a result."""
    system, path = filesystem(location)
    if not system.exists(path):
        return
    if is_remote(location):
        system.pipe_file(f"{path}/{_CLAIM}", b"")
    with suppress(FileNotFoundError):
        system.rm_file(f"{path}/{ROOT}")
    if not is_remote(location):
        system.rm(path, recursive=True)
        return
    if rest := [key for key in system.find(path) if key != f"{path}/{_CLAIM}"]:
        system.rm(rest)
    system.rm_file(f"{path}/{_CLAIM}")
