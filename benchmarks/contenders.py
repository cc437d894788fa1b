"""What is timed. Each contender imports what it needs, then returns the work as a function."""

import json
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from io import StringIO

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.system import CPU_COUNT

from benchmarks.stores import CASES, load_sparse
from benchmarks.timing import best


def each_chunk(array, work):
    """`work` is given the region of each chunk, or of each shard."""
    chunks = da.core.normalize_chunks(array.shards or array.chunks, array.shape)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(work, da.core.slices_from_chunks(chunks)))


def bare_read(case, path):
    array = zarr.open_array(path, path="sst" if case.kind == "field" else "")
    return lambda: each_chunk(array, lambda at: array[at].size)


def ours(case, path, **options):
    from pca_dist import PCA

    def work():
        pca = PCA(case.k, weights="coslat" if case.kind == "field" else None, **options).fit(path)
        work.passes = pca.passes_
        return pca.explained_variance_

    return work


def ours_from_command(case, path, options=()):
    """The whole command, run in this process so that its peak is measured."""
    import pca_dist.jobs  # noqa: F401
    from pca_dist.cli.commands import app

    def work():
        weights = ["--weights", "coslat"] * (case.kind == "field")
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
            output = f"{folder}/result.zarr"
            app(["fit", path, output, "-k", str(case.k), *weights, *options], standalone_mode=False)
            result = xr.open_zarr(output, chunks=None)
            work.passes = result.attrs["passes"]
            return result.explained_variance.values

    return work


def dask_covariance(case, path):
    """Uncentred XᵀX in float32, corrected for the mean afterwards."""

    def work():
        array = da.from_zarr(path)
        products = array.map_blocks(
            lambda block: (block.T @ block)[None], new_axis=2, chunks=(1, *[case.features] * 2)
        )
        gram, mean = da.compute(products.sum(axis=0, dtype=float), array.mean(axis=0, dtype=float))
        gram -= case.samples * np.outer(mean, mean)
        return np.linalg.eigh(gram)[0][::-1][: case.k] / (case.samples - 1)

    return work


def scikit_learn(case, path, solver="auto"):
    from sklearn.decomposition import PCA

    def work():
        matrix = load_sparse(path) if case.kind == "sparse" else zarr.open_array(path)[:]
        return PCA(case.k, svd_solver=solver, random_state=0).fit(matrix).explained_variance_

    return work


def dask_ml(case, path, solver="auto"):
    from dask_ml.decomposition import PCA

    pca = PCA(case.k, svd_solver=solver, random_state=0)
    return lambda: pca.fit(da.from_zarr(path)).explained_variance_


def xeofs(case, path):
    from xeofs.single import EOF

    def work():
        if case.kind == "field":
            field = xr.open_zarr(path, consolidated=False).sst
        else:
            field = xr.DataArray(da.from_zarr(path), dims=("time", "x"))
            field = field.assign_coords(time=np.arange(case.samples), x=np.arange(case.features))
        model = EOF(n_modes=case.k, use_coslat=case.kind == "field", random_state=0)
        model.fit(field, dim="time")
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


TALL, LARGE = {"tall", "embed"}, {"square", "wide"}
FIELDS = {name for name, case in CASES.items() if case.kind == "field"}
LIMITED = ("--memory-limit", "1GiB", "--no-scores")
CONTENDERS = {
    "pca-dist": (ours, set(CASES)),
    "bare-read": (bare_read, TALL | LARGE | FIELDS),
    "command": (ours_from_command, TALL | LARGE),
    "command-1GiB": (partial(ours_from_command, options=LIMITED), set(CASES)),
    "tsqr": (partial(ours, solver="tsqr"), TALL),
    "scikit-learn": (scikit_learn, TALL | LARGE | {"sparse"}),
    "arpack": (partial(scikit_learn, solver="arpack"), LARGE),
    "dask-covariance": (dask_covariance, TALL),
    "dask-ml": (dask_ml, TALL | LARGE),
    "dask-ml-exact": (partial(dask_ml, solver="full"), TALL),
    "xeofs": (xeofs, LARGE | {"field-time"}),
    "scanpy": (scanpy, {"sparse"}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, case_name, folder, memory = sys.argv[1:]
    work = CONTENDERS[name][0](CASES[case_name], str(CASES[case_name].path(folder)))
    if memory == "cold":
        time.sleep(10)  # for the host to take back what the last contender freed
    timing = best(work, 0, patience_seconds=1e-9) if memory == "cold" else best(work)
    variances = None if timing.outcome is None else np.asarray(timing.outcome, float).tolist()
    print(json.dumps(asdict(timing) | {"outcome": [variances, getattr(work, "passes", "")]}))
