"""Digests of the samples that a version has seen, by which the next one finds revisions.

The steps are cut into a bounded number of periods. Each has a digest of its files' stamps, which
costs no read, and one of its values, which is read again only if the first has changed. Both are
sums modulo 2⁶⁴, so that tiles add up to a sample and short periods to a long one.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, slabs
from pca_dist.matrix.matrix import Matrix
from pca_dist.sources.coordinates import as_text

MOST_PERIODS = 256
_SLAB_VALUES = 2**16


@dataclass(frozen=True)
class Marks:
    """What tells the steps of a source apart, and shows changes, without reading their values."""

    keys: Array  # for each step: a digest of its label, or else its position
    by_label: bool  # which of the two
    covariates: Array  # for each step: a digest of its weights and covariates
    files: list[tuple[Array, Array]]  # for each variable with stamps: edges, and digests between
    is_stamped: bool  # whether every variable has stamps

    @classmethod
    def of(cls, matrix: Matrix, keys: Array, by_label: bool, covariates: Array) -> "Marks":
        files = _files(matrix, keys)
        return cls(keys, by_label, covariates, files, len(files) == len(matrix.fields))

    def find(self, keys: Array) -> Array:
        """The first position of each key, or -1."""
        if not (self.by_label and len(keys)):
            return np.where(keys < len(self.keys), keys.astype(int), -1)
        present = np.flatnonzero(pd.Index(self.keys).isin(keys))[::-1]
        places = dict(zip(self.keys[present].tolist(), present.tolist(), strict=True))
        return np.array([places.get(key, -1) for key in keys.tolist()], int)

    def last_starts(self, stop: int) -> list[int]:
        """Where the files begin that hold the step before `stop`."""
        return [int(edges[np.searchsorted(edges, stop) - 1]) for edges, _ in self.files]

    def stamps(self, edges: Array) -> Array:
        """A digest of the stamps of the files between each two edges."""
        stamps = np.zeros(len(edges) - 1, np.uint64)
        for bounds, digests in self.files:
            first = np.searchsorted(bounds, edges[:-1], "right") - 1
            beyond = np.searchsorted(bounds, edges[1:])
            stamps += _running_totals(digests, beyond) - _running_totals(digests, first)
        return stamps


@dataclass(frozen=True)
class Periods:
    """Consecutive runs of steps. Other than `edges`, each array has one entry for each."""

    edges: Array  # positions in the source
    # The count of all the steps that the folder had met at each end. Unlike a position, it stays
    # when rows are dropped or inserted, and so do the cuts that are made at its multiples.
    numbers: Array
    values: Array

    @classmethod
    def none(cls, start: int) -> "Periods":
        return cls(np.array([start]), np.zeros(0, int), np.zeros(0, np.uint64))

    @property
    def lengths(self) -> Array:
        return np.diff(self.edges)

    def steps(self, chosen: Array) -> Array:
        """The steps of the periods that a mask chooses."""
        return int(self.edges[0]) + np.flatnonzero(np.repeat(chosen, self.lengths))

    def reread(self, chosen: Array, digests: Array) -> "Periods":
        """With the chosen periods' values replaced, given the digest of each of their steps."""
        values = self.values.copy()
        values[chosen] = run_sums(digests, np.append(0, np.cumsum(self.lengths[chosen])))
        return replace(self, values=values)

    def since(self, start: int) -> "Periods":
        """From this position on. If that changes the first period, it must be reread."""
        kept = self.edges[1:] > start
        edges = np.append(start, self.edges[1:][kept])
        return Periods(edges, self.numbers[kept], self.values[kept])

    def extended(self, marks: Marks, digests: Array) -> "Periods":
        """With further steps of these digests, and in no more periods than are allowed."""
        start, end, count = int(self.edges[0]), int(self.edges[-1]), len(digests)
        last, stop = int(self.numbers.max(initial=0)), end + count
        width = power_of_two(stop - start, MOST_PERIODS)
        # The next append may rewrite the last files, and must cast no doubt on earlier ones.
        special = np.array([*marks.last_starts(stop), stop - 1, stop])
        added = np.union1d(np.arange(width - last % width, count, width), special - end)
        added = added[added > 0]
        stops, numbers = (
            np.append(self.edges[1:], end + added),
            np.append(self.numbers, last + added),
        )
        totals = np.append(self.values, run_sums(digests, np.append(0, added))).cumsum()
        kept = (numbers % width == 0) | np.isin(stops, special)
        values = np.diff(totals[kept], prepend=np.uint64(0))
        return Periods(np.append(start, stops[kept]), numbers[kept], values)


