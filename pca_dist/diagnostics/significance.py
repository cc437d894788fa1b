"""Tests of correlations between persistent series, and the false discovery rate over a map."""

import numpy as np
import scipy.fft
import scipy.special

from pca_dist.linalg.arrays import Array, safe_divide

# The inflation is worked out at these lag-one correlations, and interpolated between them.
_KNOTS = np.tanh(np.linspace(-0.6, 5, 141))
_MOST_LAGS = 4096


class SeriesMemory:
    """The whole autocorrelation of some series, against which red noise is correlated."""

    def __init__(self, series: Array, positions: Array) -> None:
        """`series` are centred, of shape (samples, count), at these places on a line of steps."""
        self._samples = len(positions)
        self._pairs = int((np.diff(np.sort(positions)) == 1).sum())
        columns = [np.ones(len(positions)), *series.T]
        self._inflations = [_inflation(column, positions) for column in columns]

    def effective_samples(self, persistence: Array, counts: Array, pairs: Array) -> Array:
        """(series, features): how many independent samples would give as uncertain a correlation.

        Each feature is red noise of this lag-one `persistence`, and has so many values and pairs
        of neighbours. Given a series x, the variance of Σxy is then exactly xᵀRx.
        """
        # Gaps part neighbours, so that those samples that remain repeat each other less.
        kept = safe_divide(pairs * self._samples, counts * self._pairs).clip(max=1)
        of_mean, *of_series = (
            1 + kept * (np.interp(persistence, _KNOTS, known) - 1) for known in self._inflations
        )
        return np.minimum(1 + (counts - of_mean) / np.array(of_series), counts)


def _inflation(series: Array, positions: Array) -> Array:
    """xᵀRx / xᵀx, where R is the correlation matrix of red noise, at each knot."""
    line = np.bincount(positions - positions.min(), series)
    lags = min(len(line), _MOST_LAGS)
    size = scipy.fft.next_fast_len(len(line) + lags, real=True)
    products = scipy.fft.irfft(np.abs(scipy.fft.rfft(line, size)) ** 2, size)[:lags]
    if not products[0]:
        return np.ones(len(_KNOTS))
    return 2 * np.vander(_KNOTS, lags, increasing=True) @ (products / products[0]) - 1


def correlation_p_values(correlations: Array, effective_samples: Array) -> Array:
    """Two-sided, by Student's t. With no degree of freedom left there is no evidence: 1."""
    freedom = (effective_samples - 2).clip(1e-9)
    return scipy.special.betainc(freedom / 2, 0.5, (1 - correlations**2).clip(0))


def discoveries(p_values: Array, alpha: float) -> Array:
    """The findings in each row, of which on average at most `alpha` are false, by the rule of
    Benjamini and Hochberg. NaN is no test."""
    ordered, tests = np.sort(p_values, axis=1), np.isfinite(p_values).sum(axis=1, keepdims=True)
    passes = ordered * tests <= alpha * np.arange(1, p_values.shape[1] + 1)
    return p_values <= np.where(passes, ordered, -1).max(axis=1, keepdims=True)
