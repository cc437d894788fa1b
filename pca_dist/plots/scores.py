"""Scores as series, as a scatter and as a biplot, from a bounded number of samples."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.plots import style
from pca_dist.plots.fields import feature_arrays
from pca_dist.plots.labels import Label, write_labels
from pca_dist.plots.style import Target
from pca_dist.sources.coordinates import from_series, positions, time_dim
from pca_dist.variables import MODE
from pca_dist.variables.relatives import CLUSTER

Color = ArrayLike | None  # a number or a label for each sample
Modes = Sequence[int] | None
MOST_SAMPLES = 20_000
MOST_STEPS = 5000
_MOST_NAMES = 60
_MOST_ARROWS = 14
_MOST_GROUPS = 20


def thinned(scores: xr.DataArray, most: int = MOST_SAMPLES) -> dict[Hashable, Array]:
    """Positions along the sample dimensions that keep at most this many samples. They are drawn at
    random, since a fixed stride would alias a cycle."""
    rng, picks = np.random.default_rng(0), {}
    dims = sorted((dim for dim in scores.dims if dim != MODE), key=scores.sizes.__getitem__)
    for done, dim in enumerate(dims):
        count = min(scores.sizes[dim], max(1, int(most ** (1 / (len(dims) - done)))))
        picks[dim], most = np.sort(rng.choice(scores.sizes[dim], count, False)), most // count
    return picks


def draw_scores(
    model: xr.Dataset, scores: xr.DataArray, modes: Modes, color: Color, target: Target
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


def draw_series(
    model: xr.Dataset, scores: xr.DataArray, second: xr.DataArray | None, figure: Figure
) -> Figure:
    """The first modes, each on axes of its own, with any `second` series such as an amplitude."""
    modes = style.chosen_modes(None, scores.sizes[MODE], 4)
    figure = style.sized(figure, 10, 0.5 + 1.3 * len(modes))
    axes = figure.subplots(len(modes), sharex=True, squeeze=False)[:, 0]
    series, x = _series(scores, modes, axes[-1])
    for ax, (mode, values) in zip(map(style.plain, axes), series.items(), strict=True):
        ax.axhline(0, color=style.GREY, linewidth=0.6)
        ax.plot(x, values, color=style.BLUE, linewidth=1.3 if len(x) < 500 else 0.5)
        ax.set_title(style.mode_label(model, mode), loc="left", fontsize=10)
        ax.margins(x=0.005)
    if second is not None:
        for ax, values in zip(axes, _series(second, modes, axes[-1])[0].values(), strict=True):
            ax.plot(x, values, color=style.RED, linewidth=1 if len(x) < 500 else 0.4)
        names = [style.literal(each.attrs.get("long_name", each.name)) for each in (scores, second)]
        axes[0].legend(axes[0].lines[1:], names, **style.BESIDE)
    return figure


def _series(scores: xr.DataArray, modes: list[int], ax: Axes) -> tuple[dict[int, Array], Array]:
    """Each mode's scores along time or the first dimension, at the first step of any other."""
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
    model: xr.Dataset, scores: xr.DataArray, modes: Modes, color: Color, target: Target
) -> Axes:
    ax, labels = _scatter(model, scores, _pair(modes, scores.sizes[MODE]), color, target)
    write_labels(ax, labels)
    return ax


def _scatter(
    model: xr.Dataset, scores: xr.DataArray, pair: list[int], color: Color, target: Target
) -> tuple[Axes, list[Label]]:
    picks, scores = thinned(scores), scores.transpose(..., MODE)
    shown = scores.isel(picks | {MODE: np.subtract(pair, 1)})
    points = shown.to_numpy().reshape(-1, 2)
    colors = None if color is None else _per_sample(color, scores, picks)
    ax = style.axes_on(target, 8, 6)
    for line in (ax.axhline, ax.axvline):
        line(0, color=style.GREY, linewidth=0.6, zorder=0)
    size, alpha = np.clip(9000 / len(points), 2, 20), np.clip(14 / np.sqrt(len(points)), 0.3, 0.9)
    _draw_points(
        ax,
        points,
        colors,
        {"s": size, "alpha": alpha, "linewidths": 0},
        style.literal(getattr(color, "name", None) or ""),
    )
    ax.set(xlabel=style.mode_label(model, pair[0]), ylabel=style.mode_label(model, pair[1]))
    names = style.names_along(shown, shown.dims[0]) if shown.ndim == 2 else None
    if names is None or len(names) > _MOST_NAMES:
        return ax, []
    ax.margins(0.14, 0.07)
    return ax, [Label(point, name) for point, name in zip(points, names, strict=True)]


