"""Names beside points, kept off each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from pca_dist.linalg.arrays import Array
from pca_dist.plots import style

_STRONG = {"color": style.RED, "fontsize": 9, "fontweight": "bold"}
_WEAK = {"color": style.INK, "fontsize": 7}


@dataclass(frozen=True)
class Label:
    point: Array
    name: object
    strong: bool = False


def write_labels(ax: Axes, labels: list[Label]) -> None:
    """In order, each goes on the side of its point where it covers least and stays in the axes."""
    labels = [label for label in labels if np.isfinite(label.point).all()]
    if not labels:
        return
    ax.autoscale_view()
    ax.figure.figure.draw_without_rendering()  # settles the layout, and so where points fall
    dots = ax.transData.transform([label.point for label in labels])
    taken = [Bbox([dot - 2, dot + 2]) for dot in dots]
    outline = [patheffects.withStroke(linewidth=2, foreground="white")]
    for label in labels:
        look: dict[str, Any] = (_STRONG if label.strong else _WEAK) | {"path_effects": outline}
        name = style.literal(label.name)
        text = ax.annotate(name, tuple(label.point), (0, 0), textcoords="offset points", **look)
        text.set_in_layout(False)
        across, up = (1 if value >= 0 else -1 for value in label.point)
        sides = [(across, 0), (0, up), (-across, 0), (0, -up)]
        sides += [(a, u) for a in (across, -across) for u in (up, -up)]
        if label.strong and abs(label.point[1]) > 2 * abs(label.point[0]):
            sides.insert(0, (0, up))  # along a steep arrow
        costs = {}
        for side in sides:
            box = _move_to(text, side)
            outside = _area(box) - _area(Bbox.intersection(box, ax.bbox))
            near = (other for other in taken if box.overlaps(other))
            costs[side] = outside + sum(_area(Bbox.intersection(box, other)) for other in near)
            if costs[side] < 1:
                break
        taken.append(_move_to(text, min(costs, key=costs.__getitem__)))


def _area(box: Bbox | None) -> float:
    return 0.0 if box is None else box.width * box.height


def _move_to(text: Text, side: tuple[int, int]) -> Bbox:
    across, up = side
    ha, va = ("center", "left", "right")[across], ("center", "bottom", "top")[up]
    text.set(position=(3.5 * across, 2.5 * up), ha=ha, va=va)
    return text.get_window_extent()
