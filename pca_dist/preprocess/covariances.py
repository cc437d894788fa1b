"""A table that holds a covariance or correlation matrix in place of samples.

It is fitted through stand-ins: random samples that have exactly this matrix. Whatever depends only
on the matrix and the number of samples, as components and likelihoods do, comes out as it would
from the real ones.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.errors import DataError, MemoryLimitError, ParameterError, PCADistWarning
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.resources import Resources
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.formats.arrays import array_field
from pca_dist.sources.formats.tables.source import MAX_COLUMNS, TableSource
from pca_dist.sources.readers import Shuffled
from pca_dist.sources.source import Source

# The least that a method can be fitted to.
Sufficient: TypeAlias = Literal["covariances", "covariances and count", "samples"]

_PROBED_FEATURES = 50
_AS_SAMPLES = "If its rows are samples, say so with sample_dims={0!r} or --sample-dim {0}."


@dataclass(frozen=True)
class StandIns(TableSource):
    """Made-up samples with a mean of 0 and the covariances of a table. They have no scores."""


def with_stand_ins(source: Source, parameters: CommonParameters, sufficient: Sufficient) -> Source:
    """The source itself, or stand-ins if it holds covariances."""
    count, rows = parameters.n_observations, _matrix_rows(source, parameters)
    if rows is None:
        if count is not None:
            raise ParameterError(
                "n_observations is for a symmetric table whose rows are named like its columns, "
                "and this source holds samples. Leave it out."
            )
        return source
    subject, as_samples = _subject(source), _AS_SAMPLES.format(source.fields[0].dims[0])
    if sufficient == "samples" or parameters.normalize or parameters.clip:
        raise ParameterError(f"{subject}, and this fit needs the samples themselves. {as_samples}")
    if count is None:
        count, remedy = len(rows) + 1, "Give their number, as with --set n_observations=100."
        if sufficient != "covariances":
            raise ParameterError(f"{subject}, and this fit must count its samples. {remedy}")
        warnings.warn(
            f"{subject}, and is fitted as that. Sampling errors and rules for k assume the fewest "
            f"samples that can have it, {count}. {remedy}",
            PCADistWarning,
            stacklevel=2,
        )
    free_bytes = Resources.detect(cast(int | None, parameters.memory_limit), True).own_memory_bytes
    if (needed := 32 * len(rows) * (count + len(rows))) > free_bytes:
        raise MemoryLimitError(
            f"{subject}, whose {count:,} samples need {format_bytes(needed)}. Raise memory_limit."
        )
    factor = _factor(_read(source, rows), f"{subject}, but no samples can have it. {as_samples}")
    if count <= len(factor):
        raise ParameterError(f"{subject} of rank {len(factor)}, so n_observations must be larger.")
    noise = np.random.default_rng(0).standard_normal((count, len(factor)))
    values = np.linalg.qr(noise - noise.mean(axis=0)).Q @ (factor * np.sqrt(count - 1))
    assert source.labels is not None
    labels = xr.Dataset(coords={"feature": source.labels["feature"].variable})
    field = replace(array_field(values), attrs=source.fields[0].attrs)
    return StandIns((field,), labels, source.location, xarray_out=source.xarray_out)


def check_has_samples(source: Source, parameters: CommonParameters) -> None:
    """Refuse to score covariances."""
    if isinstance(source, StandIns) or _matrix_rows(source, parameters) is not None:
        raise DataError(f"{_subject(source)}, which has no samples to score. Pass the samples.")


def _subject(source: Source) -> str:
    return f"{source.location or 'The table'} holds a covariance or correlation matrix"


def _matrix_rows(source: Source, parameters: CommonParameters) -> Array | None:
    """The row of each feature, if the source holds covariances. A frame in memory holds samples
    unless the user says otherwise, as in scikit-learn."""
    is_open = source.location is not None or parameters.n_observations is not None
    if not (isinstance(source, TableSource) and is_open) or parameters.sample_dims:
        return None
    assert source.labels is not None
    names, features = map(source.labels.indexes.get, source.fields[0].dims)
    if names is None or features is None or len(names) > MAX_COLUMNS or not names.is_unique:
        return None
    if len(features) < 2 or (rows := names.get_indexer(features)).min() < 0:
        return None
    corner = _read(source, rows[:_PROBED_FEATURES])
    # Distances and links, which are symmetric too, have zeros on the diagonal.
    return rows if np.diag(corner).any() and np.allclose(corner, corner.T) else None


def _read(source: Source, rows: Array) -> Array:
    """These rows of as many features. Either triangle may be left empty."""
    (field,) = source.fields
    reader = Shuffled(field.values, [rows, np.arange(len(rows))], field.edges)
    matrix = np.asarray(reader[slice(None), slice(None)], float)
    return np.where(np.isnan(matrix), matrix.T, matrix)


def _factor(matrix: Array, problem: str) -> Array:
    """F of full row rank, with FᵀF = `matrix`. Features are scaled alike meanwhile, so that those
    in small units keep their digits."""
    if not np.allclose(matrix, matrix.T) or (np.diag(matrix) < 0).any():
        raise DataError(problem)
    spreads = np.sqrt(np.diag(matrix))
    scales = np.where(spreads > 0, spreads, 1)
    variances, axes = np.linalg.eigh(matrix / scales / scales[:, None])
    if variances[0] < -1e-7 * variances[-1]:  # more than the last digits explain
        raise DataError(problem)
    kept = variances > len(matrix) * np.finfo(float).eps * variances[-1]
    return (axes[:, kept] * np.sqrt(variances[kept])).T * spreads
