"""Least squares on a few regressors, in a form that merges as the means do.

Each block is freed of its own fit, so that no large trend is ever squared. What was taken out is
kept as a few rows. Merging two blocks fits both, and hands back the rows that the joint fit leaves.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, safe_divide

# Below this share of a regressor's length, what the others leave of it is rounding.
_ROUNDING = 1e-14
# The same for sums of squares.
_SQUARES_ROUNDING = 1e-13


@dataclass(frozen=True)
class Regression:
    """For an orthonormal basis Q of the regressors Z, once both they and the data X are centred
    within groups: QᵀZ and QᵀX. The scatter that goes with it is that of X - QQᵀX."""

    means: Array  # (groups, regressors, 1)
    factor: Array  # (directions, regressors)
    products: Array  # (directions, features)

    def widened(self, count: int) -> Self:
        """With so many regressors, of which the new ones are 0."""
        return replace(self, means=_pad(self.means, count, 1), factor=_pad(self.factor, count, 1))

    def plus(self, other: Self) -> Self:
        factor, products = [self.factor, other.factor], [self.products, other.products]
        return replace(self, factor=np.concatenate(factor), products=np.concatenate(products))

    def extended(self, regressors: Array, rows: Array) -> tuple[Self, Array]:
        """The fit with a few more rows, and the rows that it leaves to the scatter."""
        basis, factor = np.linalg.qr(np.concatenate([self.factor, regressors[..., 0]]))
        rows = np.concatenate([self.products, rows])
        products = basis.T @ rows
        rows -= basis @ products
        return replace(self, factor=factor, products=products), rows

    def pooled_factor(self) -> Array:
        """Rows with the scatter of the regressors."""
        return self.factor

    def slopes(self, chosen: Array) -> Array:
        """(chosen regressors, features). The shortest, if they are not determined."""
        units = safe_divide(1, np.linalg.norm(self.factor[:, chosen], axis=0))
        inverse = np.linalg.pinv(self.factor[:, chosen] * units, 100 * _ROUNDING)
        slopes = inverse @ self.products
        # One refinement, since an ill-conditioned inverse leaves part of a large trend behind.
        slopes += inverse @ (self.products - self.factor[:, chosen] * units @ slopes)
        return units[:, None] * slopes

    def residuals(self, slopes: Array, squares: Array) -> tuple[Array, Array]:
        """What these slopes leave: the rows to add to the scatter, and its diagonal with them."""
        rows = self.products - self.factor @ slopes
        return rows, squares + np.square(rows).sum(axis=0)


@dataclass(frozen=True)
class GappedRegression:
    """With gaps, each feature has other samples, and so normal equations of its own. The scatter
    that goes with it is that of X itself."""

    means: Array  # (groups, regressors, features)
    scatter: Array  # (regressors, regressors, features)
    products: Array  # (regressors, features)

    @classmethod
    def of(cls, regressors: Array, members: Array, seen: Array, deviations: Array) -> Self:
        """`members` holds the root of each row's weight in the column of its group, and
        `deviations` are scaled by that root. `seen` marks the values that are no gaps."""
        shares, roots = np.square(members), members.sum(axis=1)
        typical = shares.T @ regressors / shares.sum(axis=0)[:, None]
        centred, seen = regressors - (members > 0) @ typical, seen.astype(np.float64)
        sums = np.stack([(shares.T * column) @ seen for column in centred.T], axis=1)
        means = safe_divide(sums, (shares.T @ seen)[:, None])
        scaled = centred.T * roots
        scatter = np.stack([(scaled * row) @ seen for row in scaled])
        scatter -= np.einsum("gaj,gbj->abj", sums, means)
        return cls(means + typical[..., None], scatter, scaled @ deviations)

    def widened(self, count: int) -> Self:
        means, scatter = _pad(self.means, count, 1), _pad(_pad(self.scatter, count, 0), count, 1)
        return replace(self, means=means, scatter=scatter, products=_pad(self.products, count, 0))

    def plus(self, other: Self) -> Self:
        scatter, products = self.scatter + other.scatter, self.products + other.products
        return replace(self, scatter=scatter, products=products)

    def extended(self, regressors: Array, rows: Array) -> tuple[Self, Array]:
        scatter = self.scatter + np.einsum("gaj,gbj->abj", regressors, regressors)
        products = self.products + np.einsum("gaj,gj->aj", regressors, rows)
        return replace(self, scatter=scatter, products=products), rows

    def pooled_factor(self) -> Array:
        scatter = self.scatter.mean(axis=2)
        lengths = np.sqrt(scatter.diagonal().clip(0))
        values, vectors = np.linalg.eigh(safe_divide(scatter, np.outer(lengths, lengths)))
        return np.sqrt(values * (values > _SQUARES_ROUNDING))[:, None] * vectors.T * lengths

    def slopes(self, chosen: Array) -> Array:
        scatter = self.scatter[np.ix_(chosen, chosen)].T
        # Pooled units, so that rounding is not blown up where a feature has too few values.
        units = safe_divide(1, np.linalg.norm(self.pooled_factor()[:, chosen], axis=0))
        values, vectors = np.linalg.eigh(scatter * np.outer(units, units))
        inverse = safe_divide(1, values * (values > _SQUARES_ROUNDING))
        along = np.einsum("jab,aj->jb", vectors, self.products[chosen] * units[:, None])
        return units[:, None] * np.einsum("jab,jb->aj", vectors, along * inverse)

    def residuals(self, slopes: Array, squares: Array) -> tuple[Array, Array]:
        fitted = np.einsum("abj,bj->aj", self.scatter, slopes)
        left = squares - np.einsum("aj,aj->j", slopes, 2 * self.products - fitted)
        return slopes[:0], np.where(left > _SQUARES_ROUNDING * squares, left, 0)


def orthonormalised(regressors: Array, members: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis of what the groups leave of a block's regressors, then their `means`
    and `factor` for a `Regression`. `members` holds the root of each row's weight, by group.

    Gram and Schmidt's method keeps the columns in order, so panels of the same samples agree on it.
    """
    weighted, totals = regressors * members.sum(axis=1)[:, None], np.square(members).sum(axis=0)
    groups = scipy.sparse.csr_array(members)
    basis, count = np.empty(weighted.shape[::-1]), 0
    for column in weighted.T[weighted.any(axis=0)]:
        left = column
        for _ in range(2):  # once leaves rounding of the size of what was taken out
            left = left - groups @ (left @ groups / totals)
            left -= basis[:count] @ left @ basis[:count]
        if (length := np.linalg.norm(left)) > _ROUNDING * np.linalg.norm(column):
            basis[count], count = left / length, count + 1
    means = groups.T @ weighted / totals[:, None]
    return basis[:count].T, means[..., None], basis[:count] @ (weighted - groups @ means)


def _pad(values: Array, length: int, axis: int) -> Array:
    widths = [(0, (length - size) * (at == axis)) for at, size in enumerate(values.shape)]
    return np.pad(values, widths)
