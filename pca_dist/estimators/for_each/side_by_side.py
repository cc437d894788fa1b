"""Run several fits at once, each on a share of the threads and the memory."""

import contextvars
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pca_dist.errors import MemoryLimitError
from pca_dist.linalg.blas import blas_threads
from pca_dist.matrix.progress import reporting_to
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.sizing import Plan

T = TypeVar("T")

# Each fit has a thread in this process, which also does its algebra.
_MOST_FITS = 16


def share_of(resources: Resources, fits: int) -> Resources:
    """What each of so many fits may use. A cluster's scheduler shares out its threads itself."""
    return replace(
        resources,
        threads=resources.threads if resources.workers else max(1, resources.threads // fits),
        memory_bytes=resources.memory_bytes // fits,
        own_memory_bytes=resources.own_memory_bytes // fits,
    )


def how_many_at_once(
    plan_with: Callable[[Resources], Plan], resources: Resources, fits: int
) -> tuple[int, Plan]:
    """The most fits whose shares of the memory cost them no further read, and the plan of each."""
    alone = plan_with(resources)
    count = min(fits, _MOST_FITS, resources.cores)
    while count > 1 and resources.device == "cpu":
        with suppress(MemoryLimitError):
            if (plan := plan_with(share_of(resources, count))).reads <= alone.reads:
                return count, plan
        count //= 2
    return 1, alone


def side_by_side(
    fits: Sequence[Callable[[Resources], T]], resources: Resources, plan: Plan
) -> list[T]:
    """What each fit gives. One that outgrows its share of the memory is made again, alone."""
    if len(fits) == 1:
        return [fits[0](resources)]
    share, is_over = share_of(resources, len(fits)), threading.Event()

    def stop_if_over(*_: object) -> None:
        if is_over.is_set():
            raise RuntimeError("This fit was stopped, since the job has ended.")

    def attempt(fit: Callable[[Resources], T]) -> T | None:
        with suppress(MemoryLimitError), reporting_to(stop_if_over):
            return fit(share)
        return None

    # BLAS's threads and the warning filters belong to the process, so this thread sets them back.
    busy = len(fits) * min(plan.threads, plan.grid.count)
    with (
        blas_threads(resources.threads // busy),
        warnings.catch_warnings(),
        ThreadPoolExecutor(len(fits)) as pool,
    ):
        try:
            # The context holds the job's watchers, checkpoints and spill, and a flow's run.
            futures = [pool.submit(contextvars.copy_context().run, attempt, fit) for fit in fits]
            outcomes = [future.result() for future in futures]
        finally:
            is_over.set()  # so that an error or Ctrl-C does not wait for the other fits
    pairs = zip(fits, outcomes, strict=True)
    return [fit(resources) if outcome is None else outcome for fit, outcome in pairs]
