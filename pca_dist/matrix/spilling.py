"""Read a slow source once: what a pass decodes is kept on local disk for the passes after it."""

import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from pca_dist.context import setting
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.overflow import Overflow
from pca_dist.matrix.runner import scheduler_errors
from pca_dist.matrix.sizing import Plan
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.scratch import Scratch
from pca_dist.sources.scratch_file import room_bytes
from pca_dist.sources.source import Field
from pca_dist.sources.spill import Spill

if TYPE_CHECKING:
    from distributed import Client, Future

# A smaller local source is read again in less time than the bookkeeping takes.
LEAST_BYTES = 2**25

# This process's spills. On a worker each is held by a future of the job's client, so that it goes
# when the job ends or its client is killed.
_spills: weakref.WeakValueDictionary[str, Spill] = weakref.WeakValueDictionary()


@dataclass
class _Job:
    scratch: str | None
    reads_again: bool
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    holders: "list[Spill | Future[Spill]]" = field(default_factory=list)
    readers: list["weakref.ref[Reader]"] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def number_of(self, reader: Reader) -> int:
        """The same for as long as the reader lives. A selection's is too large to hold."""
        with self.lock:
            for number, known in enumerate(self.readers):
                if known() is reader:
                    return number
            self.readers.append(weakref.ref(reader))
            return len(self.readers) - 1


_current: ContextVar[_Job | None] = ContextVar("spilling", default=None)


@contextmanager
def spilling(scratch: Scratch, reads_again: bool) -> Iterator[None]:
    """Within this, passes share their reads. `reads_again` says that even work of one pass is
    followed by more, such as the scores. Within another such block, that one holds."""
    if scratch is False or _current.get() is not None:
        yield
        return
    job = _Job(scratch, reads_again)
    try:
        with setting(_current, job):
            yield
    finally:
        _spills.pop(job.name, None)
        job.holders.clear()


def spilled(matrix: Matrix, plan: Plan) -> Matrix:
    """The matrix read through the job's spill."""
    job, source = _current.get(), matrix.source
    if job is None or not _is_worth_it(matrix):
        return matrix
    # An overflow serves the later passes, but not a second attempt, which must not fetch again.
    keep = job.reads_again or (plan.passes > 1 and (matrix.is_remote or not plan.overflows))
    if keep and not job.holders:
        job.holders = _holders(job, matrix.resources.client)

    def through_spill(variable: Field) -> Field:
        if variable.is_dask or isinstance(variable.values, _SpilledReader):
            return variable
        reader = _SpilledReader(variable.values, job.name, job.number_of(variable.values), keep)
        return replace(variable, values=reader)

    return replace(matrix, source=replace(source, fields=tuple(map(through_spill, source.fields))))


def fits_in_scratch(matrix: Matrix) -> bool:
    """Whether passes after the first can come from the job's spill. A worker's disk is taken to
    have as much room as this process's."""
    if (job := _current.get()) is None or matrix.has_dask or not _is_worth_it(matrix):
        return False
    return matrix.nbytes <= room_bytes(job.scratch) * max(1, matrix.resources.workers)


def room_for_overflow(matrix: Matrix) -> int:
    """The bytes of scratch that a fit's blocks may take, once the spill has what it needs. There
    are none on a cluster, where the next pass may give a block to another worker."""
    job = _current.get()
    if job is None or matrix.resources.client or not fits_in_scratch(matrix):
        return 0
    return room_bytes(job.scratch) - (job.reads_again or matrix.is_remote) * matrix.nbytes


def overflow_for(plan: Plan) -> Overflow | None:
    """An empty place in the job's scratch, if the plan counts on one."""
    job = _current.get()
    return Overflow(job.scratch) if job and plan.overflows else None


def _is_worth_it(matrix: Matrix) -> bool:
    source, is_slow = matrix.source, matrix.is_remote or matrix.nbytes >= LEAST_BYTES
    return source.lazy and is_slow and not (source.staged or source.local)


def _holders(job: _Job, client: "Client | None") -> "list[Spill | Future[Spill]]":
    if client is None:
        return [_new_spill(job.name, job.scratch)]
    options = {"pure": False, "priority": 1, "allow_other_workers": True}
    start = partial(client.submit, _new_spill, job.name, job.scratch, **options)
    with scheduler_errors():
        return [start(workers=worker) for worker in client.nthreads()]


def _new_spill(name: str, scratch: str | None) -> Spill:
    return _spills.setdefault(name, Spill(scratch))


@dataclass(frozen=True)
class _SpilledReader:
    reader: Reader
    # These change no value, so they are no part of a checkpoint's fingerprint.
    job: str = field(compare=False)
    variable: int = field(compare=False)
    keep: bool = field(compare=False)

    def __getitem__(self, region: Region) -> Array:
        if (spill := _spills.get(self.job)) is None:
            return self.reader[region]
        return spill.read(self.reader, self.variable, region, self.keep)
