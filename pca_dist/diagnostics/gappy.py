"""Measure samples that have gaps on the values that they have.

Plain least squares lets a score run wild if the sensors that carry it are missing, and has no
answer if every mode is kept. So each score is held to its variance, as in probabilistic PCA: the
gaps take their expected values, given the others. That leaves T² and Q a known share of their
degrees of freedom, by which the limits are lowered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.diagnostics.axes import Axes, distances
from pca_dist.linalg.arrays import Array, Positions, safe_divide, slabs, to_host
from pca_dist.linalg.least_squares import GappyTerms
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer, score

_LEAST_NOISE = 1e-12  # of the total variance: less would be lost to rounding
_SLAB_VALUES = 2**16


@dataclass(frozen=True)
class Gappy:
    values: Array  # (samples, count + 2): the scores, Q and T²
    freedom: Array  # (samples, 2): the share of Q's degrees of freedom that is left, and of T²'s
    level: Array  # (samples,): the residual variance of the features that are there, over all's
    doubt: Array  # (samples, count): the variance of each score that the gaps leave open


@dataclass(frozen=True, kw_only=True)
class _Terms(GappyTerms):
    """In front of the `GappyTerms`, the number of gaps and their residual variance."""

    residuals: Array

    @property
    def width(self) -> int:
        return super().width + 2

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        terms, residuals = super().on(columns), self.residuals[columns]

        def kernel(slab: Array) -> Array:
            gaps = np.isnan(to_host(slab))
            return np.column_stack([gaps.sum(axis=1), gaps @ residuals, terms(slab)])

        return kernel


def measure_gappy(matrix: Matrix, model: Axes, count: int, feature_variances: Array) -> Gappy:
    """Measure samples on the leading `count` components, in one pass."""
    axes, variances, active = (
        model.components[:count],
        model.variances[:count],
        model.scaling.active,
    )
    least = _LEAST_NOISE * model.total_variance
    unexplained = np.nan_to_num(feature_variances) - variances @ np.square(axes)
    residuals, spare = unexplained.clip(least) * active, model.scaling.n_active - count
    # With no dimension to spare, any noise below the variances gives the same covariance.
    noise = min(residuals.sum() / spare if spare > 0 else np.inf, variances.min() / 2)
    finish = partial(_filled, variances=variances, noise=noise, spare=spare, total=residuals.sum())
    terms = _Terms(axes, residuals=residuals)
    scorer = Scorer(model.scaling, terms, {"values": 2 * count + 5}, finish)
    values = score(matrix.with_gaps(), scorer, np.float64, lazy=False).reshape(-1, 2 * count + 5)
    values, freedom, level, doubt = np.split(values, [count + 2, count + 4, count + 5], axis=1)
    return Gappy(values, freedom, level[:, 0], doubt)


def _filled(
    terms: Array, squares: Array, variances: Array, noise: float, spare: int, total: float
) -> Array:
    """The columns of `Gappy`, from the summed `_Terms`."""
    count, parts = len(variances), []
    prior = np.diag(variances / (variances - noise))
    for rows in slabs(len(terms), max(1, _SLAB_VALUES // count**2)):
        gaps, lost, seen, unseen = np.split(terms[rows], [1, 2, count + 2], axis=1)
        unseen = unseen if unseen.size else np.zeros((len(seen), count**2))
        unseen = unseen.reshape(-1, count, count)
        inverse = np.linalg.inv(prior - unseen)
        factors = (inverse @ seen[..., None])[..., 0]
        added = (unseen @ factors[..., None])[..., 0]
        scores, length = seen + added, squares[rows] + np.vecdot(factors, added)
        q, t2 = distances(scores, length, 1 / variances)

        # Both in units of the noise: the variance that is left in the gaps, and its part by mode.
        gain = inverse @ unseen
        in_gaps = gaps[:, 0] + np.trace(gain, axis1=1, axis2=2)
        leverages = unseen.diagonal(axis1=1, axis2=2)
        by_mode = leverages + np.vecdot(unseen, gain.mT)
        q_freedom = 1 - safe_divide(in_gaps - by_mode.sum(axis=1), max(spare, 0))
        t2_freedom = 1 - noise * by_mode @ (1 / variances) / count
        spare_left = 1 - safe_divide(gaps[:, 0] - leverages.sum(axis=1), max(spare, 0))
        level = safe_divide(1 - lost[:, 0] / total, spare_left, 1)
        parts.append(
            np.column_stack([scores, q, t2, q_freedom, t2_freedom, level, noise * by_mode])
        )
    return np.concatenate(parts)
