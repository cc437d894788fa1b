"""Counts and means by group, merged as in Chan, Golub and LeVeque (1979).

Samples fall into groups (the seasons of an anomaly analysis, or just one). A block is centred on
its own group means, so no large mean is ever squared. Merging two blocks then yields a few extra
rows whose scatter is exactly what that local centring left out.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import (
    EPS32,
    EPS64,
    Array,
    Positions,
    as_dtype,
    cast_like,
    dense,
    safe_divide,
)
from pca_dist.linalg.design import Trend
from pca_dist.linalg.deviations import Deviations, SparseDeviations, column_sums
from pca_dist.linalg.regression import GappedRegression, Regression

# In `Moments.period_ends`: there are values at the start, and at the end, of the base period.
AT_START, AT_END = 0b0011, 0b1100


@dataclass(frozen=True)
class Moments:
    """Weights and means by group, in float64 on the host. Means are relative to `origin`, a typical
    sample, so that their differences keep every digit when the mean dwarfs the spread."""

    groups: Array  # (groups,) sorted codes
    weights: Array  # (groups,) the number of samples, or their total weight
    origin: Array  # (features,)
    means: Array  # (groups, features)
    unevenness: float = 0.0  # Σ w (w - 1) over the samples, which is 0 without weights
    resolution: float = EPS64  # the relative spacing of the numbers that the data came in
    counts: Array | None = None  # (groups, features): likewise of values, if there may be gaps
    regression: Regression | GappedRegression | None = None  # if there are regressors
    period_ends: int = AT_START | AT_END  # the bits of any of the samples

    @property
    def independent_samples(self) -> float:
        """Kish's count, (Σw)² / Σw². Uneven weights leave fewer samples' worth of information."""
        total = float(self.weights.sum())
        return min(total, total**2 / (total + self.unevenness))

    def merge(self, other: "Moments") -> tuple["Moments", Array]:
        """The joint moments, and the rows that carry the scatter between the two parts."""
        if not len(self.groups) or not len(other.groups):
            return (self if len(self.groups) else other), self.means[:0]
        groups = np.union1d(self.groups, other.groups)
        mine, theirs = np.searchsorted(groups, self.groups), np.searchsorted(groups, other.groups)
        weights, means = np.zeros(len(groups)), np.zeros((len(groups), len(self.origin)))
        weights[mine], means[mine] = self.weights, self.means
        counts, before, added = None, weights[theirs, None], other.weights[:, None]
        weights[theirs] += other.weights
        origin = self.origin
        if self.counts is not None and other.counts is not None:
            counts = np.zeros_like(means)
            counts[mine] = self.counts
            before, added = counts[theirs], other.counts
            counts[theirs] += added
            origin = np.where(self.counts.any(axis=0), origin, other.origin)
        share = safe_divide(added, before + added)
        step = (other.origin - origin) + other.means - means[theirs]
        means[theirs] += share * step
        roots, shared = np.sqrt(before * share), before.any(axis=1)
        between = (roots * step)[shared]
        regression: Regression | GappedRegression | None = None
        if self.regression is not None and other.regression is not None:
            count = max(self.regression.means.shape[1], other.regression.means.shape[1])
            first, second = self.regression.widened(count), other.regression.widened(count)
            centres = np.zeros((len(groups), *first.means.shape[1:]))
            centres[mine] = first.means
            step = second.means - centres[theirs]
            centres[theirs] += share[:, None] * step
            joined = replace(first.plus(second), means=centres)  # type: ignore[arg-type]
            regression, between = joined.extended((roots[:, None] * step)[shared], between)
        unevenness, ends = self.unevenness + other.unevenness, self.period_ends | other.period_ends
        resolution = max(self.resolution, other.resolution)
        return Moments(
            groups, weights, origin, means, unevenness, resolution, counts, regression, ends
        ), between

    def less(self, trend: Trend | None, squares: Array = 0.0) -> tuple["Moments", Array, Array]:
        """The moments of the data less a trend, the rows that its scatter then gains, and what
        becomes of the `squares` on that scatter's diagonal."""
        if trend is None or self.regression is None:
            return self, self.means[:0], squares
        regression = self.regression.widened(len(trend.means))
        explained = np.einsum("gaj,aj->gj", regression.means - trend.means[:, None], trend.slopes)
        detrended = replace(self, means=self.means - explained, regression=None)
        return detrended, *regression.residuals(trend.slopes, squares)

    def as_rows(self, offsets: Array) -> Array:
        """Rows with the scatter of offsets: first each group's, then those along unit vectors."""
        extra = np.ones(len(offsets) - len(self.weights))
        return np.sqrt(np.append(self.weights, extra))[:, None] * offsets

    def subtract_from(self, values: Array, groups: Array, regressors: Array | None) -> None:
        """Overwrite some samples with what is left of them by a fit within the groups."""
        means, regression = self.means, self.regression
        values -= self.origin
        if regression is not None and regressors is not None:
            slopes = regression.slopes(np.arange(regression.means.shape[1]))
            values -= regressors @ slopes
            means = means - regression.means[..., 0] @ slopes
        for group, mean in zip(self.groups, means, strict=True):
            values[groups == group] -= mean

    def for_columns(self, columns: Positions) -> "Moments":
        """Those of some features, from moments that allow for gaps."""
        assert self.counts is not None
        regression = self.regression and GappedRegression(
            *(values[..., columns] for values in vars(self.regression).values())
        )
        along = {name: getattr(self, name)[..., columns] for name in ("origin", "means", "counts")}
        return replace(self, regression=regression, **along)

    def without_gaps(self, squares: Array) -> tuple["Moments", Array]:
        """The moments and the sums of squares that are to be expected if nothing were missing."""
        if self.counts is None:
            return self, squares
        seen, counts = self.counts > 0, self.counts.sum(axis=0)
        overall = safe_divide((self.counts * self.means).sum(axis=0), counts)
        freedom = counts - seen.sum(axis=0)
        squares = squares * safe_divide(self.weights.sum() - len(self.groups), freedom)
        return replace(self, means=np.where(seen, self.means, overall), counts=None), squares


