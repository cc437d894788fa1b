"""Which features make a sample anomalous.

The index T²/limit + Q/limit of Yue and Qin (2001) is a sum of one square for each feature.
"""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.data.resources import Resources
from pca_dist.data.table import Block, Table
from pca_dist.linalg.arrays import Array, numbers, quotient, slabs
from pca_dist.solvers import scoring
from pca_dist.solvers.problem import Spectrum

_SLAB_VALUES = 2**18


@dataclass(frozen=True)
class Contributions:
    features: Array  # (anomalies, top): those with the largest shares, descending
    shares: Array  # (anomalies, top)
    totals: Array  # (features,): the shares, summed over the anomalies


@dataclass(frozen=True)
class _Found:
    """Candidates from some tiles, in no order."""

    candidates: list[Array]  # each (3, count): sample, feature, share
    totals: Array

    def __add__(self, other: "_Found") -> "_Found":
        return _Found(self.candidates + other.candidates, self.totals + other.totals)


def contributions(
    table: Table,
    measured: Array,
    anomaly: Array,
    model: Spectrum,
    limits: tuple[float, float],
    top: int,
    resources: Resources,
) -> Contributions:
    """One pass. `measured` holds each sample's scores, Q and T²."""
    tiles = scoring.tiles(table, resources, top, "cpu")
    kernel = partial(
        _of_tile,
        anomalies=np.flatnonzero(anomaly),
        measured=measured[anomaly],
        model=model,
        limits=limits,
        top=top,
    )
    found = tiles.reduce(kernel, "Explaining", operator.add)
    samples, features, shares = np.concatenate(found.candidates, axis=1)
    order = np.lexsort((features, -shares, samples))
    firsts = np.searchsorted(samples[order], np.flatnonzero(anomaly))
    best = order[firsts[:, None] + np.arange(top)]
    return Contributions(features[best].astype(int), shares[best], found.totals)


def _of_tile(
    block: Block,
    anomalies: Array,
    measured: Array,
    model: Spectrum,
    limits: tuple[float, float],
    top: int,
) -> _Found:
    samples, features, scaling = numbers(block.rows), numbers(block.columns), model.scaling
    chosen, count = np.flatnonzero(np.isin(samples, anomalies)), measured.shape[1] - 2
    axes, seasons = model.components[:count, block.columns], block.seasons
    found, (t2_limit, q_limit) = _Found([], np.zeros(len(scaling.mean))), limits
    for slab in slabs(len(chosen), max(1, _SLAB_VALUES // len(features))) if len(chosen) else ():
        rows = chosen[slab]
        own = measured[np.searchsorted(anomalies, samples[rows])]
        own_seasons = None if seasons is None else seasons[rows]
        prepared = scaling.prepared(block.values[rows], own_seasons, block.columns)
        whitened = quotient(own[:, :-2], np.sqrt(model.variances[:count]))
        residuals = prepared - own[:, :-2] @ axes
        parts = (whitened @ axes) ** 2 / t2_limit + residuals**2 / q_limit
        shares = parts / (own[:, -1] / t2_limit + own[:, -2] / q_limit)[:, None]
        found.totals[features] += shares.sum(axis=0)
        best = np.argpartition(-shares, min(top, len(features)) - 1, axis=1)[:, :top]
        columns = samples[rows, None], features[best], np.take_along_axis(shares, best, axis=1)
        found.candidates.append(np.reshape(np.broadcast_arrays(*columns), (3, -1)))
    return found
