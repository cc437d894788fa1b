"""A model folder's variances, angles and anomalies, version by version."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pca_dist.plots import style

_MODES = 5


def draw_history(records: list[dict[str, Any]], held_after: list[int], figure: Figure) -> None:
    """`records` are the versions' own. `held_after` are those after which an update was held."""
    axes = style.sized(figure, 10, 5.6).subplots(3, sharex=True, height_ratios=(3, 2, 2))
    variances, angles, anomalies = map(style.plain, axes)
    numbers = np.array([record["version"] for record in records])
    line: dict[str, Any] = {"linewidth": 1.2, "marker": "." if len(records) < 100 else ""}
    leading = np.array([[*r.get("variances", ()), *[np.nan] * _MODES][:_MODES] for r in records])
    for mode in np.flatnonzero(~np.isnan(leading).all(axis=0)):
        color, label = style.PALETTE[mode], f"Mode {mode + 1}"
        variances.plot(numbers, leading[:, mode], color=color, label=label, **line)
    turns = [record.get("largest_angle", np.nan) for record in records]
    angles.plot(numbers, turns, color=style.BLUE, **line)
    shares = np.array([r.get("anomalies", np.nan) / max(1, r.get("checked", 0)) for r in records])
    alarms = np.array([record["alarm"] for record in records])
    anomalies.bar(numbers, shares, color=np.where(alarms, style.RED, style.GREY), width=0.6)
    if alarms.any():
        tops = np.nan_to_num(shares[alarms])
        anomalies.plot(numbers[alarms], tops, "v", color=style.RED, label="alarm", clip_on=False)
    anomalies.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    anomalies.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    anomalies.set_ylim(0, max(0.05, anomalies.get_ylim()[1]))
    anomalies.set_xlabel("Version")
    titles = (
        "Variance of the leading modes",
        "Largest angle (°)",
        "Anomalies among the new samples",
    )
    for ax, title in zip(axes, titles, strict=True):
        for at, number in enumerate(sorted(set(held_after))):
            legend = "held batch" if ax is anomalies and not at else None
            ax.axvline(number + 0.5, color=style.INK, linewidth=1, linestyle=":", label=legend)
        ax.set_title(title, loc="left", fontsize=10)
        ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
        if ax.get_legend_handles_labels()[0]:
            ax.legend(**style.BESIDE)
