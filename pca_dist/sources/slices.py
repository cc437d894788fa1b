"""A source at each value of one dimension."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError, PCADistError
from pca_dist.linalg.arrays import Array
from pca_dist.sources import coordinates
from pca_dist.sources.coordinates import coords_along
from pca_dist.sources.selection import POSITIONS, at_positions
from pca_dist.sources.source import Source


def values_of(source: Source, dim: str) -> xr.Dataset:
    """The coordinates along a dimension. Positions stand in for labels that it lacks."""
    for field in source.fields:
        if dim not in field.dims:
            raise ParameterError(
                f"{'The data' if field.name is None else repr(field.name)} has no dimension "
                f"{dim!r} to fit each value of. Its dimensions are {', '.join(field.dims)}."
            )
    values = xr.Dataset() if source.labels is None else coords_along(source.labels, {dim}, False)
    if not _is_labelled(source, dim):
        positions = np.arange(source.fields[0].sizes[dim])
        values = values.assign_coords({dim: (dim, positions, POSITIONS)})
    if not (index := values.indexes[dim]).is_unique:
        raise DataError(
            f"The label {index[index.duplicated()][0]} of {dim!r} repeats, so it cannot name one "
            "fit. Make the labels unique."
        )
    return values


def positions_among(fitted: xr.DataArray, source: Source) -> Array:
    """Which of the fitted values each value of new data is. It may hold some, in any order."""
    dim = str(fitted.name)
    given = values_of(source, dim)[dim]
    if _is_labelled(source, dim):
        try:
            return coordinates.positions(given, fitted, "the model")
        except DataError as error:
            raise DataError(f"{error} Or select the values that were fitted.") from None
    if fitted.attrs != POSITIONS or not np.array_equal(given, fitted):
        raise DataError(
            f"The new data has no labels for its {given.size} values of {dim!r}, so they cannot be "
            f"matched to the model's {fitted.size}. Add that coordinate."
        )
    return np.arange(fitted.size)


def may_hold(source: Source, dim: str, length: int | None) -> bool:
    """Whether values that were chosen from so many can be chosen again. Without labels, a part of
    them could be any part."""
    return _is_labelled(source, dim) or source.fields[0].sizes[dim] == length


def at_value(source: Source, dim: str, position: int) -> Source:
    """The source at one position, without that dimension. Reads nothing."""
    one = at_positions(source, {dim: np.array([position])})
    labels = one.labels
    if labels is not None:
        along = [name for name, coordinate in labels.coords.items() if coordinate.dims == (dim,)]
        labels = labels.drop_vars(along).isel({dim: 0}, missing_dims="ignore")
    return replace(one, fields=tuple(f.without(dim) for f in one.fields), labels=labels)


@contextmanager
def naming(dim: str, label: object) -> Iterator[None]:
    """Within this, an error says which value it is about."""
    try:
        yield
    except PCADistError as error:
        raise type(error)(f"For {dim} {label}: {error}") from error


def _is_labelled(source: Source, dim: str) -> bool:
    return source.labels is not None and dim in source.labels.indexes
