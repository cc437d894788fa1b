"""Refuse a model that would take a job past its memory limit, before the model is loaded."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

import psutil
from dask.utils import format_bytes

from pca_dist.context import setting
from pca_dist.errors import MemoryLimitError

_limit: ContextVar[int | None] = ContextVar("process_limit", default=None)


def limiting_models(limit_bytes: int | None) -> AbstractContextManager[None]:
    """Within this, a model is loaded only if the whole process then stays within the limit."""
    return setting(_limit, limit_bytes)


def admit_model(location: str, nbytes: int) -> None:
    if (limit := _limit.get()) is None:
        return
    if (needed := psutil.Process().memory_info().rss + nbytes) > limit:
        raise MemoryLimitError(
            f"The model {location} takes {format_bytes(nbytes)} of memory, and the limit is "
            f"{format_bytes(limit)}. Raise memory_limit beyond {format_bytes(needed)}."
        )
