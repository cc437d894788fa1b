"""Scores of new samples, as a sum over tiles of features."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, dense, namespace, slab_length, slabs, to_host
from pca_dist.linalg.deviations import column_squares
from pca_dist.linalg.scaling import Scaling

_SLAB_VALUES = 2**17
_SLAB_ROWS = 64


@dataclass(frozen=True)
class Projection:
    """One row per sample, float64, on the host."""

    scores: Array  # (rows, components)
    squares: Array  # the squared length of the prepared sample
    gaps: Array  # how many unmasked features are NaN or infinite
    infinite: Array  # bool: any is infinite
    first_gap: Array  # the first such feature, if there is one

    @classmethod
    def of(
        cls, values: Array, columns: Array, seasons: Array | None, scaling: Scaling, axes: Array
    ) -> "Projection":
        """Prepare a tile, which holds the features `columns`, and project it onto `axes`."""
        height, width = values.shape
        step = _SLAB_VALUES // min(height, _SLAB_ROWS)
        if width > step and isinstance(values, np.ndarray):
            parts = (
                cls.of(values[:, part], _within(columns, part), seasons, scaling, axes)
                for part in slabs(width, step)
            )
            return functools.reduce(cls.merge, parts)
        result = cls(
            np.empty((height, len(axes))),
            np.empty(height),
            np.zeros(height, int),
            np.zeros(height, bool),
            np.full(height, len(scaling.mean)),
        )
        sparse, axes = scipy.sparse.issparse(values), axes[:, columns].T
        if sparse and seasons is None and _suits_sparse_product(values):
            result._add_sparse(values, scaling.mean[columns], scaling.factor[columns], axes)
            return result
        axes = namespace(values).asarray(axes)
        # Short slabs keep the float64 copy in the processor's cache.
        for rows in slabs(height, slab_length(values, max(1, _SLAB_VALUES // width))):
            raw = values[rows, :]
            slab = scaling.prepared(raw, None if seasons is None else seasons[rows], columns)
            with np.errstate(invalid="ignore"):
                result.scores[rows] = to_host(slab @ axes)
            result.squares[rows] = column_squares(slab.T)
            if not np.isfinite(result.squares[rows]).all():
                result._note_gaps(to_host(dense(raw)), rows, columns, scaling)
        return result

    def _note_gaps(self, raw: Array, rows: slice, columns: Array, scaling: Scaling) -> None:
        valid, size = scaling.valid[columns], len(scaling.valid)
        gaps = ~np.isfinite(raw) & valid
        self.gaps[rows] = gaps.sum(axis=1)
        self.infinite[rows] = (np.isinf(raw) & valid).any(axis=1)
        self.first_gap[rows] = np.where(gaps, np.arange(size)[columns], size).min(axis=1)

    def _add_sparse(self, values: Array, mean: Array, factor: Array, axes: Array) -> None:
        scaled = values.astype(np.float64)
        scaled.data *= factor[scaled.indices]
        centre = mean * factor
        self.scores[:] = scaled @ np.ascontiguousarray(axes) - centre @ axes
        scaled.data *= scaled.data - 2 * centre[scaled.indices]
        self.squares[:] = scaled.sum(axis=1) + centre @ centre

    def merge(self, other: "Projection") -> "Projection":
        return Projection(
            self.scores + other.scores,
            self.squares + other.squares,
            self.gaps + other.gaps,
            self.infinite | other.infinite,
            np.minimum(self.first_gap, other.first_gap),
        )


def _within(columns: slice | Array, part: slice) -> slice | Array:
    """A slice stays one, so that indexing the axes with it makes no copy."""
    if isinstance(columns, slice):
        return slice(columns.start + part.start, columns.start + part.stop)
    return columns[part]


def _suits_sparse_product(values: Array) -> bool:
    """Implicit centring cancels digits in a column without zeros, whose mean may be huge."""
    entries = np.bincount(values.indices, minlength=1)
    return bool(entries.max() < values.shape[0] and np.isfinite(values.data).all())
