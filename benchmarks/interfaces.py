"""Every estimator through Python, the command and a flow: a fit, its scores, and the result."""

import tempfile
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

from benchmarks.stores import Case, ensure
from benchmarks.timing import best, heading, parser, row
from pca_dist.cli.commands import app
from pca_dist.config import make_config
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


def main():
    folder = parser(__doc__).parse_args().folder
    ensure(CASE, folder)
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
