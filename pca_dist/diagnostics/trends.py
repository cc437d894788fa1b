"""Which features only run on, as clocks, counters and meters do.

Their next values lie outside all that a reference holds, so no limit can describe them. Left in a
model, they raise alarms of their own and widen the limits until faults in the others hide.
"""

import operator
from collections.abc import Sequence

import numpy as np

from pca_dist.linalg.arrays import Array, dense, numbers, safe_divide, slabs, to_host
from pca_dist.matrix import scoring
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step

_MOST_STEPS = 256
_LEAST_STEPS = 16
_MOST_VALUES = 2**21
_SLAB_FEATURES = 1024
# A set point that is changed a few times may go the same way each time by chance.
_LEAST_MOVES = 5
# A meter may roll over. A level that is refilled again and again stays in its range.
_MOST_RESETS = 2
_MOVES_PER_RESET = 25
# Slopes in standard errors: of a trend that is plain to see, and of one that rules its feature.
_PLAIN_SLOPE = 5
_RULING_SLOPE = 20
# If more of the features trend, the process itself is moving, and that is drift.
_MOST_TRENDING_SHARE = 0.25


def trending_features(matrix: Matrix, watched: Array, picked: Sequence[Block] = ()) -> Array:
    """The numbers of those `watched` features that only run on.

    It reads the few hundred `searched_steps`, unless an earlier pass has `picked` their samples.
    There are none if no other feature varies, or if the matrix is too wide to hold enough steps.
    """
    steps = searched_steps(matrix)
    if len(steps) < _LEAST_STEPS:
        return np.zeros(0, int)
    series = _series(matrix, steps, picked)
    present = ~np.isnan(series[:, watched]).any(axis=1)
    if present.sum() < _LEAST_STEPS:
        return np.zeros(0, int)
    varies, counts, slopes = np.zeros_like(watched), np.zeros_like(watched), np.zeros(len(watched))
    for slab in slabs(len(watched), _SLAB_FEATURES):
        values = np.where(watched[slab], series[present, slab], 0)
        varies[slab], counts[slab] = np.ptp(values, axis=0) > 0, _moves_one_way(values)
        slopes[slab] = _slope_in_standard_errors(values, steps[present])
    others = varies & ~counts
    most = max(1, _MOST_TRENDING_SHARE * others.sum())
    is_isolated = (slopes[others] > _PLAIN_SLOPE).sum() <= most
    trending = counts | (others & (slopes > _RULING_SLOPE) & is_isolated)
    return np.flatnonzero(trending & (varies & ~trending).any())


def searched_steps(matrix: Matrix) -> Array:
    """Draw steps at random, since even intervals can make a fast cycle look like a slow trend."""
    total = matrix.n_time_steps
    count = min(total, _MOST_STEPS, _MOST_VALUES * total // (matrix.shape[0] * matrix.shape[1]))
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


def _series(matrix: Matrix, steps: Array, picked: Sequence[Block]) -> Array:
    """(steps, features) in memory. The samples of one step are averaged."""
    chosen, samples = matrix.take(steps), matrix.rows_at(steps)
    if not picked:
        picked = scoring.tiles(chosen, 1).reduce(_copy_of_tile, "Finding trends", operator.add)
        samples = np.arange(len(samples))
    values = np.empty(chosen.shape)
    for tile in picked:
        rows = np.searchsorted(samples, numbers(tile.rows))
        values[np.ix_(rows, numbers(tile.columns))] = to_host(tile.values)
    members = by_step(chosen, values)
    return members[0] if len(members) == 1 else members.mean(axis=0)


def _copy_of_tile(block: Block) -> list[Block]:
    return [Block(to_host(dense(block.values)).copy(), block.rows, block.columns, {})]


def _moves_one_way(values: Array) -> Array:
    changes = np.diff(values, axis=0)
    rises, falls = (changes > 0).sum(axis=0), (changes < 0).sum(axis=0)
    moves, resets = np.maximum(rises, falls), np.minimum(rises, falls)
    return (moves >= _LEAST_MOVES) & (resets <= (moves // _MOVES_PER_RESET).clip(max=_MOST_RESETS))


def _slope_in_standard_errors(values: Array, steps: Array) -> Array:
    """The size of each column's linear trend. Persistent residuals count as fewer, so that a
    sensor that merely wanders is not taken for one that trends."""
    time = steps - steps.mean()
    time /= np.linalg.norm(time)
    centred = values - values.mean(axis=0)
    slopes = time @ centred
    residuals = centred - np.outer(time, slopes)
    squares = np.square(residuals).sum(axis=0)
    first_lag = 1 - safe_divide(np.square(np.diff(residuals, axis=0)).sum(axis=0), 2 * squares)
    effective = len(time) * (1 - first_lag.clip(0)) / (1 + first_lag.clip(0))
    return np.abs(slopes) * np.sqrt(safe_divide(effective, squares))
