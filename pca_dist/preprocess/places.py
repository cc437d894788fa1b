"""Find a point, a region or another grid's cells among labelled features."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.choices import chosen, plain_form
from pca_dist.sources.coordinates import as_text, degrees_per_unit, flattened, full_turn

_AXES = ("latitude", "longitude")


def features_at(field: xr.DataArray, place: Mapping[str, Any]) -> Array:
    """Which features of a flattened field lie in these ranges, and nearest to these numbers."""
    sizes = {str(dim): size for dim, size in field.sizes.items()}
    inside, offsets = np.ones(field.size, bool), {}
    for name, choice in place.items():
        coordinate = field[_name_in(field, xr.DataArray(0.0, name=name))]
        try:
            choice = plain_form(choice)
            if coordinate.dtype.kind in "iuf" and not isinstance(choice, dict | list):
                offset = _offsets(coordinate, float(choice))
                inside &= flattened(abs(offset) <= _largest_step(coordinate), sizes)
                offsets[coordinate.name] = flattened(offset, sizes)
                continue
        except (TypeError, ValueError):
            raise ParameterError(f"{name}={choice!r} is no number, label or range.") from None
        labels = xr.DataArray(coordinate.data.ravel(), name=coordinate.name, attrs=coordinate.attrs)
        mask = chosen(labels, choice).reshape(coordinate.shape)
        inside &= flattened(xr.DataArray(mask, dims=coordinate.dims), sizes)
    if offsets and inside.any():
        distances = np.where(inside, sum(offset**2 for offset in offsets.values()), np.inf)
        inside = distances == distances.min()
    return inside


def on_grid_of(field: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    """`other` at the nearest of its cells to each of the field's, and NaN where it has none."""
    for dim in field.dims:
        name = _name_in(other, field[dim])
        other = other.rename({name: dim}) if name != dim else other
        if dim in field.indexes and dim in other.indexes:
            places = _nearest(field[dim], other[dim])
            other = other.isel({dim: places}).drop_vars([dim])
            other = other.where(xr.DataArray(places >= 0, dims=[dim]))
        elif other.sizes.get(dim) != field.sizes[dim]:
            raise DataError(
                f"The reference has another number of {dim!r}, and no labels to match them by. "
                "Put it on the model's grid."
            )
    return other


def _nearest(wanted: xr.DataArray, offered: xr.DataArray) -> Array:
    """The place of each wanted label, or -1. Only measurements have a nearest one."""
    if np.array_equal(wanted, offered):
        return np.arange(wanted.size)
    measured = wanted.dtype.kind == "f" or any(degrees_per_unit(wanted, axis) for axis in _AXES)
    if not measured or offered.dtype.kind not in "iuf":
        known = {label: place for place, label in enumerate(as_text(offered.to_numpy()))}
        return np.array([known.get(label, -1) for label in as_text(wanted.to_numpy())])
    labels, at = offered.to_numpy().astype(float), wanted.to_numpy().astype(float)
    if turn := full_turn(offered):
        labels, at = np.add.outer([-turn, 0, turn], labels % turn).ravel(), at % turn
    values, first = np.unique(labels, return_index=True)
    places = np.searchsorted((values[1:] + values[:-1]) / 2, at)
    near = np.abs(values[places] - at) <= _largest_step(offered)
    return np.where(near, first[places] % offered.size, -1)


def _name_in(field: xr.DataArray, wanted: xr.DataArray) -> Hashable:
    """The field's name for a coordinate. Latitudes and longitudes go by several."""
    if wanted.name in field.coords or wanted.name in field.dims:
        return wanted.name
    for axis in (axis for axis in _AXES if degrees_per_unit(wanted, axis)):
        names = [name for name in field.coords if degrees_per_unit(field[name], axis)]
        if names:
            return max(names, key=lambda name: field[name].ndim)  # true ones before rotated ones
    known = ", ".join(map(str, dict.fromkeys([*field.dims, *field.coords])))
    raise ParameterError(f"{wanted.name!r} is not among the coordinates there. Use: {known}.")


def _offsets(coordinate: xr.DataArray, origin: float | xr.DataArray) -> xr.DataArray:
    """The shortest way from the origin to each label, which for a longitude may be westward."""
    offsets, turn = coordinate.astype(float) - origin, full_turn(coordinate)
    return (offsets + turn / 2) % turn - turn / 2 if turn else offsets


def _largest_step(coordinate: xr.DataArray) -> float:
    """How far a point among the labels can lie from the nearest. A curved grid has seams."""
    steps = [abs(_offsets(coordinate, coordinate.shift({d: 1}))) for d in coordinate.dims]
    share = 1 if coordinate.ndim == 1 else 0.9
    return max(
        (float(step.quantile(share)) for step in steps if step.notnull().any()), default=1e-4
    )
