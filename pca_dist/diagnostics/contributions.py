"""Which features make a sample anomalous.

The index T²/limit + Q/limit of Yue and Qin (2001) is a sum of one square for each feature.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.diagnostics.axes import Axes
from pca_dist.linalg.arrays import Array, numbers, safe_divide, slabs
from pca_dist.linalg.scaling import at_rows
from pca_dist.matrix import scoring
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix

Limits = tuple[float, float]  # of T² and of Q
_SLAB_VALUES = 2**18


@dataclass(frozen=True)
class Contributions:
    features: Array  # (anomalies, top): those with the largest shares, descending
    shares: Array  # (anomalies, top)
    totals: Array  # (features,): the shares, summed over the anomalies


@dataclass(frozen=True)
class _Candidates:
    """Candidates from some tiles, in no order."""

    candidates: list[Array]  # each (3, count): sample, feature, share
    totals: Array

    def merge(self, other: "_Candidates") -> "_Candidates":
        return _Candidates(self.candidates + other.candidates, self.totals + other.totals)


def contributions(
    matrix: Matrix, measured: Array, anomaly: Array, model: Axes, limits: Limits, top: int
) -> Contributions:
    """Explain each anomaly, in one pass. `measured` holds each sample's scores, Q and T²."""
    anomalies = np.flatnonzero(anomaly)
    kernel = partial(_tile_candidates, anomalies, measured[anomaly], model, limits, top)
    merged = scoring.tiles(matrix.with_gaps(), top).reduce(kernel, "Explaining")
    samples, features, shares = np.concatenate(merged.candidates, axis=1)
    order = np.lexsort((features, -shares, samples))
    firsts = np.searchsorted(samples[order], anomalies)
    best = order[firsts[:, None] + np.arange(top)]
    return Contributions(features[best].astype(int), shares[best], merged.totals)


def _tile_candidates(
    anomalies: Array, measured: Array, model: Axes, limits: Limits, top: int, block: Block
) -> _Candidates:
    samples, features, scaling = numbers(block.rows), numbers(block.columns), model.scaling
    chosen, count = np.flatnonzero(np.isin(samples, anomalies)), measured.shape[1] - 2
    axes = model.components[:count, block.columns]
    tile, (t2_limit, q_limit) = _Candidates([], np.zeros(len(scaling.mean))), limits
    for slab in slabs(len(chosen), max(1, _SLAB_VALUES // len(features))):
        rows = chosen[slab]
        values = measured[np.searchsorted(anomalies, samples[rows])]
        per_sample = at_rows(block.per_sample, rows)
        prepared = scaling.prepared(block.values[rows], per_sample, block.columns)
        whitened = safe_divide(values[:, :-2], np.sqrt(model.variances[:count]))
        residuals = prepared - values[:, :-2] @ axes
        # A feature without a value is blamed for nothing.
        parts = np.nan_to_num((whitened @ axes) ** 2 / t2_limit + residuals**2 / q_limit)
        shares = parts / (values[:, -1] / t2_limit + values[:, -2] / q_limit)[:, None]
        tile.totals[features] += shares.sum(axis=0)
        best = np.argpartition(-shares, min(top, len(features)) - 1, axis=1)[:, :top]
        columns = samples[rows, None], features[best], np.take_along_axis(shares, best, axis=1)
        tile.candidates.append(np.reshape(np.broadcast_arrays(*columns), (3, -1)))
    return tile
