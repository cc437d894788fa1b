"""From what a user passes to a Table: for a first fit, or matched to a fitted model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data import seasons
from pca_dist.data.alignment import align
from pca_dist.data.fields import Source
from pca_dist.data.layout import Layout
from pca_dist.data.selection import select
from pca_dist.data.sources import open_input
from pca_dist.data.table import Table
from pca_dist.data.unwritten import describe_ranges
from pca_dist.data.weights import sample_weights
from pca_dist.errors import DataError, ParameterError, PCADistWarning
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import group_codes


def open_for_fit(data: Any, settings: Any) -> tuple[Table, Layout]:
    source, cut = select(open_input(data, settings.variables), settings.select or {})
    layout = Layout.of(source, settings.sample_dims, cut)
    return _table(source, layout, layout.sample_dims, settings.unwritten), layout


def open_for_model(
    data: Any, layout: Layout, settings: Any, owner: str, variables: Any = None, choices: Any = None
) -> Table:
    """New data, with its columns matched to the model's features."""
    if isinstance(data, Table):
        if variables or choices:
            raise ParameterError("This data is matched already. Choose from it in that first call.")
        return data if data.layout is layout else _matched_again(data, layout, owner)
    names = [variable.name for variable in layout.variables]
    own = settings.variables if None in names else list(map(str, names))
    source, _ = select(open_input(data, variables or own), choices or {})
    source, sample_dims, order = align(layout, source, owner)
    return _table(source, layout, sample_dims, settings.unwritten, order)


def _matched_again(table: Table, layout: Layout, owner: str) -> Table:
    """A table that was opened for another model, whose features may lie in another order."""
    places = {variable.name: place for place, variable in enumerate(layout.variables)}
    fields = sorted(table.fields, key=lambda field: places.get(field.name, 0))
    source, sample_dims, order = align(layout, replace(table.source, fields=tuple(fields)), owner)
    if set(sample_dims) != set(table.sample_dims):
        raise DataError("This data was matched to a model of other dimensions. Pass it as it is.")
    return replace(table, source=source, order=order, layout=layout)


def _table(
    source: Source,
    layout: Layout,
    sample_dims: tuple[str, ...],
    unwritten: str,
    order: Array = None,
) -> Table:
    table = Table.of(source, sample_dims, unwritten, order, layout)
    if len(table.unwritten.skipped):
        warnings.warn(
            f"Samples {describe_ranges(table.unwritten.skipped)} (counted from 0) lie in chunks "
            "that the store does not hold, and are skipped.",
            PCADistWarning,
            stacklevel=5,
        )
    return table


def with_groups(table: Table, settings: Any, sample_weight: Any) -> Table:
    """With the season and the weight of each sample, as a fit needs them."""
    sizes = table.sample_sizes
    if sample_weight is not None:
        table = table.with_per_sample(
            weight=sample_weights(sample_weight, sizes, table.source.labels)
        )
    if settings.anomalies is None:
        if settings.base_period is not None:
            raise ParameterError("base_period applies only to anomalies. Set anomalies too.")
        return table
    season = seasons.seasons(settings.anomalies, sizes, table.sample_coords)
    in_base = np.ones(len(season), bool)
    if settings.base_period is not None:
        in_base = seasons.in_period(settings.base_period, sizes, table.sample_coords)
    return table.with_per_sample(group=group_codes(season, in_base))


def known_seasons(cycle: Array) -> Array:
    """For each season, whether a model can take its samples. Day 366 may pass for day 365."""
    known = ~np.isnan(cycle).all(axis=1)
    known[365:] |= known[364:365].any()
    return known


def with_seasons(table: Table, anomalies: str | None, cycle: Array | None) -> Table:
    """With the season of each sample, as applying a model needs it."""
    if anomalies is None or cycle is None:
        return table
    season = seasons.seasons(anomalies, table.sample_sizes, table.sample_coords)
    known = known_seasons(cycle)
    if np.isnan(cycle[365:]).all():
        season = season.clip(max=365)  # the fit saw no leap year
    if not known[season - 1].all():
        raise DataError(
            f"The model has no seasonal mean for {anomalies} {season[~known[season - 1]][0]}, "
            "because no such sample was fitted. Leave those dates out, or fit on whole years."
        )
    return table.with_per_sample(season=season)


def labelled(values: Any, table: Table, dims: tuple[str, ...]) -> xr.DataArray:
    """An array of shape (*samples, *dims) on the table's own sample coordinates."""
    coords = None if table.sample_coords is None else table.sample_coords.coords
    return xr.DataArray(values, coords, (*table.sample_dims, *dims))
