"""Feature weights and sample weights, from any of the forms that users give them in."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.data.coordinates import flattened, from_series, is_axis, positions
from pca_dist.data.layout import Layout, Variable
from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array


def feature_weights(weights: Any, layout: Layout, labels: xr.Dataset | None) -> Array:
    """(features,) float64. NaN stays, since it is harmless where the data is masked."""
    if weights is None:
        return np.ones(layout.size)
    if isinstance(weights, pd.Series) and len(layout.variables[0].dims) == 1:
        weights = from_series(weights, layout.variables[0].dims[0])
    if not isinstance(weights, str | Mapping | xr.DataArray):
        weights = _checked(weights, "weights")
        if weights.shape == (layout.size,):
            return weights
    return np.concatenate([_of_variable(weights, v, layout, labels) for v in layout.variables])


def _of_variable(
    weights: Any, variable: Variable, layout: Layout, labels: xr.Dataset | None
) -> Array:
    if isinstance(weights, Mapping):
        if variable.name not in weights:
            raise ParameterError(
                f"weights has no entry for the variable {variable.name!r}. Add one."
            )
        weights = weights[variable.name]
    if isinstance(weights, str) and weights.lower() == "coslat":
        weights = _coslat(variable, layout.coords)
    return _spread(weights, variable.sizes, labels, "weights")


def sample_weights(weights: Any, sizes: dict[str, int], labels: xr.Dataset | None) -> Array:
    """(samples,) float64. A weight counts as that many copies of the sample."""
    values = (
        weights if isinstance(weights, str | xr.DataArray) else _checked(weights, "sample_weight")
    )
    if not isinstance(values, np.ndarray) or values.shape != (math.prod(sizes.values()),):
        values = _spread(values, sizes, labels, "sample_weight")
    if np.isnan(values).any() or not values.any():
        raise ParameterError("sample_weight may hold no NaN, and needs a weight that is not zero.")
    return values


def _coslat(variable: Variable, coords: xr.Dataset | None) -> xr.DataArray:
    for latitude in () if coords is None else coords.coords.values():
        if (
            latitude.ndim
            and set(latitude.dims) <= set(variable.dims)
            and is_axis(latitude, "latitude")
        ):
            degrees = abs(latitude.astype(np.float64))
            if str(latitude.attrs.get("units")).lower().startswith("rad"):
                degrees *= 180 / np.pi
            if degrees.max() > 90.001:
                raise ParameterError(
                    f"weights='coslat' needs degrees of latitude, but {latitude.name!r} reaches "
                    f"{float(degrees.max()):g}. Pass an array of weights."
                )
            # The sine of the distance from the pole is exactly 0 there; the cosine of 90° is not.
            weights: xr.DataArray = degrees.copy(
                data=np.sqrt(np.sin(np.deg2rad(90 - degrees.values).clip(0)))
            )
            return weights
    raise ParameterError(
        f"weights='coslat' found no latitude along {', '.join(variable.dims)}. Name the coordinate "
        "'lat' or 'latitude', give it the units 'degrees_north', or pass an array of weights."
    )


def _spread(weights: Any, sizes: dict[str, int], labels: xr.Dataset | None, key: str) -> Array:
    """Broadcast over these dimensions: by label if the weights have labels, else as NumPy does."""
    if isinstance(weights, str):
        if labels is None or weights not in labels.variables:
            others = ", ".join(map(str, () if labels is None else labels.variables)) or "none"
            also = "'coslat', " if key == "weights" else ""
            raise ParameterError(
                f"{key}={weights!r} is not known. Use {also}an array, or the name of another "
                f"variable of the source (it has: {others})."
            )
        weights = labels[weights]
    if not isinstance(weights, xr.DataArray):
        weights = _checked(weights, key)
    try:
        if not isinstance(weights, xr.DataArray):
            return np.broadcast_to(weights, tuple(sizes.values())).reshape(-1)
        shared = (
            []
            if labels is None
            else [d for d in sizes if d in weights.indexes and d in labels.indexes]
        )
        weights = weights.isel({d: positions(labels[d], weights[d], key) for d in shared})  # type: ignore[index]
        return _checked(flattened(weights, sizes), key)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        given = dict(weights.sizes) if isinstance(weights, xr.DataArray) else weights.shape
        raise ParameterError(f"{key} has shape {given}, which does not fit {sizes}.") from error


def _checked(weights: Any, key: str) -> Array:
    problem = ParameterError(f"{key} must be an array of finite numbers, none of them negative.")
    try:
        values = np.asarray(weights)
        values = values.astype(
            np.float64, casting="same_kind" if values.dtype.kind == "c" else "unsafe"
        )
    except (TypeError, ValueError):
        raise problem from None
    if np.isinf(values).any() or (values < 0).any():
        raise problem
    return values
