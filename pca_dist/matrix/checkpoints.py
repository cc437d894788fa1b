"""Let long work go on after a kill, by saving what its passes have found.

A fit is determined by what its passes return. So a second run simply starts again, and takes each
pass, or each finished part of one, from disk. A checkpoint is found only by the `fingerprint` of
its data and kernels, so one of other data or parameters cannot be used. Solvers know nothing of it.
"""

import math
import os
import pickle
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from pca_dist.context import setting
from pca_dist.errors import DataError, ParameterError
from pca_dist.matrix.fingerprint import code_stamps, fingerprint, is_identifiable
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.sizing import Plan
from pca_dist.matrix.tree import fold
from pca_dist.sources.scratch import Scratch, private_folder, private_path

T = TypeVar("T")

# Work that is expected to take less than this saves nothing.
LONG_SECONDS = 10.0
# A kill loses about this share of the time so far, within these bounds in seconds.
_LOST_SHARE, _LOST_SECONDS = 0.05, (1.0, 600.0)
# Saving is skipped while it has taken more than this share of the time.
_COST_SHARE = 0.02
# A guess for local files, until some blocks have been timed.
_BYTES_PER_SECOND = 400e6
_STALE_SECONDS = 7 * 86400
# The memory that a process holds at its start differs by less than this from run to run.
_MEMORY_NOISE_BYTES = 16 * 2**20
_BUDGET = "memory"

_current: ContextVar["_Checkpoints | None"] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpointing(scratch: Scratch, job: Callable[[], object]) -> Iterator[None]:
    """Within this, long passes are saved. `job` gives what a repeat of this work has in common
    with it. Within another such block, that one holds."""
    if scratch is False or _current.get() is not None:
        yield
        return
    checkpoints = _Checkpoints(scratch, job)
    try:
        with setting(_current, checkpoints):
            yield
    except (DataError, ParameterError):  # these would only recur
        checkpoints.remove()
        raise
    checkpoints.remove()


def with_earlier_memory(matrix: Matrix) -> Matrix:
    """With the memory of the run that was killed, if there is as much, so as to cut it alike."""
    checkpoints = _current.get()
    if checkpoints is None or not is_identifiable(matrix):
        return matrix
    return replace(matrix, resources=checkpoints.earlier(matrix.resources))


def as_earlier(name: str, value: T, matrix: Matrix) -> T:
    """What the run that was killed had for a measured value, so as to take the same route."""
    checkpoints = _current.get()
    if checkpoints is None or not is_identifiable(matrix):
        return value
    return checkpoints.settled(name, value)


def resumed(
    matrix: Matrix,
    plan: Plan,
    work: Callable[[], object],
    compute: Callable[[range], T],
    merge: Callable[[T, T], T],
    skip: Callable[[int], None] | None,
) -> T:
    """A pass over the plan's blocks, of which `compute` is left the subtrees that were not saved.

    `work` gives all that the outcome depends on. `skip` is told of the blocks that are not read.
    """
    everything, checkpoints = range(plan.grid.count), _current.get()
    if checkpoints is None or not is_identifiable(matrix):
        return compute(everything)
    stamps = [field.stamps for field in matrix.fields]
    key = cache(lambda: fingerprint(code_stamps(), stamps, work()))
    saved = checkpoints.saved_parts(key)
    # A shorter part would leave too many threads idle at its end.
    shortest = 2 * plan.threads * max(1, matrix.resources.workers)
    guess = math.inf if matrix.is_remote else matrix.nbytes / _BYTES_PER_SECOND / len(everything)
    passes = max(1.0, plan.reads)

    def is_long() -> bool:
        expected = (checkpoints.block_seconds or guess) * len(everything) * passes
        return bool(saved) or max(checkpoints.elapsed, expected) > LONG_SECONDS

    # The outcomes are in lists, since `fold` goes on halving where it gets None.
    def leaf(part: range) -> list[T] | None:
        if part in saved and (outcome := checkpoints.load(_name(key(), part))):
            if skip:
                skip(len(part))
            return outcome
        if any(other != part and other.start in part and other[-1] in part for other in saved):
            return None
        seconds = (checkpoints.block_seconds or guess) * len(part)
        if len(part) > shortest and is_long() and seconds > checkpoints.interval:
            return None
        start, outcome = time.monotonic(), [compute(part)]
        checkpoints.block_seconds = (time.monotonic() - start) / len(part)
        if is_long() and checkpoints.save(_name(key(), part), outcome):
            saved.add(part)
        return outcome

    outcome = fold(everything, leaf, lambda left, right: [merge(*left, *right)])
    if saved - {everything} and checkpoints.save(_name(key(), everything), outcome):
        checkpoints.forget([_name(key(), part) for part in saved - {everything}])
    return outcome[0]


