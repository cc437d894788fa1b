"""Digests of the samples that a version has seen, by which the next one finds revisions.

The steps are cut into a bounded number of periods. Each has a digest of its files' stamps, which
costs no read, and one of its values, which is read again only if the first has changed. Both are
sums modulo 2⁶⁴, so that tiles add up to a sample and short periods to a long one.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, slabs
from pca_dist.matrix.matrix import Matrix

MOST_PERIODS = 256
_SLAB_VALUES = 2**16


@dataclass(frozen=True)
class Periods:
    """Consecutive runs of steps, from the first. Each array has one entry for each."""

    stops: Array
    stamps: Array
    values: Array

    @classmethod
    def from_rows(cls, rows: list[list[int]]) -> "Periods":
        stops, stamps, values = np.array(rows, np.uint64).reshape(-1, 3).T
        return cls(stops.astype(np.int64), stamps, values)

    def to_rows(self) -> list[list[int]]:
        return list(np.array([self.stops, self.stamps, self.values], np.uint64).T.tolist())

    @property
    def end(self) -> int:
        return int(self.stops.max(initial=0))

    def steps(self, chosen: Array) -> Array:
        """The steps of the periods that a mask chooses."""
        return np.flatnonzero(np.repeat(chosen, np.diff(self.stops, prepend=0)))

    def suspect(self, matrix: Matrix) -> Array:
        """Mask the periods whose files have changed or have no stamps. The last step is always
        among them, since metadata such as a scale factor changes values and no stamp."""
        stamps = _stamps(matrix, self.stops)
        changed = np.ones(len(self.stops), bool) if stamps is None else stamps != self.stamps
        return changed | (self.stops == self.end)

    def in_last_files(self, matrix: Matrix) -> Array:
        """Mask the periods that share a file with the matrix's last step."""
        return self.stops > min(_last_starts(matrix), default=0)

    def reread(self, chosen: Array, digests: Array) -> "Periods":
        """With the chosen periods' values replaced, given the digest of each of their steps."""
        lengths, values = np.diff(self.stops, prepend=0)[chosen], self.values.copy()
        values[chosen] = _run_sums(placed(digests, self.steps(chosen)), np.cumsum(lengths))
        return Periods(self.stops, self.stamps, values)

    def extended(self, matrix: Matrix, digests: Array) -> "Periods":
        """With further steps of these digests, and with the stamps that the matrix has now."""
        end = self.end + len(digests)
        width = 1 << ((end - 1) // MOST_PERIODS).bit_length()
        # The next append may rewrite the last files, and must cast no doubt on earlier ones.
        stops = np.union1d(np.arange(width, end, width), [*_last_starts(matrix), end - 1, end])
        stops = stops[(stops > self.end) | np.isin(stops, self.stops)]
        old, new = stops[stops <= self.end], stops[stops > self.end]
        added = placed(digests, np.arange(self.end, end))
        old_totals = _running_totals(self.values, np.searchsorted(self.stops, old) + 1)
        totals = np.append(old_totals, _running_totals(added, new - self.end) + self.values.sum())
        stamps = _stamps(matrix, stops)
        values = np.diff(totals, prepend=np.uint64(0))
        return Periods(stops, np.zeros_like(values) if stamps is None else stamps, values)


def row_digests(values: DenseOrSparse, columns: Array) -> Array:
    """Digest each row of a tile that holds these features, whatever its dtype or sparsity."""
    multipliers = _hashed(columns + 1) | np.uint64(1)
    if scipy.sparse.issparse(values):
        terms = _bit_patterns(values.data) * multipliers[values.indices]
        return _run_sums(terms, values.indptr[1:])
    parts = slabs(len(values), max(1, _SLAB_VALUES // len(columns)))
    return np.concatenate([_bit_patterns(values[rows]) @ multipliers for rows in parts])


def placed(digests: Array, places: Array) -> Array:
    """Bind digests to their places, so that their sum changes if two of them swap."""
    return _hashed(digests + _hashed(places + 1))


def _bit_patterns(values: Array) -> Array:
    plain = np.add(values, 0.0, dtype=np.float64)  # zero and NaN each have several patterns
    plain[np.isnan(plain)] = np.nan
    bits = plain.view(np.uint64)
    bits ^= bits >> np.uint64(32)  # a product carries a change only towards the high bits
    return bits


def _hashed(numbers: Array) -> Array:
    return pd.util.hash_array(numbers.astype(np.uint64).ravel()).reshape(numbers.shape)


def _running_totals(digests: Array, stops: Array) -> Array:
    """The sum of the digests before each stop."""
    return np.append(np.uint64(0), np.cumsum(digests))[stops]


def _run_sums(digests: Array, stops: Array) -> Array:
    """The sum of each of the consecutive runs that end at these stops."""
    return np.diff(_running_totals(digests, stops), prepend=np.uint64(0))


def _files(matrix: Matrix) -> list[tuple[Array, Array]]:
    """For each variable with stamps: its files' edges along the steps, and a digest of the stamps
    between each two."""
    dim, files = matrix.series_dim, []
    for field in matrix.fields:
        if field.stamps is not None:
            edges = field.stamps.edges[axis := field.dims.index(dim)]
            stamps = np.moveaxis(field.stamps.values, axis, 0).reshape(len(edges) - 1, -1)
            files.append((edges, placed(stamps, np.arange(stamps.shape[1])).sum(axis=1)))
    return files


def _last_starts(matrix: Matrix) -> list[int]:
    return [int(edges[-2]) for edges, _ in _files(matrix)]


def _stamps(matrix: Matrix, stops: Array) -> Array | None:
    """A digest of the stamps of each period's files. None if the source cannot tell."""
    if len(files := _files(matrix)) < len(matrix.fields):
        return None
    starts, stamps = np.append(0, stops)[:-1], np.zeros(len(stops), np.uint64)
    for edges, digests in files:
        first, beyond = np.searchsorted(edges, starts, "right") - 1, np.searchsorted(edges, stops)
        bound = placed(digests, edges[:-1])
        stamps += _running_totals(bound, beyond) - _running_totals(bound, first)
    return stamps
