"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.table import Table
from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.lags import LagScatter
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.scaling import Recipe, Scaling
from pca_dist.solvers.persistence import time_dim_of
from pca_dist.solvers.scree import Remainder, Scree


@dataclass(frozen=True)
class Goal:
    """Which components are wanted, of what preparation of the data, and how exactly."""

    n_components: int | float | str | None  # text names the rule
    recipe: Recipe
    tol: float
    rule: Callable[[Scree], int | None] | None = None  # gives None until it has seen enough
    tests_noise: bool = False  # whether a rule will compare the modes with noise
    at_most: bool = False  # whether a count is cut down to what the data can give

    @property
    def count(self) -> int | None:
        """The number of components, if it is known beforehand."""
        return self.n_components if isinstance(self.n_components, int) else None

    @property
    def is_ruled(self) -> bool:
        return isinstance(self.n_components, str)

    def check(self, samples: int, features: int) -> None:
        if samples < 2 or not features:
            raise DataError(
                f"The data has {samples} sample(s) and {features} feature(s) that hold values. "
                "A variance needs at least 2 samples and 1 feature."
            )
        if self.count is not None and not self.at_most and self.count > min(samples, features):
            raise ParameterError(
                f"n_components={self.count} is more than the data can give: it has {samples} "
                f"samples and {features} features that hold values. Ask for at most "
                f"{min(samples, features)}."
            )

    def choose(self, shares: Array, complete: bool, most: int) -> int | None:
        """How many components to keep, given the variance shares of the leading ones.

        None if more must be computed first; `complete` says that there are no more.
        """
        if not isinstance(self.n_components, float):
            return min(self.count or most, most)
        enough = int(np.searchsorted(np.cumsum(shares), self.n_components, side="right")) + 1
        if enough <= len(shares):
            return enough
        return max(1, int(np.count_nonzero(shares))) if complete else None


def no_signal(rule: object) -> DataError:
    if str(rule).startswith("rmse"):
        return DataError(
            f"n_components={rule!r} is met with no component at all. Lower the budget."
        )
    return DataError(
        f"The rule n_components={rule!r} finds no signal: it would keep no component of this data. "
        "To fit some anyway, give a count or a variance fraction."
    )


@dataclass(frozen=True)
class Problem:
    table: Table
    layout: Layout
    goal: Goal
    resources: Resources
    solver: str = "auto"
    seed: int | None = 0
    device: str = "cpu"
    warm: Array | None = None  # (count, features): components for an iteration to start from
    settings: Any = None  # the estimator's parameters that it was made from

    @cached_property
    def is_series(self) -> bool:
        """Whether the persistence of the samples matters."""
        return self.goal.tests_noise or time_dim_of(self.table) is not None


@dataclass(frozen=True)
class Summary:
    """All that PCA needs to know about the samples so far. More can be merged in."""

    n_samples: int
    valid: Array  # (features,) bool
    moments: Moments
    scatter: Any  # a Gram or a Factor, about the group means and before any scaling
    lags: LagScatter | None = None  # if the samples' persistence was measured


@dataclass(frozen=True)
class Directions:
    """What eigenvectors of either orientation come to, in terms of the features."""

    components: Array  # (count, features)
    supplementary: Array  # (count, supplementary features): their products with the scores
    mode_memory: Array | None = None  # (count,) the autocorrelation of each mode's scores
    noise_memory: Array | None = None  # (count + 1,) of what 0, 1, ... modes leave


@dataclass(frozen=True)
class Spectrum:
    """The principal components. All arrays are float64 and on the host."""

    components: Array  # (count, features), orthonormal; 0 at masked features
    variances: Array  # (count,) descending
    errors: Array  # (count,) estimated relative error of each variance
    total_variance: float
    scaling: Scaling
    n_samples: int  # those that hold values
    divisor: float  # their total weight, less 1
    scree: Scree | None = None
    remainder: Remainder | None = None
    supplementary: Array = None  # (count, supplementary features): correlations
    autocorrelations: Array | None = None  # (count,) of the scores, if they lie along time

    def full_scree(self) -> Scree:
        """With every variance that can be had without reading data."""
        assert self.scree is not None
        if self.remainder is None or self.scree.rank <= 0:
            return self.scree
        return self.remainder.completed(self.scree)

    def flipped(self, signs: Array) -> "Spectrum":
        """With each component multiplied by its sign."""
        components, supplementary = self.components * signs[:, None] + 0.0, self.supplementary
        return replace(self, components=components, supplementary=supplementary * signs[:, None])

    def first(self, count: int) -> "Spectrum":
        return replace(
            self,
            components=self.components[:count],
            variances=self.variances[:count],
            errors=self.errors[:count],
            supplementary=self.supplementary[:count],
            autocorrelations=None if (known := self.autocorrelations) is None else known[:count],
        )
