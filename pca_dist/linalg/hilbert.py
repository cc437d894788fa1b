"""The Hilbert transform of series whose ends are padded, and its transpose."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from pca_dist.linalg.arrays import Array


@dataclass(frozen=True)
class HilbertTransform:
    """Shifts every frequency of a series by a quarter of its period, and removes the mean.

    A Fourier transform takes the series for periodic. So each end is first continued for the whole
    `length`, by a decay to the series' straight line (Rieger and others, 2021).
    """

    length: int
    decay: float | None  # the time of that decay, as a share of the length; None for no padding

    def of(self, series: Array) -> Array:
        """Transform each row."""
        if self.decay is not None:
            measures, shapes = self._padding
            before, after = np.hsplit(series @ measures.T @ shapes, 2)
            series = np.hstack([before, series, after])
        return _centred(_quarter_turn(series)[:, self._middle])

    def transposed(self, series: Array) -> Array:
        """Multiply each row by the transpose of that linear map."""
        series = -_quarter_turn(np.pad(_centred(series), ((0, 0), (self._middle.start,) * 2)))
        if self.decay is None:
            return series
        measures, shapes = self._padding
        ends = np.delete(series, self._middle, axis=1)
        return series[:, self._middle] + ends @ shapes.T @ measures

    @property
    def _middle(self) -> slice:
        start = 0 if self.decay is None else self.length
        return slice(start, start + self.length)

    @cached_property
    def _padding(self) -> tuple[Array, Array]:
        """Four linear measures of a series, and the shape that each adds to the two ends: its
        mean, its slope, and how far it lies from that line at its first and its last step."""
        assert self.decay is not None
        length = self.length
        time = np.arange(length) - (length - 1) / 2
        mean, slope = np.full(length, 1 / length), time / (time @ time)
        first, last = -mean - time[0] * slope, -mean - time[-1] * slope
        first[0] += 1
        last[-1] += 1
        fading, none = np.exp(-np.arange(length) / (length * self.decay)), np.zeros(length)
        before = [np.ones(length), time - length, fading[::-1], none]
        after = [np.ones(length), time + length, none, fading]
        return np.array([mean, slope, first, last]), np.hstack([before, after])


def _quarter_turn(series: Array) -> Array:
    # The inverse ignores what this makes of the mean and of the highest frequency.
    turned: Array = scipy.fft.irfft(-1j * scipy.fft.rfft(series), series.shape[1])
    return turned


def _centred(series: Array) -> Array:
    return series - series.mean(axis=1, keepdims=True)
