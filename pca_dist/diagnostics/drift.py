"""Does a batch come from the same distribution as the reference rows?

Both are matrices whose columns are the scores and then Q. Neighbouring rows of a series say much
the same, so every test counts effective rows, by the autocorrelation of the reference.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from scipy.special import chdtrc, kolmogorov, ndtri, stdtr

from pca_dist.linalg.arrays import Array, quotient

_QUANTILES = 256
# Held-out scores come from slightly other models. Distributions that differ by a shift of less than
# so many standard deviations count as equal, or the atoms of discrete data would never line up.
_SLACK = 0.1
_LEAST_P = 1e-300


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
        centred = self.reference - self.reference.mean(axis=0)
        shifts = quotient(batch.sums / batch.count - self.reference.mean(axis=0), self._spreads)
        share, freedom = _variance_of_difference(centred, batch.count)
        t2, mean_p = _mean_test(centred[:, :-1], shifts[:-1], share[:-1], freedom[:-1], batch.count)

        # A spread that comes and goes in spells also moves the distribution function.
        sizes = np.abs(centred)
        spells, _ = _variance_of_difference(sizes - sizes.mean(axis=0), batch.count)
        expected = _count_up_to(self._sorted, self._quantiles) / rows
        smaller = (batch.below[:, 0] / batch.count - expected).max(axis=1)
        larger = (expected - batch.below[:, 1] / batch.count).max(axis=1)
        smaller[-1] = 0  # a model that fits better than it did is no cause for alarm
        distances = np.maximum(smaller, larger).clip(0)
        p_values = kolmogorov(distances / np.sqrt(np.maximum(share, spells)))
        p_values = 2 * stdtr(freedom, ndtri(p_values.clip(_LEAST_P) / 2))
        return Drift(
            np.append(distances, t2),
            _holm(np.append(p_values, mean_p)),
            np.append(shifts, np.linalg.norm(shifts[:-1])),
        )

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(self.reference.T, axis=1)

    @cached_property
    def _quantiles(self) -> Array:
        return self._sorted[:, np.linspace(0, len(self.reference) - 1, _QUANTILES).astype(int)]

    @cached_property
    def _spreads(self) -> Array:
        spreads = self.reference.std(axis=0, ddof=1)
        return np.append(spreads[:-1], max(spreads[-1], self.noise))


def _count_up_to(ascending: Array, edges: Array) -> Array:
    pairs = zip(ascending, edges, strict=True)
    return np.array([np.searchsorted(column, own, side="right") for column, own in pairs])


def _variance_of_difference(centred: Array, count: int) -> tuple[Array, Array]:
    """For each column, the variance of the mean of `count` new rows less the mean of these, as a
    share of one row's variance; and the degrees of freedom of that estimate."""
    rows, most = len(centred), len(centred) // 4 * 2
    size = scipy.fft.next_fast_len(rows + most, real=True)
    spectrum = scipy.fft.rfft(centred.T.astype(np.float64), size)
    covariances = scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, :most]
    correlations = quotient(covariances, covariances[:, :1])
    # Beyond the first pair of lags whose sum is not positive there is only noise (Geyer 1992).
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1).repeat(2, axis=1)
    reach, lags = kept.sum(axis=1).clip(1), np.arange(most)
    correlations *= kept

    def inflation(length: int) -> Array:
        return (2 * correlations @ (1 - lags / length).clip(0) - 1).clip(1)

    # Subtracting the reference's own mean has hidden this part of its slow variation.
    window = 2 * np.minimum(reach, count) - 1
    hidden = (window / rows).clip(max=0.5)
    share = (inflation(count) / count + inflation(rows) / rows) / (1 - hidden)
    return share, (rows / np.maximum(window, inflation(rows))).clip(2)


def _mean_test(
    centred: Array, shifts: Array, share: Array, freedom: Array, count: int
) -> tuple[float, float]:
    """Hotelling's T², which for uncorrelated scores is a sum of squared t statistics."""
    t = np.abs(shifts) / np.sqrt(share)
    normal = ndtri(stdtr(freedom, -t).clip(_LEAST_P))
    # Means over a stretch can be correlated although single rows are not. The chi-square then has
    # fewer degrees of freedom, which its second moment gives (Satterthwaite 1946).
    length = max(1, min(count, int(len(centred) / freedom.min()), len(centred) // 8))
    means = centred[: len(centred) // length * length].reshape(-1, length, len(t)).mean(axis=1)
    means = quotient(means, np.linalg.norm(means, axis=0))
    scale = max(1.0, np.square(means.T @ means).sum() / len(t))
    return float(t @ t), float(chdtrc(len(t) / scale, normal @ normal / scale))


def _holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
