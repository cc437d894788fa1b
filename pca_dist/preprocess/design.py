"""Give each sample what the linear stage must know of it: its season, time and covariates."""

from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess import seasons


def with_design(matrix: Matrix, *scalings: Scaling) -> Matrix:
    """New data with all that these models need in order to centre each sample."""
    return seasons.with_seasons(matrix, *(scaling.cycle for scaling in scalings))
