"""Start or join the Dask cluster that a job asks for, and leave no trace afterwards."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import dask
from dask.system import CPU_COUNT

from pca_dist.context import setting
from pca_dist.errors import ClusterError
from pca_dist.matrix.resources import on_threads, wait_for_workers
from pca_dist.matrix.runner import scheduler_errors

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_LOOPBACK = "127.0.0.1:0"
_CONNECT_SECONDS = 10
_CONNECTION_LOGS = ("distributed.client", "distributed.batched")

# The arguments of the `connected` block that this is within, and its client.
_current: ContextVar["tuple[object, Client] | None"] = ContextVar("cluster", default=None)


@contextmanager
def connected(
    cluster: str, workers: int | None = None, threads: int | None = None, memory: int | None = None
) -> Iterator["Client | None"]:
    """Run on "threads", "local" (sized by the other arguments) or a scheduler's address. Within
    another such block of the same arguments, its cluster serves."""
    asked, client = (cluster, workers, threads, memory), None
    with ExitStack() as stack:
        if cluster == "threads":
            stack.enter_context(on_threads())
        elif (current := _current.get()) and current[0] == asked:
            client = current[1]
        else:
            from distributed import Client  # slow to import

            stack.enter_context(_without_connection_logs())
            stack.enter_context(scheduler_errors())
            local = cluster == "local"
            target = (
                stack.enter_context(_local_cluster(workers, threads, memory)) if local else cluster
            )
            try:
                client = stack.enter_context(Client(target, timeout=_CONNECT_SECONDS))
            except (OSError, TypeError, ValueError) as error:
                raise ClusterError(
                    f"Could not reach a Dask scheduler at {cluster}: {error}. Check the address "
                    "and that `dask scheduler` is running, or use the cluster 'local' or 'threads'."
                ) from error
            wait_for_workers(client)
            stack.enter_context(setting(_current, (asked, client)))
        yield client


@contextmanager
def _without_connection_logs() -> Iterator[None]:
    """Hide the tracebacks that a client logs as it tries to reconnect to a lost scheduler. The
    job's own error says the same in one line."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not record.exc_info and "reconnect" not in record.getMessage()

    with ExitStack() as stack:
        for log in map(logging.getLogger, _CONNECTION_LOGS):
            log.addFilter(is_shown)
            stack.callback(log.removeFilter, is_shown)
        yield


@contextmanager
def _local_cluster(
    workers: int | None, threads: int | None, memory: int | None
) -> Iterator["LocalCluster"]:
    from distributed import LocalCluster

    # The kernels release the GIL, so few processes with many threads move the least data.
    workers = workers or max(1, CPU_COUNT // (threads or 8))
    environment = dict(os.environ)
    settings = {
        # Dask's own malloc setting makes every large temporary a fresh, slow allocation.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        "distributed.worker.profile.enabled": False,  # it would sample every 10 ms
    }
    try:
        with (
            dask.config.set(settings),
            LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, CPU_COUNT // workers),
                memory_limit=memory or "auto",
                host="127.0.0.1",
                dashboard_address=_LOOPBACK,
                worker_dashboard_address=_LOOPBACK,
                silence_logs=logging.CRITICAL,
            ) as cluster,
        ):
            yield cluster
    finally:
        # Starting a worker sets its thread counts in this process's environment.
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)
