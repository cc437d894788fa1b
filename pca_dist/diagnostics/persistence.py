"""How much neighbouring rows of a series repeat each other."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from pca_dist.linalg.arrays import Array, safe_divide

# The mean of a short series, and the joins of its folds, lower the first lag by this over the rows.
_FIRST_LAG_BIAS = 8
# Smooth series forget sooner than their first lag suggests, so it raises the estimate only so far.
_MOST_CORRECTION = 3


@dataclass(frozen=True)
class Autocorrelation:
    """The autocorrelation of each column of a matrix whose rows are in the order of time."""

    values: Array  # (columns, lags), from lag 0; zero where only noise is left
    rows: int

    @classmethod
    def of(cls, series: Array) -> "Autocorrelation":
        rows, lags = len(series), len(series) // 4 * 2
        size = scipy.fft.next_fast_len(rows + lags, real=True)
        spectrum = scipy.fft.rfft((series - series.mean(axis=0)).T, size)
        covariances = scipy.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, :lags]
        correlations = safe_divide(covariances, covariances[:, :1])
        # Beyond the first pair of lags whose sum is not positive there is only noise (Geyer 1992).
        pairs = correlations[:, ::2] + correlations[:, 1::2]
        kept = np.logical_and.accumulate(pairs > 0, axis=1).repeat(2, axis=1)
        reach = max(2, kept.sum(axis=1).max())
        return cls((correlations * kept)[:, :reach].copy(), rows)

    def inflation(self, length: int) -> Array:
        """For each column, how many rows in a run of `length` count as one independent row."""
        overlap = (1 - np.arange(self.values.shape[1]) / length).clip(0)
        return (2 * self.values @ overlap - 1).clip(1)

    @property
    def cautious_inflation(self) -> Array:
        """The inflation of the whole series, allowing for more memory than so few rows can show.

        Summed lags never give much over a twelfth of the rows, however slow the series is. The
        first lag still tells, if the series is taken for a first-order autoregression.
        """
        summed = self.inflation(self.rows)
        first = (self.values[:, 1] * (1 + _FIRST_LAG_BIAS / self.rows)).clip(0, 1 - 4 / self.rows)
        return ((1 + first) / (1 - first)).clip(summed, _MOST_CORRECTION * summed)
