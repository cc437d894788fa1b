"""Counts, means and squares of each feature in data that may have gaps anywhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.linalg.arrays import EPS32, EPS64, Array, quotient
from pca_dist.linalg.moments import Moments

# Marks a feature that varies although its squares underflow, so that it cannot pass for constant.
_TRACE = np.finfo(np.float64).tiny


def distinct(values: Array) -> Array:
    """Without repeated rows, such as blank ones, which say nothing of spread or noise."""
    first = {row.tobytes(): index for index, row in enumerate(values)}
    return values if len(first) in (1, len(values)) else values[sorted(first.values())]


def median_spreads(values: Array) -> tuple[Array, Array]:
    """Each feature's median, and its median absolute deviation. That is 0 if most values tie."""
    median = np.median(values, axis=0)
    return median, np.median(np.abs(values - median), axis=0, overwrite_input=True)


def pooled(spreads: Array) -> Array:
    """A feature without a spread takes the typical one. If none has any, there is no bound."""
    known = spreads > 0
    return np.where(known, spreads, np.median(spreads[known]) if known.any() else np.inf)


@dataclass(frozen=True)
class Survey:
    """By group of samples, merged as in Chan, Golub and LeVeque (1979). NaN is left out."""

    rows: Array  # (groups,) samples that hold any value
    counts: Array  # (groups, features)
    means: Array  # (groups, features)
    squares: Array  # (features,) about the group means

    @classmethod
    def of(cls, values: Array, members: Array, groups: int) -> "Survey":
        """`members` numbers each row's group, from 0."""
        rows, squares = np.zeros(groups), np.zeros(values.shape[1])
        counts, means = np.zeros((2, groups, values.shape[1]))
        for group in np.unique(members):
            part = (values if groups == 1 else values[members == group]).astype(np.float64)
            gaps = np.isnan(part)
            rows[group], counts[group], origin = len(part), len(part), part[0].copy()
            if gapped := gaps.any():
                rows[group] -= gaps.all(axis=1).sum()
                counts[group] -= gaps.sum(axis=0)
                origin = np.nan_to_num(np.fmax.reduce(part))
            part -= origin  # so that a constant feature has no variance at all
            if gapped:
                np.copyto(part, 0, where=gaps)
            sums = part.sum(axis=0)
            shift = quotient(sums, counts[group])
            means[group] = origin + shift
            squares += np.einsum("ij,ij->j", part, part) - sums * shift
            if (vanished := squares == 0).any():
                squares[vanished] = _TRACE * part[:, vanished].any(axis=0)
        return cls(rows, counts, means, squares)

    def merge(self, other: "Survey") -> "Survey":
        counts, step = self.counts + other.counts, other.means - self.means
        share = quotient(other.counts, counts)
        squares = self.squares + other.squares + (self.counts * share * step**2).sum(axis=0)
        squares += _TRACE * (self.counts * share * step != 0).any(axis=0)
        return Survey(self.rows + other.rows, counts, self.means + share * step, squares)

    def completed(self, codes: Array, dtype: Any) -> tuple[Moments, Array]:
        """The moments and squares to be expected without gaps. `codes` names the groups, and
        `dtype` is that of the values."""
        seen, counts = self.rows > 0, self.counts.sum(axis=0)
        origin = np.take_along_axis(self.means, self.counts.argmax(axis=0)[None], 0)[0]
        means = self.means - origin
        overall = quotient((self.counts * means).sum(axis=0), counts)
        means = np.where(self.counts > 0, means, overall)
        freedom = counts - (self.counts > 0).sum(axis=0)
        squares = self.squares * quotient(self.rows.sum() - seen.sum(), freedom)
        resolution = EPS32 if dtype == np.float32 else EPS64
        moments = Moments(codes[seen], self.rows[seen], origin, means[seen], resolution=resolution)
        return moments, squares
