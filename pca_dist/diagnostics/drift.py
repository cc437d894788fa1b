"""Does a batch come from the same distribution as the reference rows?

Both are matrices whose columns are the scores and then Q. Neighbouring rows of a series say much
the same, so every test counts effective rows, by the autocorrelation of the reference.

The reference has two views: its scores turned onto the model's modes, and unturned (see `HeldOut`).
Healthy rows lie between the two, so a batch must differ from both.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, kolmogorov, ndtri, stdtr

from pca_dist.diagnostics.persistence import Autocorrelation
from pca_dist.linalg.arrays import Array, safe_divide

_QUANTILES = 256
# Held-out scores come from slightly other models. Distributions that differ by a shift of less than
# so many standard deviations count as equal, or the atoms of discrete data would never line up.
_SLACK = 0.1
_LEAST_P = 1e-300
# The test of the mean keeps this share of alpha, however many modes there are.
_MEAN_SHARE = 1 / 3
# With fewer degrees of freedom Student's tails are so heavy that no shift at all would count.
_LEAST_FREEDOM = 5


@dataclass(frozen=True)
class Tally:
    """All that the tests need of a batch. Parts of one can be merged."""

    count: int
    sums: Array  # (columns,)
    below: Array  # (columns, 2, quantiles): rows below each quantile, less and plus the slack

    def merge(self, other: "Tally") -> "Tally":
        return Tally(self.count + other.count, self.sums + other.sums, self.below + other.below)


@dataclass(frozen=True)
class Drift:
    """Each array holds the KS test of each score, the KS test of Q, and the T² test of the mean."""

    statistics: Array
    p_values: Array  # corrected for the number of tests
    effect_sizes: Array  # shifts of the mean, in standard deviations


@dataclass(frozen=True)
class DriftTest:
    reference: Array  # (rows, columns), in the order of time
    noise: float  # a variance, or a Q, below this is rounding
    unturned: Array | None = None  # (rows, columns - 1): the other view of the scores

    def tally(self, batch: Array) -> Tally:
        """Rows of NaN, which are samples without values, are left out."""
        columns = np.sort(batch[~np.isnan(batch[:, -1])].T, axis=1)
        slack = _SLACK * self._spreads + np.append(np.zeros(len(columns) - 1), 100 * self.noise)
        edges = self._quantiles[:, None] + slack[:, None, None] * [[-1], [1]]
        return Tally(columns.shape[1], columns.sum(axis=1), _count_up_to(columns, edges))

    def verdict(self, batch: Tally) -> Drift:
        rows, columns = self.reference.shape
        if not batch.count:
            nothing = np.full(columns + 1, np.nan)
            return Drift(nothing, nothing, nothing)
        shifts = safe_divide(batch.sums / batch.count - self.reference.mean(axis=0), self._spreads)
        share, freedom = _variance_of_difference(self._wider, batch.count)
        # A spread that comes and goes in spells also moves the distribution function.
        sizes = np.abs(self._wider - self._wider.mean(axis=0))
        spells, _ = _variance_of_difference(sizes, batch.count)
        scores = self._views[-1][:, :-1]
        t2, mean_p = _mean_test(
            scores - scores.mean(axis=0), shifts[:-1], share[:-1], freedom[:-1], batch.count
        )

        ascending = (np.sort(view.T, axis=1) for view in self._views)
        expected = np.array([_count_up_to(view, self._quantiles) for view in ascending]) / rows
        smaller = (batch.below[:, 0] / batch.count - expected.max(axis=0)).max(axis=1)
        larger = (expected.min(axis=0) - batch.below[:, 1] / batch.count).max(axis=1)
        smaller[-1] = 0  # a model that fits better than it did is no cause for alarm
        distances = np.maximum(smaller, larger).clip(0)
        p_values = kolmogorov(distances / np.sqrt(np.maximum(share, spells)))
        p_values = 2 * stdtr(freedom, ndtri(p_values.clip(_LEAST_P) / 2))
        return Drift(
            np.append(distances, t2),
            np.append(_holm(p_values) / (1 - _MEAN_SHARE), mean_p / _MEAN_SHARE).clip(max=1),
            np.append(shifts, np.linalg.norm(shifts[:-1])),
        )

    @cached_property
    def _views(self) -> list[Array]:
        if self.unturned is None:
            return [self.reference]
        return [self.reference, np.column_stack([self.unturned, self.reference[:, -1]])]

    @cached_property
    def _wider(self) -> Array:
        """Each column from the view in which it varies more."""
        first, last = self._views[0], self._views[-1]
        return np.where(first.var(axis=0) >= last.var(axis=0), first, last)

    @cached_property
    def _quantiles(self) -> Array:
        places = np.linspace(0, len(self.reference) - 1, _QUANTILES).astype(int)
        return np.sort(self.reference.T, axis=1)[:, places]

    @cached_property
    def _spreads(self) -> Array:
        spreads = self._wider.std(axis=0, ddof=1)
        return np.append(spreads[:-1], max(spreads[-1], self.noise))


def _count_up_to(ascending: Array, edges: Array) -> Array:
    pairs = zip(ascending, edges, strict=True)
    return np.array([np.searchsorted(column, at, side="right") for column, at in pairs])


def _variance_of_difference(series: Array, count: int) -> tuple[Array, Array]:
    """For each column, the variance of the mean of `count` new rows less the mean of these, as a
    share of one row's variance; and the degrees of freedom of that estimate."""
    rows, memory = len(series), Autocorrelation.of(series)
    whole = memory.cautious_inflation
    within = (memory.inflation(count) * whole / memory.inflation(rows)).clip(max=count)
    # Subtracting the reference's own mean has hidden this part of its slow variation.
    hidden = (whole / rows).clip(max=0.5)
    return (within / count + whole / rows) / (1 - hidden), (rows / whole).clip(_LEAST_FREEDOM)


def _mean_test(
    centred: Array, shifts: Array, share: Array, freedom: Array, count: int
) -> tuple[float, float]:
    """Hotelling's T², which for uncorrelated scores is a sum of squared t statistics, and the
    p-value of that or of the shift of a single mode, whichever is plainer."""
    t = np.abs(shifts) / np.sqrt(share)
    squares = np.square(ndtri(stdtr(freedom, -t).clip(_LEAST_P)))
    length = max(1, min(count, int(len(centred) / freedom.min()), len(centred) // 8))
    means = centred[: len(centred) // length * length].reshape(-1, length, len(t)).mean(axis=1)
    means = safe_divide(means, np.linalg.norm(means, axis=0))
    healthy = len(means) * np.square(means)  # the same squares, for stretches of the reference

    def tail(statistic: Array, samples: Array, terms: int, scale: float) -> Array:
        """Of the chi-square with the second moment of the statistic (Satterthwaite 1946). The mean
        of a few rows keeps their heavy tails, which fade as the batch grows."""
        scale += (samples.var(axis=0) / (2 * terms) - scale).clip(0) * length / count
        return chdtrc(terms / scale, statistic / scale)

    # Means over a stretch can be correlated although single rows are not.
    correlated = max(1.0, np.square(means.T @ means).sum() / len(t))
    joint = tail(squares.sum(), healthy.sum(axis=1), len(t), correlated)
    # Among many modes the sum would drown one that moved. Each gets alpha by its share of variance.
    variances = centred.var(axis=0)
    single = safe_divide(tail(squares, healthy, 1, 1.0) * variances.sum(), variances, 1).min()
    return float(t @ t), 2 * float(min(joint, single))


def _holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
