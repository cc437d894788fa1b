"""How everything is timed and printed."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil

_REPEATS = 3
_WARM_BYTES = 5 * 2**30


@dataclass(frozen=True)
class Timing:
    seconds: float
    cores: float  # how many were busy, on average
    peak_gib: float
    outcome: Any


def timed(work):
    start = time.perf_counter()
    outcome = work()
    return time.perf_counter() - start, outcome


def best(work, warm_bytes=_WARM_BYTES, patience_seconds=8):
    """The quickest of three runs, or of fewer if they are long."""
    # A virtual machine's host takes free memory back, and is slow to return it.
    np.empty(min(warm_bytes, psutil.virtual_memory().available // 2), np.uint8)[::4096] = 0
    runs = []
    while len(runs) < _REPEATS and sum(run.seconds for run in runs) < patience_seconds:
        forget_peak()
        start = time.process_time()
        seconds, outcome = timed(work)
        runs.append(Timing(seconds, (time.process_time() - start) / seconds, peak_gib(), outcome))
    return min(runs, key=lambda run: run.seconds)


def in_new_process(work, *arguments):
    """So that the peak is the work's own, and it gains nothing from the work before it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def forget_peak():
    Path("/proc/self/clear_refs").write_text("5")


def peak_gib():
    """From /proc, since getrusage reports the parent's peak if that was higher."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def worst_error(variances, exact):
    return f"{np.abs(np.asarray(variances) / exact - 1).max():.0e}"


def heading(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--folder", type=Path, default="bench-data", help="needs up to 55 GiB")
    return arguments