def power_of_two(length: int, most: int) -> int:
    """The least one that cuts a length into at most so many parts."""
    return 1 << ((length - 1) // most).bit_length()


def row_digests(values: DenseOrSparse, columns: Array) -> Array:
    """Digest each row of a tile that holds these features, whatever its dtype or sparsity."""
    multipliers = _hashed(columns + 1) | np.uint64(1)
    if scipy.sparse.issparse(values):
        terms = _bit_patterns(values.data) * multipliers[values.indices]
        return run_sums(terms, values.indptr)
    parts = slabs(len(values), max(1, _SLAB_VALUES // len(columns)))
    return np.concatenate([_bit_patterns(values[rows]) @ multipliers for rows in parts])


def label_keys(labels: Any) -> Array:
    """An int64 for each of some labels, whatever width, unit or type of number they are stored in.
    Regular dates and counts have regular keys."""
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return labels.asi8 * pd.Timedelta(1, labels.unit).as_unit("ns").value  # may wrap around
    if labels.dtype.kind in "iu":
        return np.asarray(labels).astype(np.int64)
    if labels.dtype.kind != "f":
        return pd.util.hash_array(as_text(labels), categorize=False).view(np.int64)
    numbers = np.asarray(labels, np.float64)
    is_whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    return np.where(is_whole, np.where(is_whole, numbers, 0).astype(int), numbers.view(np.int64))


def label_digests(labels: Any) -> Array:
    """The labels' keys, mixed so that their sums can stand for sets of them."""
    return _hashed(label_keys(labels))


def placed(digests: Array, places: Array) -> Array:
    """Bind digests to their places, so that their sum changes if two of them swap."""
    return _hashed(_hashed(places + 1) + digests)


def run_sums(digests: Array, edges: Array) -> Array:
    """The sum of the digests between each two edges."""
    return np.diff(_running_totals(digests, edges))


def _bit_patterns(values: Array) -> Array:
    plain = np.add(values, 0.0, dtype=np.float64)  # zero and NaN each have several patterns
    plain[np.isnan(plain)] = np.nan
    bits = plain.view(np.uint64)
    bits ^= bits >> np.uint64(32)  # a product carries a change only towards the high bits
    return bits


def _hashed(numbers: Array) -> Array:
    hashed = numbers.astype(np.uint64, order="C").reshape(-1)
    for part in slabs(len(hashed), _SLAB_VALUES):  # pandas makes several copies
        hashed[part] = pd.util.hash_array(hashed[part])
    return hashed.reshape(numbers.shape)


def _running_totals(digests: Array, stops: Array) -> Array:
    """The sum of the digests before each stop."""
    cuts = np.union1d(stops, [0, len(digests)])
    sums = np.add.reduceat(digests, cuts[:-1])  # far quicker than a running sum of them all
    return np.append(np.uint64(0), np.cumsum(sums))[np.searchsorted(cuts, stops)]


def _files(matrix: Matrix, keys: Array) -> list[tuple[Array, Array]]:
    """For each variable with stamps: its files' edges along the steps, and a digest of the stamps
    between each two, which is 0 if they all are."""
    dim, files = matrix.series_dim, []
    for field in matrix.fields:
        if field.stamps is not None:
            edges = field.stamps.edges[axis := field.dims.index(dim)]
            stamps = np.moveaxis(field.stamps.values, axis, 0).reshape(len(edges) - 1, -1)
            digests = placed(stamps, np.arange(stamps.shape[1])).sum(axis=1)
            files.append((edges, placed(digests, keys[edges[:-1]]) * stamps.any(axis=1)))
    return files
