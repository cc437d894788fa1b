"""The threads and the memory that a job may use."""

import ctypes
import sys
import time
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from pca_dist.context import setting
from pca_dist.errors import ClusterError, MemoryLimitError
from pca_dist.matrix import gpu

if TYPE_CHECKING:
    from distributed import Client

_DEFAULT_SHARE = 0.5
_GPU_SHARE = 0.8
_REMOTE_READERS = 3
# Dask starts to spill a worker's data to disk at 60% of its limit.
_WORKER_SHARE = 0.6
_LEAST_SHARE = 0.15
# Libraries loaded on first use, BLAS buffers and the allocator's slack.
_PROCESS_RESERVE_BYTES = 64 * 2**20
_M_ARENA_MAX = -8
# The hard and soft limits of a container, in both versions of Linux's control groups.
_CGROUP_LIMITS = (
    *("memory/memory.limit_in_bytes", "memory/memory.soft_limit_in_bytes"),
    *("memory.max", "memory.high", "memory.low"),
)


@dataclass(frozen=True)
class _ProcessLimit:
    limit_bytes: int | None
    baselines: dict[str, int]  # what each kind of process held when the job began


# None if limits count only what a fit adds.
_process_limit: ContextVar[_ProcessLimit | None] = ContextVar("process_limit", default=None)
_threads_only: ContextVar[bool] = ContextVar("threads_only", default=False)


def limiting_whole_processes(limit_bytes: int | None = None) -> AbstractContextManager[None]:
    """Within this, a memory limit counts all that a process holds, not only what a fit adds. A
    model is loaded only if this process then stays within `limit_bytes`."""
    if limit_bytes is not None:
        # Each thread's own arena would hold on to as much as 64 MiB, which no trim gives back.
        _call_glibc("mallopt", _M_ARENA_MAX, 1)
    return setting(_process_limit, _ProcessLimit(limit_bytes, {}))


def admit_model(location: str, nbytes: int) -> None:
    """Refuse a model that would take a job past its memory limit, before it is loaded."""
    if (job := _process_limit.get()) is None or job.limit_bytes is None:
        return
    if (needed := psutil.Process().memory_info().rss + nbytes) > job.limit_bytes:
        raise MemoryLimitError(
            f"The model {location} takes {format_bytes(nbytes)} of memory, and the limit is "
            f"{format_bytes(job.limit_bytes)}. Raise memory_limit beyond {format_bytes(needed)}."
        )


def on_threads() -> AbstractContextManager[None]:
    """Within this, work stays in this process even if there is a Client."""
    return setting(_threads_only, True)


@dataclass(frozen=True)
class Resources:
    threads: int  # in each process that reads blocks
    memory_bytes: int  # what each of those may add
    own_memory_bytes: int  # what this process may add
    workers: int = 0  # 0 if blocks are read here
    client: "Client | None" = None
    held_bytes: int = 0  # the part of the user's limit that was taken before the job began
    device: str = "cpu"

    @property
    def limit_bytes(self) -> int:
        """The tighter limit, as the user gave it."""
        return min(self.memory_bytes, self.own_memory_bytes) + self.held_bytes

    @property
    def cores(self) -> int:
        """How many work on the blocks, in all processes."""
        return self.threads * max(1, self.workers)

    def readers(self, remote: bool) -> int:
        """How many threads to read with. While some wait for a network, others have the cores."""
        return self.threads * (_REMOTE_READERS if remote and not self.workers else 1)

    def on_device(self, device: str) -> "Resources":
        """For work there. A plan keeps within the smaller of the GPU's memory and the host's."""
        if device == "cpu" or self.client is not None:
            return replace(self, device=device)
        room = int(_GPU_SHARE * gpu.free_bytes())
        blocks, here = min(self.memory_bytes, room), min(self.own_memory_bytes, room)
        return replace(self, device=device, memory_bytes=blocks, own_memory_bytes=here)

    def less(self, size: int) -> "Resources":
        """With so many bytes set aside in this process."""
        return replace(
            self,
            memory_bytes=self.memory_bytes - (0 if self.workers else size),
            own_memory_bytes=self.own_memory_bytes - size,
            held_bytes=self.held_bytes + size,
        )

    def in_this_process(self) -> "Resources":
        """For work on values that are in this process's memory, whatever cluster there is."""
        if self.client is None:
            return self
        memory = self.own_memory_bytes
        return replace(self, threads=_local_threads(), memory_bytes=memory, workers=0, client=None)

    @classmethod
    def detect(cls, memory_limit: int | None, local: bool) -> "Resources":
        """The current Client, unless the work is to stay `local`; otherwise this machine."""
        job = None if memory_limit is None else _process_limit.get()

        def taken(process: str, in_use: int) -> int:
            # Measured once, because what the allocator keeps after one stage serves the next.
            if job is None:
                return 0
            return job.baselines.setdefault(process, in_use + _PROCESS_RESERVE_BYTES)

        in_use = psutil.Process().memory_info().rss
        held = taken("caller", in_use)
        if memory_limit is None:
            free = machine_bytes() - in_use
            here = int(_DEFAULT_SHARE * min(free, psutil.virtual_memory().available))
        else:
            here = memory_limit - held
        client = None if local or _threads_only.get() else _current_client()
        if client is None:
            return cls(_local_threads(), here, here, held_bytes=held)
        workers = wait_for_workers(client)
        budgets = [
            max(_WORKER_SHARE * limit - worker["metrics"].get("memory", 0), _LEAST_SHARE * limit)
            for worker in workers
            if (limit := worker["memory_limit"])
        ]
        if memory_limit is not None:
            held = taken("workers", max(worker["metrics"].get("memory", 0) for worker in workers))
            budgets.append(memory_limit - held)
        threads = max(worker["nthreads"] for worker in workers)
        memory = int(min(budgets, default=here / len(workers)))
        return cls(threads, memory, here, len(workers), client, held)


@cache
def machine_bytes() -> int:
    """The memory of the machine, or the part that a container or a batch system allows. The
    `distributed` package knows it too, but work on threads should not wait for that import."""
    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return int(min(limit for limit in limits if limit > 0))


def return_freed_memory() -> None:
    """Release the blocks that glibc keeps for later: they count towards the peak."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Do nothing where there is another C library."""
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def _local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _current_client() -> "Client | None":
    if "distributed" not in sys.modules:  # then nobody has made one
        return None
    try:
        client: Client = sys.modules["distributed"].default_client()
    except ValueError:
        return None
    return None if client.asynchronous else client


def wait_for_workers(client: "Client") -> list[dict[str, Any]]:
    """The cluster's workers. Dask itself would wait for ever when there are none."""
    timeout = dask.utils.parse_timedelta(dask.config.get("pca_dist.worker_timeout", "30s"))
    deadline, demand = time.monotonic() + timeout, None
    while client.status != "running" or not (workers := client.scheduler_info(-1).get("workers")):
        if client.status == "closed" or time.monotonic() > deadline:
            running = client.status == "running"
            problem = f"has had no workers for {timeout:g} s" if running else "is out of reach"
            raise ClusterError(
                f"The Dask scheduler {client.scheduler.address if client.scheduler else ''} "
                f"{problem}. Start workers with `dask worker ADDRESS`, or allow more time with "
                "DASK_PCA_DIST__WORKER_TIMEOUT=10min."
            )
        if client.status == "running":
            # An adaptive cluster starts workers only when it has something to do.
            demand = demand or client.submit(int, pure=False)
        time.sleep(0.1)
    return list(workers.values())