def membership(groups: Array, weights: Array) -> Array:
    """(rows, groups): the root of each row's weight, in the column of its group."""
    return (groups[:, None] == _present_groups(groups, weights)) * np.sqrt(weights)[:, None]


def _present_groups(groups: Array, weights: Array) -> Array:
    """The groups of a block. Rows of weight 0 count for nothing."""
    counted = groups[weights > 0]
    return np.unique(counted) if counted.any() else counted[:1]


def _unevenness(weights: Array) -> float:
    return float(weights @ (weights - 1))


def centre_with_gaps(values: Array, groups: Array, weights: Array) -> tuple[Array, Moments]:
    """Subtract from each feature the mean of its finite values in each group, put zeros in the
    gaps, and scale rows by the root of their weight. `values` is dense and is left as it is."""
    gaps, codes = ~np.isfinite(values), _present_groups(groups, weights)
    origin = values[gaps.argmin(axis=0), np.arange(values.shape[1])].astype(np.float64)
    origin[~np.isfinite(origin)] = 0
    deviations = values - origin  # so that a constant feature has no variance at all
    deviations[gaps] = 0
    members = membership(groups, weights)
    shares = np.square(members)
    counts = shares.T @ ~gaps
    means = safe_divide(shares.T @ deviations, counts)
    deviations -= (members > 0) @ means
    deviations[gaps] = 0
    if (weights != 1).any():
        deviations *= np.sqrt(weights)[:, None]
    resolution, totals = EPS32 if arrays.is_single(values) else EPS64, shares.sum(axis=0)
    moments = Moments(codes, totals, origin, means, _unevenness(weights), resolution, counts)
    return deviations, moments


