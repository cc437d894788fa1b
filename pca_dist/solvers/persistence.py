"""How much each sample resembles the next, measured on some pairs while the solver runs.

Sampling errors and the rules against noise need it, since persistent samples count for less.
"""

import math
from dataclasses import dataclass

import numpy as np

from pca_dist.data.coordinates import is_time
from pca_dist.data.table import Block, Table
from pca_dist.linalg.arrays import Array, dense, namespace, numbers, to_host
from pca_dist.linalg.lags import LagScatter, autocorrelation, lag_squares
from pca_dist.linalg.moments import Moments


def time_dim_of(table: Table) -> str | None:
    """The sample dimension that holds dates or is named for time."""
    coords = table.sample_coords
    for dim in table.sample_dims:
        if dim.lower() == "time" or (coords and dim in coords.indexes and is_time(coords[dim])):
            return dim
    return None


@dataclass(frozen=True)
class Neighbours:
    """A fixed random choice of pairs of samples that follow each other."""

    samples: Array  # ascending: all that are in a pair, or at an end
    pairs: Array  # (2, pairs): where the earlier and the later sample are in `samples`
    ends: Array  # (2,): likewise, the first and the last sample of the first series
    weight: float  # how many pairs of the record each stands for

    @classmethod
    def of(cls, table: Table, most: int) -> "Neighbours":
        """Along time, or else along the last sample dimension."""
        sizes = table.sample_sizes or {"sample": 1}
        dim = time_dim_of(table) or list(sizes)[-1]
        axis, shape = list(sizes).index(dim), tuple(sizes.values())
        starts = (*shape[:axis], shape[axis] - 1, *shape[axis + 1 :])
        count = math.prod(starts)
        picks = np.random.default_rng(0).choice(count, min(count, most), replace=False)
        places = np.array(np.unravel_index(picks, np.maximum(starts, 1)), int)
        places = np.concatenate([places, places, np.zeros((len(shape), 2), int)], axis=1)
        places[axis, len(picks) : -2] += 1
        places[axis, -1] = shape[axis] - 1
        labels = None if table.sample_coords is None else table.sample_coords.indexes.get(dim)
        if time_dim_of(table) and labels is not None and not labels.is_monotonic_increasing:
            places[axis] = labels.argsort()[places[axis]]
        samples, at = np.unique(np.ravel_multi_index(tuple(places), shape), return_inverse=True)
        return cls(samples, at[:-2].reshape(2, -1), at[-2:], count / max(1, len(picks)))

    def within(self, rows: slice | Array) -> Array:
        """Which of a block's rows are among the samples."""
        if isinstance(rows, slice):
            first, stop = np.searchsorted(self.samples, [rows.start, rows.stop])
            return self.samples[first:stop] - rows.start
        return np.flatnonzero(np.isin(rows, self.samples))

    def picked(self, block: Block) -> list[tuple[Array, Array]]:
        """The numbers and a copy of the values of the samples that a block of rows holds."""
        rows = self.within(block.rows)
        if not len(rows):
            return []
        return [(numbers(block.rows)[rows], rows_of(block.values, rows))]

    def assembled(self, parts: list[tuple[Array, Array]]) -> Array:
        """One float64 row for each sample, from the blocks' parts."""
        values = np.full((len(self.samples), parts[0][1].shape[1]), np.nan)
        for samples, part in parts:
            values[np.searchsorted(self.samples, samples)] = part
        return values

    def paired(self, values: Array) -> tuple[Array, Array]:
        """The earlier and the later rows of the pairs, without those in which one is all NaN."""
        before, after = self.pairs[:, ~np.isnan(values).all(axis=1)[self.pairs].any(axis=0)]
        return values[before], values[after]

    def autocorrelations(self, scores: Array) -> Array:
        """Of each column of the samples' scores."""
        if np.isnan(scores).all():
            return np.zeros(scores.shape[1])
        # Uncentred scores have a mean, which is no persistence.
        return autocorrelation(lag_squares(*self.paired(scores - np.nanmean(scores, axis=0))))

    def scatter(self, values: Array, table: Table, moments: Moments) -> LagScatter:
        """Of the samples' raw values, which are overwritten, about the means of their groups."""
        groups = np.broadcast_to(table.per_sample.get("group", 0), table.shape[0])[self.samples]
        weights = np.broadcast_to(table.per_sample.get("weight", 1), table.shape[0])[self.samples]
        counted = (weights > 0) & ~np.isnan(values).all(axis=1)
        values -= moments.origin
        for group, mean in zip(moments.groups, moments.means, strict=True):
            values[groups == group] -= mean
        np.nan_to_num(values, copy=False)  # masked features
        values[~counted] = np.nan
        return LagScatter.of(*self.paired(values), self.weight, values[self.ends])


def rows_of(values: Array, rows: Array) -> Array:
    """Some rows of a dense or sparse block, as a dense copy on the host."""
    xp = namespace(values)
    return (
        dense(values[rows, :]) if xp is np else to_host(xp.take(values, xp.asarray(rows), axis=0))
    )
