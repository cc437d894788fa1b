"""Work on `wide` that could read or multiply more than it must: short of memory, on S3, with a
variance fraction for k, and with Monitor's folds."""

import tempfile
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO

import xarray as xr

from benchmarks.stores import CASES, ensure
from benchmarks.timing import best, heading, in_new_process, parser, peak_gib, row, timed
from benchmarks.varied import slow_s3
from pca_dist import PCA, Monitor
from pca_dist.cli.commands import app

WIDE = CASES["wide"]


def limited(source, *options):
    """The seconds, the peak and the passes of the command under 1 GiB."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        arguments = ["fit", source, output := f"{folder}/result.zarr", "-k", str(WIDE.k)]
        arguments += ["--memory-limit", "1GiB", *options]
        seconds, _ = timed(lambda: app(arguments, standalone_mode=False))
        return seconds, peak_gib(), xr.open_zarr(output).attrs["passes"]


def short_of_memory(path):
    heading("under 1 GiB", "seconds", "peak GiB", "passes", "most fetches of a chunk")
    row("without scratch", *in_new_process(limited, path, "--no-scores", "--set=scratch=false"), "")
    fetches = Counter()
    with slow_s3(path, 0.05, lambda method, key: fetches.update([(method, key)])) as url:
        figures = in_new_process(limited, url)
    most = max(
        count for (method, key), count in fetches.items() if "/c/" in key and method == "GET"
    )
    row("on S3, with scores", *figures, most)


def in_plain_fits(path):
    heading("in memory", "seconds", "components", "in plain fits of as many")
    plain = best(lambda: PCA(WIDE.k).fit(path))
    row("a count", plain.seconds, WIDE.k, 1.0)
    share = float(plain.outcome.explained_variance_ratio_.sum()) - 1e-4
    fraction = best(lambda: PCA(share).fit(path).n_components_)
    row("a fraction", fraction.seconds, fraction.outcome, fraction.seconds / plain.seconds)
    monitor = best(lambda: Monitor(PCA(WIDE.k)).fit(path).estimator_.n_components_)
    row("Monitor.fit", monitor.seconds, monitor.outcome, monitor.seconds / plain.seconds)


def main():
    folder = parser(__doc__).parse_args().folder
    ensure(WIDE, folder)
    in_plain_fits(str(WIDE.path(folder)))
    print()
    short_of_memory(str(WIDE.path(folder)))


if __name__ == "__main__":
    main()
