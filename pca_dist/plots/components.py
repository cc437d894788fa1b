"""Components as maps, images, bars or lines, whichever suits the features."""

import json
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pca_dist.errors import ParameterError
from pca_dist.plots import style
from pca_dist.sources.coordinates import is_axis
from pca_dist.variables import MODE
from pca_dist.variables.relatives import CLUSTER

_WIDTH = 10.0
_MOST_BARS = 24
_TOP_BARS = 15
_FEW_BARS = 6  # along a numeric coordinate, more than this make a curve
_MOST_PANELS = 24
_MOST_PIXELS = 1000
_MOST_POINTS = 5000
_NORTHWARD = ("lat", "latitude", "y", "rlat", "nav_lat")


def feature_arrays(model: xr.Dataset, name: str) -> list[xr.DataArray]:
    """A variable along the features, one array for each input variable, and named as that is.
    Variables of one value each are gathered as the features of one array."""
    inputs = json.loads(model.attrs.get("layout", "{}")).get("variables", [])
    stored = [name] if len(inputs) == 1 else [f"{name}_{entry['name']}" for entry in inputs]
    if not stored or stored[0] not in model:
        return []
    pairs = list(zip(stored, inputs, strict=True))
    single = [model[key].rename(entry["name"]) for key, entry in pairs if not entry["dims"]]
    arrays = [model[key].rename(entry["name"]) for key, entry in pairs if entry["dims"]]
    if single:
        gathered = xr.concat(single, "variable", coords="minimal", compat="override").rename(None)
        names = [str(array.name) for array in single]
        arrays.append(gathered.assign_coords(variable=names).transpose(..., "variable"))
    return arrays


