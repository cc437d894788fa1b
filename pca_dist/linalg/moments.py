"""Counts and means by group, merged as in Chan, Golub and LeVeque (1979).

Samples fall into groups (the seasons of an anomaly analysis, or just one). A block is centred on
its own group means, so no large mean is ever squared. Merging two blocks then yields a few extra
rows whose scatter is exactly what that local centring left out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import (
    EPS32,
    EPS64,
    Array,
    as_dtype,
    dense,
    is_scratch,
    is_single,
    like,
    namespace,
    to_host,
)
from pca_dist.linalg.deviations import Deviations, SparseDeviations, column_sums


@dataclass(frozen=True)
class Moments:
    """All float64 and on the host. Means are relative to `origin`, a typical sample, so that
    their differences keep every digit when the mean dwarfs the spread."""

    groups: Array  # (groups,) sorted codes
    weights: Array  # (groups,) the number of samples, or their total weight
    origin: Array  # (features,)
    means: Array  # (groups, features)
    unevenness: float = 0.0  # Σ w (w - 1) over the samples, which is 0 without weights
    resolution: float = EPS64  # the relative spacing of the numbers that the data came in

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
        before = weights[theirs]
        weights[theirs] += other.weights
        share = other.weights / weights[theirs]
        step = (other.origin - self.origin) + other.means - means[theirs]
        means[theirs] += share[:, None] * step
        between = (np.sqrt(before * share)[:, None] * step)[before > 0]
        unevenness = self.unevenness + other.unevenness
        resolution = max(self.resolution, other.resolution)
        return Moments(groups, weights, self.origin, means, unevenness, resolution), between


@dataclass(frozen=True)
class Membership:
    """The group and the weight of each row of a block. Rows of weight 0 count for nothing."""

    groups: Array
    weights: Array

    def codes(self) -> Array:
        counted = self.groups[self.weights > 0]
        return np.unique(counted) if counted.any() else counted[:1]

    def unevenness(self) -> float:
        return float(self.weights @ (self.weights - 1))

    def matrix(self) -> Array:
        """(rows, groups): the root of the row's weight, in the column of its group."""
        return (self.groups[:, None] == self.codes()) * np.sqrt(self.weights)[:, None]


def centre(values: Array, members: Membership, dtype: Any) -> tuple[Deviations, Moments]:
    """Subtract each group's mean and scale rows by the root of their weight.

    `values` must be finite, and is overwritten if it is scratch memory.
    """
    if scipy.sparse.issparse(values):
        return _centre_sparse(values, members, dtype)
    xp, codes = namespace(values), members.codes()
    resolution = EPS32 if is_single(values) else EPS64
    in_place = is_scratch(values) and values.dtype == as_dtype(values[:1, :1], dtype).dtype
    totals, shifts = np.empty(len(codes)), np.empty((len(codes), values.shape[1]))
    means = np.empty_like(shifts)
    deviations = values if in_place or len(codes) == 1 else as_dtype(values, dtype, copy=True)
    for index, code in enumerate(codes):
        rows = members.groups == code
        part = deviations if len(codes) == 1 else deviations[xp.asarray(rows)]
        weights = members.weights if len(codes) == 1 else members.weights[rows]
        shift = _typical_row(part, weights, dtype)
        if in_place or len(codes) > 1:
            part -= shift
        else:
            deviations = part = part - shift
        totals[index], shifts[index] = weights.sum(), to_host(shift)
        means[index] = column_sums(part, weights if (weights != 1).any() else None) / totals[index]
        part -= like(means[index], part)
        if len(codes) > 1:
            deviations[xp.asarray(rows)] = part
    if (members.weights != 1).any():
        deviations *= like(np.sqrt(members.weights)[:, None], deviations)
    origin = shifts[0].copy() if len(codes) else np.zeros(values.shape[1])
    means += shifts - origin
    return deviations, Moments(codes, totals, origin, means, members.unevenness(), resolution)


def _typical_row(values: Any, weights: Array, dtype: Any) -> Array:
    """The median of three heavy rows, feature by feature.

    Subtracting it rounds each value by a share of its own deviation. A row that is an outlier, or
    that lies in another season, would cost the digits of all the others.
    """
    heavy = np.flatnonzero(weights >= weights.max() / 2)
    picks = heavy[[0, len(heavy) // 2, -1]].tolist()
    first, second, third = (as_dtype(dense(values[at : at + 1, :])[0, :], dtype) for at in picks)
    xp = namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))


def _centre_sparse(values: Any, members: Membership, dtype: Any) -> tuple[Deviations, Moments]:
    left = members.matrix()
    shares = np.square(left) if (members.weights != 1).any() else left
    totals = shares.sum(axis=0)
    origin = _typical_row(values, members.weights, np.float64)
    resolution = EPS32 if is_single(values) else EPS64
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
        values = scipy.sparse.diags_array(np.sqrt(members.weights)) @ exact
    values = values.astype(dtype, copy=False)
    deviations = SparseDeviations(values, left.astype(dtype), means.astype(dtype))
    return deviations, Moments(
        members.codes(), totals, shift, means, members.unevenness(), resolution
    )
