"""Arrays in memory beside scikit-learn, and latencies."""

import subprocess
import sys
import timeit
from functools import partial

import numpy as np
import sklearn.decomposition

from benchmarks.stores import Case, signal_blocks
from pca_dist import PCA

SHAPES = [(150, 4, 2), (2000, 100, 10), (400, 4096, 10), (20_000, 500, 20), (100_000, 1000, 50)]


def milliseconds(work, repeat=5):
    return 1e3 * min(timeit.repeat(work, number=1, repeat=repeat))


def main():
    print("| float64 array | k | pca-dist ms | scikit-learn ms | its worst error |")
    print("|---|--:|--:|--:|--:|")
    for samples, features, k in SHAPES:
        ((_, values),) = signal_blocks(Case("", samples, features, (), k), samples)
        values, ours, theirs = values.astype(float), PCA(k), sklearn.decomposition.PCA(k)
        times = [milliseconds(partial(pca.fit, values)) for pca in (ours, theirs)]
        error = np.abs(theirs.explained_variance_ / ours.explained_variance_ - 1).max()
        print(
            f"| {samples:,} x {features:,} | {k} | {times[0]:.1f} | {times[1]:.1f} | {error:.0e} |"
        )
    one = milliseconds(partial(ours.transform, values[:1]), 100)
    command = partial(subprocess.check_output, [sys.executable, "-m", "pca_dist", "--help"])
    print(f"\nOne sample through transform: {one:.2f} ms. --help: {milliseconds(command):.0f} ms.")


if __name__ == "__main__":
    main()
