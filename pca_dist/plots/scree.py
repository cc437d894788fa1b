"""The scree plot."""

import textwrap
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from pca_dist.description import details
from pca_dist.description.fit import rule_in_words
from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.plots import style
from pca_dist.variables import MODE

_MOST_MODES = 60
_LEGEND_CHARACTERS = 36
_KEPT: dict[str, Any] = {"fmt": "o", "color": style.BLUE, "ms": 5, "capsize": 2, "linewidth": 1}
_VARIANCES = ("scree", "cluster_variance", "explained_variance")
# What ranks the modes of two fields, in place of the variance of one.
_COUPLING = {
    "squared_covariance_fraction": "share of the squared covariance",
    "correlations": "correlation of the two scores",
}


def draw_scree(
    model: xr.Dataset, modes: int | None, log: bool | None, target: style.Target
) -> Axes:
    if _COUPLING.keys() <= model.keys():
        return _draw_coupling(model, modes, target)
    known = next((model[name] for name in _VARIANCES if name in model), None)
    if known is None:
        raise ParameterError("This model has no variances for a scree plot. Plot its components.")
    kept, detail = model.sizes[MODE], details(model)
    near = [verdict["n_components"] + 2 for verdict in detail.get("rules", {}).values()]
    usual = min(_MOST_MODES, max(20, kept + 5, *(count for count in near if count <= _MOST_MODES)))
    count = len(style.chosen_modes(modes, known.shape[-1], usual))
    total = detail.get("total_variance") or np.nan
    unit, label = (1, "Variance") if np.isnan(total) else (100 / total, "Share of variance (%)")
    values, numbers = unit * known.to_numpy()[..., :count], np.arange(1, count + 1)
    ax = style.axes_on(target, 9.6, 4.0)
    if values.ndim > 1:
        for cluster, variances in enumerate(values):
            ax.plot(numbers, variances, "o-", markersize=4, label=f"cluster {cluster}")
    else:
        _draw_spectrum(ax, values, min(kept, count), detail, unit)
    positive = values[values > 0]
    if len(positive) and (positive.max() > 60 * positive.min() if log is None else log):
        ax.set_yscale("log", nonpositive="mask")
        few = positive.max() < 1e3 * positive.min()
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if few else (1,)))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(bottom=0)
    ax.set(xlabel="Mode", ylabel=label, xlim=(0.4, count + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _draw_rules(ax, detail.get("rules", {}), count)
    labelled = [line for line in ax.lines if str(line.get_label())[0] != "_"]
    ax.legend(handles=[*ax.containers, *labelled], **style.BESIDE)
    return ax


def _draw_coupling(model: xr.Dataset, modes: int | None, target: style.Target) -> Axes:
    ax, numbers = (
        style.axes_on(target, 9.6, 4.0),
        style.chosen_modes(modes, model.sizes[MODE], _MOST_MODES),
    )
    for (name, label), color in zip(_COUPLING.items(), style.PALETTE, strict=False):
        ax.plot(numbers, model[name][: len(numbers)], "o-", color=color, ms=5, label=label)
    ax.set(xlabel="Mode", ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(**style.BESIDE)
    return ax


def _draw_spectrum(ax: Axes, values: Array, kept: int, detail: dict[str, Any], unit: float) -> None:
    numbers = np.arange(1, len(values) + 1)
    ax.plot(numbers, values, color=style.GREY, linewidth=1, zorder=1)
    errors = unit * np.array(detail.get("sampling_error", np.zeros(kept)))[:kept]
    close = np.array(detail.get("degenerate", np.zeros(kept, bool)))[:kept]
    label = "kept ± sampling error" if errors.any() else "kept"
    for which, face, text in ((~close, style.BLUE, label), (close, "white", "kept, not distinct")):
        if len(at := np.flatnonzero(which)):
            ax.errorbar(at + 1, values[at], errors[at], markerfacecolor=face, label=text, **_KEPT)
    if kept < len(values):
        ax.plot(numbers[kept:], values[kept:], "o", color=style.GREY, ms=3.5, label="left out")


def _draw_rules(ax: Axes, rules: dict[str, Any], shown: int) -> None:
    """Draw a line just past the last mode that each rule keeps, if that mode is shown."""
    rules_by_count: dict[int, list[str]] = {}
    for rule, verdict in rules.items():
        if not verdict["is_minimum"] and 0 < verdict["n_components"] <= shown:
            rules_by_count.setdefault(verdict["n_components"], []).append(rule_in_words(rule))
    for index, (count, reasons) in enumerate(sorted(rules_by_count.items())):
        label = textwrap.fill(f"keep {count} {', '.join(reasons)}", _LEGEND_CHARACTERS)
        color = style.PALETTE[1 + index % 6]
        ax.axvline(count + 0.5, color=color, linestyle="--", lw=1.1, zorder=0, label=label)
