"""Scores as series, as a scatter and as a biplot, from a bounded number of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pca_dist.diagnostics.sampling import time_dim
from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.plots import style
from pca_dist.plots.components import feature_arrays
from pca_dist.variables import MODE

MOST_SAMPLES = 20_000
MOST_STEPS = 5000
_MOST_NAMES = 60
_MOST_ARROWS = 12
_MOST_GROUPS = 20


def thinned(scores: xr.DataArray, most: int = MOST_SAMPLES) -> dict[Any, Array]:
    """Positions along the sample dimensions that keep at most this many samples. They are drawn at
    random, since a fixed stride would alias a cycle."""
    rng, picks = np.random.default_rng(0), {}
    dims = sorted((dim for dim in scores.dims if dim != MODE), key=scores.sizes.__getitem__)
    for done, dim in enumerate(dims):
        count = min(scores.sizes[dim], max(1, int(most ** (1 / (len(dims) - done)))))
        picks[dim], most = np.sort(rng.choice(scores.sizes[dim], count, False)), most // count
    return picks


def draw_scores(
    model: xr.Dataset, scores: xr.DataArray, modes: Sequence[int] | None, color: Any, target: Any
) -> Axes:
    if scores.sizes[MODE] > 1 and (color is not None or not time_dim(scores)):
        return draw_scatter(model, scores, modes, color, target)
    ax = style.axes_on(target, 9, 3.4)
    series, x = _series(scores, style.chosen_modes(modes, scores.sizes[MODE], 3), ax)
    for index, (mode, values) in enumerate(series.items()):
        color = style.PALETTE[index % len(style.PALETTE)]
        ax.plot(x, values, color=color, linewidth=1.1, label=style.mode_label(model, mode))
    ax.set_ylabel("Score")
    ax.legend(frameon=False, fontsize=style.SMALL, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return ax


def draw_series(model: xr.Dataset, scores: xr.DataArray, figure: Figure) -> Figure:
    """The first modes, each on axes of its own."""
    modes = style.chosen_modes(None, scores.sizes[MODE], 4)
    figure = style.sized(figure, 10, 0.5 + 1.3 * len(modes))
    axes = figure.subplots(len(modes), sharex=True, squeeze=False)[:, 0]
    series, x = _series(scores, modes, axes[-1])
    for ax, (mode, values) in zip(map(style.plain, axes), series.items(), strict=True):
        ax.axhline(0, color=style.GREY, linewidth=0.6)
        ax.plot(x, values, color=style.BLUE, linewidth=1.3 if len(x) < 500 else 0.5)
        ax.set_title(style.mode_label(model, mode), loc="left", fontsize=10)
        ax.margins(x=0.005)
    return figure


def _series(scores: xr.DataArray, modes: list[int], ax: Axes) -> tuple[dict[int, Array], Array]:
    """Along time or the first dimension, at the first step of any other."""
    scores = scores if scores.ndim > 1 else scores.expand_dims("sample")
    along = time_dim(scores) or scores.dims[0]
    others = [dim for dim in scores.dims if dim not in (along, MODE)]
    scores = scores.isel(dict.fromkeys(others, 0))
    picks, (x, label) = thinned(scores, MOST_STEPS)[along], style.positions(scores, along)
    picks = picks[np.argsort(x[picks], kind="stable")]
    ax.set_xlabel(", first ".join([label, *map(style.literal, others)]))
    values = scores.isel({along: picks, MODE: np.subtract(modes, 1)}).transpose(MODE, ...)
    return dict(zip(modes, values.to_numpy(), strict=True)), x[picks]


def draw_scatter(
    model: xr.Dataset, scores: xr.DataArray, modes: Sequence[int] | None, color: Any, target: Any
) -> Axes:
    pair = _pair(modes, scores.sizes[MODE])
    picks, scores = thinned(scores), scores.transpose(..., MODE)
    shown = scores.isel(picks | {MODE: np.subtract(pair, 1)})
    x, y = shown.to_numpy().reshape(-1, 2).T
    colors = None if color is None else _per_sample(color, scores, picks)
    ax = style.axes_on(target, 7.2, 5.8)
    for line in (ax.axhline, ax.axvline):
        line(0, color=style.GREY, linewidth=0.6, zorder=0)
    size, alpha = np.clip(9000 / len(x), 2, 22), np.clip(60 / np.sqrt(len(x)), 0.35, 0.85)
    _draw_points(ax, x, y, colors, {"s": size, "alpha": alpha, "linewidths": 0})
    names = style.names_along(shown, shown.dims[0]) if shown.ndim == 2 else None
    if names is not None and len(names) <= _MOST_NAMES:
        ax.margins(0.09)
        _label_points(ax, np.column_stack([x, y]), names, color=style.INK, fontsize=7)
    ax.set(xlabel=style.mode_label(model, pair[0]), ylabel=style.mode_label(model, pair[1]))
    return ax


def _pair(modes: Sequence[int] | None, available: int) -> list[int]:
    pair = style.chosen_modes(modes, available, 2)
    if len(pair) != 2:
        raise ParameterError(f"This plot takes two modes, and was given {pair}. Try modes=(1, 2).")
    return pair


def _per_sample(color: Any, scores: xr.DataArray, picks: dict[Any, Array]) -> Array:
    shape = scores.shape[:-1]
    if np.size(color) != np.prod(shape):
        raise ParameterError(
            f"color has {np.size(color)} value(s) for {np.prod(shape)} samples. Give one for each."
        )
    return np.asarray(color).reshape(shape)[np.ix_(*(picks[d] for d in scores.dims[:-1]))].ravel()


def _draw_points(ax: Axes, x: Array, y: Array, colors: Array | None, look: dict[str, Any]) -> None:
    if colors is None:
        ax.scatter(x, y, color=style.BLUE, **look)
        return
    codes, groups = pd.factorize(colors, sort=True, use_na_sentinel=False)
    if colors.dtype.kind == "f" or len(groups) > _MOST_GROUPS:
        dots = ax.scatter(x, y, c=colors if colors.dtype.kind in "iuf" else codes, **look)
        ax.figure.colorbar(dots, ax=ax, shrink=0.7).ax.tick_params(labelsize=style.SMALL)
        return
    for code, group in enumerate(groups):
        lap, shade = divmod(code, len(style.PALETTE))
        own, label = codes == code, style.literal(group)
        ax.scatter(
            x[own], y[own], color=style.PALETTE[shade], marker="o^s"[lap], label=label, **look
        )
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize=style.SMALL,
        markerscale=np.sqrt(30 / look["s"]),
    )


def _label_points(ax: Axes, points: Array, names: Array, **look: Any) -> None:
    """Each name goes on the side of its point where it covers least of the other text."""
    ax.autoscale_view()
    outline = [patheffects.withStroke(linewidth=2, foreground="white")]
    taken = [text.get_window_extent() for text in ax.texts if text.get_text()]
    for point, name in zip(points, names, strict=True):
        if not np.isfinite(point).all():
            continue
        text = ax.annotate(
            style.literal(name),
            point,
            (0, 0),
            textcoords="offset points",
            path_effects=outline,
            **look,
        )
        outward, overlaps = int(np.sign(point[0])) or 1, {}
        for side in ((outward, 0), (0, 1), (0, -1), (-outward, 0), (outward, 3), (outward, -3)):
            box = _placed(text, side)
            overlaps[side] = box.count_overlaps(taken)
            if not overlaps[side]:
                break
        taken.append(_placed(text, min(overlaps, key=overlaps.__getitem__)))


def _placed(text: Any, side: tuple[int, int]) -> Any:
    across, up = np.sign(side)
    text.set(
        position=(3.5 * side[0], 2.5 * side[1]),
        ha=("center", "left", "right")[across],
        va=("center", "bottom", "top")[up],
    )
    return text.get_window_extent()


def draw_biplot(
    model: xr.Dataset, scores: xr.DataArray, modes: Sequence[int], color: Any, target: Any
) -> Axes:
    pair = _pair(modes, scores.sizes[MODE])
    tips, names = _strongest_features(model, pair)
    ax = draw_scatter(model, scores, pair, color, target)
    # Equal units keep the angles between arrows true.
    ax.set_aspect("equal", adjustable="datalim")
    stretch = (
        0.8 * np.abs(ax.dataLim.get_points()).max(axis=0).mean() / (np.hypot(*tips.T).max() or 1)
    )
    arrow = {"arrowstyle": "-|>", "color": style.RED, "linewidth": 1.1, "shrinkA": 0, "shrinkB": 0}
    for tip in stretch * tips:
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
    ax.update_datalim(1.25 * stretch * tips)
    _label_points(ax, stretch * tips, names, color=style.RED, fontsize=9, fontweight="bold")
    return ax


def _strongest_features(model: xr.Dataset, pair: list[int]) -> tuple[Array, list[str]]:
    """Their weights in the two components, and their names."""
    arrays, found = feature_arrays(model, "components"), []
    if not arrays or "cluster" in arrays[0].dims:
        raise ParameterError(
            "A biplot needs one set of components. Use plot.scores for this model."
        )
    for array in arrays:
        tips = np.nan_to_num(array.to_numpy()[np.subtract(pair, 1)]).reshape(2, -1).T
        for feature in np.argsort(-np.hypot(*tips.T))[:_MOST_ARROWS]:
            steps = zip(array.dims[1:], np.unravel_index(feature, array.shape[1:]), strict=True)
            labels = [array.name] * (len(arrays) > 1) + [array[d].to_numpy()[at] for d, at in steps]
            found.append(
                (tips[feature], " ".join(str(part) for part in labels if part is not None))
            )
    found = sorted(found, key=lambda own: -np.hypot(*own[0]))[:_MOST_ARROWS]
    return np.array([tip for tip, _ in found]), [name for _, name in found]
