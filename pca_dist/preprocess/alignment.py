"""Match new data to the features of a model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout, feature_side
from pca_dist.preprocess.grids import places_within, with_model_names
from pca_dist.sources import coordinates
from pca_dist.sources.dimensions import COLUMN_DIMS, default_sample_dim
from pca_dist.sources.formats.genotypes import COUNTED_ALLELE, check_same_alleles
from pca_dist.sources.nouns import labels_along
from pca_dist.sources.selection import POSITIONS, at_positions
from pca_dist.sources.source import Source
from pca_dist.sources.units import in_other_units


def align(
    layout: Layout, source: Source, owner: str, loose: bool = False, cut: bool = False
) -> tuple[Source, tuple[str, ...], Array | None]:
    """Match new data to a layout's features by label.

    Returns the source cut to those features, its sample dimensions, and the
    feature that each of its columns holds (None if they are in order).

    A `loose` match lets the source lack labels and have others. Unless it is to be `cut`, it
    then keeps those, and a column that is no feature holds -1.
    """
    if len(source.fields) != len(layout.variables):
        names = ", ".join(str(variable.name) for variable in layout.variables)
        raise DataError(f"The model was fitted on the variables {names}. Pass all of them.")
    for variable, given in zip(layout.variables, source.fields, strict=True):
        if in_other_units(variable.attrs, given.attrs):
            raise DataError(
                f"The new data is in {given.attrs['units']!r}, and the model was fitted in "
                f"{variable.attrs['units']!r}. Convert the values, and set their `units` attribute "
                f"to {variable.attrs['units']!r}."
            )
    if layout.coords is not None:
        source = with_model_names(layout.coords, source)
        source = _with_positions(layout, _with_named_features(layout.coords, source))
    if layout.coords is None or source.labels is None:
        return _align_by_position(layout, source, owner)
    source, labels = with_scalar_samples(layout.sample_dims, source, source.labels)
    features = {dim: size for v in layout.variables for dim, size in v.sizes.items()}
    for variable, given in zip(layout.variables, source.fields, strict=True):
        if absent := [dim for dim in variable.dims if dim not in given.dims]:
            raise DataError(
                f"The new data has no dimension {absent[0]!r}, only {', '.join(given.dims)}. "
                "Rename its dimensions to those that the model was fitted on."
            )
    sizes = {dim: size for given in source.fields for dim, size in given.sizes.items()}
    match = partial(_shared_and_places, layout, features, sizes, labels, loose)
    try:
        shared, places = match({})
    except DataError:
        if not (located := places_within(layout.coords, labels)):
            raise
        shared, places = match(located)
    if cut or not loose:
        cuts = {dim: np.sort(at) for dim, at in places.items() if len(at) < sizes[dim]}
        source = at_positions(source, cuts)
        places |= {dim: np.searchsorted(cuts[dim], places[dim]) for dim in cuts}
    sample_dims = tuple(dim for dim in source.fields[0].dims if dim not in features)
    if set(sample_dims) == set(layout.sample_dims):
        sample_dims = layout.sample_dims
    pieces = []
    for variable, span, given in zip(layout.variables, layout.ranges, source.fields, strict=True):
        dims = feature_side(given, sample_dims).dims
        if set(dims) != set(variable.dims):
            raise DataError(f"Variable {given.name!r} has dimensions {dims}, not {variable.dims}.")
        held = np.arange(span.start, span.stop).reshape(variable.shape)
        held = held[np.ix_(*(shared[dim] for dim in variable.dims))]
        numbers = np.full([given.sizes[dim] for dim in variable.dims], -1)
        numbers[np.ix_(*(places[dim] for dim in variable.dims))] = held
        pieces.append(np.transpose(numbers, [variable.dims.index(d) for d in dims]).reshape(-1))
    order = np.concatenate(pieces)
    return source, sample_dims, None if np.array_equal(order, np.arange(layout.size)) else order


def _shared_and_places(
    layout: Layout,
    features: dict[str, int],
    sizes: dict[str, int],
    labels: xr.Dataset,
    loose: bool,
    located: dict[str, Array],
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Along each dimension: which of the model's positions the new data has, and where it has
    them. Those that are `located` already need no labels."""
    assert layout.coords is not None
    unknown = [dim for dim in features if dim not in located]
    places = {d: _positions(layout, d, features[d], sizes[d], labels, loose) for d in unknown}
    places |= located
    shared = {dim: np.flatnonzero(at >= 0) for dim, at in places.items()}
    places = {dim: at[shared[dim]] for dim, at in places.items()}
    ours = layout.coords.isel(shared, missing_dims="ignore")
    _check_auxiliary(ours, labels.isel(places, missing_dims="ignore"))
    return shared, places


