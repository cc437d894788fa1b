"""Which of a result's variables show its modes, and in what colours."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.plots import style
from pca_dist.sources.units import powers
from pca_dist.variables import MODE

# The first of these that a model has shows its modes best.
_IN_UNITS = (("amplitude", "phase"), ("lagged_pattern",), ("pattern",), ("components",))
_UNIT_LENGTH = (("amplitude", "phase"), ("lagged_components",), ("components",))
_CORRELATIONS = ("loadings", "correlation", "homogeneous_pattern", "heterogeneous_pattern")
_LABELS = {"components": "Component", "lagged_components": "Component", "loadings": "Correlation"}
_LAND = "#c9ccd1"


@dataclass(frozen=True)
class Field:
    """One variable along the modes and the features, to be drawn on one scale."""

    values: xr.DataArray
    kind: str  # its name in a result, such as "pattern"
    title: str = ""  # tells it from the others in a figure

    @property
    def label(self) -> str:
        words = _LABELS.get(self.kind, self.kind.replace("_", " ").capitalize())
        units = "radians" if self.kind == "phase" else self.values.attrs.get("units")
        units = "°C" if units and powers(units) == powers("degC") else units
        if units and self.kind.endswith("pattern") and self.kind not in _CORRELATIONS:
            return f"{style.literal(units)} per standard deviation"
        return style.literal(words) + f" ({style.literal(units)})" * bool(units)

    def colors(self, panels: Sequence[xr.DataArray]) -> tuple[dict[str, Any], str]:
        """Matplotlib's options for all these panels, and which ends of the scale are open. A few
        extreme features do not wash out the rest."""
        sizes = [np.abs(np.nan_to_num(values.to_numpy().astype(float))) for values in panels]
        limit = max(float(np.quantile(size, 0.995) or size.max()) for size in sizes) or 1.0
        name, low, high, open_ends = "RdBu_r", -limit, limit, "both"
        if self.kind in _CORRELATIONS:
            low, high, open_ends = -1, 1, "neither"
        elif self.kind == "phase":
            name, low, high, open_ends = "twilight", -np.pi, np.pi, "neither"
        elif self.kind in ("amplitude", "p_value"):
            name, low, open_ends = "YlOrRd", 0, "max"
        colors = matplotlib.colormaps[name].with_extremes(
            bad="white" if self.kind == "phase" else _LAND
        )
        return {"cmap": colors, "vmin": low, "vmax": high}, open_ends


def models_among(groups: Mapping[str, xr.Dataset]) -> list[xr.Dataset]:
    """Of a result's groups, the model of each field that the method analyses."""
    return [
        groups[""],
        *(groups[name] for name in groups if name and "layout" in groups[name].attrs),
    ]


def usual_names(model: xr.Dataset, in_units: bool) -> tuple[str, ...]:
    """The variables that show this model's modes; none if it has no such thing."""
    choices = _IN_UNITS if in_units else _UNIT_LENGTH
    return next((names for names in choices if feature_arrays(model, names[0])), ())


def fields_of(models: Sequence[xr.Dataset], names: Sequence[str]) -> list[Field]:
    """These variables, for each input variable of each of a method's one or two fields."""
    fields = []
    for model, side in zip(models, ("first field", "second field"), strict=False):
        for name in names or ["components"]:
            arrays = feature_arrays(model, name)
            if not arrays or MODE not in arrays[0].dims:
                raise ParameterError(
                    f"This model has no {name} along its modes and features. Plot its scores."
                )
            for array in arrays:
                title = (
                    [array.name] * (len(arrays) > 1) if len(models) == 1 else [array.name or side]
                )
                words = filter(None, [*title, *[name.replace("_", " ")] * (len(names) > 1)])
                fields.append(Field(array, name, ", ".join(map(style.literal, words))))
    return fields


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
