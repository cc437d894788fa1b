"""Draw one map: its colours, its coasts, its stippling and its degrees."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pca_dist.linalg.arrays import Array
from pca_dist.plots import cartography, style
from pca_dist.plots.geography import View

_DOTS_PER_INCH = 15
_DARK = 0.4  # dots on a colour below this brightness are white
_COAST: dict[str, Any] = {"color": "#3d444d", "linewidth": 0.5, "solid_capstyle": "round"}
_ROUND_DEGREES = [1, 1.5, 2, 3, 5, 6, 10]


def draw_map(
    ax: Axes,
    view: View,
    values: xr.DataArray,
    stipple: xr.DataArray | None,
    colors: dict[str, Any],
    inches: float,
) -> QuadMesh:
    """Draw on axes that are about so many `inches` wide."""
    (x, y), boxes = view.edges, view.boxes(values)
    # The view is projected already, so this goes past Cartopy's own slower method.
    mesh = Axes.pcolormesh(ax, x, y, boxes, transform=ax.transData, rasterized=True, **colors)
    if not view.covered.all():  # what lies off the grid is no land
        mesh.set(alpha=view.covered.astype(float))
    coast = _coastlines(view)
    line = _outline(view, np.isfinite(boxes)) if coast is None else coast
    ax.plot(*line, transform=ax.transData, **_COAST)
    if stipple is not None:
        across, up, under = _dots(view, np.where(view.boxes(stipple) == 1, boxes, np.nan), inches)
        is_dark = colors["cmap"](mesh.norm(under))[:, :3].mean(axis=1) < _DARK
        inks = np.repeat(is_dark[:, None], 3, axis=1).astype(float)
        ax.scatter(across, up, s=1.6, color=inks, alpha=0.8, linewidths=0, transform=ax.transData)
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    if view.projection is None:
        ax.set_box_aspect(view.aspect)
        _label_degrees(ax, inches, view.aspect)
    else:
        _draw_graticule(ax, view)
    return mesh


def _coastlines(view: View) -> tuple[Array, Array] | None:
    width, west = np.ptp(view.edges[0]), view.edges[0][0]
    whole = 360 if view.projection is None else np.ptp(view.projection.x_limits)
    if (points := cartography.coastlines(detailed=width < whole / 4)) is None:
        return None
    if view.projection is None:
        start = west - max(0, 360 - width) / 2
        x, y = (points[:, 0] - start) % 360 + start, points[:, 1]
    else:
        x, y = cartography.projected(view.projection, *points.T)
    x = np.where(np.isfinite(x), x, np.nan)
    seams = np.flatnonzero(np.abs(np.diff(x)) > whole / 8) + 1
    return np.insert(x, seams, np.nan), np.insert(y, seams, np.nan)


def _outline(view: View, known: Array) -> tuple[Array, Array]:
    """The edges between boxes that hold values and those that do not, with NaN between them."""
    x, y = view.edges
    sides = np.where(view.covered, known, np.nan)
    (rows, right), (above, columns) = (np.nonzero(abs(np.diff(sides, axis=a)) == 1) for a in (1, 0))
    starts = np.append(x[right + 1], x[columns]), np.append(y[rows], y[above + 1])
    ends = np.append(x[right + 1], x[columns + 1]), np.append(y[rows + 1], y[above + 1])
    across, up = (
        np.column_stack([a, b, a * np.nan]).ravel() for a, b in zip(starts, ends, strict=True)
    )
    return across, up


def _dots(view: View, marked: Array, inches: float) -> tuple[Array, Array, Array]:
    """An even lattice over the boxes that are not NaN, or one dot in each if they are larger than
    that; and the value under each dot."""
    wanted = _DOTS_PER_INCH * inches * np.array([1, view.aspect])
    places = []
    for edges, count in zip(view.edges, wanted, strict=True):
        even = np.linspace(edges[0], edges[-1], 2 * max(1, round(count)) + 1)[1::2]
        along = (edges[1:] + edges[:-1]) / 2 if len(edges) <= 1.3 * count else even
        places.append((along, np.searchsorted(edges, along) - 1))
    (x, columns), (y, rows) = places
    under = marked[np.ix_(rows, columns)]
    up, across = np.nonzero(np.isfinite(under))
    return x[across], y[up], under[up, across]


def _label_degrees(ax: Axes, inches: float, aspect: float) -> None:
    for axis, length, sides in ((ax.xaxis, inches, "EW"), (ax.yaxis, 1.8 * inches * aspect, "NS")):
        bins = int(np.clip(1.6 * length, 2, 7))
        axis.set_major_locator(MaxNLocator(bins, steps=_ROUND_DEGREES))
        axis.set_major_formatter(FuncFormatter(lambda value, _, s=sides: _degrees(value, s)))
    ax.tick_params(labelsize=style.SMALL)


def _degrees(value: float, sides: str) -> str:
    value = round((value + 180) % 360 - 180, 6)
    return f"{abs(value):g}°{sides[int(value < 0)] * (abs(value) not in (0, 180))}"


def _draw_graticule(ax: Any, view: View) -> None:
    """Labels go only along the sides where they have room, and tell lines apart."""
    lines = ax.gridlines(color=style.INK, linewidth=0.3, alpha=0.4, rotate_labels=False)
    if "Polar" not in type(view.projection).__name__:
        lines.left_labels = True
        lines.bottom_labels = np.ptp(view.x) < 0.9 * np.ptp(view.projection.x_limits)
    lines.x_inline = lines.y_inline = False
    lines.xlabel_style = lines.ylabel_style = {"size": style.SMALL}
