"""Resample a series by blocks, so that the copies keep its persistence."""

import math

import numpy as np

from pca_dist.diagnostics.persistence import Autocorrelation
from pca_dist.linalg.arrays import Array

# With fewer blocks than this, the copies hardly differ from the series.
LEAST_BLOCKS = 5


def persistence_of(series: Array) -> Array:
    """For each column, the lag-one correlation of the red noise whose mean is as uncertain."""
    if len(series) < 2 * LEAST_BLOCKS:
        return np.zeros(series.shape[1])
    inflation = Autocorrelation.of(series).cautious_inflation
    return (inflation - 1) / (inflation + 1)


def block_length_for(persistence: float, steps: int) -> int:
    """The length of circular blocks that best gives the variance of a mean of red noise. It
    balances the persistence that is lost at the joins against the noise of few blocks."""
    length = (1.5 * steps * (2 * persistence / (1 - persistence**2)) ** 2) ** (1 / 3)
    return max(1, min(math.ceil(length), steps // LEAST_BLOCKS))


def lost_at_joins(persistence: Array, length: int, steps: int) -> Array:
    """The variance of a mean of red noise, over that among its copies by blocks of this length."""
    whole = (1 + persistence) / (1 - persistence)
    lost = 2 * persistence * (1 - persistence**length) / (length * (1 - persistence) ** 2)
    return whole / (whole - lost) / (1 - length / steps)


def block_counts(steps: int, length: int, rng: np.random.Generator) -> Array:
    """How often one copy holds each step. Its blocks start anywhere, and wrap around the end."""
    starts = rng.integers(steps, size=math.ceil(steps / length))
    drawn = (starts[:, None] + np.arange(length)).ravel()[:steps] % steps
    return np.bincount(drawn, minlength=steps)
