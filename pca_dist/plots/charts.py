"""Control charts of T² and Q, the features behind anomalies, and drift by mode."""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pca_dist.description.checks import alarms_of
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.plots import style
from pca_dist.plots.labels import Label, write_labels
from pca_dist.sources.coordinates import time_dim, wall_clock
from pca_dist.variables import MODE

_MOST_STEPS = 2000
_NAMED_SAMPLES = 3
_SLAB_VALUES = 2**21
_SHADES = {"out of limits": style.RED, "stuck": style.PALETTE[4], "dead": style.INK}
# Ticks that are years, months, days, hours, minutes and seconds apart, and those that begin a unit.
_DATES = ["%Y", "%Y-%m", "%Y-%m-%d", "%H:%M", "%H:%M", "%H:%M:%S"]
_WHOLE_DATES = ["%Y", "%Y-%m", "%Y-%m-%d", "%Y-%m-%d", "%H:%M\n%Y-%m-%d", "%H:%M:%S"]
_TITLES = {"t2": "T²: distance within the components", "q": "Q: squared distance from them"}


def draw_check(check: xr.Dataset, figure: Figure | None) -> Figure:
    figure, shares = style.sized(figure, 12, 4.4), json.loads(check.attrs["contributors"])
    if not shares:
        draw_distances(check, list(_TITLES), figure)
        return figure
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 1))
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    draw_distances(check, list(_TITLES), left)
    ax = style.plain(right.add_subplot())
    ax.barh(range(len(shares)), list(shares.values()), color=style.RED, height=0.6)
    ax.set_yticks(range(len(shares)), list(map(style.literal, shares)))
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title("Share in the anomalies", loc="left", fontsize=10)
    return figure


def draw_distances(samples: xr.Dataset, names: list[str], figure: Figure | SubFigure) -> None:
    if isinstance(figure, Figure):  # a subfigure has the size that its parent gives it
        style.sized(figure, 10, 0.5 + 1.8 * len(names))
    axes = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    labels = {}
    for ax, name in zip(map(style.plain, axes), names, strict=True):
        values = samples[name] if samples[name].ndim else samples[name].expand_dims("sample")
        along = time_dim(values) or values.dims[0]
        step = -(-values.sizes[along] // _MOST_STEPS)
        (x, label), y = style.positions(values, along), _peaks(values, along, step)
        x = (wall_clock(values[along]).to_numpy() if x.dtype.kind == "M" else x)[::step]
        if time_dim(values):
            ax.plot(x, y, color=style.BLUE, linewidth=0.8, marker="." if len(x) < 100 else "")
        else:
            ax.plot(x, y, ".", color=style.BLUE, markersize=5 if len(x) < 200 else 2.5)
        if (limits := samples.get(f"{name}_limit")) is not None:
            limit = _peaks(limits if limits.ndim else limits.expand_dims("sample"), along, step)
            if np.ptp(limit):  # gaps lower the limits of their samples
                ax.plot(
                    x, limit, color=style.RED, linewidth=0.7, linestyle="--", drawstyle="steps-mid"
                )
            else:
                ax.axhline(limit[0], color=style.RED, linewidth=1, linestyle="--")
            ax.plot(x[y > limit], y[y > limit], ".", color=style.RED, markersize=4)
        for alarm in alarms_of(samples):
            first, last = x[np.clip(np.array(alarm["steps"]) // step, 0, len(x) - 1)]
            kind = alarm["kind"]
            ax.axvspan(first, last, color=_SHADES[kind], alpha=0.14, linewidth=1.5, label=kind)
        positive = y[y > 0]
        if len(positive) and positive.max() > 50 * np.median(positive):
            ax.set_yscale("log", nonpositive="mask")
        else:
            ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        pooled = step * values.size // values.sizes[along]
        note = f" (the largest of every {pooled:,} samples)" if pooled > 1 else ""
        ax.set_title(_TITLES[name] + note, loc="left", fontsize=10)
        ax.margins(x=0.01)
        if pooled == 1 and (texts := style.names_along(values, along)) is not None:
            largest = np.argsort(-np.nan_to_num(y))[:_NAMED_SAMPLES]
            labels[ax] = [Label(np.array([x[at], y[at]]), texts[at]) for at in largest]
    period = json.loads(samples.attrs.get("period", "[]")) if x.dtype.kind == "M" else []
    axes[-1].set_xlabel(f"{label}, from {period[0]}" if period else label)
    if x.dtype.kind == "M":
        axis = axes[-1].xaxis
        axis.set_major_formatter(
            ConciseDateFormatter(axis.get_major_locator(), None, _DATES, None, _WHOLE_DATES, False)
        )
    if shades := dict(zip(*axes[0].get_legend_handles_labels()[::-1], strict=True)):
        axes[0].legend(shades.values(), shades, **style.BESIDE)
    for ax, named in labels.items():
        write_labels(ax, named)


def _peaks(values: xr.DataArray, along: Hashable, step: int) -> Array:
    """The largest of each `step` steps, so that no anomaly is thinned away. Reads slab by slab."""
    length = values.sizes[along]
    slab = step * max(1, _SLAB_VALUES * length // (values.size * step))
    peaks = []
    for steps in slabs(length, slab):
        part = values.isel({along: steps}).transpose(along, ...).to_numpy()
        part = np.fmax.reduce(part.reshape(len(part), -1), axis=1)
        peaks.append(np.fmax.reduceat(part, np.arange(0, len(part), step)))
    return np.concatenate(peaks)


def draw_drift(check: xr.Dataset, figure: Figure) -> Figure:
    ax = style.axes_on(figure, 10, 2.6)
    shifts, modes = check["drift_effect_size"].to_numpy(), np.arange(1, check.sizes[MODE] + 1)
    drifted = check["drift_p_value"].to_numpy() < check.attrs.get("alpha", 0.01)
    for which, color, label in ((drifted, style.RED, "drift"), (~drifted, style.GREY, "no drift")):
        if which.any():
            ax.bar(modes[which], shifts[which], color=color, label=label)
    ax.axhline(0, color=style.INK, linewidth=0.7)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Mode", ylabel="Shift of the mean (sd)")
    ax.legend(**style.BESIDE)
    return figure
