"""A result's attributes and small variables as plain values. Any of them may be absent."""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.sources.nouns import Nouns, nouns_of
from pca_dist.store.stacking import FOR_EACH
from pca_dist.variables import MODE
from pca_dist.variables.pca import MEASURE, RULE

# These attributes are never JSON, whatever they begin with.
_USERS_TEXT = ("source", "model", FOR_EACH)


def details(model: xr.Dataset) -> dict[str, Any]:
    nested = {
        k: json.loads(v)
        for k, v in model.attrs.items()
        if k not in _USERS_TEXT and str(v)[:1] in ("{", "[")
    }
    detail: dict[str, Any] = model.attrs | nested | {"n_components": model.sizes.get(MODE, 0)}
    if "layout" in detail:
        detail["n_features"] = sum(math.prod(v["shape"]) for v in detail["layout"]["variables"])
    for name, variable in model.data_vars.items():
        if variable.dims == (MODE,):
            detail[str(name)] = _listed(variable)
    if "suggested_components" in model:
        columns = (model[n] for n in (RULE, "suggested_components", "suggestion_is_minimum"))
        detail["rules"] = {
            rule: {"n_components": count, "is_minimum": is_minimum}
            for rule, count, is_minimum in zip(*map(_listed, columns), strict=True)
        }
    if "dimension_measures" in model:
        bounds = _listed(model["dimension_measures"])
        detail["dimension_measures"] = dict(zip(_listed(model[MEASURE]), bounds, strict=True))
    return detail


def _listed(variable: xr.DataArray) -> Any:
    """The values as nested lists, with None for NaN."""
    return np.where(variable.isnull(), None, variable.to_numpy().astype(object)).tolist()  # type: ignore[call-overload]


def explained_share(model: xr.Dataset, detail: dict[str, Any]) -> float:
    """The share of the total variance that the kept modes explain together."""
    if "scree" in model and detail["total_variance"]:
        # The variances of oblique modes overlap, so they do not add up to what they explain.
        return float(model["scree"][: detail["n_components"]].sum() / detail["total_variance"])
    return float(model["explained_variance_ratio"].sum())


def nouns_in(model: xr.Dataset) -> Nouns:
    """What the samples and the features of a result are called."""
    layout = json.loads(model.attrs["layout"])
    dims = [dim for variable in layout["variables"] for dim in variable["dims"]]
    return nouns_of(layout["sample_dims"], dims, model if layout["labelled"] else None)
