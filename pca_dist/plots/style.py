"""What all pictures share."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import is_time
from pca_dist.variables.relatives import CLUSTER

Target = Axes | Figure | None  # where to draw; None for a new figure
BLUE, RED, GREY, INK = "#2166ac", "#b2182b", "#9aa3ad", "#22272e"
# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
SMALL = 8.5
BESIDE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1.01, 1),
    "frameon": False,
    "fontsize": SMALL,
}
_LONGEST_LABEL = 32


def sized(figure: Figure | None, width: float, height: float) -> Figure:
    """The figure at this size in inches; by default a new one, which pyplot will show."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    if isinstance(figure, Figure):  # a subfigure has the size that its parent gives it
        figure.set_size_inches(width, height)
        figure.set_layout_engine("constrained", h_pad=0.06, w_pad=0.08)
    return figure


def axes_on(target: Target, width: float, height: float) -> Axes:
    return plain(target if isinstance(target, Axes) else sized(target, width, height).add_subplot())


def plain(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    return ax


def literal(text: object) -> str:
    """Users' text, short, and not to be read as mathematics or hidden from a legend."""
    words = "".join(c if c.isprintable() else " " for c in str(text))
    words = words if len(words) <= _LONGEST_LABEL else f"{words[: _LONGEST_LABEL - 1]}…"
    return (" " * words.startswith("_") + words).replace("$", r"\$")


def mode_label(model: xr.Dataset, mode: int) -> str:
    shares = model.get("squared_covariance_fraction", model.get("explained_variance_ratio"))
    if shares is None or CLUSTER in model.dims:  # a mixture's modes differ by cluster
        return f"Mode {mode}"
    share = float(shares[mode - 1])
    return f"Mode {mode} ({share:.{1 if share >= 0.001 else 3}%})"


def chosen_modes(modes: int | Sequence[int] | None, available: int, default: int) -> list[int]:
    given = modes
    if modes is None or isinstance(modes, int | np.integer):
        modes = range(1, min(available, default if modes is None else modes) + 1)
    known = range(1, available + 1)
    if np.ndim(modes) != 1 or not len(modes) or not all(mode in known for mode in modes):
        raise ParameterError(
            f"modes={given!r} does not fit the model. Choose among modes 1 to {available}."
        )
    return [int(mode) for mode in modes]


def positions(array: xr.DataArray, dim: Hashable) -> tuple[Array, str]:
    """Where the steps of a dimension lie on an axis, and that axis's label."""
    if dim in array.indexes:
        values, units = array[dim].to_numpy(), array[dim].attrs.get("units")
        if values.dtype.kind in "iufM":
            unit = f" ({str(units).replace('degrees_', '° ').replace('_', ' ')})" if units else ""
            return values, literal(f"{dim}{unit}")
        if is_time(array[dim]):
            days = {"360_day": 360, "noleap": 365}.get(values[0].calendar, 366)
            return np.array([at.year + (at.dayofyr - 1) / days for at in values]), "year"
    return np.arange(array.sizes[dim]), literal(dim)


def names_along(array: xr.DataArray, dim: Hashable) -> Array | None:
    """The labels of a dimension, if they are text."""
    named = dim in array.indexes and isinstance(array.indexes[dim][0], str | tuple)
    return array[dim].to_numpy() if named else None
