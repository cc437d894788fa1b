"""Score samples that have gaps by weights that are no patterns, such as sparse or whitened ones.

The data does not lie along such weights, so least squares cannot fit them. It fits the patterns,
those fill the gaps, and the weights then score the whole sample.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.least_squares import GappyTerms, orthonormal_basis, solved
from pca_dist.linalg.projection import LinearTerms
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model


@dataclass(frozen=True)
class WeightsScorer(Scorer):
    """A projection onto a model's `components`, with gaps filled by its patterns."""

    patterns: Array = field(kw_only=True)  # (modes, features): the data regressed on the scores
    # (modes or 0, features): the deviation of a score's error from a gap, as a share of its own.
    gap_errors: Array = field(kw_only=True)

    @classmethod
    def of(cls, model: Model[Any], gap_errors: Array | None = None) -> "WeightsScorer":
        """With `gap_errors`, a sample scores NaN if its errors are expected to outweigh a score."""
        weights = model.arrays["components"]
        return cls(
            model.scaling,
            LinearTerms(weights),
            {"scores": model.n_components},
            patterns=model.arrays["reconstruction_patterns"],
            gap_errors=weights[:0] if gap_errors is None else gap_errors,
        )

    def taking_gaps(self) -> Scorer:
        assert isinstance(self.terms, LinearTerms)
        basis, weights = orthonormal_basis(self.patterns * self.scaling.active)[0], self.terms.axes
        axes = np.vstack([basis, weights, self.gap_errors])
        finish = partial(_scores_when_filled, len(basis), len(weights), len(axes))
        return Scorer(self.scaling, GappyTerms(axes), self.outputs, finish)


def _scores_when_filled(rank: int, count: int, size: int, terms: Array, squares: Array) -> Array:
    """Finish the `GappyTerms` of the patterns' basis, the weights and the errors, in that order."""
    basis, weights, errors = slice(rank), slice(rank, rank + count), slice(rank + count, size)
    if terms.shape[1] == size:  # no sample has a gap
        return terms[:, weights].copy()
    seen, unseen = terms[:, :size], terms[:, size:].reshape(-1, size, size)
    of_basis = np.hstack([seen[:, basis], unseen[:, basis, basis].reshape(len(terms), -1)])
    coefficients = solved(of_basis, np.eye(rank))[:, :-1]
    scores = seen[:, weights] + np.vecdot(unseen[:, weights, basis], coefficients[:, None])
    scores[(unseen.diagonal(axis1=1, axis2=2)[:, errors] > 1).any(axis=1)] = np.nan
    return scores
