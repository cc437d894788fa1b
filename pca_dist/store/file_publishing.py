"""Publish an output that is one file. It is written on this machine, and then takes its name by one
rename or one upload, so a reader sees the old file or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pca_dist.sources.file_access import size_of
from pca_dist.sources.locations import filesystem, is_remote, join, split
from pca_dist.store.drafts import beside, local_draft
from pca_dist.store.files import is_file, remove, rename
from pca_dist.store.publishing import Destination, root_metadata
from pca_dist.store.records import flush


class FileDestination(Destination):
    """Where a file is to be published. A Zarr result of that name counts as an earlier output."""

    @contextmanager
    def draft(self) -> Iterator[str]:
        """The name of a file to write, in a folder of its own that may also hold scratch files."""
        with local_draft(self.location) as folder:
            # Without its suffix, so that no glob over the folder's files finds the draft.
            yield join(folder, "draft")

    def publish(self, draft: str) -> None:
        location, previous = self.location, beside(self.location, "previous")
        with self._publishing() as confirm:
            confirm()
            if is_remote(location):
                system, path = filesystem(location)
                system.put_file(draft, path)
                remove(location)  # only what lies below that name
            else:
                _replace(draft, location, previous)
            with suppress(OSError):  # the new file is in place
                if root_metadata(previous):
                    remove(previous)

    def _foreign_files(self) -> set[str]:
        return set() if is_file(self.location) else super()._foreign_files()

    def _holds_output(self) -> bool:
        return holds_bytes(self.location) or super()._holds_output()


def holds_bytes(location: str) -> bool:
    """Whether there is a file that is not empty, unlike one that only reserves a temporary name."""
    return is_file(location) and bool(size_of(location))


def _replace(draft: str, path: str, previous: str) -> None:
    flush(draft)
    if os.path.isfile(path):
        with suppress(OSError):  # some mounts have no permissions
            shutil.copymode(path, draft)
    elif root_metadata(path):  # where `last_good` finds it, should this run die now
        remove(previous)
        rename(path, previous)
    rename(draft, path)
    flush(split(path)[0])
