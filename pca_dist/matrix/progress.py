"""Tell whoever is watching how far a pass has come, and how near an iteration is to its goal."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias, TypeVar

from pca_dist.context import setting

T = TypeVar("T")

# Called with the number of further blocks that are done.
Advance: TypeAlias = Callable[[int], None]


class Watcher:
    """Follows a job, as a progress bar or a flow does. By default it does nothing."""

    def run_pass(self, stage: str, make: Callable[[], T]) -> T:
        """Make a pass that reads the data. It is safe to repeat."""
        return make()

    def advanced(self, stage: str, done: int, total: int) -> None:
        """So many of a pass's blocks are done. It begins with 0."""

    def iterated(self, step: int, error: float, tol: float) -> None:
        """An iteration has come so near."""


_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


def watched_by(watcher: Watcher) -> AbstractContextManager[None]:
    return setting(_watchers, (*_watchers.get(), watcher))


def reporting_to(listener: Callable[[str, int, int], None]) -> AbstractContextManager[None]:
    """Be watched by a function that takes the place of `Watcher.advanced`."""

    class Listening(Watcher):
        def advanced(self, stage: str, done: int, total: int) -> None:
            listener(stage, done, total)

    return watched_by(Listening())


def as_pass(stage: str, make: Callable[[], T]) -> T:
    for watcher in _watchers.get():
        make = partial(watcher.run_pass, stage, make)
    return make()


def report_iteration(step: int, error: float, tol: float) -> None:
    for watcher in _watchers.get():
        watcher.iterated(step, error, tol)


def progress_of(stage: str, total: int) -> Advance | None:
    """Announce a pass of so many blocks. None if nobody is watching."""
    if not (watchers := _watchers.get()):
        return None
    done = 0

    def advance(blocks: int) -> None:
        nonlocal done
        done += blocks
        for watcher in watchers:
            watcher.advanced(stage, done, total)

    advance(0)
    return advance
