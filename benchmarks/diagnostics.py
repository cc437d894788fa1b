"""What the default diagnostics and the report cost."""

import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.stores import CASES, ensure
from benchmarks.timing import heading, parser, row, timed
from pca_dist import PCA


def seconds(call):
    return timed(call)[0]


def fit_and_diagnose(data, k, repeats):
    """Medians of the fit, and of what the diagnostics add to making its dataset. Passes too."""
    fits, extras = [], []
    for _ in range(repeats):
        pca = PCA(k)
        fits.append(seconds(lambda pca=pca: pca.fit(data)))
        first = seconds(pca.to_dataset)  # works the diagnostics out, which the next call reuses
        extras.append(first - seconds(pca.to_dataset))
    return statistics.median(fits), statistics.median(extras), pca.passes_


def command(*arguments):
    line = [sys.executable, "-m", "pca_dist", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, help="use a shorter store, for a trial run")
    options = arguments.parse_args()
    case = CASES["tall"]
    if options.samples:
        case = replace(case, name=f"tall-{options.samples}", samples=options.samples)
    ensure(case, options.folder)
    store = case.path(options.folder)

    PCA(case.k).fit(store).to_dataset()  # warms the disk cache and the imports
    fit, extra, passes = fit_and_diagnose(store, case.k, 5)
    rows = [
        (f"Fit of `{case.name}`, k = {case.k}", fit, f"{passes} pass(es)"),
        ("Its default diagnostics", extra, "no read"),
    ]
    for rule in ("bic", "parallel", "cv"):
        pca = PCA(rule)
        spent = seconds(lambda pca=pca: pca.fit(store))
        rows.append(
            (f'Fit with `"{rule}"`', spent, f"k = {pca.n_components_}, {pca.passes_} pass(es)")
        )
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        result, page = Path(scratch) / "result.zarr", Path(scratch) / "report.html"
        command("fit", store, result, "-k", case.k)
        spent = command("report", result, page)
        rows.append(
            ("`pca-dist report`, with start-up", spent, f"{os.path.getsize(page) / 1e6:.1f} MB")
        )

    heading("Step", "Seconds", "Share of the fit", "")
    for name, spent, note in rows:
        row(name, f"{spent:.3f}", f"{spent / fit:.1%}", note)
    fit, extra, _ = fit_and_diagnose(np.random.default_rng(0).standard_normal((150, 4)), 2, 200)
    print(
        f"\nA fit of 150 x 4 takes {1e3 * fit:.2f} ms. Its diagnostics wait for `to_dataset()`, to "
        f"which they add {1e3 * extra:.2f} ms."
    )


if __name__ == "__main__":
    main()
