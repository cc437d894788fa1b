"""Control limits for T² and Q, from their values on rows that the model has not seen."""

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from pca_dist.diagnostics.persistence import Autocorrelation
from pca_dist.linalg.arrays import Array

# With so many values beyond it, a quantile is surer than any assumed shape of the tail.
_AMPLE_TAIL = 20
# Rows that repeat each other leave the level and the spread unsure, and held-out ones resemble
# their fitted neighbours. So repeats count this many times, which was set by simulation.
_PERSISTENCE_COST = 4
# A wider limit misses faults, so doubt widens it only where the rate could be this many times off.
_TOLERATED_EXCESS = 2
_LEAST_EFFECTIVE_ROWS = 4


def control_limits(t2: Array, q: Array, alpha: float, noise: float) -> tuple[float, float]:
    """Limits of which a normal sample exceeds at least one with probability `alpha`.

    The values are in the order of time. A Q below `noise` is rounding. If that is all there is, T²
    gets the whole of `alpha`.
    """
    if q.mean() <= noise:
        return _limit(t2, alpha), max(100 * noise, float(np.finfo(float).tiny))
    each = -np.expm1(np.log1p(-alpha) / 2)
    return _limit(t2, each), _limit(q, each)


def _limit(values: Array, tail: float) -> float:
    """The upper quantile, or a prediction limit if the rows amount to few independent ones."""
    rows = len(values)
    repeats = _PERSISTENCE_COST * (Autocorrelation.of(values[:, None]).cautious_inflation[0] - 1)
    effective = max(rows / (1 + repeats), _LEAST_EFFECTIVE_ROWS)
    # Student's prediction interval, as the tail of a known distribution that reaches as far.
    deviations = stdtrit(effective - 1, min(_TOLERATED_EXCESS * tail, 0.5))
    rarer = ndtr(deviations * np.sqrt(1 + 1 / effective)).clip(np.finfo(float).eps * tail, tail)
    return max(_upper_quantile(values, tail), _upper_quantile(values, rarer))


def _upper_quantile(values: Array, tail: float) -> float:
    mean, variance = values.mean(), values.var(ddof=1)
    if len(values) * tail >= _AMPLE_TAIL or variance <= 0:
        return float(np.quantile(values, 1 - tail))
    # The scaled chi-square with the same two moments (Box 1954).
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, tail))


def limit_ratio(values: Array, tail: float, share: Array = 1.0, other_tail: float = 0) -> Array:
    """How the limit of these values changes if only a `share` of their degrees of freedom is left,
    or for another tail. They are taken for a scaled chi-square."""
    freedom = max(1.0, 2 * values.mean() ** 2 / values.var()) if values.var() > 0 else 1.0
    left = np.maximum(freedom * share, 1)
    return chdtri(left, other_tail or tail) / chdtri(freedom, tail)
