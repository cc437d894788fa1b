"""The steps at the end of a batch whose period of `time_mean` goes on in the next batch.

They wait as a dataset in memory, which is also the form in which they are pickled and saved.
"""

from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.errors import DataError, MemoryLimitError
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.lazy import staged
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess import opening, periods
from pca_dist.preprocess.alignment import with_scalar_samples
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.coordinates import is_time
from pca_dist.sources.dimensions import time_dims
from pca_dist.sources.formats.arrays import ArrayReader
from pca_dist.sources.joining import concatenated
from pca_dist.sources.readers import with_item
from pca_dist.sources.source import Field, Source
from pca_dist.validation import as_names

# The group of a result that holds them.
WAITING = "waiting"
_WAITING_SHARE = 0.5


def after_waiting(
    waiting: xr.Dataset | None,
    batch: object,
    parameters: CommonParameters,
    sample_weight: object,
    follows_a_fit: bool,
) -> tuple[object, xr.Dataset | None]:
    """Put the `waiting` steps in front of a batch. Returns it, and the steps that must now wait."""
    if not parameters.time_mean or isinstance(batch, Matrix):
        return batch, waiting
    variables = as_names(parameters.variables)
    given = opening.opened(batch, variables, parameters, sample_weight=sample_weight)
    source, labels = given.source, given.source.labels
    if labels is not None and not time_dims(source.fields[0].dims, labels):  # a single step
        dates = [str(name) for name in labels.coords if is_time(labels[name])]
        source, _ = with_scalar_samples(["time"] if "time" in dates else dates[:1], source, labels)
    matrix = _as_stored(source, parameters)
    if waiting is not None:
        matrix = _as_stored(_joined(waiting, matrix), parameters)
    elif follows_a_fit and periods.begins_within_a_period(matrix, parameters):
        raise DataError(
            "This batch begins within a period of time_mean, and fit kept none of that period's "
            "earlier steps. Begin the batch with them, or with the next period."
        )
    batch = replace(given, source=matrix.source)
    if not len(steps := periods.unfinished_steps(matrix, parameters)):
        return batch, None
    tail = matrix.take(steps)
    if tail.nbytes > _WAITING_SHARE * matrix.resources.own_memory_bytes:
        raise MemoryLimitError(
            f"The batch ends within a period of time_mean, whose {format_bytes(tail.nbytes)} are "
            "too many to keep for the next. End each batch with a period, or raise memory_limit."
        )
    return batch, _copied(tail)


def _as_stored(source: Source, parameters: CommonParameters) -> Matrix:
    layout = Layout.of(source, opening.sample_dims_of(source, parameters), ())
    return Matrix.of(source, layout, opening.resources_for(source, parameters), unwritten="fill")


def _copied(steps: Matrix) -> xr.Dataset:
    """Read some steps, since the caller may reuse the batch's memory or delete its file."""
    labels = _step_labels(steps).compute().copy(deep=True)
    values = {
        _stored_name(field, steps): (field.dims, field.values.array)
        for field in staged(steps, 1, steps.chunk_bytes).fields
    }
    return labels.assign(values)


def _stored_name(field: Field, matrix: Matrix) -> str:
    return f"waiting_{field.name if len(matrix.fields) > 1 else 'values'}"


def _joined(waiting: xr.Dataset, batch: Matrix) -> Source:
    """The batch's source after the waiting steps. It may repeat some, and then its own count."""
    dim, labels = batch.series_dim, batch.source.labels
    assert labels is not None
    try:
        earlier = periods.steps_before(waiting.coords.to_dataset(), batch)
        if not len(earlier):
            return batch.source
        waiting = waiting.isel({dim: earlier})
        fields = tuple(_joined_field(waiting, field, batch) for field in batch.fields)
        xr.align(waiting, _step_labels(batch), join="exact", exclude=[dim], copy=False)
        along = {
            name: _joined_labels(waiting.variables[name], variable, dim)
            for name, variable in _step_labels(batch).variables.items()
            if dim in variable.dims and name in waiting.variables
        }
    except (KeyError, ValueError) as error:
        raise DataError(
            "This batch continues a period of time_mean, so it must be laid out like the batch "
            f"before, but it is not: {error}"
        ) from error
    joined = labels.drop_dims(dim).assign(along).set_coords(along.keys() & labels.coords)
    return replace(batch.source, fields=fields, labels=joined)


def _joined_field(waiting: xr.Dataset, field: Field, batch: Matrix) -> Field:
    dim, stored = batch.series_dim, waiting[_stored_name(field, batch)].transpose(*field.dims)
    if {**stored.sizes, dim: 0} != field.sizes | {dim: 0}:
        raise ValueError(f"it has the sizes {field.sizes}, after {dict(stored.sizes)}.")
    values, axis = stored.to_numpy(), field.dims.index(dim)
    edges = with_item(field.edges, axis, np.array([0, stored.sizes[dim]]))
    first = Field.of(values, field.name, field.dims, ArrayReader(values), attrs=field.attrs)
    joined = concatenated([replace(first, edges=edges), field], dim)
    if field.is_dask:
        return replace(joined, values=da.concatenate([values, field.values], axis))
    return joined


def _joined_labels(waiting: xr.Variable, batch: xr.Variable, dim: str) -> xr.Variable:
    """Join a variable's labels, with the batch's attributes, since a store keeps only some."""
    parts = waiting.transpose(*batch.dims).to_numpy(), batch.to_numpy()
    values = np.concatenate(parts, batch.get_axis_num(dim))
    return xr.Variable(batch.dims, values, batch.attrs, batch.encoding)


def _step_labels(matrix: Matrix) -> xr.Dataset:
    """As coordinates: the labels of each dimension, and what else goes with each step, without the
    other variables' fields."""
    labels, features = matrix.source.labels, {d for v in matrix.layout.variables for d in v.dims}
    assert labels is not None
    kept = [
        name
        for name, variable in labels.variables.items()
        if name in labels.indexes
        or (matrix.series_dim in variable.dims and features.isdisjoint(variable.dims))
    ]
    return labels.set_coords(kept).drop_vars(labels.variables.keys() - kept).drop_attrs(deep=False)
