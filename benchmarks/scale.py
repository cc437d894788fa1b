"""A store larger than memory, one of 100,000 chunks, and what a cluster moves."""

import os
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import dask.array as da
import psutil
import zarr
from distributed import default_client

from benchmarks.contenders import ours_from_command
from benchmarks.stores import CASES, ensure
from benchmarks.timing import forget_peak, heading, parser, peak_gib, row, timed, worst_error
from pca_dist import PCA
from pca_dist.cluster import connected


def repeated(case, folder, scratch, chunks, copy=os.symlink):
    """A store of so many chunks, made by repeating those of `case`."""
    source, path = case.path(folder).resolve(), Path(scratch) / f"{case.name}-{chunks}.zarr"
    shape, own = (chunks * case.chunks[0], case.features), case.samples // case.chunks[0]
    zarr.create_array(path, shape=shape, chunks=case.chunks, dtype=case.dtype)
    for number in range(chunks):
        (path / f"c/{number}").mkdir(parents=True)
        copy(source / f"c/{number % own}/0", path / f"c/{number}/0")
    return str(path)


def uncached_copy(source, target):
    shutil.copyfile(source, target)
    with open(target, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def larger_than_memory(folder):
    case = CASES["tall"]
    exact = ensure(case, folder)
    heading("GiB, read cold", "seconds", "s / GiB", "peak GiB", "error")
    for chunks in (96, 960):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = repeated(case, folder, scratch, chunks, uncached_copy)
            work = ours_from_command(case, path, ("--memory-limit", "2GiB", "--no-scores"))
            seconds, variances = timed(work)
        copies = chunks * case.chunks[0] / case.samples
        expected = exact * (case.samples - 1) * copies / (copies * case.samples - 1)
        error = worst_error(variances, expected) if copies.is_integer() else ""
        row(chunks // 32, seconds, seconds / (chunks / 32), peak_gib(), error)


class Built(Exception):
    pass


def first_graph(case, source):
    """The graph of a fit's first pass, which is not run."""
    with mock.patch("pca_dist.matrix.runner.run", side_effect=Built) as run:
        try:
            PCA(case.k).fit(source)
        except Built:
            return run.call_args.args[2]


def many_chunks(folder, scratch):
    heading("100,000 chunks of", "opening, planning and graph, s", "tasks", "graph MB")
    case = CASES["embed"]
    path = repeated(case, folder, scratch, 100_000)
    for name, source in (("a store", path), ("a Dask array", da.from_zarr(path))):
        seconds, graph = timed(lambda source=source: first_graph(case, source))
        row(name, seconds, len(graph), len(pickle.dumps(graph)) / 1e6)


def loopback_bytes():
    """Dask's own counters go by its guess of a result's size."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def traffic(folder, scratch):
    case = CASES["embed"]
    ensure(case, folder)
    heading("GiB on 2 workers", "seconds", "tasks", "MB sent, in all", "peak GiB here")
    for chunks in (64, 256, 1024):
        with connected("local", workers=2, threads=1):
            path, client = repeated(case, folder, scratch, chunks), default_client()
            forget_peak()
            before = loopback_bytes()
            seconds, _ = timed(lambda path=path: PCA(case.k).fit(path))
            sent, tasks = loopback_bytes() - before, client.cluster.scheduler.n_tasks
        row(chunks // 32, seconds, tasks, round(sent / 1e6), peak_gib())


def main():
    folder = parser(__doc__).parse_args().folder
    larger_than_memory(folder)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for part in (traffic, many_chunks):
            print()
            part(folder, scratch)


if __name__ == "__main__":
    main()
