"""Fits of compressed NetCDF, .h5ad and PLINK files, beside each field's usual tools."""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from bed_reader import to_bed

from benchmarks import cells
from benchmarks.stores import Case, signal_blocks
from benchmarks.timing import best, heading, in_new_process, parser, row, worst_error
from pca_dist import PCA

YEARS, DAYS, GRID = 8, 365, (180, 360)
PEOPLE, VARIANTS, POPULATIONS = 4000, 100_000, 12


def write_netcdf(folder):
    """A file for each year of a daily field with land, in zlib and shuffle, a chunk a day."""
    storage = {"sst": {"zlib": True, "shuffle": True, "complevel": 4, "chunksizes": (1, *GRID)}}
    y, x = np.indices(GRID) * np.pi / 180
    case = Case("netcdf", YEARS * DAYS, x.size, (), 20)
    for year, (_, values) in enumerate(signal_blocks(case, DAYS), 2001):
        values = 285 + values.reshape(DAYS, *GRID)
        values[:, np.sin(3 * x) * np.cos(2 * y + 1) > 0.3] = np.nan
        time = xr.date_range(str(year), periods=DAYS)
        field = xr.DataArray(values, {"time": time}, ("time", "lat", "lon"), "sst")
        field.to_netcdf(folder / f"{year}.nc", encoding=storage)


def write_cells(folder):
    cells.write_counts(folder / "x.h5ad", cells.CELLS)


def write_plink(folder):
    """Populations that drifted apart, some further than others, with 1% of the calls missing."""
    rng = np.random.default_rng(0)
    shared, drift = rng.uniform(0.1, 0.9, VARIANTS), np.geomspace(0.05, 0.005, POPULATIONS)[:, None]
    frequencies = rng.beta(shared / drift, (1 - shared) / drift).astype("f4")
    calls = np.empty((PEOPLE, VARIANTS), "i1")
    for person in range(PEOPLE):
        draws = rng.random((3, VARIANTS), "f4")
        calls[person] = (draws[:2] < frequencies[person % POPULATIONS]).sum(axis=0)
        calls[person, draws[2] < 0.01] = -127
    places = {"chromosome": ["1"] * VARIANTS, "bp_position": range(1, VARIANTS + 1)}
    to_bed(folder / "x.bed", calls, places)


def ours(name, k, folder, **options):
    return PCA(k, **options).fit(folder / name).explained_variance_


def with_xarray(folder):
    from sklearn import decomposition

    with xr.open_mfdataset(sorted(folder.glob("*.nc"))) as dataset:
        values = dataset.sst.values.reshape(YEARS * DAYS, -1)
    return decomposition.PCA(20).fit(values[:, ~np.isnan(values[0])]).explained_variance_


def with_scanpy(folder, genes=None):
    import scanpy as sc

    counts = sc.read_h5ad(folder / "x.h5ad")
    sc.pp.normalize_total(counts, target_sum=1e4)
    sc.pp.log1p(counts)
    if genes:
        sc.pp.highly_variable_genes(counts, n_top_genes=genes, subset=True)
    sc.pp.pca(counts, 50)
    return counts.uns["pca"]["variance"]


def with_plink(folder):
    with tempfile.TemporaryDirectory() as scratch:
        command = ["plink2", "--bfile", folder.resolve() / "x", "--pca", "10", "approx"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        return np.loadtxt(Path(scratch, "plink2.eigenval")) * VARIANTS / (PEOPLE - 1)


on_netcdf = partial(ours, "*.nc", 20)
on_cells = partial(ours, "x.h5ad", 50, normalize="counts")
# For each job: what writes its input, and the contenders. The others are compared with the first.
JOBS = {
    "netcdf": (
        write_netcdf,
        {
            "pca-dist": on_netcdf,
            "with memory for 40%": partial(on_netcdf, memory_limit="300MiB"),
            "xarray and scikit-learn": with_xarray,
        },
    ),
    "cells-2000": (
        write_cells,
        {
            "pca-dist": partial(on_cells, top_features=2000),
            "scanpy": partial(with_scanpy, genes=2000),
        },
    ),
    "cells-all": (write_cells, {"pca-dist": on_cells, "scanpy": with_scanpy}),
    "plink": (
        write_plink,
        {
            "pca-dist": partial(ours, "x.bed", 10, standardize="binomial", missing="mean"),
            "plink2 --pca approx": with_plink,
        },
    ),
}


def input_of(write, folder):
    """The folder that `write` has filled, now or in an earlier run."""
    path = folder / write.__name__.removeprefix("write_")
    if not path.exists():
        (draft := path.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
        write(draft)
        draft.rename(path)
    return path


def measure(contender, path):
    warnings.simplefilter("ignore")
    return best(partial(contender, path), patience_seconds=20)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = arguments.parse_args()
    heading("job", "contender", "seconds", "/ pca-dist", "cores", "peak GiB", "variances differ by")
    for job in options.jobs:
        write, contenders = JOBS[job]
        path, first = input_of(write, options.folder), None
        for name, contender in contenders.items():
            own = in_new_process(measure, contender, path)
            first = first or own
            figures = own.seconds, own.seconds / first.seconds, own.cores, own.peak_gib
            row(job, name, *figures, worst_error(own.outcome, first.outcome))


if __name__ == "__main__":
    main()
