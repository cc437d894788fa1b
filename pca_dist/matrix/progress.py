"""Tell whoever is watching how far a pass has come."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeAlias

from pca_dist.context import setting

# Called with the name of the pass, the blocks done and the blocks in all.
Listener: TypeAlias = Callable[[str, int, int], None]
# Called with the number of further blocks that are done.
Advance: TypeAlias = Callable[[int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def reporting_to(listener: Listener) -> AbstractContextManager[None]:
    return setting(_listener, listener)


def progress_of(stage: str, total: int) -> Advance | None:
    """Announce a pass of so many blocks. None if nobody is watching."""
    if (listener := _listener.get()) is None:
        return None
    done = 0

    def advance(blocks: int) -> None:
        nonlocal done
        done += blocks
        listener(stage, done, total)

    advance(0)
    return advance
