"""Tell whoever is watching how far a pass has come."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

# Called with the name of the pass, the blocks done and the blocks in all.
Listener: TypeAlias = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def reporting_to(listener: Listener) -> AbstractContextManager[None]:
    return setting(_listener, listener)


def current_listener() -> Listener | None:
    return _listener.get()
