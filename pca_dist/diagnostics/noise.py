"""How large the first variance of pure noise gets."""

import numpy as np
import scipy.optimize

from pca_dist.linalg.arrays import Array

# The 99th percentile of the Tracy-Widom law for real matrices.
_TRACY_WIDOM_99 = 2.0234
_LEVELS = 512


def white_edge(features: Array, samples: Array) -> Array:
    """What independent features of variance 1 exceed once in a hundred (Johnstone, 2001)."""
    width, height = np.sqrt(features), np.sqrt(samples)
    spread = (width + height) * np.cbrt(1 / width + 1 / height)
    return ((width + height) ** 2 + _TRACY_WIDOM_99 * spread) / samples


def uneven_edge(variances: Array, samples: float) -> float:
    """The same for independent features with these variances (El Karoui, 2007)."""
    largest = variances.max()
    if largest <= 0:
        return 0.0
    # Pooling near-equal variances makes the cost of the search independent of their number.
    pools = (variances / largest * _LEVELS).astype(int)
    counts, sums = np.bincount(pools), np.bincount(pools, variances / largest)
    levels, shares = sums[counts > 0] / counts[counts > 0], counts[counts > 0] / samples

    def moment(point: float, power: int) -> float:
        return float(shares @ (levels * point / (1 - levels * point)) ** power)

    point = scipy.optimize.brentq(lambda at: moment(at, 2) - 1, 0, 1 - 1e-14)
    spread = np.cbrt((1 + moment(point, 3)) / samples**2)
    return float(largest * (1 + moment(point, 1) + _TRACY_WIDOM_99 * spread) / point)
