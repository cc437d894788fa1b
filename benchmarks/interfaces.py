"""Every estimator through Python, the command and a flow: a fit, its scores, and the result.
Before that, how long each command takes to start, on the demo's store."""

import logging
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

from benchmarks.stores import Case, ensure
from benchmarks.timing import best, heading, parser, row
from pca_dist.cli.commands import app
from pca_dist.config import make_config
from pca_dist.demo import planted_field
from pca_dist.flows import run_flow

CASE = Case("middling", 200_000, 120, (25_000, 120), 5)
METHODS = {
    "pca": {},
    "ppca": {},
    "mixture-ppca": {"n_clusters": 3, "tol": 1e-3},
    "factor-analysis": {},
    "sparse-pca": {"n_nonzero": 20},
    "robust-pca": {},
    "kernel-pca": {"n_landmarks": 1024},
}


def in_python(config):
    estimator = config.estimator().fit(config.source)
    estimator.score_dataset(config.source).compute()
    estimator.save(f"{config.output}.model", overwrite=True)


def command_options(method):
    return ["--method", method, *(f"--set={key}={value}" for key, value in METHODS[method].items())]


def by_command(config, method):
    arguments = ["fit", config.source, config.output, "-k", str(CASE.k), "--overwrite"]
    with redirect_stdout(StringIO()):
        app([*arguments, *command_options(method)], standalone_mode=False)


def start_up(scratch, days):
    """Whole processes, beside the imports that no command can do without."""
    planted_field(days).to_zarr(scratch / "field.zarr", consolidated=False)
    job = "source: field.zarr\noutput: flow.zarr\noverwrite: true\nmethod: {n_components: 5}"
    (scratch / "job.yaml").write_text(job)
    environment = {name: text for name, text in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(scratch / "prefect")
    options = {"cwd": scratch, "env": environment, "check": True, "capture_output": True}

    def seconds(*arguments):
        work = partial(subprocess.run, [sys.executable, *arguments], **options)
        work()  # fills the caches, and builds Prefect's database
        return best(work, 2**20).seconds

    floor = seconds("-c", "import xarray, zarr, dask.array, scipy.linalg")
    heading("command", "s", "in imports of xarray, Zarr, Dask and SciPy")
    row("those imports", floor, 1.0)
    for words in ("fit field.zarr pca.zarr -k 5 --overwrite", "info pca.zarr", "run job.yaml"):
        taken = seconds("-m", "pca_dist", *words.split())
        row(words.split()[0], taken, taken / floor)
    print()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--days", type=int, default=3650, help="of the demo's store")
    arguments.add_argument("--only-start-up", action="store_true")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch), options.days)
    if not options.only_start_up:
        every_method(options.folder)


def every_method(folder):
    ensure(CASE, folder)
    logging.disable(logging.INFO)  # Prefect's lines would break up the table
    heading("method", "Python s", "command s", "flow, with its report, s")
    with tempfile.TemporaryDirectory() as scratch:
        job = {"source": str(CASE.path(folder)), "output": f"{scratch}/r.zarr", "overwrite": True}
        for number, (name, own) in enumerate(METHODS.items()):
            method = {"name": name, "n_components": CASE.k, **own}
            config = make_config({**job, "cluster": "threads", "method": method})
            if not number:
                run_flow(config)  # starts Prefect's server
            ways = in_python, partial(by_command, method=name), run_flow
            row(name, *(best(partial(way, config), 2**30).seconds for way in ways))


if __name__ == "__main__":
    main()
