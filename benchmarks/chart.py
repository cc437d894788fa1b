"""The chart of the README: seconds for each contender on each matrix."""

from matplotlib.figure import Figure

from benchmarks.stores import MATRICES

_SHOWN = {
    "bare-read": "reading it with Zarr",
    "pca-dist": "pca-dist",
    "dask-covariance": "XᵀX by hand on Dask",
    "scikit-learn": "scikit-learn",
    "arpack": "scikit-learn, ARPACK",
    "dask-ml": "dask-ml",
    "dask-ml-exact": "dask-ml, exact",
    "xeofs": "xeofs",
}
_COLOURS = {"bare-read": "#d5d8dc", "pca-dist": "#1f6fb2"}


def draw(results, output):
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    figure.suptitle("Seconds to fit a 2 GiB store, and the worst relative error of a variance")
    for axes, case in zip(figure.subplots(2, 2).flat, MATRICES, strict=True):
        found = results.get(case.name, {})
        names = sorted(
            (name for name in _SHOWN if name in found), key=lambda n: found[n]["seconds"]
        )
        seconds = [found[name]["seconds"] for name in names]
        colours = [_COLOURS.get(name, "#8d949c") for name in names]
        bars = axes.barh([_SHOWN[name] for name in names], seconds, color=colours)
        errors = (found[name]["error"] and f", error {found[name]['error']}" for name in names)
        labels = [f"{own:.1f} s{error}" for own, error in zip(seconds, errors, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set_title(f"{case.samples:,} x {case.features:,}, k = {case.k}", fontsize=11)
        axes.set(xlim=(0, 1.7 * max(seconds, default=1)), xticks=[])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(output, dpi=100)