def _with_named_features(coords: xr.Dataset, source: Source) -> Source:
    """Give the model's name to a dimension that has its features' names under another, as a table
    and a store of the same sensors do. Numbers as labels could be those of anything."""
    for dim, ours in coords.indexes.items():
        labels = source.labels
        if labels is None or dim in labels.dims or dim in labels or ours.inferred_type != "string":
            continue
        others = {name: index for name, index in labels.indexes.items() if name not in coords.dims}
        alike = [name for name, index in others.items() if index.isin(ours).any()]
        if len(alike) == 1:
            fields = tuple(
                replace(field, dims=tuple(str(dim) if d == alike[0] else d for d in field.dims))
                for field in source.fields
            )
            source = replace(source, fields=fields, labels=labels.rename({alike[0]: dim}))
    return source


def _with_positions(layout: Layout, source: Source) -> Source:
    """Number the dimensions that the model selected from by position, as the selection did."""
    sizes = {dim: size for field in source.fields for dim, size in field.sizes.items()}
    for dim in layout.cut_dims:
        assert layout.coords is not None
        ours, labels = layout.coords[dim], xr.Dataset() if source.labels is None else source.labels
        if ours.attrs == POSITIONS and dim in sizes and dim not in labels.coords:
            numbers = ours.to_numpy() if sizes[dim] == ours.size else np.arange(sizes[dim])
            source = replace(source, labels=labels.assign_coords({dim: numbers}))
    return source


def _positions(
    layout: Layout, dim: str, size: int, offered: int, labels: xr.Dataset, loose: bool
) -> Array:
    assert layout.coords is not None
    places = np.arange(size)
    if dim in layout.coords.indexes:
        if dim not in labels.indexes:
            raise DataError(
                f"The new data has no coordinate {dim!r}, so it cannot be matched to the "
                "model. Add the labels, or pass a plain array to match by position."
            )
        places = coordinates.positions(layout.coords[dim], labels[dim], "the new data", loose)
    # A grid may reach beyond the model's, while further columns suggest another table.
    may_differ = loose or dim in layout.cut_dims or dim not in COLUMN_DIMS
    if offered != size and not (may_differ and dim in layout.coords.indexes):
        things = (
            layout.nouns.feature.many if len(layout.variables[0].dims) == 1 else labels_along(dim)
        )
        raise DataError(
            f"The new data has {offered:,} {things}, and the model was fitted on {size:,}. Give "
            "it just those of the model, or fit a model to it."
        )
    return places


def _check_auxiliary(coords: xr.Dataset, labels: xr.Dataset) -> None:
    """Compare the coordinates that pin down dimensions without labels of their own."""
    for name, ours in coords.coords.items():
        if name == COUNTED_ALLELE and name in labels.coords:
            check_same_alleles(ours, labels[name])
        # A coordinate that only counts says no more than none.
        counts = (ours[d].dtype.kind in "iu" and (np.diff(ours[d]) == 1).all() for d in ours.dims)
        unlabelled = name not in coords.indexes and any(counts)
        if unlabelled and name in labels.coords and not coordinates.agree(ours, labels[name]):
            raise DataError(
                f"The coordinate {name!r} of the new data differs from the model's. Put the "
                "data on the model's grid, in the same order."
            )


def _align_by_position(
    layout: Layout, source: Source, owner: str
) -> tuple[Source, tuple[str, ...], None]:
    first = source.fields[0]
    named = all(dim in first.dims for dim in layout.sample_dims)
    sample_dims = layout.sample_dims
    if not named or source.labels is None:
        sample_dims = (default_sample_dim(first.sizes, source.labels),)
    if source.labels is None and first.dims[0] == "sample":
        # A plain array has the axes of the array that was fitted, or samples and then the rest.
        plain = layout.coords is None and named and len(first.dims) > len(layout.variables[0].dims)
        sample_dims = layout.sample_dims if plain else ("sample",)
    for variable, given in zip(layout.variables, source.fields, strict=True):
        shape, size = feature_side(given, sample_dims).shape, math.prod(variable.shape)
        if shape not in (variable.shape, (size,)):
            raise DataError(
                f"X has {math.prod(shape)} features, but {owner} is expecting {size} features "
                f"as input: each sample has shape {shape}, and should have {variable.shape}."
            )
    return source, sample_dims, None


def with_scalar_samples(
    dims: Sequence[str], source: Source, labels: xr.Dataset
) -> tuple[Source, xr.Dataset]:
    """Make one time step with a scalar `time` a series of length one."""
    for dim in dims:
        if dim in labels.coords and not labels[dim].ndim:
            labels = labels.assign_coords({dim: labels[dim].variable.set_dims(dim)})
            fields = tuple(field.with_leading(dim) for field in source.fields)
            source = replace(source, fields=fields, labels=labels)
    return source, labels
