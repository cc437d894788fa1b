"""The samples of a matrix in the order in which they follow one another."""

import math

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix


def stretches(matrix: Matrix, most_rows: int) -> list[Array]:
    """All the steps, in runs of at most so many samples, or of one step."""
    count = matrix.n_time_steps
    length = max(1, most_rows // (matrix.shape[0] // count))
    return np.array_split(np.arange(count), math.ceil(count / length))


def as_series(matrix: Matrix, values: Array) -> Array:
    """One row of values for each sample, reordered so that neighbours in time are adjacent."""
    if len(matrix.sample_dims) < 2:
        return values
    axis = matrix.sample_dims.index(matrix.series_dim)
    shaped = values.reshape(*matrix.sample_sizes.values(), -1)
    return np.moveaxis(shaped, axis, -2).reshape(values.shape)


def by_step(matrix: Matrix, values: Array) -> Array:
    """One row of values for each sample, as (samples in a step, steps, columns)."""
    return as_series(matrix, values).reshape(-1, matrix.n_time_steps, values.shape[-1])
