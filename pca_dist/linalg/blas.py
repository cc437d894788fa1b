"""Keep BLAS's threads from competing with ours for the cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The thread count belongs to the process, and only the thread that changed it may change it back.
_changing = threading.Lock()


@contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """Within this, BLAS uses at most so many threads, one at least, and never more than before."""
    if not _changing.acquire(blocking=False):
        yield
        return
    try:
        blas = _libraries()
        current = min((library.num_threads for library in blas.lib_controllers), default=1)
        with blas.limit(limits=max(1, min(most, current))):
            yield
    finally:
        _changing.release()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
