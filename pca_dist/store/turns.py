"""Let one run at a time change something, on any storage, without a dead run holding it for ever.

A run announces itself with a file in an agreed folder, and then lists that folder. If it is alone,
it has the turn: of two runs, the one that lists later sees the other. Otherwise it withdraws, and
tries again. That needs neither locks nor hard links nor conditional writes.

An announcement is deleted by others once its process has died. From another machine that shows
only as silence, so the holder keeps rewriting its file.
"""

import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pca_dist.errors import TransientError
from pca_dist.sources import owners
from pca_dist.sources.locations import is_remote, join, retrying
from pca_dist.store.files import entries, read_file, remove_file, write_file

HEARTBEAT_SECONDS = 3.0
SILENCE_SECONDS = 45.0
# A disk's turn is a few renames. In an object store, a whole result is copied twice.
PATIENCE_SECONDS = {"disk": 60.0, "remote": 1800.0}


@contextmanager
def taking_turns(folder: str, subject: str) -> Iterator[Callable[[], None]]:
    """Wait for the turn to change `subject`, among the runs that name the same `folder`.

    Yields a function to call before each change, which raises if this run has stood still for so
    long that another took it for dead.
    """
    turn, done = _Turn(folder, subject), threading.Event()
    heartbeat = threading.Thread(target=turn.beat_until, args=(done,), daemon=True)
    try:
        turn.wait()
        heartbeat.start()
        yield turn.confirm
    finally:
        done.set()
        if heartbeat.is_alive():
            heartbeat.join()
        turn.leave()


class _Turn:
    def __init__(self, folder: str, subject: str) -> None:
        self._folder, self._subject, self._tag = folder, subject, owners.new_tag()
        self._file, self._remote = join(folder, self._tag), is_remote(folder)
        self._heard: dict[str, tuple[bytes | None, float]] = {}  # each rival's last beat, and when

    def wait(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS["remote" if self._remote else "disk"]
        pause = 0.02
        while not retrying(f"write {self._subject}", self._take, self._remote):
            if time.monotonic() > deadline:
                raise TransientError(
                    f"Another run is still publishing {self._subject}, so this one has changed "
                    "nothing there. Run it again when the other has ended."
                )
            # At random, so that two runs that withdrew together do not come back together.
            time.sleep(random.SystemRandom().uniform(0, pause := min(2 * pause, 2.0)))

    def confirm(self) -> None:
        if read_file(self._file) is None:
            raise TransientError(
                f"This run stood still while it published {self._subject}, and another run has "
                "taken over. Run it again to replace that one's result."
            )

    def beat_until(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # a lasting fault stops the holder's own work as well
                self.confirm()
                self._announce()

    def leave(self) -> None:
        try:
            remove_file(self._file)
        except Exception:  # the work is done, or its own fault matters more
            owners.give_up(self._tag)
        if not self._remote:
            with suppress(OSError):  # another run has announced itself
                os.rmdir(self._folder)

    def _take(self) -> bool:
        if not self._has_rivals():
            try:
                self._announce()
            except (FileNotFoundError, FileExistsError):
                if self._remote:
                    raise
                return False  # the last holder has just removed the folder
            if not self._has_rivals():
                return True
        remove_file(self._file)
        return False

    def _announce(self) -> None:
        write_file(self._file, str(time.time_ns()).encode())

    def _has_rivals(self) -> bool:
        """Clears the announcements of dead runs on the way."""
        rivals = set(filter(owners.TAG.fullmatch, entries(self._folder))) - {self._tag}
        dead = set(filter(self._is_dead, rivals))
        for tag in dead:
            remove_file(join(self._folder, tag))
        return rivals != dead

    def _is_dead(self, tag: str) -> bool:
        if (alive := owners.is_alive(tag)) is not None:
            return not alive
        # Timed on this machine's clock alone, since those of two machines may differ.
        beat, now = read_file(join(self._folder, tag)), time.monotonic()
        if tag not in self._heard or self._heard[tag][0] != beat:
            self._heard[tag] = beat, now
        return now - self._heard[tag][1] > SILENCE_SECONDS