def _name(key: str, part: range) -> str:
    return f"{key}-{part.start}-{part.stop}"


class _Checkpoints:
    """The folder of one job's checkpoints. A fault of the disk means only that one is missing."""

    def __init__(self, scratch: str | None, job: Callable[[], object]) -> None:
        self._scratch, self._start, self._saving_seconds = scratch, time.monotonic(), 0.0
        self._root = private_path(scratch) / "checkpoints"
        self._folder = cache(lambda: self._root / fingerprint(job()))
        self._resumes = self._root.is_dir() and self._folder().is_dir()
        self._unsaved: dict[str, list[Any]] = {}  # what goes with the next checkpoint
        self._lock = threading.Lock()  # fits that run side by side save from their own threads
        self.block_seconds = 0.0  # of the last part that was computed
        if self._resumes:
            private_folder(scratch)  # a checkpoint is unpickled, so it must be the user's own

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def interval(self) -> float:
        least, most = _LOST_SECONDS
        return min(max(_LOST_SHARE * self.elapsed, least), most)

    def earlier(self, resources: Resources) -> Resources:
        now = [resources.memory_bytes, resources.own_memory_bytes]
        before = (self._resumes and self.load(_BUDGET)) or now
        fits = all(old <= new + _MEMORY_NOISE_BYTES for old, new in zip(before, now, strict=True))
        budget = self._unsaved[_BUDGET] = before if fits else now
        return replace(resources, memory_bytes=budget[0], own_memory_bytes=budget[1])

    def settled(self, name: str, value: T) -> T:
        """The value that was saved under this name, or else this one, which then will be."""
        saved: list[T] | None = self.load(name) if self._resumes else None
        if saved is None:
            saved = self._unsaved[name] = [value]
        return saved[0]

    def saved_parts(self, key: Callable[[], str]) -> set[range]:
        paths = self._folder().glob(f"{key()}-*") if self._resumes else ()
        return {range(*map(int, path.name.split("-")[1:])) for path in paths}

    def load(self, name: str) -> list[Any] | None:
        with suppress(OSError), open(self._folder() / name, "rb") as file:
            values: list[Any] = pickle.load(file)
            return values
        return None

    def save(self, name: str, values: list[Any]) -> bool:
        """Write a checkpoint whole or not at all, and say whether it was written."""
        start = time.monotonic()
        if self._saving_seconds > _COST_SHARE * max(self.elapsed, LONG_SECONDS):
            return False
        try:
            with self._lock:
                for setting_name in list(self._unsaved):
                    self._write(setting_name, self._unsaved[setting_name])
                    del self._unsaved[setting_name]
            self._write(name, values)
        except (OSError, ParameterError):  # a folder that is open to others is not used
            return False
        finally:
            self._saving_seconds += time.monotonic() - start
        self._resumes = True  # a pass that is tried again finds its own parts
        return True

    def _write(self, name: str, values: list[Any]) -> None:
        private_folder(self._scratch)
        self._folder().mkdir(parents=True, exist_ok=True)
        draft = self._folder() / uuid.uuid4().hex
        try:
            with open(draft, "wb") as file:
                pickle.dump(values, file, protocol=5)
                file.flush()
                os.fsync(file.fileno())  # so that it outlives the machine's crash
            draft.replace(self._folder() / name)
        finally:
            draft.unlink(missing_ok=True)

    def forget(self, names: list[str]) -> None:
        for name in names:
            (self._folder() / name).unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete this job's checkpoints, and those of jobs that nobody has taken up again."""
        if not self._root.is_dir():
            return
        with suppress(OSError, ParameterError):
            private_folder(self._scratch)
            for folder in self._root.iterdir():
                is_stale = time.time() - folder.stat().st_mtime > _STALE_SECONDS
                if is_stale or folder == self._folder():
                    shutil.rmtree(folder, ignore_errors=True)
            self._root.rmdir()
            self._root.parent.rmdir()
