"""Lag-one autocorrelation along any direction, from pairs of neighbouring samples.

For centred pairs (a, b) it is (‖a + b‖² − ‖a − b‖²) / (‖a + b‖² + ‖a − b‖²). Both terms are
quadratic forms, so they can be gathered before the directions are known, and batches add up.
"""

from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide, slabs

# A remainder below this share of the total is the rounding of a subtraction.
_RESOLUTION = 1e-6
# The autocorrelation of the noise is measured on at least so many pairs of values.
POOLED_VALUES = 2**18
# These give a mode's sampling error to about 1%.
PAIRS_FOR_MODES = 8192
# The features' own persistence is measured again after each of so many leading modes.
_UNEVEN_MODES = 16
_MOST_POWER_RATIO = 200  # that of an autocorrelation of 0.99
_SLAB_FEATURES = 4096


def pairs_for_noise(features: int) -> int:
    """How many pairs measure the noise. It is pooled over the features, so wide data needs few."""
    return max(4, POOLED_VALUES // features)


def pairs_to_keep(features: int) -> int:
    """How many rows cost little beside a scatter matrix, and give a sampling error to a few %."""
    return int(2**15 / np.sqrt(features))


def sums_and_differences(before: Array, after: Array) -> Array:
    """(2, pairs, columns): the pairs' sums, and their differences."""
    rows = np.array([after, after])
    rows[0] += before
    rows[1] -= before
    return rows


def lag_squares(before: Array, after: Array) -> Array:
    """(2, columns): the squared lengths of the pairs' sums, and of their differences."""
    return np.square(sums_and_differences(before, after)).sum(axis=1)


def autocorrelation(squares: Array) -> Array:
    """The lag-one autocorrelation of each column, given its `lag_squares`."""
    return safe_divide(squares[0] - squares[1], squares[0] + squares[1])


def slow_power(rows: Array, scores: Array, components: Array) -> Array:
    """(2, modes + 1): for what 0, 1, ... of the leading modes leave, the features' power at
    frequency 0 and their variance, each summed. Each feature is taken for red noise of its own.

    `rows` (2, pairs, features) are the pairs' sums and differences, and `scores` are theirs.
    """
    scores, components = scores[..., :_UNEVEN_MODES], components[:_UNEVEN_MODES]
    overlaps = scores.mT @ scores
    overlaps = np.tril(overlaps) + np.tril(overlaps, -1)
    sums = np.zeros((2, len(components) + 1))
    for part in slabs(rows.shape[2], _SLAB_FEATURES):
        values, axes = rows[..., part], components[:, part]
        taken = axes * (2 * scores.mT @ values - overlaps @ axes)
        total = np.einsum("sij,sij->sj", values, values)[:, None]
        added, subtracted = (total - np.pad(taken.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))).clip(0)
        ratios = safe_divide(added, subtracted).clip(max=_MOST_POWER_RATIO)
        sums += np.vecdot(ratios, added + subtracted), (added + subtracted).sum(axis=1)
    return sums


def residual_autocorrelation(total: Array, by_mode: Array, power: Array, pairs: int) -> Array:
    """The autocorrelation of what 0, 1, ... and all of the modes leave, pooled over the features.

    `total` (2,) and `by_mode` (2, modes) are the `lag_squares` of the same pairs. Features that are
    more persistent than the rest make the largest modes of noise, so their `slow_power` raises it.
    """
    left = (total[:, None] - np.pad(by_mode.cumsum(axis=1), ((0, 0), (1, 0)))).clip(0)
    pooled = autocorrelation(left)
    # The ratio of two sums of squares is on average too large by this factor.
    ratios = safe_divide(power[0], power[1]) * max(0, 1 - 2 / max(1, pairs))
    excess = ((ratios - 1) / (ratios + 1) - pooled[: len(ratios)]).clip(0)
    raised = pooled + np.pad(excess, (0, len(pooled) - len(excess)), "edge") * (pooled > 0)
    return np.where(left.sum(axis=0) > _RESOLUTION * total.sum(), raised.clip(max=1), 0)


@dataclass(frozen=True)
class LagScatter:
    """Rows with the scatter of the pairs' sums, and of their differences, before any scaling."""

    rows: Array  # (2, any number, features) float64
    ends: Array  # (2, features): the first and the last sample, centred; NaN if it is empty
    dated: bool = True  # otherwise features may be persistent because the rows are sorted

    @classmethod
    def of(cls, before: Array, after: Array, weight: float, ends: Array) -> "LagScatter":
        """From centred pairs, each of which stands for `weight` pairs of the record."""
        rows = sums_and_differences(before, after)
        rows *= np.sqrt(weight)
        return cls(rows, ends)

    def merge(self, later: "LagScatter") -> "LagScatter":
        """With the batch that follows, whose first sample pairs with this one's last."""
        parts = [self.rows, later.rows]
        if not np.isnan(seam := np.array([self.ends[1:], later.ends[:1]])).any():
            parts.append(LagScatter.of(seam[0], seam[1], weight=1, ends=self.ends).rows)
        ends = np.array([self.ends[0], later.ends[1]])
        merged = LagScatter(np.concatenate(parts, axis=1), ends, later.dated)
        _, count, features = merged.rows.shape
        return merged.compressed() if count > 2 * min(features, pairs_to_keep(features)) else merged

    def compressed(self) -> "LagScatter":
        """In fewer rows, none of which is a pair of samples any more."""
        rows, rng = self.rows, np.random.default_rng(0)
        while rows.shape[2] > rows.shape[1] > 2 * pairs_to_keep(rows.shape[2]):
            # Rows added with random signs keep every squared length, on average.
            half = rows.shape[1] // 2
            folded = rows[:, half:].copy()
            folded[:, :half] += rng.choice([-1.0, 1.0], (half, 1)) * rows[:, :half]
            rows = folded
        return replace(self, rows=np.asarray(np.linalg.qr(rows, mode="r"))) if rows.size else self

    def memories(self, factor: Array, components: Array, pairs: int) -> tuple[Array, Array]:
        """For the features times `factor`: the autocorrelation of each component's scores, and the
        `residual_autocorrelation`. The rows stand for at least so many `pairs`."""
        rows = self.rows if (factor == 1).all() else self.rows * factor
        scores = rows @ components.T
        total, by_mode = np.einsum("sij,sij->s", rows, rows), np.square(scores).sum(axis=1)
        power = slow_power(rows, scores, components) * self.dated
        return autocorrelation(by_mode), residual_autocorrelation(total, by_mode, power, pairs)