def _pair(modes: Modes, available: int) -> list[int]:
    pair = style.chosen_modes(modes, available, 2)
    if len(pair) != 2:
        raise ParameterError(f"This plot takes two modes, and was given {pair}. Try modes=(1, 2).")
    return pair


def _per_sample(color: ArrayLike, scores: xr.DataArray, picks: dict[Hashable, Array]) -> Array:
    shape = scores.shape[:-1]
    if isinstance(color, pd.Series) and len(shape) == 1 and color.index.nlevels == 1:
        color = from_series(color, scores.dims[0])
    if isinstance(color, xr.DataArray):
        labelled = [dim for dim in picks if dim in color.indexes and dim in scores.indexes]
        color = color.isel({dim: positions(scores[dim], color[dim], "color") for dim in labelled})
    if isinstance(color, xr.DataArray) and color.sizes == {d: scores.sizes[d] for d in picks}:
        return color.isel(picks).transpose(*scores.dims[:-1]).to_numpy().ravel()
    if np.size(color) != np.prod(shape):
        raise ParameterError(
            f"color has {np.size(color)} value(s) for {np.prod(shape)} samples. Give one for each."
        )
    return np.asarray(color).reshape(shape)[np.ix_(*(picks[d] for d in scores.dims[:-1]))].ravel()


def _draw_points(
    ax: Axes, points: Array, colors: Array | None, look: dict[str, Any], title: str
) -> None:
    x, y = points.T
    if colors is None:
        ax.scatter(x, y, color=style.BLUE, **look)
        return
    codes, groups = pd.factorize(colors, sort=True, use_na_sentinel=False)
    if colors.dtype.kind == "f" or len(groups) > _MOST_GROUPS:
        dots = ax.scatter(x, y, c=colors if colors.dtype.kind in "iuf" else codes, **look)
        ax.figure.colorbar(dots, ax=ax, shrink=0.7, label=title).ax.tick_params(
            labelsize=style.SMALL
        )
        return
    for code, group in enumerate(groups):
        lap, shade = divmod(code, len(style.PALETTE))
        look |= {"color": style.PALETTE[shade], "marker": "o^s"[lap], "label": style.literal(group)}
        ax.scatter(x[codes == code], y[codes == code], **look)
    ax.legend(title=title or None, markerscale=np.sqrt(30 / look["s"]), **style.BESIDE)


def draw_biplot(
    model: xr.Dataset, scores: xr.DataArray, modes: Sequence[int], color: Color, target: Target
) -> Axes:
    pair = _pair(modes, scores.sizes[MODE])
    tips, names = _strongest_features(model, pair)
    ax, labels = _scatter(model, scores, pair, color, target)
    # Equal units keep the angles between arrows true.
    ax.set_aspect("equal", adjustable="datalim")
    tips *= np.abs(ax.dataLim.get_points()).max(axis=0).mean() / (np.hypot(*tips.T).max() or 1)
    arrow = {"arrowstyle": "-|>", "color": style.RED, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
    ax.update_datalim(1.15 * tips)
    features = [Label(tip, name, strong=True) for tip, name in zip(tips, names, strict=True)]
    write_labels(ax, features + labels)
    return ax


def _strongest_features(model: xr.Dataset, pair: list[int]) -> tuple[Array, list[str]]:
    """The strongest features' weights in the two components, and their names. Of many, the longest
    in each direction, because the very longest tend to lie on top of each other."""
    arrays = feature_arrays(model, "components")
    if not arrays or CLUSTER in arrays[0].dims:
        raise ParameterError("A biplot needs one set of components. Plot this model's scores.")
    parts = [array.to_numpy()[np.subtract(pair, 1)].reshape(2, -1) for array in arrays]
    x, y = np.nan_to_num(np.concatenate(parts, axis=1))
    lengths = np.hypot(x, y)
    chosen = np.argsort(-lengths, kind="stable")[: max(1, np.count_nonzero(lengths))]
    if len(chosen) > _MOST_ARROWS:
        chosen = chosen[lengths[chosen] >= lengths.max() / 3]
        sectors = (np.arctan2(y, x)[chosen] / (2 * np.pi) * _MOST_ARROWS).round() % _MOST_ARROWS
        chosen = chosen[np.sort(np.unique(sectors, return_index=True)[1])]
    return np.column_stack([x, y])[chosen], [_feature_name(arrays, feature) for feature in chosen]


def _feature_name(arrays: list[xr.DataArray], feature: int) -> str:
    for array in arrays:
        if feature < (size := array[0].size):
            break
        feature -= size
    steps = zip(array.dims[1:], np.unravel_index(feature, array.shape[1:]), strict=True)
    labels = [array.name] * (len(arrays) > 1) + [array[dim].to_numpy()[at] for dim, at in steps]
    return " ".join(str(label) for label in labels if label is not None)
