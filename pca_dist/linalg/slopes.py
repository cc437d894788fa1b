"""The sums behind a regression of each feature on each of some series, on the samples it has."""

from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.differences import Differences


@dataclass(frozen=True)
class SlopeSums:
    """Each is about the features' own means, so a large mean costs no digits. The series must be
    centred roughly already."""

    counts: Array  # (features,)
    means: Array
    squares: Array
    products: Array  # (series, features)
    series_sums: Array  # (2, series, features): of the series and of their squares
    differences: Differences

    @classmethod
    def of(cls, values: Array, series: Array, links: Array) -> "SlopeSums":
        """Those of float64 `values` with NaN at gaps, which it overwrites."""
        differences, missing = Differences.of(values, links), np.isnan(values)
        counts, powers = len(values) - missing.sum(axis=0), np.stack([series.T, series.T**2])
        series_sums = powers.sum(axis=2, keepdims=True) * (counts > 0)
        if len(gappy := np.flatnonzero((counts > 0) & (counts < len(values)))):
            series_sums[..., gappy] = powers @ ~missing[:, gappy]
        np.copyto(values, 0, where=missing)
        means = safe_divide(values.sum(axis=0), counts)
        values -= means
        np.copyto(values, 0, where=missing)
        squares = np.einsum("ij,ij->j", values, values)
        return cls(counts, means, squares, series.T @ values, series_sums, differences)

    def merge(self, other: "SlopeSums") -> "SlopeSums":
        counts, gap = self.counts + other.counts, other.means - self.means
        shift = gap * safe_divide(other.counts, counts)
        products = self.products + other.products
        products += (gap - shift) * other.series_sums[0] - shift * self.series_sums[0]
        return SlopeSums(
            counts,
            self.means + shift,
            self.squares + other.squares + self.counts * shift * gap,
            products,
            self.series_sums + other.series_sums,
            self.differences.merge(other.differences),
        )

    @property
    def series_squares(self) -> Array:
        """(series, features): about the mean over the feature's own samples."""
        sums, squares = self.series_sums
        spread = squares - safe_divide(sums**2, self.counts)
        return np.where(spread > 1e-13 * squares, spread, 0)
