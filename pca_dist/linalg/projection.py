"""What a model takes of new samples, as a sum over tiles of their features."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse

from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import Array, Positions, dense, numbers, slabs, to_host
from pca_dist.linalg.design import PerSample
from pca_dist.linalg.deviations import column_squares
from pca_dist.linalg.scaling import Scaling, at_rows

# A slab of this size keeps its float64 copy in the processor's cache.
SLAB_BYTES = 2**20
_LEAST_SLAB_ROWS = 64


class Terms(Protocol):
    """Values of a prepared sample that add up over its features, such as its scores."""

    @property
    def width(self) -> int:
        """The most terms that a sample has. Trailing ones that are 0 may be left out."""

    @property
    def takes_gaps(self) -> bool:
        """Whether the kernel is given NaN at gaps, which otherwise are an error."""

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        """The kernel for prepared slabs of these features."""


@dataclass(frozen=True)
class LinearTerms:
    """The products of a sample with some axes."""

    axes: Array  # (count, features)
    takes_gaps: bool = False

    @property
    def width(self) -> int:
        return len(self.axes)

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        axes = self.axes[:, columns].T
        return lambda slab: to_host(slab @ arrays.namespace(slab).asarray(axes))


@dataclass(frozen=True)
class RowTerms:
    """Any function of whole rows. With one tile for each row, there is nothing to add up."""

    kernel: Callable[[Array], Array]
    active: Array  # (features,) bool: those that the kernel is given
    width: int
    scratch: int  # floats that the kernel needs for each row, besides a few copies of it
    takes_gaps: bool = False

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        return lambda slab: self.kernel(arrays.gathered(slab, self.active))

    def slab_rows(self, features: int) -> int:
        return min(max(SLAB_BYTES // (6 * features + self.scratch), 32), 4096)


@dataclass(frozen=True)
class Projection:
    """One row for each sample of a tile, float64, on the host."""

    terms: Array  # (rows, terms)
    squares: Array  # the squared length of the prepared sample
    gaps: Array  # how many of the features that count are NaN or infinite
    infinite: Array  # bool: any is infinite
    first_gap: Array  # the first such feature, if there is one

    @classmethod
    def of(
        cls,
        values: Array,
        columns: Positions,
        per_sample: PerSample,
        scaling: Scaling,
        terms: Terms,
    ) -> "Projection":
        """Prepare a tile, which holds the features `columns`, and take its terms."""
        (height, width), whole_rows = values.shape, isinstance(terms, RowTerms)
        step = SLAB_BYTES // 8 // min(height, _LEAST_SLAB_ROWS)
        if width > step and isinstance(values, np.ndarray) and not whole_rows:
            parts = (
                cls.of(values[:, part], _within(columns, part), per_sample, scaling, terms)
                for part in slabs(width, step)
            )
            return functools.reduce(cls.merge, parts)
        squares, gaps, infinite = np.empty(height), np.zeros(height, int), np.zeros(height, bool)
        first_gap = np.full(height, len(scaling.mean))
        has_one_centre = not scaling.follows_samples(per_sample)
        if isinstance(terms, LinearTerms) and has_one_centre and _suits_sparse_product(values):
            scores, squares = _sparse_terms(values, columns, scaling, terms.axes)
            return cls(scores, squares, gaps, infinite, first_gap)
        kernel, sums = terms.on(columns), np.zeros((height, 0))
        length = terms.slab_rows(width) if isinstance(terms, RowTerms) else SLAB_BYTES // 8 // width
        for rows in slabs(height, arrays.slab_length(values, max(1, length))):
            raw = values[rows, :]
            slab = scaling.prepared(raw, at_rows(per_sample, rows), columns)
            squares[rows] = column_squares(slab.T)
            if not np.isfinite(squares[rows]).all():
                raw, slab, active = to_host(dense(raw)), to_host(slab), scaling.active[columns]
                missing = ~np.isfinite(raw) & active
                gaps[rows], infinite[rows] = missing.sum(axis=1), (np.isinf(raw) & active).any(1)
                first_gap[rows] = np.where(missing, numbers(columns), len(scaling.mean)).min(axis=1)
                squares[rows] = column_squares(np.where(missing, 0, slab).T)
                slab = np.where(missing, np.nan if terms.takes_gaps else 0, slab)
            part = kernel(slab)
            sums = _widened(sums, part.shape[1])
            sums[rows, : part.shape[1]] = part
        return cls(sums, squares, gaps, infinite, first_gap)

    def merge(self, other: "Projection") -> "Projection":
        width = max(self.terms.shape[1], other.terms.shape[1])
        return Projection(
            _widened(self.terms, width) + _widened(other.terms, width),
            self.squares + other.squares,
            self.gaps + other.gaps,
            self.infinite | other.infinite,
            np.minimum(self.first_gap, other.first_gap),
        )


def _widened(terms: Array, width: int) -> Array:
    if terms.shape[1] >= width:
        return terms
    wider = np.zeros((len(terms), width))
    wider[:, : terms.shape[1]] = terms
    return wider


def _within(columns: Positions, part: slice) -> Positions:
    """A slice stays one, so that indexing the axes with it makes no copy."""
    if isinstance(columns, slice):
        return slice(columns.start + part.start, columns.start + part.stop)
    return columns[part]


def _suits_sparse_product(values: scipy.sparse.csr_array) -> bool:
    """Implicit centring cancels digits in a column without zeros, whose mean may be huge."""
    if not scipy.sparse.issparse(values):
        return False
    entries = np.bincount(values.indices, minlength=1)
    return bool(entries.max() < values.shape[0] and np.isfinite(values.data).all())


def _sparse_terms(
    values: scipy.sparse.csr_array, columns: Positions, scaling: Scaling, axes: Array
) -> tuple[Array, Array]:
    """The scores and squared lengths of a sparse tile, which is centred only implicitly."""
    factor, axes = scaling.factor[columns], np.ascontiguousarray(axes[:, columns].T)
    scaled, centre = values.astype(np.float64), scaling.mean[columns] * factor
    scaled.data *= factor[scaled.indices]
    scores = scaled @ axes - centre @ axes
    scaled.data *= scaled.data - 2 * centre[scaled.indices]
    return scores, scaled.sum(axis=1) + centre @ centre
