"""What both orientations of a solve share: the outcome of the first pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.scaling import Recipe, Statistics, seasons_of, statistics
from pca_dist.solvers.problem import Goal, Summary

ScatterOf = Callable[[Any], Any]
# Below this, the last digits of a sum of squares are no longer normal floats.
_LEAST_SQUARES = 1e-280


@dataclass(frozen=True)
class Totals:
    """What the first pass establishes."""

    statistics: Statistics
    n_samples: int
    active: Array  # bool, along the spanned side: takes part in the eigenproblem
    rank: int  # at most this many variances are not zero
    means: int  # how many were subtracted from each feature

    @classmethod
    def of(cls, summary: Summary, squares: Array, goal: Goal, active: Array = None) -> "Totals":
        goal.check(summary.n_samples, int(summary.valid.sum()))
        if (weight := summary.moments.weights.sum()) < 1.001:
            raise ParameterError(
                f"sample_weight adds up to {weight:g}. A weight counts as that many copies of the "
                "sample, so the sum must exceed 1. Scale the weights to a mean of 1."
            )
        if (count := summary.valid[list(goal.recipe.unweighted)].sum()) > 0:
            raise ParameterError(
                f"weights is NaN at {count} feature(s) that hold values. Use 0 to leave them out."
            )
        if not np.isfinite(squares).all():
            raise DataError("The squares of the data overflow float64. Divide it by a constant.")
        _check_underflow(summary.moments, squares, goal.recipe)
        found = statistics(summary.moments, squares, summary.valid, goal.recipe)
        varying = found.squares > 0
        seasons = len(np.unique(seasons_of(summary.moments.groups)))
        means = seasons if goal.recipe.seasons else int(goal.recipe.center)
        rank = min(summary.n_samples - means, int(varying.sum()))
        if goal.recipe.seasons and summary.n_samples <= means:
            raise DataError(
                f"Each of the {means} months or days of the year has only one sample, so every "
                "anomaly is 0. Fit on more than one year, or leave anomalies out."
            )
        return cls(found, summary.n_samples, varying if active is None else active, rank, means)

    @property
    def longest_side(self) -> int:
        return max(self.n_samples, len(self.statistics.squares))


def _check_underflow(moments: Moments, squares: Array, recipe: Recipe) -> None:
    """Values can differ although their squares vanish."""
    faint = (squares < _LEAST_SQUARES) & (np.abs(moments.means).max(axis=0) < _LEAST_SQUARES**0.5)
    lost = faint & ((squares > 0) | moments.means.any(axis=0)) & (recipe.weights > 0)
    if lost.any() and (recipe.standardize or recipe.balanced or faint.all()):
        raise DataError(
            f"The values of {lost.sum():,} feature(s) vary so little that their squares underflow "
            "float64. Multiply the data by a constant, such as 1e150."
        )


def prepared(summary: Summary, goal: Goal) -> tuple[Totals, Any]:
    """The scatter of the analysed matrix. Masks, scales and weights cost no pass."""
    totals = Totals.of(summary, summary.scatter.squares, goal)
    found, scatter = totals.statistics, summary.scatter
    if found.offsets.any():
        scatter = scatter.extended(found.offset_rows)
    return totals, scatter.restricted(totals.active, found.scaling.factor)
