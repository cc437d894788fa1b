"""Each feature's centre and spread, in measures that gross errors do not move."""

import numpy as np

from pca_dist.linalg.arrays import Array


def distinct(values: Array) -> Array:
    """Without repeated rows, such as blank ones, which say nothing of spread or noise."""
    first = {row.tobytes(): index for index, row in enumerate(values)}
    return values if len(first) in (1, len(values)) else values[sorted(first.values())]


def median_spreads(values: Array) -> tuple[Array, Array]:
    """Each feature's median, and its median absolute deviation. That is 0 if most values tie."""
    median = np.median(values, axis=0)
    return median, np.median(np.abs(values - median), axis=0, overwrite_input=True)


def pooled(spreads: Array) -> Array:
    """Give a feature without a spread the typical one. If none has any, there is no bound."""
    known = spreads > 0
    return np.where(known, spreads, np.median(spreads[known]) if known.any() else np.inf)
