"""Layout: which dimensions are samples and which are features, and the way back to labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.cells import with_bounds, with_grid_mapping
from pca_dist.sources.coordinates import coords_along
from pca_dist.sources.dimensions import COLUMN_DIMS, ROW_DIMS, check_no_members, default_sample_dim
from pca_dist.sources.nouns import Nouns, nouns_of
from pca_dist.sources.source import Field, Source

_KEPT_ATTRS: tuple[str, ...] = ("units", "long_name", "other_columns")


@dataclass(frozen=True)
class Variable:
    """The feature dimensions of one input variable."""

    name: str | None
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))


@dataclass(frozen=True)
class Layout:
    """Features are numbered variable by variable, each in C order. Saved with the model.

    If only some are `kept`, the numbers, the `size` and all flat arrays count only those.
    """

    variables: tuple[Variable, ...]
    sample_dims: tuple[str, ...]
    coords: xr.Dataset | None  # along the features; None if the input was a plain array
    cut_dims: tuple[str, ...] = ()  # new data may have more labels along these
    kept: Array | None = None  # the ascending numbers that the features have in the `whole`
    cells: xr.Dataset | None = None  # `coords` with their bounds and grid mapping, for results

    @classmethod
    def of(cls, source: Source, sample_dims: Sequence[str] | None, cut: Sequence[str]) -> "Layout":
        """Split the dimensions. By default the samples lie along time, or else the first."""
        if sample_dims is None:
            sample_dims = [default_sample_dim(source.fields[0].sizes, source.labels)]
            for given in source.fields:
                sizes = feature_side(given, sample_dims).sizes
                check_no_members(sizes, sample_dims[0], source.labels)
        variables = tuple(feature_side(field, sample_dims) for field in source.fields)
        features = {dim for variable in variables for dim in variable.dims}
        cut_dims = tuple(dim for dim in cut if dim in features)
        if (labels := source.labels) is None:
            return cls(variables, tuple(sample_dims), None, cut_dims)
        coords, attrs = coords_along(labels, features, True), [f.attrs for f in source.fields]
        cells = with_grid_mapping(with_bounds(coords, labels), labels, attrs)
        return cls(variables, tuple(sample_dims), coords, cut_dims, cells=cells)

    @cached_property
    def ranges(self) -> tuple[slice, ...]:
        """The features of each variable."""
        ends = np.cumsum([0, *(math.prod(variable.shape) for variable in self.variables)]).tolist()
        if self.kept is not None:
            ends = np.searchsorted(self.kept, ends).tolist()
        return tuple(map(slice, ends, ends[1:]))

    @property
    def size(self) -> int:
        return int(self.ranges[-1].stop)

    @property
    def nouns(self) -> Nouns:
        """What the user calls the samples and the features."""
        dims = [dim for variable in self.variables for dim in variable.dims]
        return nouns_of(self.sample_dims, dims, self.coords)

    @cached_property
    def whole(self) -> "Layout":
        """With all the features, also those that are not kept."""
        return self if self.kept is None else replace(self, kept=None)

    @property
    def numbers(self) -> Array:
        """Each feature's number in the `whole`."""
        return np.arange(self.size) if self.kept is None else self.kept

    def keeping(self, features: Array) -> "Layout":
        """With only the features of these ascending numbers."""
        return replace(self, kept=self.numbers[features])

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        """Values of shape (..., features) along all the features of the `whole`. Stays lazy."""
        if self.kept is None:
            return values
        places = np.full(self.whole.size, -1)
        places[self.kept] = np.arange(self.size)
        return np.where(places >= 0, values[..., places.clip(0)], fill)

    def narrowed(self, values: Array) -> Array:
        """The way back from `spread`."""
        return values if self.kept is None else values[..., self.kept]

    def unflatten(self, values: Array, dims: Sequence[str]) -> list[xr.DataArray]:
        """An array of shape (*dims, features) as one labelled array per variable, with NaN at the
        features that are not kept. Stays lazy."""
        if self.kept is not None:
            return self.whole.unflatten(self.spread(values), dims)
        parts = []
        for variable, features in zip(self.variables, self.ranges, strict=True):
            part = values[..., features].reshape((*values.shape[:-1], *variable.shape))
            along = None if self.coords is None else coords_along(self.coords, variable.dims, True)
            coords = None if along is None else along.coords
            parts.append(xr.DataArray(part, coords, (*dims, *variable.dims), variable.name))
        return parts

    def labelled_weights(self, weights: Array) -> object:
        """Flat weights in a form that is matched by label if they are used for another fit."""
        if self.coords is None:
            return weights
        parts = self.unflatten(weights, ())
        return parts[0] if len(parts) == 1 else {part.name: part for part in parts}

    def describe(self, feature: int) -> str:
        """A feature by its positions and labels, for a message."""
        variable, flat = self._locate(feature)
        place = describe_position(flat, variable.sizes, self.coords, self.nouns.feature.one)
        return f"{variable.name}: {place}" if len(self.variables) > 1 else place

    def name(self, feature: int) -> str:
        """A feature as its user would call it: 'pressure', or 'lat 10.0, lon 140.0'."""
        variable, flat = self._locate(feature)
        parts = [str(variable.name)] if len(self.variables) > 1 or not variable.dims else []
        indexes = {} if self.coords is None else dict(self.coords.indexes)
        for dim, at in zip(variable.dims, np.unravel_index(flat, variable.shape), strict=True):
            label = indexes[dim][at] if dim in indexes else at
            parts.append(label if isinstance(label, str) else f"{dim} {label!s}")
        return ", ".join(parts)

    def _locate(self, feature: int) -> tuple[Variable, int]:
        if self.kept is not None:
            return self.whole._locate(int(self.kept[feature]))
        number = next(n for n, features in enumerate(self.ranges) if feature < features.stop)
        return self.variables[number], feature - self.ranges[number].start


def feature_side(source: Field, sample_dims: Sequence[str]) -> Variable:
    if absent := [dim for dim in sample_dims if dim not in source.dims]:
        raise ParameterError(
            f"{'The data' if source.name is None else repr(source.name)} has no dimension "
            f"{absent[0]!r} to count samples along. Its dimensions are {', '.join(source.dims)}."
        )
    sizes = {dim: size for dim, size in source.sizes.items() if dim not in sample_dims}
    attrs = {key: str(source.attrs[key]) for key in _KEPT_ATTRS if key in source.attrs}
    return Variable(source.name, tuple(sizes), tuple(sizes.values()), attrs)


def describe_position(
    flat: int, sizes: dict[str, int], coords: xr.Dataset | None, noun: str = ""
) -> str:
    """An entry of an array of these sizes by its positions and labels, for a message. The `noun`
    stands for a dimension that the user did not name."""
    indexes = {} if coords is None else dict(coords.indexes)
    places = zip(sizes, np.unravel_index(flat, tuple(sizes.values())), strict=True)
    return ", ".join(
        f"{noun if noun and dim in ROW_DIMS + COLUMN_DIMS else dim} {at}"
        + (f" ({indexes[dim][at]})" if dim in indexes else "")
        for dim, at in places
    )
