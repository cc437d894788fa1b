"""The steps at the end of a batch whose period of `time_mean` goes on in the next batch."""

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
from pca_dist.sources.source import Field, Source
from pca_dist.validation import as_names

_WAITING_SHARE = 0.5


def after_waiting(
    waiting: Matrix | None, batch: object, parameters: CommonParameters, sample_weight: object
) -> tuple[object, Matrix | None]:
    """A batch with the `waiting` steps in front, and a copy of those that must now wait."""
    if not parameters.time_mean or isinstance(batch, Matrix):
        return batch, waiting
    variables = as_names(parameters.variables)
    given = opening.opened(batch, variables, parameters, sample_weight=sample_weight)
    source, labels = given.source, given.source.labels
    if labels is not None and not time_dims(source.fields[0].dims, labels):  # a single step
        dates = [str(name) for name in labels.coords if is_time(labels[name])]
        source, _ = with_scalar_samples(["time"] if "time" in dates else dates[:1], source, labels)
    matrix = _as_stored(source, parameters)
    if waiting is not None and periods.follows(waiting, matrix):
        matrix = _as_stored(_joined(waiting, matrix), parameters)
    batch = replace(given, source=matrix.source)
    if not len(steps := periods.unfinished_steps(matrix, parameters)):
        return batch, None
    tail = matrix.take(steps)
    if tail.nbytes > _WAITING_SHARE * matrix.resources.own_memory_bytes:
        raise MemoryLimitError(
            f"The batch ends within a period of time_mean, whose {format_bytes(tail.nbytes)} are "
            "too many to keep for the next. End each batch with a period, or raise memory_limit."
        )
    # A copy, since the caller may reuse the batch's memory or delete its file.
    return batch, staged(tail, 1, tail.chunk_bytes)


def _as_stored(source: Source, parameters: CommonParameters) -> Matrix:
    layout = Layout.of(source, opening.sample_dims_of(source, parameters), ())
    return Matrix.of(source, layout, opening.resources_for(source, parameters), unwritten="fill")


def _joined(waiting: Matrix, batch: Matrix) -> Source:
    dim = batch.series_dim
    try:
        pairs = zip(waiting.fields, batch.fields, strict=True)
        fields = tuple(_joined_field(*pair, dim) for pair in pairs)
        parts = [_step_labels(waiting), _step_labels(batch)]
        labels = xr.concat(parts, dim, "minimal", "minimal", "override", join="exact")
    except ValueError as error:
        raise DataError(
            "This batch continues a period of time_mean, so it must be laid out like the batch "
            f"before, but it is not: {error}"
        ) from error
    return replace(batch.source, fields=fields, labels=labels)


def _joined_field(waiting: Field, batch: Field, dim: str) -> Field:
    if waiting.dims != batch.dims or waiting.sizes | {dim: 0} != batch.sizes | {dim: 0}:
        raise ValueError(f"it has the sizes {batch.sizes}, after {waiting.sizes}.")
    axis, chunks = batch.dims.index(dim), list(batch.edges)
    chunks[axis] = np.array([0, waiting.shape[axis]])
    joined = concatenated([replace(waiting, edges=tuple(chunks), stamps=None), batch], dim)
    if not batch.is_dask:
        return joined
    assert isinstance(waiting.values, ArrayReader)
    return replace(joined, values=da.concatenate([waiting.values.array, batch.values], axis))


def _step_labels(matrix: Matrix) -> xr.Dataset:
    """The labels without the other variables' fields, which joining would read."""
    labels, features = matrix.source.labels, {d for v in matrix.layout.variables for d in v.dims}
    assert labels is not None
    along = [name for name, v in labels.variables.items() if matrix.series_dim in v.dims]
    return labels.drop_vars([name for name in along if features & {*labels[name].dims}])