def centre(
    values: Array, groups: Array, weights: Array, dtype: DTypeLike
) -> tuple[Deviations, Moments]:
    """Subtract each group's mean and scale rows by the root of their weight.

    `values` must be finite, and is overwritten if it is scratch memory.
    """
    if scipy.sparse.issparse(values):
        return _centre_sparse(values, groups, weights, dtype)
    xp, codes = arrays.namespace(values), _present_groups(groups, weights)
    resolution = EPS32 if arrays.is_single(values) else EPS64
    in_place = arrays.is_scratch(values) and values.dtype == as_dtype(values[:1, :1], dtype).dtype
    totals, shifts = np.empty(len(codes)), np.empty((len(codes), values.shape[1]))
    means = np.empty_like(shifts)
    deviations = values if in_place or len(codes) == 1 else as_dtype(values, dtype, copy=True)
    for index, code in enumerate(codes):
        rows = groups == code
        part = deviations if len(codes) == 1 else deviations[xp.asarray(rows)]
        shares = weights if len(codes) == 1 else weights[rows]
        shift = _typical_row(part, shares, dtype)
        if in_place or len(codes) > 1:
            part -= shift
        else:
            deviations = part = part - shift
        totals[index], shifts[index] = shares.sum(), arrays.to_host(shift)
        means[index] = column_sums(part, shares if (shares != 1).any() else None) / totals[index]
        part -= cast_like(means[index], part)
        if len(codes) > 1:
            deviations[xp.asarray(rows)] = part
    if (weights != 1).any():
        deviations *= cast_like(np.sqrt(weights)[:, None], deviations)
    origin = shifts[0].copy() if len(codes) else np.zeros(values.shape[1])
    means += shifts - origin
    return deviations, Moments(codes, totals, origin, means, _unevenness(weights), resolution)


def _typical_row(values: Array, weights: Array, dtype: DTypeLike) -> Array:
    """The median of three heavy rows, feature by feature.

    Subtracting it rounds each value by a share of its own deviation. A row that is an outlier, or
    that lies in another season, would cost the digits of all the others.
    """
    heavy = np.flatnonzero(weights >= weights.max() / 2)
    picks = heavy[[0, len(heavy) // 2, -1]].tolist()
    first, second, third = (as_dtype(dense(values[at : at + 1, :])[0, :], dtype) for at in picks)
    xp = arrays.namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))


def _centre_sparse(
    values: scipy.sparse.csr_array, groups: Array, weights: Array, dtype: DTypeLike
) -> tuple[Deviations, Moments]:
    left = membership(groups, weights)
    shares = np.square(left) if (weights != 1).any() else left
    totals = shares.sum(axis=0)
    origin = _typical_row(values, weights, np.float64)
    resolution = EPS32 if arrays.is_single(values) else EPS64
    # SciPy's own `astype` would copy the indices too.
    parts = values.data.astype(np.float64, copy=False), values.indices, values.indptr
    exact = scipy.sparse.csr_array(parts, values.shape)
    means = (shares.T @ exact) / totals[:, None]
    # Where the mean dwarfs the spread, implicit centring would cancel most digits. Such a column
    # has next to no zeros, so shifting it by its first value costs next to no memory.
    full = np.flatnonzero(np.bincount(values.indices, minlength=len(origin)) > 0.9 * len(left))
    shift = np.zeros(len(origin))
    if len(full):
        shift[full] = origin[full]
        exact = exact - scipy.sparse.kron(
            np.ones((len(left), 1)), scipy.sparse.csr_array(shift[None]), format="csr"
        )
        values, means = exact, (shares.T @ exact) / totals[:, None]
    if shares is not left:
        values = scipy.sparse.diags_array(np.sqrt(weights)) @ exact
    values = values.astype(dtype, copy=False)
    deviations = SparseDeviations(values, left.astype(dtype), means.astype(dtype))
    codes = _present_groups(groups, weights)
    return deviations, Moments(codes, totals, shift, means, _unevenness(weights), resolution)
