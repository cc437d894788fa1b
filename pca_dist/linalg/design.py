"""The regressors that are removed along with the means: powers of time, and covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, Positions

# What is known of some samples besides their values, such as their seasons: vectors by name.
PerSample: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Regressor:
    """`(variable - origin) ** power`, or else 1 where the variable is at a `level`."""

    variable: str | None  # None for time
    power: int = 1
    origin: float = 0.0  # amid the first samples, so that a large offset costs no digits
    units: str = ""
    level: str | None = None

    @property
    def key(self) -> str:
        """The name of its vector in `PerSample`."""
        return "time" if self.variable is None else f"covariate:{self.variable}"

    @property
    def label(self) -> str:
        if self.variable is None:
            return "time" if self.power == 1 else f"time^{self.power}"
        return self.variable if self.level is None else f"{self.variable}={self.level}"


@dataclass(frozen=True)
class Design:
    """Regressors in the order of their columns. Each level of a category has one. A later batch
    may add levels at the end, where all the earlier samples have zeros."""

    regressors: tuple[Regressor, ...] = ()

    def __len__(self) -> int:
        return len(self.regressors)

    @cached_property
    def levels(self) -> dict[str, dict[str, int]]:
        """For each category's key, the column of each level."""
        levels: dict[str, dict[str, int]] = {}
        for column, regressor in enumerate(self.regressors):
            if regressor.level is not None:
                levels.setdefault(regressor.key, {})[regressor.level] = column
        return levels

    def matrix(self, per_sample: PerSample) -> scipy.sparse.csr_array:
        """(samples, regressors), with one entry for each category however many levels it has."""
        height = len(per_sample[self.regressors[0].key])
        values, columns = [], []
        for column, regressor in enumerate(self.regressors):
            if regressor.level is None:
                values.append((per_sample[regressor.key] - regressor.origin) ** regressor.power)
                columns.append(np.full(height, column))
        for key, levels in self.levels.items():
            values.append(np.ones(height))
            columns.append(np.fromiter(map(levels.__getitem__, per_sample[key]), int, height))
        parts = np.ravel(values, "F"), np.ravel(columns, "F"), len(values) * np.arange(height + 1)
        return scipy.sparse.csr_array(parts, (height, len(self)))

    def estimable(self, means: Array) -> Array:
        """The columns that get slopes, given the regressors' `means`. Levels without samples get
        none, and nor does the first of the others, since together they add up to a constant."""
        chosen = np.ones(len(self), bool)
        for levels in self.levels.values():
            columns = np.array(list(levels.values()))
            chosen[columns] = False
            chosen[columns[means[columns] > 0][1:]] = True
        return np.flatnonzero(chosen)


@dataclass(frozen=True)
class Trend:
    """What the regressors explain of each feature: `(regressors - means) @ slopes`."""

    design: Design
    means: Array  # (regressors,) over the fitted samples
    slopes: Array  # (regressors, features)

    def at(self, per_sample: PerSample, columns: Positions) -> Array:
        """(samples, columns). NaN for a sample in a category that the fit had no values for."""
        regressors = self.design.matrix(per_sample)
        explained: Array = regressors @ self.slopes[:, columns]
        explained -= self._at_means[columns]
        explained[regressors @ self.unmet > 0] = np.nan
        return explained

    @cached_property
    def _at_means(self) -> Array:
        return self.means @ self.slopes

    @cached_property
    def unmet(self) -> Array:
        """(regressors,) bool: the levels that had no samples."""
        is_level = [regressor.level is not None for regressor in self.design.regressors]
        return (self.means == 0) & is_level
