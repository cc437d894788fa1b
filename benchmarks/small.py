"""Arrays in memory beside scikit-learn, and latencies."""

import itertools
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import sklearn.decomposition
import zarr

from benchmarks.stores import Case, signal_blocks
from benchmarks.timing import heading, parser, row, worst_error
from pca_dist import PCA

SHAPES = [(150, 4, 2), (2000, 100, 10), (400, 4096, 10), (20_000, 500, 20), (100_000, 1000, 50)]
LIBRARIES = "dask.array, distributed, pydantic, scipy.linalg, sklearn.base, typer, xarray, zarr"


def milliseconds(work, repeat=5):
    return 1e3 * min(timeit.repeat(work, number=1, repeat=repeat))


def started(*arguments):
    return milliseconds(partial(subprocess.check_output, [sys.executable, *map(str, arguments)]))


def main():
    parser(__doc__).parse_args()
    heading("array", "k", "pca-dist ms", "scikit-learn ms", "its worst error")
    for (samples, features, k), dtype in itertools.product(SHAPES, ("float64", "float32")):
        ((_, values),) = signal_blocks(Case("", samples, features, (), k), samples)
        values, ours = values.astype(dtype), PCA(k)
        theirs = sklearn.decomposition.PCA(k, random_state=0)
        times = [milliseconds(partial(pca.fit, values)) for pca in (ours, theirs)]
        error = worst_error(theirs.explained_variance_, ours.explained_variance_)
        row(f"{samples:,} x {features:,} {dtype}", k, *times, error)
    print()
    heading("latency", "ms")
    row("one sample through transform", milliseconds(partial(ours.transform, values[:1]), 100))
    row("pca-dist --help", started("-m", "pca_dist", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        zarr.create_array(f"{folder}/x.zarr", data=values[:200, :10])
        fit = ["fit", f"{folder}/x.zarr", f"{folder}/r.zarr", "-k", 2, "--overwrite"]
        row("pca-dist fit on 200 x 10", started("-m", "pca_dist", *fit))
    row("importing its libraries", started("-c", f"import {LIBRARIES}"))


if __name__ == "__main__":
    main()
