"""Feature weights and sample weights, from any of the forms that users give them in."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout, Variable
from pca_dist.preprocess.areas import check_not_area, coslat, is_marked_as_area
from pca_dist.preprocess.cell_areas import area_measure, cell_areas
from pca_dist.sources.coordinates import flattened, from_series, positions
from pca_dist.sources.formats.arrays import as_numbers
from pca_dist.sources.formats.foreign import as_xarray
from pca_dist.sources.formats.labelled import without_quantities
from pca_dist.sources.source import Field, Source


def with_areas(
    weights: object, whole: Source, layout: Layout, positions: Mapping[str, Array]
) -> object:
    """The weights with the root of the cells' area, at these positions, in place of "area"."""
    given = weights if isinstance(weights, Mapping) else {v.name: weights for v in layout.variables}
    names = [name for name, w in given.items() if isinstance(w, str) and w.lower() == "area"]
    if not names:
        return weights
    roots, labels = dict(given), whole.labels
    for field, variable in zip(whole.fields, layout.variables, strict=True):
        if field.name not in names or _names_plain_weights(field, labels):
            continue
        areas = cell_areas(field, variable.dims, labels)
        if areas is None:
            raise ParameterError(
                "weights='area' found neither cell_measures nor a latitude along "
                f"{', '.join(variable.dims)}. Add either, or pass an array of weights."
            )
        # A file's areas over land may be NaN, or a negative marker.
        roots[field.name] = areas.where(areas >= 0).isel(positions, missing_dims="ignore") ** 0.5
    return roots


def _names_plain_weights(field: Field, labels: xr.Dataset | None) -> bool:
    """Whether "area" is a variable that nothing marks as one, and so multiplies as any other."""
    if labels is None or "area" not in labels.variables:
        return False
    return not (is_marked_as_area(labels["area"]) or area_measure(field) == "area")


def feature_weights(weights: object, layout: Layout, labels: xr.Dataset | None) -> Array:
    """The float64 weight of each feature. NaN stays: it is harmless where the data is masked."""
    if weights is None:
        return np.ones(layout.size)
    weights = _with_labels(weights, layout.variables[0].sizes, labels)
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
        weights = _with_labels(weights[variable.name], variable.sizes, labels)
    if isinstance(weights, str) and weights.lower() == "coslat":
        if labels is not None and weights in labels.variables:
            raise ParameterError(
                f"weights={weights!r} could mean the source's variable of that name, or the root "
                "of the cosine of latitude. Rename or drop that variable, or pass it as an array."
            )
        weights = coslat(variable.dims, layout.coords)
    return _broadcast(weights, variable.sizes, labels, "weights")


def sample_weights(weights: object, sizes: dict[str, int], labels: xr.Dataset | None) -> Array:
    """The float64 weight of each sample, which counts as that many copies of it."""
    weights = _with_labels(weights, sizes, labels)
    is_labelled = isinstance(weights, str | xr.DataArray)
    values = weights if is_labelled else _checked(weights, "sample_weight")
    if not isinstance(values, np.ndarray) or values.shape != (math.prod(sizes.values()),):
        values = _broadcast(values, sizes, labels, "sample_weight")
    if np.isnan(values).any():
        raise ParameterError("sample_weight may hold no NaN. Give 0 to leave a sample out.")
    return values


def _with_labels(weights: Any, sizes: dict[str, int], labels: xr.Dataset | None) -> Any:
    """Weights that have labels as a DataArray, and any others as they are."""
    if isinstance(weights, pd.DataFrame) and len(sizes) == 2:
        named = {weights.index.name, weights.columns.name} == set(sizes)
        axes = zip(sizes, weights.axes, strict=True)
        coords = {dim: axis.to_numpy() for dim, axis in axes if not isinstance(axis, pd.RangeIndex)}
        return xr.DataArray(weights) if named else xr.DataArray(weights.values, coords, [*sizes])
    if isinstance(weights, xr.DataArray):
        plain = without_quantities(weights.to_dataset(name="weights"))
        return plain["weights"].rename(weights.name)
    if not isinstance(weights, pd.Series):
        return as_xarray(weights)
    dim = next(iter(sizes)) if len(sizes) == 1 else weights.index.name
    if dim not in sizes:
        return weights.array
    if labels is not None and dim == "sample" and dim not in labels.indexes:
        # The rows of a frame with the default index are known by their numbers.
        ordered = weights.sort_index() if weights.index.dtype.kind in "iu" else weights
        weights = ordered if ordered.index.equals(pd.RangeIndex(sizes[dim])) else weights
    if isinstance(weights.index, pd.DatetimeIndex) and weights.index.tz is not None:
        weights = weights.tz_convert(None)  # in UTC, as the dates of a table are
    return from_series(weights, dim)


def _broadcast(weights: Any, sizes: dict[str, int], labels: xr.Dataset | None, key: str) -> Array:
    """Broadcast over these dimensions: by label if the weights have labels, else as NumPy does."""
    by_name = isinstance(weights, str)
    if by_name:
        if labels is None or weights not in labels.variables:
            others = ", ".join(map(str, () if labels is None else labels.variables)) or "none"
            also = "'coslat', 'area', " if key == "weights" else ""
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
        if labels is not None:
            shared = [dim for dim in sizes if dim in weights.indexes and dim in labels.indexes]
            weights = weights.isel({d: positions(labels[d], weights[d], key) for d in shared})
        values = _checked(flattened(weights, sizes), key)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        given = dict(weights.sizes) if isinstance(weights, xr.DataArray) else weights.shape
        raise ParameterError(f"{key} has shape {given}, which does not fit {sizes}.") from error
    if key == "weights":
        check_not_area(weights, labels, by_name)
    return values


def _checked(weights: object, key: str) -> Array:
    problem = ParameterError(f"{key} must be an array of finite numbers, none of them negative.")
    try:
        values = as_numbers(weights)
        if values.dtype.kind == "c":
            raise problem
        values = values.astype(np.float64)
    except (TypeError, ValueError):
        raise problem from None
    if np.isinf(values).any() or (values < 0).any():
        raise problem
    return values
