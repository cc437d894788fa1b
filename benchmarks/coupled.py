"""The coupled, lagged and complex methods beside a plain fit and xeofs, on one wide field.

The methods of two fields take its northern and its southern half, and ComplexPCA takes those as the
two parts of a vector.
"""

import resource
import shutil
import signal
import warnings
from concurrent.futures.process import BrokenProcessPool

import dask.array as da
import numpy as np
import psutil
import xarray as xr

from benchmarks import timing
from benchmarks.stores import Case, signal_blocks
from benchmarks.timing import in_new_process

K, LAGS = 10, 4
# xeofs is stopped once it has taken this many times as long.
PATIENCE = 6
METHODS = ["MCA", "CCA", "RDA", "ExtendedPCA", "HilbertPCA", "ComplexPCA"]


def write(path, gib):
    samples = int(3650 * (gib / 1.76) ** 0.5)
    half = int(gib * 2**30 / 8 / samples)
    empty = ("time", "x"), da.zeros((samples, half), chunks=(73, half), dtype="f4")
    dataset = xr.Dataset({"u": empty, "v": empty}, {"time": range(samples), "x": range(half)})
    dataset.to_zarr(path, mode="w", compute=False, consolidated=False)
    for rows, block in signal_blocks(Case("coupled", samples, 2 * half, (), K), 73):
        halves = {
            name: (("time", "x"), v) for name, v in zip("uv", np.hsplit(block, 2), strict=True)
        }
        xr.Dataset(halves).to_zarr(path, region={"time": rows}, consolidated=False)


def ours(name, path, limit):
    import pca_dist
    from pca_dist.matrix.resources import limiting_whole_processes

    options = {"variables": "u", "second": {"variables": "v"}}
    if name.endswith("PCA"):
        options = {"variables": ["u", "v"]}
    if name == "ExtendedPCA":
        options["lags"] = LAGS
    model = getattr(pca_dist, name)(K, memory_limit=limit, **options)
    with limiting_whole_processes():
        return timing.timed(lambda: model.fit(path))[0], timing.peak_gib(), model.passes_


def theirs(name, path, most_seconds):
    import xeofs

    def work():
        data = xr.open_zarr(path, consolidated=False).load()
        if name in METHODS[:3]:
            kept = int(data.sizes["time"] ** 0.5)
            reduction = {} if name == "MCA" else {"n_pca_modes": kept}
            return getattr(xeofs.cross, name)(K, **reduction).fit(data.u, data.v, "time")
        if name == "ExtendedPCA":
            return xeofs.single.ExtendedEOF(K, tau=1, embedding=LAGS).fit(data, "time")
        if name == "HilbertPCA":
            return xeofs.single.HilbertEOF(K).fit(data, "time")
        return xeofs.single.ComplexEOF(K).fit(data.u + 1j * data.v, "time")

    resource.setrlimit(resource.RLIMIT_DATA, (psutil.virtual_memory().available,) * 2)
    signal.setitimer(signal.ITIMER_REAL, most_seconds)  # which ends this process
    with warnings.catch_warnings(action="ignore"):
        return timing.timed(work)[0]


def beside_xeofs(name, path, seconds):
    try:
        return in_new_process(theirs, name, path, PATIENCE * seconds) / seconds
    except BrokenProcessPool:
        return f"over {PATIENCE}"
    except MemoryError:
        return "out of memory"


def main():
    parser = timing.parser(__doc__)
    parser.add_argument("--gib", type=float, default=2.0, help="the size of the field")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--limit", default="1GiB", help="also run under this memory limit, or ''")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    write(path := arguments.folder / "coupled.zarr", arguments.gib)
    plain = in_new_process(ours, "PCA", path, None)[0]
    timing.heading("Method", "Seconds", "Plain fits", "Limited: s / GiB / passes", "xeofs / ours")
    timing.row("PCA", plain, 1.0, "", "")
    for name in arguments.methods:
        seconds, limited = in_new_process(ours, name, path, None)[0], ""
        if arguments.limit:
            limited = "{:.1f} / {:.2f} / {}".format(
                *in_new_process(ours, name, path, arguments.limit)
            )
        ratio = beside_xeofs(name, path, seconds)
        timing.row(name, seconds, seconds / plain, limited, ratio)
    shutil.rmtree(path)


if __name__ == "__main__":
    main()
