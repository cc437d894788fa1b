"""A LocalCluster beside threads, start-up aside."""

from contextlib import nullcontext
from functools import partial

from benchmarks.stores import MATRICES, ensure
from benchmarks.timing import best, heading, parser, row
from pca_dist import PCA
from pca_dist.cluster import connected

PLACES = {
    "threads": nullcontext,
    "default": partial(connected, "local"),
    "one": partial(connected, "local", workers=1, threads=1),
    "two": partial(connected, "local", workers=2, threads=1),
}


def main():
    folder, seconds = parser(__doc__).parse_args().folder, {}
    for place, cluster in PLACES.items():
        with cluster():
            for case in MATRICES:
                ensure(case, folder)
                fit = partial(PCA(case.k).fit, case.path(folder))
                seconds.setdefault(case.name, {})[place] = best(fit, 3 * 2**30).seconds
    heading("case", "threads s", "LocalCluster s", "ratio", "1 worker s", "2 workers s", "speed-up")
    for name, own in seconds.items():
        threads, default, one, two = own.values()
        row(name, threads, default, default / threads, one, two, one / two)


if __name__ == "__main__":
    main()
