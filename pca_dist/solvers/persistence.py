"""How much each sample resembles the next, measured on some pairs while the solver runs.

Sampling errors and the rules against noise need it, since persistent samples count for less.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.lags import LagScatter, autocorrelation, lag_squares
from pca_dist.linalg.moments import Moments
from pca_dist.matrix.matrix import Matrix
from pca_dist.solvers.goal import Goal


def is_series(matrix: Matrix, goal: Goal) -> bool:
    """Whether the persistence of the samples matters to more than the suggestions for k."""
    return goal.tests_noise or matrix.time_dim is not None


@dataclass(frozen=True)
class Neighbours:
    """A fixed random choice of pairs of samples that follow each other."""

    samples: Array  # ascending: all that are in a pair, or at an end
    pairs: Array  # (2, pairs): where the earlier and the later sample are in `samples`
    ends: Array  # (2,): likewise, the first and the last sample of the first series
    weight: float  # how many pairs of the record each stands for

    @classmethod
    def of(cls, matrix: Matrix, most: int) -> "Neighbours":
        """Up to so many pairs along time, or else along the last sample dimension."""
        sizes, coords = matrix.sample_sizes or {"sample": 1}, matrix.sample_coords
        dim = matrix.time_dim or list(sizes)[-1]
        axis, shape = list(sizes).index(dim), tuple(sizes.values())
        starts = (*shape[:axis], shape[axis] - 1, *shape[axis + 1 :])
        count = math.prod(starts)
        picks = np.random.default_rng(0).choice(count, min(count, most), replace=False)
        places = np.array(np.unravel_index(picks, np.maximum(starts, 1)), int)
        places = np.concatenate([places, places, np.zeros((len(shape), 2), int)], axis=1)
        places[axis, len(picks) : -2] += 1
        places[axis, -1] = shape[axis] - 1
        dates = None if coords is None else coords.indexes.get(matrix.time_dim)
        if dates is not None and not dates.is_monotonic_increasing:
            places[axis] = dates.argsort()[places[axis]]
        samples, at = np.unique(np.ravel_multi_index(tuple(places), shape), return_inverse=True)
        return cls(samples, at[:-2].reshape(2, -1), at[-2:], count / max(1, len(picks)))

    def assembled(self, parts: Iterable[tuple[Array, Array]], width: int) -> Array:
        """One float64 row for each sample, from parts that are sample numbers and their rows."""
        values = np.full((len(self.samples), width), np.nan)
        for samples, part in parts:
            values[np.searchsorted(self.samples, samples)] = part
        return values

    def paired(self, values: Array) -> tuple[Array, Array]:
        """The earlier and the later rows of the pairs, without those in which one is all NaN."""
        before, after = self.pairs[:, ~np.all(np.isnan(values), axis=1)[self.pairs].any(axis=0)]
        return values[before], values[after]

    def autocorrelations(self, scores: Array) -> Array:
        """The lag-one autocorrelation of each column of the samples' scores."""
        if np.isnan(scores).all():
            return np.zeros(scores.shape[1])
        # Uncentred scores have a mean, which is no persistence.
        return autocorrelation(lag_squares(*self.paired(scores - np.nanmean(scores, axis=0))))

    def scatter(self, values: Array, matrix: Matrix, moments: Moments) -> LagScatter:
        """The scatter of the pairs about their means and trend. Overwrites the raw `values`."""
        groups, weights = (
            np.broadcast_to(matrix.per_sample.get(name, default), matrix.shape[0])[self.samples]
            for name, default in (("group", 0), ("weight", 1))
        )
        counted = (weights > 0) & ~np.isnan(values).all(axis=1)
        regressors = matrix.per_sample.get("regressors")
        moments.subtract_from(
            values, groups, None if regressors is None else regressors[self.samples]
        )
        np.nan_to_num(values, copy=False)  # masked features
        values[~counted] = np.nan
        lags = LagScatter.of(*self.paired(values), self.weight, values[self.ends])
        return replace(lags, dated=matrix.time_dim is not None)
