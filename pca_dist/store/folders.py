"""A model folder: numbered results, of which any number of runs may try to add the next.

    folder.json              marks the folder as ours
    000007-3fa9c1d2.zarr     a result, written under a name that no other run uses
    versions/000007.json     its claim, which only one run can create. That publishes it
    latest.json              a copy of the newest claim, written last

Nothing is locked while a run works, so a dead one holds nothing up. Claims outlive their results:
they are the history, and a run that slept through many versions still finds its number taken.
"""

import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pca_dist.errors import OutputExistsError, StoreError
from pca_dist.sources.locations import is_remote, join, retrying_at
from pca_dist.sources.requests import concurrently
from pca_dist.store.drafts import clear_abandoned
from pca_dist.store.files import entries, read_file, remove, remove_file
from pca_dist.store.publishing import IDENTITY, MARKER, apart_from, is_model_folder
from pca_dist.store.records import PARTIAL, PARTIAL_FILES, flush_tree, write_record

POINTER = "latest.json"
_RESULT = re.compile(r"(\d{6,})-[0-9a-f]{8}\.zarr")
_CLAIMS = "versions"


@dataclass(frozen=True)
class Version:
    """One numbered result in a model folder."""

    number: int
    result: str  # its name within the folder
    facts: dict[str, Any]

    @property
    def record(self) -> dict[str, Any]:
        return {"version": self.number, "result": self.result} | self.facts


@dataclass(frozen=True)
class Folder:
    location: str

    @classmethod
    def checked(cls, output: str | os.PathLike[str], inputs: Iterable[str | None]) -> "Folder":
        """Open a folder for writing. It must be a model folder, or a place with nothing at it."""
        folder = cls(apart_from(output, inputs))
        # Listed first, since another run may be creating the folder just now.
        names = retrying_at("list", folder.location, entries)
        held = [name for name in names if not name.startswith(PARTIAL)]
        if held and not folder.exists():
            raise OutputExistsError(
                f"{folder.location} is not a model folder: it holds {min(held)!r}. Choose a new "
                "path, and the first update fits the model."
            )
        return folder

    def exists(self) -> bool:
        return is_model_folder(self.location)

    def latest(self) -> Version | None:
        """Find the newest version. The pointer lags behind the claims if a run died between."""
        newest = self._version(POINTER)
        while later := self._version(_claim(1 + (newest.number if newest else 0))):
            newest = later
        return newest

    def history(self) -> list[Version]:
        latest = self.latest()
        claims = map(_claim, range(1, 1 + (latest.number if latest else 0)))
        return [version for version in concurrently(self._version, claims) if version]

    def path(self, name: str) -> str:
        return join(self.location, name)

    def draft(self, after: Version | None) -> Version:
        """A candidate for the next version, whose result is still to be written."""
        self._write(MARKER, IDENTITY)
        if self._write(MARKER, IDENTITY):
            raise StoreError(
                f"The storage at {self.location} ignores create-if-absent (If-None-Match), so two "
                "runs could overwrite each other. Use a disk, or an object store that supports it."
            )
        number = 1 + (after.number if after else 0)
        return Version(number, f"{number:06}-{uuid.uuid4().hex[:8]}.zarr", {})

    def discard(self, draft: Version) -> None:
        """Delete a draft. It must be one that was never offered to `claim`, or that lost."""
        with suppress(Exception):  # a later run clears what is left
            remove(self.path(draft.result))

    def claim(self, draft: Version, facts: dict[str, Any]) -> Version | None:
        """Publish a sealed draft. None if another run has taken its number."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        version = Version(draft.number, draft.result, {"published": now} | facts)
        if not is_remote(self.location):
            retrying_at("write", self.path(draft.result), flush_tree)
        if self._write(_claim(draft.number), version.record):
            return version
        # The claim may be our own, from a request whose answer was lost.
        winner = self._version(_claim(draft.number))
        return winner if winner and winner.result == draft.result else None

    def tidy(self, keep: int | None) -> None:
        """Point to the latest version, and delete lost drafts and all but the last `keep`."""
        # Until it is seen to hold, since a slow run may write an older pointer over a newer one.
        while (latest := self.latest()) != self._version(POINTER) and latest:
            self._write(POINTER, latest.record, exclusive=False)
        names = retrying_at("list", self.location, entries)
        numbers = {name: int(match[1]) for name in names if (match := _RESULT.fullmatch(name))}
        rivals = Counter(numbers.values())
        for name, number in numbers.items():
            if latest is None or number > latest.number:
                continue  # another run may be writing it
            expired = keep is not None and number <= latest.number - keep
            with suppress(OSError):  # another run may be deleting it too; else the next will
                winner = self._version(_claim(number)) if rivals[number] > 1 else None
                if expired or (winner and winner.result != name):
                    # A result's report lies beside it, and has the same stem.
                    for page in (n for n in names if n != name and n.startswith(name[:-5])):
                        remove_file(self.path(page))
                    remove(self.path(name))
        if not is_remote(self.location):
            for folder in (self.location, self.path(_CLAIMS)):
                clear_abandoned(folder, PARTIAL_FILES)

    def _version(self, name: str) -> Version | None:
        if (text := retrying_at("read", self.path(name), read_file)) is None:
            return None
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            facts = json.loads(text)
            number, result = facts.pop("version"), facts.pop("result")
            if (match := _RESULT.fullmatch(result)) and int(match[1]) == number:
                return Version(int(number), result, facts)
        if name == POINTER:
            return None  # the claims say the same
        raise StoreError(f"{self.path(name)} is damaged. Restore it, or start a new model folder.")

    def _write(self, name: str, contents: dict[str, Any], exclusive: bool = True) -> bool:
        """Write a record, all at once. False if `exclusive` and the file is there."""
        write = partial(write_record, contents=json.dumps(contents).encode(), exclusive=exclusive)
        return retrying_at("write", self.path(name), write)


def _claim(number: int) -> str:
    return f"{_CLAIMS}/{number:06}.json"
