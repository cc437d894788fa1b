"""Other shapes, types, spectra, chunks, codecs and k, beside scikit-learn."""

import os
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import fsspec
from zarr.codecs import BloscCodec, GzipCodec

from benchmarks.contenders import bare_read, ours, scikit_learn
from benchmarks.stores import Case, ensure
from benchmarks.timing import best, heading, parser, row, worst_error
from pca_dist import PCA
from pca_dist.errors import MemoryLimitError
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.planner import choose_solver
from tests.services import s3_server

PLAIN = Case("plain", 300_000, 400, (10_000, 400), 15)
VARIED = [
    Case("narrow", 4_000_000, 30, (250_000, 30), 2),
    Case("few-of-2000", 60_000, 2_000, (2_500, 2_000), 10),
    Case("many-of-2000", 60_000, 2_000, (2_500, 2_000), 500),
    Case("tiles", 30_000, 4_000, (2_000, 1_000), 100),
    Case("near-square", 9_000, 14_000, (500, 14_000), 5),
    Case("columns", 1_000, 120_000, (1_000, 5_000), 10),
    Case("flat", 30_000, 4_000, (2_000, 4_000), 10, decay=0),
    Case("steep", 120_000, 1_000, (5_000, 1_000), 20, decay=2),
    replace(PLAIN, name="float64", dtype="f8"),
    replace(PLAIN, name="int16", dtype="i2"),
    replace(PLAIN, name="tiny-chunks", chunks=(50, 200)),
    replace(PLAIN, name="one-chunk", chunks=(300_000, 400)),
    replace(PLAIN, name="blosc", encoding={"compressors": BloscCodec(cname="lz4")}),
    replace(PLAIN, name="gzip", encoding={"compressors": GzipCodec(level=1)}),
    replace(PLAIN, name="raw", encoding={"compressors": None}),
    replace(PLAIN, name="shards", chunks=(1_000, 400), encoding={"shards": (20_000, 400)}),
    replace(PLAIN, name="s3", chunks=(5_000, 400)),
]
# A solver that the planner prices above this many times its choice is not run.
_HOPELESS = 3


@contextmanager
def slow_s3(path, latency_seconds=0.1, on_request=lambda method, key: None):
    """The store's URL on a loopback S3 server that waits before each answer."""

    def delay(method, key):
        on_request(method, key)
        time.sleep(latency_seconds)

    with s3_server() as proxy:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=proxy.address,
            AWS_ACCESS_KEY_ID="dummy",
            AWS_SECRET_ACCESS_KEY="dummy",
            AWS_EC2_METADATA_DISABLED="true",
        )
        fsspec.filesystem("s3").mkdir("bench")
        fsspec.filesystem("s3").put(f"{path}/", "bench/x.zarr/", recursive=True)
        proxy.fault = delay
        yield "s3://bench/x.zarr"


def expected_seconds(case, path, name):
    solver, plan = choose_solver(PCA(case.k).prepare(path), Goal(case.k, solver=name))
    return solver.seconds(plan)


def compare(case, path, exact):
    measure, chosen = partial(best, warm_bytes=2**30, patience_seconds=2), PCA(case.k).plan(path)
    quickest_expected = expected_seconds(case, path, "auto")
    auto, named = measure(ours(case, path)), {}
    for solver in ("gram", "randomized", "tsqr"):
        with suppress(MemoryLimitError):
            expected = expected_seconds(case, path, solver)
            if expected == quickest_expected:
                named[solver] = auto.seconds
            elif expected < _HOPELESS * quickest_expected:
                named[solver] = measure(ours(case, path, solver=solver)).seconds
    read, theirs = measure(bare_read(case, path)), measure(scikit_learn(case, path))
    quickest = min(named, key=named.get)
    row(
        case.name,
        chosen.solver,
        auto.seconds,
        worst_error(auto.outcome, exact),
        auto.seconds / read.seconds,
        f"{auto.seconds / named[quickest]:.2f} ({quickest})",
        theirs.seconds / auto.seconds,
        worst_error(theirs.outcome, exact),
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--cases", nargs="+", default=[case.name for case in VARIED])
    options = arguments.parse_args()
    heading(
        "case", "auto", "s", "error", "reads", "/ best solver", "over scikit-learn", "its error"
    )
    for case in (case for case in VARIED if case.name in options.cases):
        exact, path = ensure(case, options.folder), case.path(options.folder)
        if case.name == "s3":
            with slow_s3(path) as url:
                compare(case, url, exact)
        else:
            compare(case, str(path), exact)


if __name__ == "__main__":
    main()
