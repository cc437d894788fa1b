"""The squared changes between neighbouring samples, summed over blocks that may part them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide

# One series cannot show that its memory is longer than itself.
_LEAST_TIME_SCALES = 4


class _Ends(NamedTuple):
    """Samples whose neighbour lies in another block."""

    pairs: Array  # each is named by the position of its later sample
    values: Array  # (samples, columns)


@dataclass(frozen=True)
class Differences:
    """For each column, over the pairs of neighbours that both hold a value."""

    squares: Array
    pairs: Array
    ends: _Ends

    @classmethod
    def of(cls, values: Array, links: Array) -> "Differences":
        """Those of some samples, with their rows of `neighbour_links`."""
        positions, has_before, has_after = links.T
        if (np.diff(positions) == 1).all():
            changes, ends = np.diff(values, axis=0), [0] * has_before[0] + [-1] * has_after[-1]
            pairs = np.append(positions[: has_before[0]], positions[-1:][: has_after[-1]] + 1)
            return cls(*_summed(changes), _Ends(pairs, values[ends]))
        before, after = np.flatnonzero(has_before), np.flatnonzero(has_after)
        pairs = np.append(positions[before], positions[after] + 1)
        return cls._joined(_Ends(pairs, values[np.append(before, after)]), 0, 0)

    def merge(self, other: "Differences") -> "Differences":
        ends = _Ends(*map(np.concatenate, zip(self.ends, other.ends, strict=True)))
        return self._joined(ends, self.squares + other.squares, self.pairs + other.pairs)

    def autocorrelation(self, variances: Array, counts: Array) -> Array:
        """Each column's lag-one correlation, raised by what a short series hides of it."""
        ratio = safe_divide(self.squares, 2 * self.pairs * variances, 1)
        counts = np.maximum(counts, 2 * _LEAST_TIME_SCALES)
        return ((1 - ratio) * (1 + 4 / counts)).clip(-0.5, 1 - _LEAST_TIME_SCALES / counts)

    @classmethod
    def _joined(cls, ends: _Ends, squares: Array | int, pairs: Array | int) -> "Differences":
        order = np.argsort(ends.pairs, kind="stable")
        met = np.flatnonzero(np.diff(ends.pairs[order]) == 0)
        more, count = _summed(ends.values[order[met]] - ends.values[order[met + 1]])
        loose = np.delete(order, np.append(met, met + 1))
        return cls(squares + more, pairs + count, _Ends(ends.pairs[loose], ends.values[loose]))


def neighbour_links(positions: Array) -> Array:
    """(samples, 3): each sample's position, and whether one lies just before it and just after."""
    around = [np.isin(positions + step, positions) for step in (-1, 1)]
    return np.column_stack([positions, *around])


def most_loose_ends(positions: Array) -> int:
    """How many samples of a run of rows can have their neighbour outside it."""
    rows = np.argsort(positions)
    strides = np.abs(np.diff(rows))[np.diff(positions[rows]) == 1]
    return 2 * int(strides.max(initial=0))


def _summed(changes: Array) -> tuple[Array, Array]:
    """The sums of squares of the columns and their counts, without NaN. Overwrites `changes`."""
    missing = np.isnan(changes)
    np.copyto(changes, 0, where=missing)
    return np.einsum("ij,ij->j", changes, changes), len(changes) - missing.sum(axis=0)
