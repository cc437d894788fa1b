"""What is timed. Each contender imports what it needs, then returns the work as a function."""

import json
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr
import zarr

from benchmarks.stores import CASES, load_sparse


def bare_read(case, path):
    def work():
        array = zarr.open_array(path, path="sst" if case.kind == "field" else "")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda at: array.blocks[at].size, np.ndindex(array.cdata_shape)))

    return work


def ours(case, path, **options):
    from pca_dist import PCA

    weights = "coslat" if case.kind == "field" else None
    return lambda: PCA(case.k, weights=weights, **options).fit(path).explained_variance_


def ours_from_command(case, path, *options):
    """The whole command, scores included, run in this process so that its peak is measured."""
    from contextlib import redirect_stdout

    import pca_dist.jobs  # noqa: F401
    from pca_dist.cli.commands import app

    def work():
        weights = ["--weights", "coslat"] * (case.kind == "field")
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            output = f"{folder}/result.zarr"
            app(["fit", path, output, "-k", str(case.k), *weights, *options], standalone_mode=False)
            return xr.open_zarr(output).explained_variance.values

    return work


def ours_from_flow(case, path):
    """The `decompose` task of the fit flow, on a LocalCluster. Start-up is left out."""
    from pca_dist import PCA
    from pca_dist.config import make_config
    from pca_dist.flows import run_flow

    fit = PCA.fit

    def timed_fit(self, problem):
        start = time.perf_counter()
        fit(self, problem)
        work.seconds = time.perf_counter() - start

    def work():
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(PCA, "fit", timed_fit):
            output = f"{folder}/result.zarr"
            run_flow(
                make_config({"source": path, "output": output, "method": {"n_components": case.k}})
            )
            return xr.open_zarr(output).explained_variance.values

    return work


def scikit_learn(case, path, solver="auto"):
    from sklearn.decomposition import PCA

    def work():
        matrix = load_sparse(path) if case.kind == "sparse" else zarr.open_array(path)[:]
        return PCA(case.k, svd_solver=solver, random_state=0).fit(matrix).explained_variance_

    return work


def dask_ml(case, path):
    import dask.array as da
    from dask_ml.decomposition import PCA

    return lambda: PCA(case.k, random_state=0).fit(da.from_zarr(path)).explained_variance_


def xeofs(case, path):
    from xeofs.single import EOF

    def work():
        field = xr.open_zarr(path, consolidated=False).sst
        model = EOF(n_modes=case.k, use_coslat=True, random_state=0).fit(field, dim="time")
        return model.explained_variance().values

    return work


def scanpy(case, path):
    import anndata
    import scanpy as sc

    def work():
        cells = anndata.AnnData(load_sparse(path))
        sc.pp.pca(cells, n_comps=case.k)
        return cells.uns["pca"]["variance"]

    return work


CONTENDERS = {
    "bare-read": (bare_read, {"matrix", "field"}),
    "pca-dist": (ours, {"matrix", "field", "sparse"}),
    "command": (ours_from_command, {"matrix", "field", "sparse"}),
    "command-1GiB": (
        lambda case, path: ours_from_command(case, path, "--memory-limit", "1GiB"),
        {"matrix", "field", "sparse"},
    ),
    "flow": (ours_from_flow, {"matrix"}),
    "scikit-learn": (scikit_learn, {"matrix", "sparse"}),
    "scikit-learn-eigh": (partial(scikit_learn, solver="covariance_eigh"), {"sparse"}),
    "dask-ml": (dask_ml, {"matrix"}),
    "xeofs": (xeofs, {"field"}),
    "scanpy": (scanpy, {"sparse"}),
}


def peak_bytes():
    """From /proc, since getrusage reports the parent's peak if that was higher."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, case_name, folder = sys.argv[1:]
    work = CONTENDERS[name][0](CASES[case_name], str(CASES[case_name].path(folder)))
    start = time.perf_counter()
    variances = work()
    seconds = getattr(work, "seconds", time.perf_counter() - start)
    found = None if variances is None else np.asarray(variances, float).tolist()
    print(json.dumps({"seconds": seconds, "peak": peak_bytes(), "variances": found}))
