"""Modes as maps, images, bars or lines, whichever suits the features."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pca_dist.errors import ParameterError
from pca_dist.plots import profiles, style
from pca_dist.plots.fields import Field
from pca_dist.plots.geography import View, angles_of
from pca_dist.plots.maps import draw_map
from pca_dist.preprocess.places import on_grid_of
from pca_dist.variables import MODE
from pca_dist.variables.coupled import LAG
from pca_dist.variables.relatives import CLUSTER

_WIDTH = 10.0
_MOST_PANELS = 24
_MOST_LAGS = 6


@dataclass(frozen=True)
class _Panel:
    field: int  # its number among the figure's
    values: xr.DataArray  # at most two dimensions
    stipple: xr.DataArray | None
    title: str


def draw_fields(
    model: xr.Dataset,
    fields: Sequence[Field],
    modes: int | Sequence[int] | None,
    stipple: xr.DataArray | None,
    projection: object,
    figure: Figure | None,
) -> Figure:
    """A panel for each mode of each field, and for each cluster or a few lags if there are any."""
    count, steps = fields[0].values.sizes[MODE], _steps(fields[0])
    firsts = [_panel(model, fields, number, 1, steps[0], None) for number in range(len(fields))]
    views = [_view(field, panel, projection) for field, panel in zip(fields, firsts, strict=True)]
    columns, each = _columns(firsts[0].values, views[0]), len(fields) * len(steps)
    default = min(count, max(2, {1: 4, 2: 6, 3: 6, 4: 8}[columns] // each))
    default -= default % columns if each == 1 and default > 4 else 0  # whole rows
    panels = [
        _panel(model, fields, number, mode, step, stipple)
        for mode in style.chosen_modes(modes, count, default)
        for step in steps
        for number in range(len(fields))
    ][: _MOST_PANELS if modes is None else None]
    across = 4 if len(panels) == 4 and columns == 3 else min(columns, len(panels))
    across = len(fields) if columns > 1 and 1 < len(fields) <= 4 else across
    width = _WIDTH * min(1, (across + 0.3 + 0.35 * bool(views[0])) / (columns + 0.3))
    inches, rows = 0.84 * width / across, math.ceil(len(panels) / across)
    height = max(
        _height(first.values, view, inches) for first, view in zip(firsts, views, strict=True)
    )
    below = 1 < len(fields) == across  # each column has its own scale
    figure = style.sized(figure, width, rows * height + 0.3 + 0.6 * below)
    axes = [
        figure.add_subplot(
            rows, across, at + 1, projection=getattr(views[panel.field], "projection", None)
        )
        for at, panel in enumerate(panels)
    ]
    for number, (field, view) in enumerate(zip(fields, views, strict=True)):
        own = {ax: panel for ax, panel in zip(axes, panels, strict=True) if panel.field == number}
        _draw_on_one_scale(figure, own, field, view, inches, below)
    for at, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        ax.set_title(panel.title, loc="left", fontsize=10)
        if panel.values.ndim == 2 and len(fields) in (1, across) and at + across < len(panels):
            ax.set(xlabel="", xticklabels=[])
        if panel.values.ndim == 2 and len(fields) == 1 and at % across:
            ax.set(ylabel="", yticklabels=[])
    return figure


def _draw_on_one_scale(
    figure: Figure,
    panels: dict[Axes, _Panel],
    field: Field,
    view: View | None,
    inches: float,
    below: bool,
) -> None:
    values = [panel.values for panel in panels.values()]
    mesh: ScalarMappable | None = None
    colors, open_ends = field.colors(values)
    reach = 1.08 * max(float(abs(each).max()) for each in values) or 1.0
    for ax, panel in panels.items():
        if view is not None:
            mesh = draw_map(ax, view, panel.values, panel.stipple, colors, inches)
        elif panel.values.ndim == 2:
            mesh = profiles.draw_image(ax, panel.values, colors)
        else:
            profiles.draw_profile(style.plain(ax), panel.values, reach)
    if mesh is not None:
        place: dict[str, Any] = {"location": "bottom", "pad": 0.03} if below else {"pad": 0.02}
        bar = figure.colorbar(mesh, ax=[*panels], shrink=0.8, aspect=28, extend=open_ends, **place)
        bar.locator = MaxNLocator(6 if below else 9, steps=[1, 2, 2.5, 5, 10])
        bar.set_label(field.label, fontsize=style.SMALL)
        bar.ax.tick_params(labelsize=style.SMALL)


def _steps(field: Field) -> list[dict[Hashable, int]]:
    """The clusters, or some lags, that get a panel each. A profile's lags make one picture."""
    sizes = field.values.sizes
    if CLUSTER in sizes:
        return [{CLUSTER: cluster} for cluster in range(sizes[CLUSTER])]
    if field.kind.startswith("lagged") and len(sizes) > 3:
        lags = np.linspace(0, sizes[LAG] - 1, min(sizes[LAG], _MOST_LAGS)).round()
        return [{LAG: int(lag)} for lag in lags]
    return [{}]


