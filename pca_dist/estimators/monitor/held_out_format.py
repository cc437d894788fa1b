"""A monitor's held-out rows as the dataset that is saved, and back."""

from typing import Any

import numpy as np
import xarray as xr

from pca_dist.diagnostics.axes import Axes
from pca_dist.diagnostics.held_out import HeldOut, Substitute
from pca_dist.linalg.scaling import Scaling
from pca_dist.model.trend import describe_regressors, trend_from

_ROWS = "rows"
_UNTURNED = "unturned_scores"
# Under another name, so that a reader which knows no substitute stops, and sets no wrong limits.
_SUBSTITUTE_ROWS = "substitute_rows"
_AXES = {"components": ("axis", "feature"), "variances": ("axis",)}
_SCALING = dict.fromkeys(("mean", "scale", "weights", "valid"), ("feature",))
_SCALING_WITH_SEASONS = _SCALING | {"cycle": ("season", "feature")}
_FACTS = ("total_variance", "n_samples")


def held_out_to_dataset(held_out: HeldOut) -> xr.Dataset:
    rows = (("row", "column"), held_out.values)
    variables: dict[str, Any] = {_UNTURNED: (("row", "score"), held_out.unturned)}
    if held_out.habits is not None:
        variables["habits"] = ("habit", "feature"), held_out.habits
    if held_out.substitute is None:
        return xr.Dataset(variables | {_ROWS: rows})
    model = held_out.substitute.model
    scaling = _SCALING if model.scaling.cycle is None else _SCALING_WITH_SEASONS
    variables |= {name: (dims, getattr(model, name)) for name, dims in _AXES.items()}
    variables |= {name: (dims, getattr(model.scaling, name)) for name, dims in scaling.items()}
    variables |= {_SUBSTITUTE_ROWS: rows, "trending": (("left_out",), held_out.trending)}
    attrs = {name: np.asarray(getattr(model, name)).item() for name in _FACTS}
    if (trend := model.scaling.trend) is not None:
        variables["slopes"] = ("regressor", "feature"), trend.slopes
        attrs["regressors"] = describe_regressors(trend)
    return xr.Dataset(variables, attrs=attrs)


def held_out_from(dataset: xr.Dataset) -> HeldOut:
    arrays: dict[str, Any] = {str(name): dataset[name].to_numpy() for name in dataset.data_vars}
    if _UNTURNED not in arrays:
        return HeldOut.from_turned(arrays[_ROWS])
    if _ROWS in arrays:
        return HeldOut(arrays[_ROWS], arrays[_UNTURNED], habits=arrays.get("habits"))
    trend = (
        trend_from(dataset.attrs["regressors"], arrays["slopes"]) if "slopes" in arrays else None
    )
    model = Axes(
        scaling=Scaling(**{name: arrays.get(name) for name in _SCALING_WITH_SEASONS}, trend=trend),
        **{name: arrays[name] for name in _AXES},
        **{name: dataset.attrs[name] for name in _FACTS},
    )
    substitute = Substitute(model, arrays["trending"])
    return HeldOut(arrays[_SUBSTITUTE_ROWS], arrays[_UNTURNED], substitute, arrays.get("habits"))
