"""One of two coupled fields, in the basis in which it meets the other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, safe_divide, slabs
from pca_dist.matrix.matrix import Matrix
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators import leading
from pca_dist.solvers.operators.embeddings import Embedding, placed
from pca_dist.solvers.operators.operand import InMemory, Operand, column_batches
from pca_dist.solvers.operators.prepared import PreparedMatrix

# A field with fewer samples for each feature is reduced before it is whitened.
_SAMPLES_PER_FEATURE = 4
# A whitening that loses more digits than this is made a second time.
_ONE_ROUND = 1e-6


def whitened_width(samples: int, features: int, count: int, asked: int | None) -> int:
    """How many principal components of a field are whitened. With nearly as many as there are
    samples, any two fields would correlate perfectly."""
    if asked is None and _SAMPLES_PER_FEATURE * features <= samples:
        return features
    return min(features, asked or max(count, math.isqrt(samples)))


@dataclass(frozen=True)
class Route:
    """How a field is to be treated, as far as metadata tells."""

    width: int  # of its basis, at most
    whitens: bool
    reduces: bool  # whether the samples' Gram matrix is formed

    def floats(self, data: Matrix) -> tuple[int, int]:
        """The float64 values that its basis takes: while it is found, and afterwards."""
        samples, features = data.shape
        gram = samples**2 * self.reduces
        if not self.whitens:
            return 2 * gram, gram
        axes = self.width * features
        if self.width == features:
            return 5 * axes, axes
        iterating = leading.iteration_floats(self.width, samples, samples if gram else features)
        return max(2 * gram, gram + iterating, 5 * axes), axes


@dataclass(frozen=True)
class _Projected:
    """The scores of a matrix on some axes."""

    matrix: PreparedMatrix
    axes: Array  # (count, features)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], len(self.axes)

    @property
    def batch_bytes(self) -> int:
        return self.matrix.batch_bytes

    def times(self, vectors: Array) -> Array:
        return self.matrix.times(vectors @ self.axes)

    def transposed_times(self, series: Array) -> Array:
        return self.matrix.transposed_times(series) @ self.axes.T

    def columns(self, chosen: slice) -> Array:
        return self.matrix.times(self.axes[chosen])

    def rows(self, samples: Array) -> Array:
        return self.matrix.rows(samples) @ self.axes.T


@dataclass(frozen=True)
class Side:
    """A field's analysed matrix, and the same samples in a basis that may be smaller."""

    matrix: PreparedMatrix
    rows: Array  # its samples, in the order of the pairs
    basis: Operand
    axes: Array | None = None  # (width, features): what whitens it
    error: float = 0  # of that whitening

    @classmethod
    def of(cls, matrix: PreparedMatrix, rows: Array, route: Route, goal: Goal) -> "Side":
        """`goal` holds the number of principal components to whiten."""
        side = cls(matrix, rows, matrix.exactly())
        if not route.whitens:
            return replace(side, basis=matrix.reduced()) if route.reduces else side
        if (goal.count or 0) >= np.count_nonzero(matrix.spreads):
            return side._whitened_whole()
        modes = leading.leading_modes(matrix, Embedding([rows]), goal, route.reduces, tight=True)
        kept = modes.variances > 0
        axes = modes.components[kept] / np.sqrt(modes.variances[kept, None])
        return replace(side._on(axes), error=modes.errors.max())

    def _on(self, axes: Array) -> "Side":
        basis: Operand = _Projected(self.matrix.exactly(), axes)
        if 8 * math.prod(basis.shape) <= basis.batch_bytes / 2:
            basis = InMemory(basis.columns(slice(None)).T, basis.batch_bytes)
        return replace(self, basis=basis, axes=axes)

    def _whitened_whole(self) -> "Side":
        """Whiten from the correlations, so that the features' units cost no digits."""
        spreads = self.matrix.spreads
        standardised = replace(self, basis=self.matrix.exactly(1.0 * (spreads != 0)))
        axes, weakest = standardised._whitening()
        side = self._on(axes * safe_divide(1, spreads))
        return side if weakest > _ONE_ROUND else side._on(side._whitening()[0] @ side.axes)

    def _whitening(self) -> tuple[Array, float]:
        """What whitens the basis, and its least variance as a share of the largest."""
        pairs = eigen.of_symmetric(self.covariance(self), self.basis.shape[1])
        pairs = pairs.first(int((pairs.values > leading.NEGLIGIBLE * pairs.values[0]).sum()))
        return pairs.vectors / np.sqrt(pairs.values)[:, None], pairs.values[-1] / pairs.values[0]

    def along_samples(self, paired: Array) -> Array:
        """Series in the order of the pairs, on this field's own samples."""
        return placed(paired, self.rows, self.matrix.shape[0])

    def covariance(self, other: "Side") -> Array:
        """Between the columns of the two bases."""
        if self.basis.shape[1] > other.basis.shape[1]:
            return other.covariance(self).T
        cross = np.zeros((self.basis.shape[1], other.basis.shape[1]))
        batches, sides = list(column_batches(self.basis, 3)), (self, other)
        if len(batches) > 1 and all(side._streams for side in sides):
            for pairs in self._stretches(other):
                own = self._at(pairs)
                cross += own.T @ (own if other is self else other._at(pairs))
            return cross / (len(self.rows) - 1)
        for batch in batches:
            series = other.along_samples(self.basis.columns(batch)[:, self.rows])
            cross[batch] = other.basis.transposed_times(series)
        cross /= len(self.rows) - 1
        return cross

    def covariances_with(self, vectors: Array, other: "Side") -> Array:
        """Of the scores on these vectors, with the columns of the other basis."""
        series = other.along_samples(self.basis.times(vectors)[:, self.rows])
        return other.basis.transposed_times(series / (len(self.rows) - 1))

    def squared_covariance(self, other: "Side") -> float:
        """The sum of the squares of `covariance`, for fields that are not whitened. It is that of
        the products of their samples' Gram matrices, which are made a few rows at a time."""
        total = 0.0
        for pairs in self._stretches(other):
            grams = (side.matrix.times(side._at(pairs))[:, side.rows] for side in (self, other))
            total += float(np.vdot(*grams))
        return total / (len(self.rows) - 1) ** 2

    def _stretches(self, other: "Side") -> Iterator[slice]:
        """All the pairs, so few at a time that there is room for the values of both fields."""
        widest = max(self.matrix.shape[1], other.matrix.shape[1])
        return slabs(len(self.rows), max(1, self.basis.batch_bytes // (16 * widest)))

    @property
    def _streams(self) -> bool:
        """Whether one read, in stretches of time, beats a pass for each batch of columns."""
        is_tall = self.matrix.shape[1] <= len(self.rows)
        return is_tall and self.matrix.streams and not isinstance(self.basis, InMemory)

    def _at(self, pairs: slice) -> Array:
        """The basis at some of the pairs."""
        assert isinstance(self.basis, PreparedMatrix | _Projected)
        return self.basis.rows(self.rows[pairs])

    def leading_series(self, count: int, seed: int | None) -> Array:
        """(series, pairs): all of a whitened basis, or else so many principal components."""
        if self.axes is not None or self.basis.shape[1] <= count:
            return self.basis.columns(slice(0, self.basis.shape[1]))[:, self.rows]
        # The test is as valid on rough components.
        goal = Goal(count, 1e-2, seed=seed)
        pairs = leading.leading_scores(self.basis, Embedding([self.rows]), goal, 0.1)
        return pairs.vectors * np.sqrt(pairs.values)[:, None]
