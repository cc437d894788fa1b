"""How large the first variance of pure noise gets."""

import functools
import math

import numpy as np
import scipy.optimize

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.lags import POOLED_VALUES

# The 99th percentile of the Tracy-Widom law for real matrices.
_TRACY_WIDOM_99 = 2.0234
_LEVELS = 512
_FEW_FEATURES = 20
_DRAWS = 599
_FAINT_MEMORY = 0.01
_FREQUENCIES = 2048


def white_edge(features: Array, samples: Array) -> Array:
    """What independent features of variance 1 exceed once in a hundred (Johnstone, 2001)."""
    width, height = np.sqrt(features), np.sqrt(samples)
    spread = (width + height) * np.cbrt(1 / width + 1 / height)
    return ((width + height) ** 2 + _TRACY_WIDOM_99 * spread) / samples


def exceeds_noise(first: float, variances: Array, samples: float) -> bool:
    """Whether independent features with these variances give so large a first variance less than
    once in a hundred.

    The formula lets the features' variances vary too, although they are given. Among few features
    that hides a component which the largest of them leads, so a simulation has the last word.
    """
    variances = variances[variances > 0]
    if not len(variances) or first > uneven_edge(variances, samples):
        return True
    few = len(variances) <= min(_FEW_FEATURES, samples)
    return few and first > (1 + 1e-9) * _simulated_edge(variances, samples)


def _simulated_edge(variances: Array, samples: float) -> float:
    """The edge by simulation. Bartlett's factor costs the same for any number of samples."""
    rng, steps = np.random.default_rng(0), np.arange(len(variances))
    factors = np.tril(rng.standard_normal((_DRAWS, len(steps), len(steps))))
    factors[:, steps, steps] = np.sqrt(rng.chisquare(samples - steps, (_DRAWS, len(steps))))
    factors *= np.sqrt(variances[:, None]) / np.linalg.norm(factors, axis=2, keepdims=True)
    firsts = np.linalg.eigvalsh(factors @ factors.mT)[:, -1]
    return float(np.quantile(firsts, 0.99, method="higher"))


def independent_share(samples: float, features: int, measured: float, taken: int) -> float:
    """What a sample of red noise counts for, given the `measured` lag-one autocorrelation."""
    # Centring hides some of it, and so does each mode that was `taken` out. An estimate that is a
    # little low would let noise through.
    memory = abs(measured + (1 + measured) * (1 + taken * max(0, measured)) / samples)
    if memory < _FAINT_MEMORY:
        return 1.0
    memory += 3 * math.sqrt(max(0, 1 - memory**2) / min(samples * features, POOLED_VALUES))
    return _equivalent_samples(samples, features, round(min(memory, 0.999), 3)) / samples


@functools.lru_cache(maxsize=1024)
def _equivalent_samples(samples: float, features: int, memory: float) -> float:
    """How many independent samples give as large a first variance as these of red noise."""
    # With samples and features swapped, the power spectrum takes the place of uneven variances.
    count = min(math.ceil(samples), _FREQUENCIES)
    angles = np.pi * np.arange(1, count + 1) / (count + 1)
    power = 1 / (1 - 2 * memory * np.cos(angles) + memory**2)
    edge = uneven_edge(power / power.mean(), features, samples / count) * features / samples
    if not white_edge(features, samples) < edge < white_edge(features, 1):
        return samples if edge <= white_edge(features, samples) else 1.0
    return float(scipy.optimize.brentq(lambda at: white_edge(features, at) - edge, 1, samples))


def uneven_edge(variances: Array, samples: float, copies: float = 1) -> float:
    """`white_edge` for independent features with these variances, each of which so many features
    have (El Karoui, 2007)."""
    largest = variances.max()
    # Pooling near-equal variances makes the cost of the search independent of their number.
    pools = (variances / largest * _LEVELS).astype(int)
    counts, sums = np.bincount(pools), np.bincount(pools, variances / largest)
    levels, shares = sums[counts > 0] / counts[counts > 0], copies * counts[counts > 0] / samples

    def moment(point: float, power: int) -> float:
        return float(shares @ (levels * point / (1 - levels * point)) ** power)

    point = scipy.optimize.brentq(lambda at: moment(at, 2) - 1, 0, 1 - 1e-14)
    spread = np.cbrt((1 + moment(point, 3)) / samples**2)
    return float(largest * (1 + moment(point, 1) + _TRACY_WIDOM_99 * spread) / point)
