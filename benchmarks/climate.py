"""The winter NAO from a daily field, with all its steps, beside xarray with xeofs.

Each run is a process of its own, whose peak is reported. Imports are not timed.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from io import StringIO

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.timing import heading, parser, peak_gib, row, timed, worst_error

MODES = 3
SOUTH, NORTH, WEST, EAST = 20, 80, -90, 40
DAYS, CHUNK_DAYS = 12_784, 100  # 35 years


def write(folder, gib):
    """A pressure field with a few slow modes and a trend, as Zarr and as NetCDF."""
    paths = [folder / f"daily-{gib:g}.{suffix}" for suffix in ("zarr", "nc")]
    if paths[1].exists():
        return paths
    folder.mkdir(exist_ok=True, parents=True)
    bands = round(np.sqrt(gib * 2**30 / 4 / DAYS / 2))
    shape, rng = (bands + 1, 2 * bands), np.random.default_rng(0)
    patterns = rng.standard_normal((6, np.prod(shape)), np.float32)
    slow = rng.standard_normal((DAYS // 120 + 1, 5)).repeat(120, axis=0)[:DAYS]
    series = np.column_stack([slow * [400, 250, 150, 90, 50], np.linspace(0, 500, DAYS)])

    def chunk(rows, block_id):
        noise = np.random.default_rng(block_id).random((len(rows), patterns.shape[1]), np.float32)
        return (101_000 + rows @ patterns + 300 * noise).reshape(-1, *shape)

    rows = da.from_array(series.astype(np.float32), (CHUNK_DAYS, -1))
    chunks = (rows.chunks[0], *shape)
    values = rows.map_blocks(chunk, new_axis=2, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))
    lat, lon = np.linspace(90, -90, shape[0]), np.linspace(0, 360, shape[1], endpoint=False)
    coords = {"time": pd.date_range("1979-01-01", periods=DAYS), "lat": lat, "lon": lon}
    field = xr.DataArray(values, coords, name="slp", attrs={"units": "Pa"})
    field.to_zarr(paths[0], mode="w", consolidated=False)
    field.to_netcdf(draft := paths[1].with_suffix(".part"), engine="netcdf4")
    draft.rename(paths[1])
    return paths


def ours(path):
    """The whole command, which also writes the model and the index."""
    import pca_dist.estimators.pca
    import pca_dist.jobs.fit  # noqa: F401
    from pca_dist.cli.commands import app

    options = f"--select lat={SOUTH}..{NORTH} --select lon={WEST}..{EAST} -k {MODES} --months DJF"
    options += " --time-mean year --detrend 1 --weights area"

    def work():
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
            app(
                ["fit", path, output := f"{folder}/nao.zarr", *options.split()],
                standalone_mode=False,
            )
            return xr.open_zarr(output, chunks=None).explained_variance_ratio.values

    return work


def prepared(path, dtype):
    """The detrended winter means of the box, lazily, as xarray's manual has them made."""
    field = xr.open_dataset(path, chunks={"time": CHUNK_DAYS}).slp
    field = field.assign_coords(lon=(field.lon + 180) % 360 - 180).sortby("lon")
    field = field.sel(lat=slice(NORTH, SOUTH), lon=slice(WEST, EAST)).astype(dtype)
    days = field.time.resample(time="QS-DEC").count()
    means = field.resample(time="QS-DEC").mean().sel(time=(days.time.dt.month == 12) & (days >= 90))
    means = means.assign_coords(time=means.time + np.timedelta64(31, "D"))
    trend = means.chunk(time=-1).polyfit("time", 1).polyfit_coefficients
    return means - xr.polyval(means.time, trend)


def xeofs(path, load=False):
    from xeofs.single import EOF

    def work():
        winters = prepared(path, np.float32)
        model = EOF(n_modes=MODES, use_coslat=True, random_state=0)
        model.fit(winters.compute() if load else winters, dim="time").scores().compute()
        return model.explained_variance_ratio().values

    return work


def exact(path):
    def work():
        winters = prepared(path, np.float64).compute()
        values = (winters * np.sqrt(np.cos(np.deg2rad(winters.lat)))).values
        squares = np.linalg.svd(values.reshape(len(values), -1), compute_uv=False) ** 2
        return squares[:MODES] / squares.sum()

    return work


CONTENDERS = {
    "pca-dist": ours,
    "xarray with xeofs": xeofs,
    "the same, with the means loaded first": lambda path: xeofs(path, load=True),
    "exact": exact,
}


def run(name, path):
    command = [sys.executable, "-m", "benchmarks.climate", "--contender", name, str(path)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--gib", type=float, default=2.0, help="the size of the field")
    arguments.add_argument("--contender", nargs=2, help="run only this one, on this path")
    options = arguments.parse_args()
    if options.contender:
        warnings.simplefilter("ignore")
        name, path = options.contender
        seconds, shares = timed(CONTENDERS[name](path))
        return print(json.dumps([seconds, peak_gib(), np.asarray(shares, float).tolist()]))
    paths = write(options.folder, options.gib)
    truth = np.array(run("exact", paths[0])[2])
    heading("format", "contender", "seconds", "times pca-dist's", "peak, GiB", "error")
    for path in paths:
        runs = {name: run(name, path) for name in CONTENDERS if name != "exact"}
        for name, (seconds, peak, shares) in runs.items():
            ratio = seconds / runs["pca-dist"][0]
            row(path.suffix[1:], name, seconds, ratio, peak, worst_error(shares, truth))


if __name__ == "__main__":
    main()