def _panel(
    model: xr.Dataset,
    fields: Sequence[Field],
    number: int,
    mode: int,
    step: dict[Hashable, int],
    stipple: xr.DataArray | None,
) -> _Panel:
    """At most two dimensions of one mode: of the others, the step where it is strongest."""
    whole = fields[number].values.isel({MODE: mode - 1})
    values, picks = (
        whole.isel(step, missing_dims="ignore"),
        {d: step[d] for d in step if d in whole.dims},
    )
    flat = [dim for dim in values.dims if values.sizes[dim] == 1]
    values = values.squeeze(flat[: values.ndim - 1])
    mapped = {dim for angle in angles_of(values) or () for dim in angle.dims}
    while values.ndim > (len(mapped) or 2):
        others = [dim for dim in values.dims if dim not in mapped]
        dim = ([dim for dim in others if values.sizes[dim] <= 4] or others)[0]
        energy = (values.astype(float) ** 2).sum([other for other in values.dims if other != dim])
        picks[dim] = int(energy.data.argmax())
        values = values.isel({dim: picks[dim]})
    if values.ndim == 2 and not mapped and str(values.dims[1]).lower() in profiles.NORTHWARD:
        values = values.T
    place = [
        style.literal(f"{'lag' if dim == LAG else dim} {whole[dim].to_numpy()[at]}")
        for dim, at in picks.items()
    ]
    label = whole.coords[MODE].item() if MODE in whole.coords else mode
    name = style.mode_label(model, label) if isinstance(label, int) else style.literal(label)
    title = ", ".join(filter(None, [name, fields[number].title, *place]))
    return _Panel(
        number, values, None if stipple is None else _stipple_for(values, stipple, label), title
    )


def _stipple_for(values: xr.DataArray, stipple: xr.DataArray, mode: object) -> xr.DataArray:
    at = {
        d: values[d].to_numpy() for d in stipple.dims if d in values.coords and d not in values.dims
    }
    try:
        stipple = stipple.sel(at | ({MODE: mode} if MODE in stipple.indexes else {}))
    except KeyError:
        raise ParameterError(f"stipple lacks mode {mode}. Plot only those that it has.") from None
    if stipple.dtype != bool or stipple.ndim != values.ndim or not angles_of(values):
        raise ParameterError(
            f"stipple marks the cells of a map with True or False, and this holds {stipple.dtype} "
            f"along {stipple.dims}. Pass the `significant` of regress, on the same grid."
        )
    return on_grid_of(values, stipple).transpose(*values.dims)


def _view(field: Field, first: _Panel, projection: object) -> View | None:
    if angles_of(first.values) is not None:
        return View.of(first.values**2 if field.kind != "phase" else first.values * 0, projection)
    if projection is not None:
        raise ParameterError("A projection needs latitudes and longitudes. Leave it out.")
    return None


def _columns(values: xr.DataArray, view: View | None) -> int:
    """How many panels go in a row."""
    if view is None and values.ndim < 2:
        return 3 if profiles.has_bars(values) else 2
    shape = profiles.aspect(values) if view is None else view.aspect
    return (
        1
        if shape < 0.25
        else 2
        if shape < 0.7
        else 4
        if not view and profiles.is_image(values)
        else 3
    )


def _height(values: xr.DataArray, view: View | None, width: float) -> float:
    """That of a panel, in inches."""
    if view is not None or values.ndim == 2:
        return width * (profiles.aspect(values) if view is None else view.aspect) + 0.42
    return profiles.profile_height(values)
