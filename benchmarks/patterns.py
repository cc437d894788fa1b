"""`regress` and `bootstrap` on a 2 GiB field: in plain fits, beside xeofs, and under 1 GiB."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import xarray as xr

from benchmarks.stores import CASES, write_field
from benchmarks.timing import heading, parser, row, timed
from pca_dist import PCA, regress

MODES, REPLICATES, LIMIT = 10, 1000, "1GiB"
# The command, which then prints its own peak memory.
_MEASURED = """
import atexit
from benchmarks.timing import peak_gib
from pca_dist.cli import main
atexit.register(lambda: print(peak_gib()))
main()
"""


def limited(*arguments):
    """The seconds and the peak GiB of a command under the limit, its start-up included."""
    line = [sys.executable, "-c", _MEASURED, *map(str, arguments), "--memory-limit", LIMIT]
    seconds, done = timed(lambda: subprocess.run(line, check=True, stdout=subprocess.PIPE))
    return seconds, float(done.stdout.split()[-1])


def peers(store, scores):
    """xarray's correlation with one mode, and one replicate of xeofs, which is a fit of its own.
    Both are scaled up to the whole job."""
    import xeofs

    field = xr.open_zarr(store, chunks=None, consolidated=False).sst
    reading, field = timed(field.load)
    one_mode = timed(lambda: xr.corr(scores.isel(mode=0), field, "time"))[0]
    one_fit = timed(lambda: xeofs.single.EOF(MODES, use_coslat=True).fit(field, "time"))[0]
    return reading + MODES * one_mode, reading + REPLICATES * one_fit


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, help="use a shorter store, for a trial run")
    arguments.add_argument("--no-peers", action="store_true", help="they need about 20 GiB")
    options = arguments.parse_args()
    case = CASES["field-time"]
    if options.samples:
        case = replace(case, name=f"field-time-{options.samples}", samples=options.samples)
    if not (store := case.path(options.folder)).exists():
        write_field(case, store)

    pca = PCA(MODES, weights="coslat")
    scores = pca.fit_transform(store).compute()  # also warms the disk cache
    fit = timed(lambda: pca.fit(store))[0]
    ours = (
        timed(lambda: regress(scores, store))[0],
        timed(lambda: pca.bootstrap(store, REPLICATES))[0],
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        model, series = Path(scratch) / "model.zarr", Path(scratch) / "scores.nc"
        pca.save(model)
        scores.to_netcdf(series)
        bounded = [
            limited(job, given, store, Path(scratch) / f"{job}.zarr")
            for job, given in (("regress", series), ("bootstrap", model))
        ]
    theirs = ("", "") if options.no_peers else peers(store, scores)

    heading(
        "Job", "Seconds", "Plain fits", "Peer's seconds, scaled up", f"Under {LIMIT}", "Peak GiB"
    )
    row(f"Plain fit, k = {MODES}", fit, 1.0, "", "", "")
    names = f"`regress` on {MODES} modes", f"`bootstrap`, {REPLICATES:,} replicates"
    for name, seconds, peer, under_limit in zip(names, ours, theirs, bounded, strict=True):
        row(name, seconds, seconds / fit, peer, *under_limit)


if __name__ == "__main__":
    main()
