"""Control limits for T² and Q, from their values on rows that the model has not seen."""

import numpy as np
from scipy.special import chdtri

from pca_dist.linalg.arrays import Array

# With so many values beyond it, a quantile is surer than any assumed shape of the tail.
_AMPLE_TAIL = 20


def control_limits(t2: Array, q: Array, alpha: float, noise: float) -> tuple[float, float]:
    """Limits of which a normal sample exceeds at least one with probability `alpha`.

    A Q below `noise` is rounding. If that is all there is, T² gets the whole of `alpha`.
    """
    if q.mean() <= noise:
        return _limit(t2, alpha), max(100 * noise, float(np.finfo(float).tiny))
    each = -np.expm1(np.log1p(-alpha) / 2)
    return _limit(t2, each), _limit(q, each)


def _limit(values: Array, tail: float) -> float:
    mean, variance = values.mean(), values.var(ddof=1)
    if len(values) * tail >= _AMPLE_TAIL or variance <= 0:
        return float(np.quantile(values, 1 - tail))
    # The scaled chi-square with the same two moments (Box 1954).
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, tail))
