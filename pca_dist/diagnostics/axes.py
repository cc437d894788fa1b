"""Axes: as much of a PCA as it takes to measure samples against it."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer, score
from pca_dist.solvers.spectrum import Spectrum


@dataclass(frozen=True)
class Axes:
    """Principal components before any rotation or whitening."""

    components: Array  # (count, features), orthonormal
    variances: Array
    scaling: Scaling
    total_variance: float
    n_samples: int

    @classmethod
    def of(cls, spectrum: Spectrum) -> "Axes":
        return cls(*(getattr(spectrum, field.name) for field in fields(cls)))

    def measure(self, matrix: Matrix, count: int) -> Array:
        """(samples, count + 2): the leading scores, then Q and T². One pass, into memory."""
        finish = partial(_with_distances, precision=safe_divide(1, self.variances[:count]))
        outputs = {"scores": count, "q": 1, "t2": 1}
        scorer = Scorer.linear(self.scaling, self.components[:count], outputs, finish)
        return score(matrix, scorer, np.float64, lazy=False).reshape(-1, count + 2)


def distances(scores: Array, squares: Array, precision: Array) -> tuple[Array, Array]:
    """Q and Hotelling's T², from principal scores and the samples' squared lengths."""
    return (squares - np.vecdot(scores, scores)).clip(0), np.square(scores) @ precision


def _with_distances(scores: Array, squares: Array, precision: Array) -> Array:
    return np.column_stack([scores, *distances(scores, squares, precision)])