def draw_components(
    model: xr.Dataset, modes: int | Sequence[int] | None, name: str, figure: Figure | None
) -> Figure:
    arrays = feature_arrays(model, name)
    if not arrays:
        raise ParameterError(f"This model has no {name} along its features. Plot its scores.")
    clusters = range(model.sizes[CLUSTER]) if CLUSTER in arrays[0].dims else [None]
    columns, height = _arrangement(_panel(arrays[0], 1, clusters[0])[0])
    each = len(arrays) * len(clusters)
    default = min(model.sizes[MODE], max(2, {1: 4, 2: 6, 3: 6, 4: 8}[columns] // each))
    default -= default % columns if each == 1 and default > 4 else 0  # whole rows
    numbers = style.chosen_modes(modes, model.sizes[MODE], default)
    cases = [(a, m, c) for c in clusters for m in numbers for a in arrays]
    cases = cases[:_MOST_PANELS] if modes is None else cases
    across = 4 if len(cases) == 4 and columns == 3 else min(columns, len(cases))
    rows = math.ceil(len(cases) / across)
    width = _WIDTH * min(1, (across + 0.3) / (columns + 0.3))
    figure = style.sized(figure, width, rows * height + 0.3)
    panels = [_panel(*case) for case in cases]
    fields, limit = {}, 1.0 if name == "loadings" else _color_limit(panels)
    reach = 1.08 * max(float(abs(values).max()) for values, _ in panels) or 1.0
    for index, (array, mode, cluster) in enumerate(cases):
        values, place = panels[index]
        ax = figure.add_subplot(rows, across, index + 1)
        if values.ndim == 2:
            fields[ax] = _draw_field(ax, values, limit)
            if len(arrays) == 1 and index + across < len(cases):
                ax.set(xlabel="", xticklabels=[])
            if len(arrays) == 1 and index % across:
                ax.set(ylabel="", yticklabels=[])
        else:
            _draw_profile(style.plain(ax), values, reach)
        title = [style.mode_label(model, mode)] + [f"cluster {cluster}"] * (cluster is not None)
        if len(arrays) > 1 and array.name is not None:
            title.append(style.literal(array.name))
        ax.set_title(", ".join(filter(None, title + place)), loc="left", fontsize=10)
    if fields:
        mesh, extend = next(iter(fields.values())), "neither" if name == "loadings" else "both"
        bar = figure.colorbar(mesh, ax=[*fields], shrink=0.7, aspect=28, pad=0.02, extend=extend)
        bar.set_label("Correlation" if name == "loadings" else "Component", fontsize=style.SMALL)
        bar.ax.tick_params(labelsize=style.SMALL)
    return figure


def _panel(array: xr.DataArray, mode: int, cluster: int | None) -> tuple[xr.DataArray, list[str]]:
    """At most two dimensions of one mode: of the others, the step where it is strongest."""
    values = array.isel({MODE: mode - 1} | ({} if cluster is None else {CLUSTER: cluster}))
    flat = [dim for dim in values.dims if values.sizes[dim] == 1]
    values = values.squeeze(flat[: values.ndim - 1])
    place = []
    while values.ndim > 2:
        short = [dim for dim in values.dims if values.sizes[dim] <= 4]
        dim = (short or values.dims)[0]
        step = int((values**2).sum([other for other in values.dims if other != dim]).data.argmax())
        place.append(style.literal(f"{dim} {values[dim].to_numpy()[step]}"))
        values = values.isel({dim: step})
    if values.ndim == 2 and str(values.dims[1]).lower() in _NORTHWARD:
        values = values.T
    return _unwrapped(values), place


def _unwrapped(values: xr.DataArray) -> xr.DataArray:
    """A region across the seam of its longitudes, such as 330 to 5, as one piece: -30 to 5."""
    for dim in values.dims:
        if dim in values.indexes and values.sizes[dim] > 1 and is_axis(values[dim], "longitude"):
            degrees = values[dim].to_numpy().astype(float)
            ordered = np.sort(degrees)
            gaps = np.diff(ordered)
            if gaps.max() > 1.5 * max(360 - np.ptp(ordered), np.median(gaps)):
                degrees = np.where(degrees > ordered[gaps.argmax()], degrees - 360, degrees)
                values = values.assign_coords({dim: (dim, degrees, values[dim].attrs)})
    return values


def _arrangement(values: xr.DataArray) -> tuple[int, float]:
    """Panels in a row, and the height of a row in inches."""
    if values.ndim == 2:
        shape = _aspect(values)
        columns = 1 if shape < 0.25 else 2 if shape < 0.7 else 4 if _is_image(values) else 3
        return columns, 0.84 * _WIDTH / columns * shape + 0.42
    if _has_bars(values):
        return 3, 0.9 + 0.17 * (values.size if values.size <= _MOST_BARS else _TOP_BARS)
    return 2, 2.0


def _is_image(values: xr.DataArray) -> bool:
    return not any(dim in values.indexes for dim in values.dims)


def _aspect(values: xr.DataArray) -> float:
    """Height over width: true to a map's degrees or an image's pixels, unless that is a sliver."""
    height, width = values.shape
    if str(values.dims[0]).lower() in _NORTHWARD and not _is_image(values):
        height, width = (
            np.ptp(style.positions(values, dim)[0].astype(float)) for dim in values.dims
        )
    elif not _is_image(values):
        return 0.6
    return float(np.clip(height / (width or 1), 0.13, 1.5))


def _color_limit(panels: list[tuple[xr.DataArray, list[str]]]) -> float:
    """One symmetric colour range for all, which a few extreme features do not wash out."""
    sizes = [np.abs(np.nan_to_num(values.to_numpy())) for values, _ in panels]
    return max(float(np.quantile(size, 0.995) or size.max()) for size in sizes) or 1.0


def _draw_field(ax: Axes, values: xr.DataArray, limit: float) -> AxesImage | QuadMesh:
    colors = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#b9bec4")
    options: dict[str, Any] = {"cmap": colors, "vmin": -limit, "vmax": limit}
    ax.set_box_aspect(_aspect(values))
    values = values.thin({dim: -(-size // _MOST_PIXELS) for dim, size in values.sizes.items()})
    if _is_image(values):
        ax.set(xticks=[], yticks=[])
        return ax.imshow(values.to_numpy(), aspect="auto", **options)
    (y, y_label), (x, x_label) = (style.positions(values, dim) for dim in values.dims)
    ordered = values.to_numpy()[np.ix_(np.argsort(y), np.argsort(x))]
    options |= {"shading": "nearest", "rasterized": True}
    mesh = ax.pcolormesh(np.sort(x), np.sort(y), ordered, **options)
    for axis, dim, label in zip((ax.yaxis, ax.xaxis), values.dims, (y_label, x_label), strict=True):
        axis.set_label_text(label, fontsize=style.SMALL)
        if (names := style.names_along(values, dim)) is not None and len(names) <= _MOST_BARS:
            axis.set_ticks(range(len(names)), list(map(style.literal, names)))
    ax.tick_params(labelsize=style.SMALL)
    return mesh


def _has_bars(values: xr.DataArray) -> bool:
    few = values.size <= (_FEW_BARS if values.dims[0] in values.indexes else _MOST_BARS)
    return few or style.names_along(values, values.dims[0]) is not None


def _draw_profile(ax: Axes, values: xr.DataArray, reach: float) -> None:
    dim, heights = values.dims[0], values.to_numpy()
    if not _has_bars(values):
        x, label = style.positions(values, dim)
        ax.axhline(0, color=style.GREY, linewidth=0.6)
        order = np.argsort(x)[:: -(-len(x) // _MOST_POINTS)]
        ax.plot(x[order], heights[order], color=style.BLUE, linewidth=0.9)
        ax.set_xlabel(label, fontsize=style.SMALL)
        return
    shown, heights = np.arange(len(heights)), np.nan_to_num(heights)
    if len(heights) > _MOST_BARS:
        shown = np.argsort(-np.abs(heights))[:_TOP_BARS]
        shown = shown[np.argsort(-heights[shown])]
        ax.set_xlabel(f"largest {_TOP_BARS} of {len(heights):,}", fontsize=style.SMALL)
    colors = np.where(heights[shown] > 0, style.RED, style.BLUE).tolist()
    ax.barh(range(len(shown)), heights[shown], color=colors, height=0.7)
    ax.set_yticks(range(len(shown)), list(map(style.literal, values[dim].to_numpy()[shown])))
    ax.set(xlim=(-reach, reach), ylim=(len(shown) - 0.4, -0.6))
    ax.axvline(0, color=style.INK, linewidth=0.7)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
