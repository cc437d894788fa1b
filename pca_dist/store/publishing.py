"""Put a finished result in place without ever losing the one before.

A result is written to a draft beside its destination. Publishing moves any old result aside, moves
the draft in, and only then deletes the old one. On a disk each move is one rename. In an object
store it is many copies, of which the root metadata is the last: without it, nothing opens. Runs
that publish to one place take turns, so the outcome is as if they had run one after the other.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pca_dist.errors import OutputExistsError, StoreError
from pca_dist.sources import locations
from pca_dist.sources.formats.listing import would_match
from pca_dist.sources.locations import is_remote, is_within, join, parents, resolved, split
from pca_dist.store.drafts import beside, drafting, local_draft
from pca_dist.store.files import (
    INCOMPLETE,
    ROOT,
    copy_result,
    entries,
    is_file,
    read_file,
    remove,
    rename,
)
from pca_dist.store.turns import taking_turns

MARKER, IDENTITY = "folder.json", {"software": "pca-dist", "kind": "model folder"}


def _read_json(location: str, name: str) -> Any:
    """Read a JSON file in a folder. None if there is no such file, or it is no JSON."""

    def read(folder: str) -> Any:
        with suppress(ValueError):
            return json.loads(read_file(join(folder, name)) or b"")

    return locations.retrying_at("read", location, read)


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


def last_good(location: str) -> str:
    """The location itself, or where its result was moved by a run that died while publishing."""
    previous = beside(resolved(location), "previous")
    is_aside = not root_metadata(location) and root_metadata(previous) and not is_file(location)
    return previous if is_aside else location


def apart_from(output: str | os.PathLike[str], inputs: Iterable[str | None]) -> str:
    """The location of an output, which must have no file in common with an input."""
    location = resolved(locations.normalise(output))
    paths = (path for given in filter(None, inputs) for path in locations.listed(given))
    for source in map(_whole_store, paths):
        if is_within(location, source) or is_within(source, location):
            raise OutputExistsError(
                f"The output {location} is, holds or lies inside the input {source}. Choose a "
                "path beside it."
            )
        if would_match(source, location):
            raise OutputExistsError(
                f"The output {location} matches the input {source}, and would be read as data. "
                "Choose a name that the glob does not match."
            )
    if is_remote(location) and not split(location)[1]:
        raise StoreError(f"The output {location} is a whole bucket. Add a name to it.")
    if folder := _folder_around(location):
        raise OutputExistsError(
            f"The output {location} lies inside the model folder {folder}, whose versions only "
            "update may write. Choose a path beside the folder."
        )
    return location


def _folder_around(location: str) -> str | None:
    for parent in parents(location):
        try:
            if is_model_folder(parent):
                return parent
        except StoreError as error:
            # Access may be granted to the output's own prefix alone.
            if not locations.is_denied(error.__cause__):
                raise
    return None


@dataclass(frozen=True)
class Destination:
    """Where a Zarr result is to be published."""

    location: str
    overwrite: bool

    @classmethod
    def checked(
        cls, output: str | os.PathLike[str], overwrite: bool, inputs: Iterable[str | None] = ()
    ) -> "Destination":
        """Refuse at once, before any work, a place that publishing would refuse."""
        destination = cls(apart_from(output, inputs), overwrite)
        destination._refuse_taken()
        return destination

    def _refuse_taken(self) -> None:
        if self._foreign_files():
            # They may be those of a result that another run is just moving.
            with ExitStack() as stack:
                with suppress(StoreError):  # nothing is moved where nothing can be written
                    stack.enter_context(self._turn())
                self._refuse_foreign_files()
        self._refuse_result("already holds a result")

    def draft(self) -> AbstractContextManager[str]:
        """A fresh location to write to. Whatever is left there afterwards is deleted."""
        return drafting(self.location) if is_remote(self.location) else local_draft(self.location)

    def publish(self, draft: str) -> None:
        """Move a sealed draft in, after any other run that is doing the same."""
        previous, remote = beside(self.location, "previous"), is_remote(self.location)
        with self._publishing() as confirm:
            self._restore(previous)
            try:
                if root_metadata(self.location):
                    remove(previous)
                    confirm()
                    _move(self.location, previous)
                confirm()
                # Deleting a remote draft is left to `draft`, where a failure does no harm.
                (copy_result if remote else _move)(draft, self.location)
            except BaseException:
                with suppress(Exception):  # if this fails too, `last_good` still finds the old one
                    confirm()
                    self._restore(previous)
                raise
            with suppress(Exception):  # the new result is in place, and the next run tries again
                confirm()
                remove(previous)

    @contextmanager
    def _publishing(self) -> Iterator[Callable[[], None]]:
        """Wait for this run's turn, and check the place again. The function that this gives
        raises if the turn has been lost since."""
        action, remote = f"publish {self.location}", is_remote(self.location)
        with locations.storage_errors(action, remote), self._turn() as confirm:
            self._refuse_foreign_files()
            self._refuse_result("holds the result of another run, which finished before this one")
            yield confirm

    def _turn(self) -> AbstractContextManager[Callable[[], None]]:
        return taking_turns(beside(self.location, "turn"), self.location)

    def _restore(self, previous: str) -> None:
        """Undo an interrupted publication."""
        if root_metadata(self.location):
            return
        if INCOMPLETE in (held := entries(self.location)) or not held:
            remove(self.location)
        if root_metadata(previous):
            _move(previous, self.location)

    def _foreign_files(self) -> set[str]:
        held = locations.retrying_at("list", self.location, entries)
        if (root := root_metadata(self.location)) is not None:
            return held - {ROOT, INCOMPLETE, *members(root)}
        return set() if INCOMPLETE in held else held

    def _refuse_foreign_files(self) -> None:
        if foreign := self._foreign_files():
            raise OutputExistsError(
                f"The output {self.location} holds files that are no part of a pca-dist result, "
                f"such as {min(foreign)!r}, so it is never overwritten. Choose another path."
            )

    def _holds_output(self) -> bool:
        return root_metadata(last_good(self.location)) is not None

    def _refuse_result(self, finding: str) -> None:
        if not self.overwrite and self._holds_output():
            raise OutputExistsError(
                f"The output {self.location} {finding}. Choose another path, or replace it with "
                "--overwrite (in a config or in Python, set overwrite to true)."
            )


def _whole_store(location: str) -> str:
    """The outermost Zarr group around an input, since writing inside it would change that store."""
    location = resolved(location)
    system, _ = locations.filesystem(location)
    for parent in parents(location):
        if not any(system.isfile(join(parent, name)) for name in (ROOT, ".zgroup")):
            break
        location = parent
    return location


def _move(source: str, target: str) -> None:
    if is_remote(source):
        copy_result(source, target)
        remove(source)
    else:
        rename(source, target)
