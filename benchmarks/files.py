"""Fits of compressed NetCDF, .h5ad and PLINK files, beside the usual library's read of each."""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import scipy.sparse
import xarray as xr
from bed_reader import open_bed, to_bed

from benchmarks.timing import best, heading, parser, row
from pca_dist import PCA


def low_rank(rng, samples, pattern):
    return rng.standard_normal((samples, len(pattern)), np.float32) @ pattern


def patterns(rng, features, rank=30):
    return (
        rng.standard_normal((rank, features), np.float32)
        / np.arange(1, rank + 1, dtype="f4")[:, None]
    )


def netcdf(folder, scale, rng):
    """Eight files of a daily field on a one-degree grid, with one chunk a day."""
    days, pattern = max(4, int(365 * scale)), patterns(rng, 180 * 360)
    storage = {"sst": {"zlib": True, "shuffle": True, "complevel": 1, "chunksizes": (1, 180, 360)}}
    for year in range(8):
        values = 280 + low_rank(rng, days, pattern).reshape(days, 180, 360)
        values[:, 60:120, :200] = np.nan
        time = xr.date_range(str(2001 + year), periods=days)
        field = xr.DataArray(values, {"time": time}, ("time", "lat", "lon"), "sst")
        field.to_netcdf(folder / f"{year}.nc", encoding=storage)
    return (
        folder / "*.nc",
        20,
        lambda: [xr.load_dataset(path).sizes for path in folder.glob("*.nc")],
    )


def cells(folder, scale, rng):
    """Gzipped counts of 2,000 genes, a fifth of which are not zero."""
    pattern = patterns(rng, 2000)
    rates = (
        0.15 * np.exp(low_rank(rng, 500, pattern) / 2) for _ in range(max(1, int(100 * scale)))
    )
    counts = scipy.sparse.vstack(
        [scipy.sparse.csr_matrix(rng.poisson(r), dtype="f4") for r in rates]
    )
    anndata.AnnData(counts).write_h5ad(path := folder / "x.h5ad", compression="gzip")
    return path, 20, lambda: anndata.read_h5ad(path).shape


def plink(folder, scale, rng):
    """2,000 people of eleven populations, at 50,000 variants."""
    shares = rng.uniform(0.2, 0.5, (11, max(100, int(50_000 * scale))))
    calls = np.stack([rng.binomial(2, shares[person % 11]).astype("i1") for person in range(2000)])
    to_bed(path := folder / "x.bed", calls)
    return path, 10, lambda: open_bed(path).read().shape


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scale", type=float, default=1, help="of the inputs' sizes")
    options = arguments.parse_args()
    options.folder.mkdir(exist_ok=True)
    heading("Input", "the usual read, s", "whole fit, s", "passes", "busy cores")
    for write in (netcdf, cells, plink):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            source, k, read = write(Path(folder), options.scale, np.random.default_rng(0))
            usual = best(read, warm_bytes=0)
            fit = best(lambda k=k, source=source: PCA(k).fit(source), warm_bytes=0)
            passes = fit.outcome.to_dataset().attrs["passes"]
            row(write.__name__, usual.seconds, fit.seconds, passes, fit.cores)


if __name__ == "__main__":
    main()
