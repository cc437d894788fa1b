"""What a trend and covariates add to a fit, and whether a large trend costs digits."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from benchmarks.timing import best, heading, parser, row, worst_error
from pca_dist import PCA

COUNT = 10
RECIPES = {
    "plain": {},
    "anomalies": {"anomalies": "month"},
    "detrend": {"detrend": 1},
    "all": {"anomalies": "month", "detrend": 2, "regress_out": ["index", "sensor"]},
}


def field(days, cells):
    """A few modes and noise, under a trend that is 10,000 times their size."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((COUNT, cells), "f4") / np.arange(1, COUNT + 1, dtype="f4")[:, None]
    values = rng.standard_normal((days, COUNT), "f4") @ modes
    values += 0.1 * rng.standard_normal(values.shape, "f4")
    values += np.linspace(-1e4, 1e4, days, dtype="f4")[:, None] * rng.random(cells, "f4")
    coords = {
        "time": pd.date_range("1950-01-01", periods=days, freq="12h"),
        "index": ("time", rng.standard_normal(days)),
        "sensor": ("time", rng.random(days) < 0.3),
    }
    return xr.DataArray(values, coords, ("time", "cell"), "x")


def exact_variances(data, anomalies=None, detrend=0, regress_out=()):
    """From a float64 SVD of what least squares leaves."""
    groups = data.time.dt.month.to_numpy() * bool(anomalies)
    time = np.linspace(-1, 1, len(data))
    columns = [pd.get_dummies(groups), *(time**power for power in range(1, detrend + 1))]
    if regress_out:
        columns += [data["index"], pd.get_dummies(data.sensor.to_numpy(), drop_first=True)]
    basis, values = np.linalg.qr(np.column_stack(columns).astype(float))[0], data.to_numpy()
    left = values - basis @ (basis.T @ values)
    return scipy.linalg.svdvals(left, overwrite_a=True)[:COUNT] ** 2 / (len(data) - 1)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scale", type=float, default=1.0, help="of 200 MB for each shape")
    scale = arguments.parse_args().scale
    heading("shape", "recipe", "seconds", "passes", "worst error")
    long = int(50_000 * scale)
    for days, cells, chunks in ((long, 1000, {"time": 2000}), (1000, long, {"cell": 2000})):
        data = field(days, cells)
        with tempfile.TemporaryDirectory() as folder:
            data.chunk(chunks).to_zarr(path := Path(folder, "x.zarr"), consolidated=False)
            for name, recipe in RECIPES.items():
                fit = best(partial(PCA(COUNT, **recipe).fit, path), 0, patience_seconds=3)
                error = "-"
                if "detrend" in recipe:
                    exact = exact_variances(data, **recipe)
                    error = worst_error(fit.outcome.explained_variance_, exact)
                row(f"{days:,} x {cells:,}", name, fit.seconds, fit.outcome.passes_, error)


if __name__ == "__main__":
    main()
