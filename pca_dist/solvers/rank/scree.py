"""As much of the spectrum as is known, with what it takes to judge it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_dist.linalg.arrays import Array

# Below this share of the total, a remainder found by subtraction is rounding.
_RESOLUTION = 1e-13


@dataclass(frozen=True)
class Scree:
    variances: Array  # the leading ones, descending, and often more than were kept
    feature_variances: Array  # (features,) of the prepared data; 0 if constant or masked
    rank: int  # at most this many variances are not zero
    samples: float  # how many independent ones there can be
    means: int  # how many were subtracted from each feature
    components: Array | None = None  # (any number, features)
    noise_memory: Array | None = None  # the autocorrelation of what 0, 1, ... modes leave

    @cached_property
    def total(self) -> float:
        return float(self.feature_variances.sum())

    @cached_property
    def features(self) -> int:
        return int(np.count_nonzero(self.feature_variances))

    @property
    def freedom(self) -> float:
        return max(1.0, self.samples - self.means)

    @cached_property
    def positive(self) -> Array:
        return self.variances[self.variances > 0]

    @cached_property
    def complete(self) -> bool:
        """Whether no variance is left beyond the known ones."""
        spent = self.total - self.variances.sum() <= _RESOLUTION * self.total
        return bool(len(self.variances) >= self.rank or not self.variances.all() or spent)

    @cached_property
    def remainders(self) -> Array:
        """The variance that is left by 0, 1, ... and all of the positive ones."""
        unknown = 0.0 if self.complete else self.total - self.positive.sum()
        return np.cumsum([unknown, *self.positive[::-1]])[::-1]
