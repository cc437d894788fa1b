"""How quickly this machine multiplies and a source is read, for the planner.

Both are measured once in a process, and only for large work. They are rounded coarsely, so that
noise does not change a fit's route.
"""

import math
import threading
import time
import timeit
from dataclasses import dataclass
from functools import cache

import numpy as np

from pca_dist.linalg.blas import blas_threads
from pca_dist.matrix.checkpoints import as_earlier
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.spilling import fits_in_scratch

# Of the core for which solvers state their times, by the size of a float.
FLOPS = {4: 1.4e11, 8: 6e10}
# Smaller work is over before a better route could pay for the measurements.
LARGE_BYTES = 2**28
# For each core, until reads have been timed. A disk is taken to be slow, which leans plans towards
# few passes.
_DISK_BYTES_PER_SECOND = 6e8
_NETWORK_BYTES_PER_SECOND = _DISK_BYTES_PER_SECOND / 9
_STEP = 3.0  # a rate is its usual value times a power of this
_PROBE_SIZE, _PROBE_REPEATS = 384, 8

# The bytes and the seconds of the first reads of each large source, by its `timed_name`.
_reads: dict[str, tuple[float, float]] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Rates:
    """What one core does."""

    speed: float  # of arithmetic, as a multiple of FLOPS
    first_read: float  # bytes of the source in a second
    later_reads: float  # the same for further passes, which may come from scratch

    def reading_seconds(self, size: float, reads: float) -> float:
        """The time to read so many bytes so many times."""
        return size * (min(1, reads) / self.first_read + max(0, reads - 1) / self.later_reads)


def rates_for(matrix: Matrix) -> Rates:
    """The rates as they are known by now, or as they were to a run that was killed. This reads
    no values."""
    read = _NETWORK_BYTES_PER_SECOND if matrix.is_remote else _DISK_BYTES_PER_SECOND
    is_large = matrix.nbytes >= LARGE_BYTES
    if measured := read_rate(matrix):
        read = _rounded(measured, _DISK_BYTES_PER_SECOND)
    from_scratch = read < _DISK_BYTES_PER_SECOND and fits_in_scratch(matrix)
    speed = _rounded(_flops(), FLOPS[8]) / FLOPS[8] if is_large else 1.0
    rates = Rates(speed, read, _DISK_BYTES_PER_SECOND if from_scratch else read)
    return as_earlier("rates", rates, matrix) if is_large else rates


def read_rate(matrix: Matrix) -> float | None:
    """The bytes that a core has read of this source in a second, once enough reads are timed."""
    size, seconds = _reads.get(timed_name(matrix), (0, 0))
    if size < LARGE_BYTES / 4:
        return None
    resources = matrix.resources
    return size / seconds * resources.readers(matrix.is_remote) / resources.threads


def timed_name(matrix: Matrix) -> str:
    """What the reads of a matrix are counted under. Empty if they are not worth timing."""
    source = matrix.source
    if source.location is None or source.staged or not source.lazy or matrix.nbytes < LARGE_BYTES:
        return ""
    # Time means, or other variables, are read from the same place at another rate.
    return f"{type(source).__name__} {source.location} {[field.name for field in source.fields]}"


def note_read(name: str, size: float, start: float) -> None:
    """Count a read of so many bytes that began at this `perf_counter`. Only the first reads of a
    source count: later ones may come from scratch, and its rate should stay as it is."""
    seconds = time.perf_counter() - start
    with _lock:
        before = _reads.get(name, (0, 0))
        if before[0] < LARGE_BYTES / 4:
            _reads[name] = before[0] + size, before[1] + seconds


@cache
def _flops() -> float:
    """Time a product of a few milliseconds. The best of several is hardly slowed by other work."""
    square = np.ones((_PROBE_SIZE, _PROBE_SIZE))
    with blas_threads(1):
        seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=_PROBE_REPEATS))
    return 2 * _PROBE_SIZE**3 / seconds


def _rounded(rate: float, usual: float) -> float:
    return usual * _STEP ** round(math.log(rate / usual, _STEP))
