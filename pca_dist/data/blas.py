"""Dask's threads times BLAS's threads would oversubscribe the cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

# The thread count belongs to the process, and only the thread that changed it may change it back.
_changing = threading.Lock()


@contextmanager
def sharing_cores(tasks: int, cores: int = CPU_COUNT) -> Iterator[None]:
    """Within this, BLAS leaves room for so many tasks at once. It never gets more threads."""
    if not _changing.acquire(blocking=False):
        yield
        return
    try:
        blas = _libraries()
        current = min((library.num_threads for library in blas.lib_controllers), default=1)
        with blas.limit(limits=max(1, min(cores // tasks, current))):
            yield
    finally:
        _changing.release()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
