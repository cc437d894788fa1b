"""The count, mean and spread of each feature's finite values, merged over tiles."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, Positions, safe_divide, slabs, to_host

_SLAB_VALUES = 2**17
_LEAST_SLAB_ROWS = 32
# A smaller share of the raw sum of squares has lost too many digits to the mean.
_LEAST_SHARE = 1e-5
_ARRAYS = ("counts", "weights", "means", "squares")


@dataclass(frozen=True)
class FeatureMoments:
    """Each array has shape (features,), in float64."""

    counts: Array  # of finite values
    weights: Array  # the total of their samples' weights
    means: Array  # 0 for a feature without values
    squares: Array  # about the mean
    n_samples: int = 0  # that hold any value. Known once all the tiles are merged
    total_weight: float = 0  # of those samples

    @classmethod
    def of(cls, values: DenseOrSparse, weights: Array) -> "FeatureMoments":
        """The moments of a tile, whose rows have these weights."""
        if scipy.sparse.issparse(values):
            return _of_sparse(values, weights)
        values, widest = to_host(values), _SLAB_VALUES // _LEAST_SLAB_ROWS
        if values.shape[1] > widest:  # so that the float64 copies stay in the processor's cache
            strips = [cls.of(values[:, strip], weights) for strip in slabs(values.shape[1], widest)]
            joined = [np.concatenate([getattr(s, name) for s in strips]) for name in _ARRAYS]
            return cls(joined[0], joined[1], joined[2], joined[3])
        step = _SLAB_VALUES // values.shape[1]
        parts = (_of_dense(values[rows], weights[rows]) for rows in slabs(len(values), step))
        return functools.reduce(cls.merge, parts)

    def merge(self, other: "FeatureMoments") -> "FeatureMoments":
        weights, step = self.weights + other.weights, other.means - self.means
        share = safe_divide(other.weights, weights)
        squares = self.squares + other.squares + self.weights * share * step**2
        counts = self.counts + other.counts
        return FeatureMoments(counts, weights, self.means + share * step, squares)

    def placed(self, columns: Positions, features: int) -> "FeatureMoments":
        """As those of so many features, of which the others have no values."""
        whole = np.zeros((4, features))
        whole[:, columns] = self.counts, self.weights, self.means, self.squares
        return FeatureMoments(whole[0], whole[1], whole[2], whole[3])

    def narrowed(self, kept: Array) -> "FeatureMoments":
        """For only the features at these positions."""
        return replace(self, **{name: getattr(self, name)[kept] for name in _ARRAYS})

    @property
    def variances(self) -> Array:
        """Of the values that are present."""
        return safe_divide(self.squares, (self.weights - 1).clip(0))

    @property
    def gaps(self) -> Array:
        """How many values each feature lacks, in the samples that hold any."""
        return self.n_samples - self.counts


def _of_dense(values: Array, weights: Array) -> FeatureMoments:
    finite = np.isfinite(values)
    if complete := finite.all():
        counts, totals = np.full(values.shape[1], len(values), float), weights.sum()
        deviations = values.astype(np.float64)
    else:
        present = finite.astype(np.float64)
        counts, totals = present.sum(axis=0), weights @ present
        deviations = np.where(finite, values, 0).astype(np.float64, copy=False)
    means = safe_divide(weights @ deviations, totals)
    deviations -= means
    if not complete:
        deviations *= present
    squares = weights @ np.square(deviations, out=deviations)
    return FeatureMoments(counts, np.broadcast_to(totals, counts.shape), means, squares)


def _of_sparse(values: scipy.sparse.csr_array, weights: Array) -> FeatureMoments:
    def sums(entries: Array, by_row: Array = weights) -> Array:
        return by_row @ type(values)((entries, values.indices, values.indptr), values.shape)

    (height, width), entries = values.shape, values.data.astype(np.float64)
    counts, totals = np.full(width, height, float), np.full(width, weights.sum())
    if (gaps := ~np.isfinite(values.data)).any():
        counts -= sums(gaps, np.ones(height))
        totals = np.where(counts > 0, totals - sums(gaps), 0)
        entries[gaps] = 0
    means = safe_divide(sums(entries), totals)
    raw = sums(np.square(entries, out=entries))
    squares = raw - totals * means**2
    # These columns have next to no zeros, so they are no larger when dense.
    if len(full := np.flatnonzero(squares < _LEAST_SHARE * raw)):
        squares[full] = FeatureMoments.of(values[:, full].toarray(), weights).squares
    return FeatureMoments(counts, totals, means, squares)
