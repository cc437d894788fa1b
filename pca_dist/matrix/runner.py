"""Run a Dask graph on threads or on a Client, with progress."""

import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import dask.local
from dask.task_spec import Task, TaskRef

from pca_dist.errors import ClusterError, MemoryLimitError
from pca_dist.linalg.blas import blas_threads
from pca_dist.matrix.progress import Advance
from pca_dist.matrix.resources import Resources, return_freed_memory, wait_for_workers

# It is slow to import, so only the functions that deal with a cluster do.
if TYPE_CHECKING:
    import distributed

_POLL_SECONDS = 0.5

Graph = dict[Any, Any]
# The tasks that count as progress, each with the number of blocks that it stands for.
Watched = dict[Any, int]


def run(
    resources: Resources,
    threads: int,
    graph: Graph,
    keys: list[Any],
    watched: Watched,
    advance: Advance | None,
) -> list[Any]:
    """Compute `keys`, calling `advance` for each of the `watched` keys.

    On a cluster the results stay there, as futures; `fetch` brings one here.
    """
    if resources.client is not None:
        with scheduler_errors():
            return _on_cluster(resources.client, graph, keys, watched if advance else {}, advance)
    if resources.held_bytes:
        return_freed_memory()

    def finished(key: Any, *_: object) -> None:
        if advance and key in watched:
            advance(watched[key])

    busy = min(threads, len(watched) or threads)
    hooks = [(None, None, None, finished, None)]
    # A pool of our own, because leaving it waits for tasks in flight when another has failed.
    with blas_threads(resources.threads // busy), ThreadPoolExecutor(threads) as pool:
        results = dask.local.get_async(pool.submit, threads, graph, keys, callbacks=hooks)
    return list(results)


def fetch(result: Any) -> Any:
    """A result of `run` in this process's memory."""
    if not is_future(result):
        return result
    with scheduler_errors():
        return result.result()


def is_future(result: object) -> bool:
    """Whether a result of `run` is still on a cluster."""
    return "distributed" in sys.modules and isinstance(result, sys.modules["distributed"].Future)


def _on_cluster(
    client: "distributed.Client",
    graph: Graph,
    keys: list[Any],
    watched: Watched,
    advance: Advance | None,
) -> list[Any]:
    import distributed

    # Holding a future of each block would keep it in memory. These hold nothing.
    ticks = [(f"done-{key[0]}", *key[1:]) for key in watched]
    graph = graph | {t: Task(t, _nothing, TaskRef(k)) for t, k in zip(ticks, watched, strict=True)}
    with warnings.catch_warnings():
        # Shared arrays travel in the graph on purpose: scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        results, futures = client.get(graph, [keys, ticks], sync=False)
    waiting, pending = list(results), dict(zip(futures, watched.values(), strict=True))
    while waiting:
        try:
            distributed.wait(waiting, timeout=_POLL_SECONDS)
        except TimeoutError:
            wait_for_workers(client)
        for future in waiting:
            if future.status == "error":
                if isinstance(error := future.exception(), distributed.KilledWorker):
                    raise MemoryLimitError(
                        "One block killed several Dask workers in a row, most likely for lack of "
                        "memory. Lower memory_limit, or give the workers more."
                    ) from error
                raise error
        waiting = [future for future in waiting if future.status != "finished"]
        if advance and (done := [tick for tick in pending if not waiting or tick.done()]):
            advance(sum(map(pending.pop, done)))
    return list(results)


@contextmanager
def scheduler_errors() -> Iterator[None]:
    """Give one message to the many ways in which Dask reports a scheduler that has gone."""
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    try:
        yield
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise ClusterError(
            "The Dask scheduler has dropped the job, or the connection to it was lost. Check that "
            "`dask scheduler` is running, and run the job again."
        ) from error


def _nothing(_: object) -> None:
    return None
