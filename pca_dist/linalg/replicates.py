"""The modes of resampled data, from sums over short stretches of its principal scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.optimize

from pca_dist.linalg.arrays import Array, safe_divide

# From a replicate's variances and its axes in the basis, to those of the modes that it shows.
Shown = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Stretches:
    """Sums over the samples of each stretch of a series. A replicate only weights them anew."""

    products: Array  # (stretches, 1 + basis, 1 + basis): of 1 and the scores, with each other
    outside: Array  # (stretches,): the sum of squares that the basis leaves

    def scatter(self, counts: Array, centre: bool) -> tuple[Array, float]:
        """The covariance of the scores with so many copies of each stretch, and the total
        variance."""
        sums = np.tensordot(counts, self.products, 1)
        samples, totals, products = sums[0, 0], sums[0, 1:], sums[1:, 1:]
        if centre:
            products = products - np.outer(totals, safe_divide(totals, samples))
        divisor = max(samples - 1, 1e-300)
        return products / divisor, (np.trace(products) + counts @ self.outside) / divisor


def matched_modes(covariance: Array, modes: Array, shown: Shown) -> tuple[Array, Array]:
    """A replicate's variances and axes, in the order and with the signs of the (count, basis)
    `modes`. Close modes swap places, so each is paired with the one that it resembles."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = shown(variances[::-1].clip(0), axes.T[::-1])
    cosines = modes @ axes.T
    own, matches = scipy.optimize.linear_sum_assignment(np.abs(cosines), maximize=True)
    return variances[matches], axes[matches] * np.where(cosines[own, matches] < 0, -1, 1)[:, None]
