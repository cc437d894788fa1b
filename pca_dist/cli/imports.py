"""Import large libraries more quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, which would search the objects of each import again and
    again, and find next to nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
