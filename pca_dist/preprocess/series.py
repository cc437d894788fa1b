"""Open scores, or any other few series, for a field to be compared with."""

import os
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array, dense, safe_divide, to_host
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.preprocess.opening import resources_for
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.timeline import Timeline, labels_along, rows_by_step
from pca_dist.sources.coordinates import is_time
from pca_dist.sources.formats import open_source
from pca_dist.sources.selection import select
from pca_dist.sources.source import Source
from pca_dist.variables import MODE

# Samples that are so many steps apart count as unrelated, however long the gap really is.
_FAR = 64


@dataclass(frozen=True)
class Series:
    """A matrix with one column for each series."""

    matrix: Matrix
    is_single: bool  # whether it came as one series, without a dimension of modes

    @classmethod
    def of(cls, scores: object, parameters: CommonParameters) -> "Series":
        source = _source_of(table := as_table(scores))
        dims = source.fields[0].dims
        sample_dims = [dim for dim in dims if dim != MODE] if MODE in dims else None
        if source.labels is not None and MODE in source.labels.coords and MODE not in dims:
            sample_dims = list(dims)  # one mode was selected
        layout = Layout.of(source, sample_dims, ())
        if len(layout.variables) > 1 or len(layout.variables[0].dims) > 1:
            raise DataError(
                f"The scores have the dimensions {', '.join(dims)}, as a field has. Pass series "
                "first, with `mode` as their only dimension besides the samples'."
            )
        resources = resources_for(source, parameters).on_device("cpu")
        is_single = table is not scores or not layout.variables[0].dims
        return cls(Matrix.of(source, layout, resources, unwritten=parameters.unwritten), is_single)

    @property
    def units(self) -> str:
        units = self.matrix.layout.variables[0].attrs.get("units", "")
        return "" if units == "1" else units

    def values(self) -> Array:
        """Read them, as (samples, series). Lazy scores take a pass over their own source."""
        samples, count = self.matrix.shape
        needs = Needs("the scores", per_line=16 * count, resident=16 * samples * count)
        rows = Blocks.of(self.matrix, needs).to_array(_rows, count, np.float64, "Scoring", False)
        return np.asarray(rows).reshape(samples, count)

    def labelled(self, result: xr.Dataset) -> xr.Dataset:
        """A result along `mode`, with the series' own labels there."""
        if self.is_single:
            return result.squeeze(MODE, drop=True)
        layout = self.matrix.layout
        labels = None if layout.coords is None else layout.coords.get(layout.variables[0].dims[0])
        return result if labels is None else result.assign_coords({MODE: labels.to_numpy()})


def as_table(series: object) -> object:
    """One series without a second dimension as a column, and anything else as it is."""
    if isinstance(series, pd.Series):
        return series.to_frame("series" if series.name is None else series.name)
    is_plain = isinstance(series, np.ndarray | list | tuple) and np.ndim(series[:1]) == 1
    if is_plain and (values := np.asanyarray(series)).dtype.kind in "biuf":
        return values[:, None]
    return series


def column_of(data: Matrix, name: str) -> xr.DataArray:
    """A value for each sample, by its name: a column that labels the samples, or a feature."""
    labels = xr.Dataset() if data.source.labels is None else data.source.labels
    columns = [
        str(n) for n, v in labels.variables.items() if v.ndim and {*v.dims} <= {*data.sample_dims}
    ]
    if name in columns:
        values = labels[name].variable.set_dims(data.sample_sizes).to_numpy()
        return xr.DataArray(values, dims=data.sample_dims, name=name)
    for dim in (dim for dim, index in labels.indexes.items() if index.inferred_type == "string"):
        if dim not in data.sample_dims and name in labels.indexes[dim]:
            source = select(data.source, {str(dim): {"labels": [name]}})
            one = Matrix.of(source, Layout.of(source, data.sample_dims, ()), data.resources)
            if one.shape[1] == 1:
                values = Series(one, True).values().reshape(data.sample_shape)
                return xr.DataArray(values, dims=data.sample_dims, name=name)
    raise ParameterError(
        f"The data has no column {name!r}. Name a feature, or one of: {', '.join(columns[:20])}."
    )


def _source_of(scores: object) -> Source:
    if isinstance(scores, xr.Dataset | str | os.PathLike):
        with suppress(ParameterError):  # only a result has that variable
            return open_source(scores, ["scores"])
    return open_source(scores)


def _rows(block: Block) -> Array:
    return to_host(dense(block.values))


def series_positions(matrix: Matrix) -> Array:
    """Each sample's place on one line of equal time steps, so that neighbours differ by 1.

    Missing steps leave room, as between winters, and each member of an ensemble lies far from the
    next. Samples without dates follow one another as they are stored.
    """
    rows, places = rows_by_step(matrix), np.arange(matrix.n_time_steps)
    labels = labels_along(matrix, matrix.series_dim)
    if labels is not None and (matrix.time_dim or is_time(labels)) and labels.notnull().all():
        places = _places_in_time(Timeline.of(labels).ticks)
    positions = np.empty(rows.size, int)
    positions[rows] = places + (places.max() + _FAR) * np.arange(len(rows))[:, None]
    return positions


def _places_in_time(ticks: Array) -> Array:
    """Times that repeat, as in a table of several stations, stay in the order of the rows."""
    order = np.argsort(ticks) if len(np.unique(ticks)) == len(ticks) else np.arange(len(ticks))
    steps = np.abs(np.diff(ticks[order]))
    lengths = np.rint(safe_divide(steps, np.median(steps) if len(steps) else 1, 1)).clip(1, _FAR)
    return np.append(0, np.cumsum(lengths, dtype=int))[np.argsort(order)]
