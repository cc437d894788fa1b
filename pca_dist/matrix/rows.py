"""From the numbers of some samples to the time steps that hold them."""

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix


def only_steps_of(matrix: Matrix, rows: Array) -> tuple[Array, Array]:
    """The ascending time steps that hold these samples, and the samples' numbers among those."""
    places = np.unravel_index(rows, matrix.sample_shape)
    steps = np.unique(places[matrix.sample_dims.index(matrix.series_dim)])
    return steps, np.searchsorted(matrix.rows_at(steps), rows)
