"""Whether a store's fill value is an ordinary value of some features, going by their samples."""

import numpy as np

from pca_dist.linalg.arrays import Array

_ENOUGH_SAMPLES = 16
_ORDINARY_FEATURES = 0.25  # the share of the varying features that must know the value
# Packed or rounded numbers hit any value amid their range now and then. That is not ordinary.
_COMMON_AMID_RANGE = 0.2
_NEARLY_BLANK = 0.1  # of the other values that the fullest sample has


class FillEvidence:
    """Counts, for each feature, how the samples that it is given lie about the fill value."""

    def __init__(self, fill: float) -> None:
        self._fill, self._samples = fill, 0
        self._hits: Array = 0
        self._low: Array = np.nan
        self._high: Array = np.nan
        # Over the samples: the fewest and the most values that are not the fill value.
        self._emptiest, self._fullest = np.inf, 0

    def add(self, values: Array) -> None:
        """Take in an array of samples by features."""
        is_fill = values == self._fill
        self._samples += len(values)
        self._hits = self._hits + np.count_nonzero(is_fill, axis=0)
        self._low = np.fmin(self._low, np.fmin.reduce(values, axis=0))
        self._high = np.fmax(self._high, np.fmax.reduce(values, axis=0))
        others = np.count_nonzero(~(is_fill | np.isnan(values)), axis=1)
        self._emptiest = min(self._emptiest, others.min())
        self._fullest = max(self._fullest, others.max())

    @property
    def is_foreign(self) -> bool:
        """Whether some feature never takes the value, and lies far from it or on both sides."""
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.maximum(self._low - self._fill, self._fill - self._high)
            is_remote = distance > self._high - self._low
        never = (self._hits == 0) & (is_remote | (distance < 0))
        return self._samples >= _ENOUGH_SAMPLES and bool(never.any())

    @property
    def is_ordinary(self) -> bool:
        """Whether features take the value as their floor or ceiling, or else often.

        Features that hold nothing else, such as land beside the sea, say nothing about the rest.
        """
        at_floor, at_ceiling = self._low == self._fill, self._high == self._fill
        varying = ~(at_floor & at_ceiling) & ~np.isnan(self._low)
        knows = at_floor | at_ceiling | (self._hits >= _COMMON_AMID_RANGE * self._samples)
        enough = knows[varying].sum() >= _ORDINARY_FEATURES * varying.sum()
        return bool(enough) and not self.is_foreign

    @property
    def is_conclusive(self) -> bool:
        """Whether the value is ordinary, and more samples are unlikely to say otherwise."""
        return self._samples >= _ENOUGH_SAMPLES and self.is_ordinary

    @property
    def has_blank_samples(self) -> bool:
        """Whether some sample holds little but the fill value, as a dry day does and no cell's
        counts do."""
        return bool(self._emptiest <= _NEARLY_BLANK * self._fullest)
