"""Draw features that make no map: as an image, as bars or as a line."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.image import AxesImage

from pca_dist.plots import style

_MOST_BARS = 24
_TOP_BARS = 15
_FEW_BARS = 6  # along a numeric coordinate, more than this make a curve
_MOST_PIXELS = 1000
_MOST_POINTS = 5000
NORTHWARD = ("lat", "latitude", "y", "rlat", "nav_lat")


def is_image(values: xr.DataArray) -> bool:
    return not any(dim in values.indexes for dim in values.dims)


def aspect(values: xr.DataArray) -> float:
    """Height over width: true to a map's degrees or an image's pixels, unless that is a sliver."""
    height, width = values.shape
    if str(values.dims[0]).lower() in NORTHWARD and not is_image(values):
        height, width = (
            np.ptp(style.positions(values, dim)[0].astype(float)) for dim in values.dims
        )
    elif not is_image(values):
        return 0.6
    return float(np.clip(height / (width or 1), 0.13, 1.5))


def draw_image(ax: Axes, values: xr.DataArray, options: dict[str, Any]) -> AxesImage | QuadMesh:
    ax.set_box_aspect(aspect(values))
    values = values.thin({dim: -(-size // _MOST_PIXELS) for dim, size in values.sizes.items()})
    if is_image(values):
        ax.set(xticks=[], yticks=[])
        return ax.imshow(values.to_numpy(), aspect="auto", **options)
    (y, y_label), (x, x_label) = (style.positions(values, dim) for dim in values.dims)
    ordered = values.to_numpy()[np.ix_(np.argsort(y), np.argsort(x))]
    options = options | {"shading": "nearest", "rasterized": True}
    mesh = ax.pcolormesh(np.sort(x), np.sort(y), ordered, **options)
    for axis, dim, label in zip((ax.yaxis, ax.xaxis), values.dims, (y_label, x_label), strict=True):
        axis.set_label_text(label, fontsize=style.SMALL)
        if (names := style.names_along(values, dim)) is not None and len(names) <= _MOST_BARS:
            axis.set_ticks(range(len(names)), list(map(style.literal, names)))
    ax.tick_params(labelsize=style.SMALL)
    return mesh


def has_bars(values: xr.DataArray) -> bool:
    few = values.size <= (_FEW_BARS if values.dims[0] in values.indexes else _MOST_BARS)
    return few or style.names_along(values, values.dims[0]) is not None


def draw_profile(ax: Axes, values: xr.DataArray, reach: float) -> None:
    dim, heights = values.dims[0], values.to_numpy()
    if not has_bars(values):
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


def profile_height(values: xr.DataArray) -> float:
    """In inches."""
    bars = values.size if values.size <= _MOST_BARS else _TOP_BARS
    return 0.9 + 0.17 * bars if has_bars(values) else 2.0
