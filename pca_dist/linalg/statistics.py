"""Derive a `Scaling` from a recipe and the merged moments. It costs no pass."""

from dataclasses import replace

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import EPS64, Array, safe_divide
from pca_dist.linalg.design import Design, Trend
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.scaling import (
    Recipe,
    ScaledMoments,
    Scaling,
    binomial_scale,
    group_codes,
    seasons_of,
)

# The relative error that sums and merges leave in a mean.
_MEAN_ROUNDING = 1e-13
# A regressor of which the others leave less than this share is one of them. Covariates may have
# been rounded to float32, whereas the powers of time are exact, and much alike by nature.
_COLLINEAR, _COLLINEAR_POWERS = 1e-6, 1e-10


def statistics(
    moments: Moments, squares: Array, valid: Array, recipe: Recipe, n_samples: int
) -> ScaledMoments:
    """Apply a recipe to the moments. `squares` are the diagonal of the scatter about them."""
    fixed, baseline = recipe.fixed, recipe.base_period_moments
    trend = _fitted_trend(moments, recipe.design) if fixed is None else fixed.trend
    noise = _rounding_squares(moments, trend, bool(recipe.standardize))
    moments, trend_rows, squares = moments.less(trend, squares)
    moments, squares = moments.without_gaps(squares)
    weights, total = moments.weights, moments.weights.sum()
    overall = weights @ moments.means / total
    reference = np.zeros_like(moments.means)
    if fixed is not None:
        reference += replace(fixed, trend=None).centres({"group": moments.groups}, slice(None))
        reference -= moments.origin
    elif recipe.n_groups > 1:
        reference = _climatology(moments, baseline and baseline.less(trend)[0], valid)
    anomalies = moments.means - reference
    drift = weights @ anomalies / total if len(weights) > 1 else anomalies[0]
    centred = anomalies - drift

    if fixed is not None:
        mean, offsets = (
            (fixed.mean + drift, centred) if recipe.recentres else (fixed.mean, anomalies)
        )
    elif recipe.n_seasons:
        mean, offsets = moments.origin + overall, centred if recipe.center else anomalies
    elif recipe.has_base_period:
        mean, offsets = moments.origin + reference[0], anomalies
    elif recipe.center or trend is not None:
        mean, offsets = moments.origin + overall, centred
    else:
        mean, offsets = np.zeros_like(overall), moments.origin + anomalies
    cycle = None if fixed is None else fixed.cycle
    if recipe.n_seasons and fixed is None:
        cycle = np.full((recipe.n_seasons, len(mean)), np.nan)
        cycle[seasons_of(moments.groups) - 1] = reference + recipe.center * drift - overall

    variation = squares + weights @ centred**2
    varies = variation > noise
    scale = np.ones(len(mean))
    if recipe.scale is not None:
        scale[:] = recipe.scale
    elif recipe.standardize == "binomial":
        _check_genotypes((moments.origin + overall)[varies], variation[varies] / total)
        scale[varies] = binomial_scale((moments.origin + overall)[varies])
    elif recipe.standardize and total > 1:
        scale[varies] = np.sqrt(variation[varies] / (total - 1))
    unscaled = squares + weights @ offsets**2
    unscaled = np.where(valid & (unscaled > noise), unscaled, 0)
    energy = unscaled * (recipe.weights / scale) ** 2
    for features in recipe.balanced:
        variance = safe_divide(energy[features].sum(), total - 1) or 1.0
        scale[features] *= np.sqrt(variance)
        energy[features] /= variance
    scaling = Scaling(mean, scale, recipe.weights, valid, cycle, trend)
    offsets = np.concatenate([offsets, trend_rows])
    return ScaledMoments(scaling, moments, offsets, energy, unscaled, recipe, n_samples)


def _fitted_trend(moments: Moments, design: Design) -> Trend | None:
    """The slopes of a fit to all the samples, in which each season has a mean of its own."""
    if (regression := moments.regression) is None:
        return None
    counts = moments.weights[:, None] if moments.counts is None else moments.counts
    # A base period splits each season into two groups, and the step between those counts too.
    first = np.flatnonzero(np.diff(seasons_of(moments.groups)) == 0)
    one, other = counts[first], counts[first + 1]
    roots = np.sqrt(safe_divide(one * other, one + other))
    regressors = roots[:, None] * (regression.means[first + 1] - regression.means[first])
    rows = roots * (moments.means[first + 1] - moments.means[first])
    regression = regression.extended(regressors, rows)[0]
    sums = (counts[:, None] * regression.means).mean(axis=2)
    totals = counts.mean(axis=1)
    means = sums.sum(axis=0) / totals.sum()
    chosen, factor = design.estimable(means), regression.pooled_factor()
    squares = np.square(factor).sum(axis=0) + safe_divide(sums**2, totals[:, None]).sum(axis=0)
    _check_independent(design, chosen, safe_divide(factor, np.sqrt(squares)))
    slopes = np.zeros((len(design), len(moments.origin)))
    slopes[chosen] = regression.slopes(chosen)
    return Trend(design, means, slopes)


def _check_independent(design: Design, chosen: Array, factor: Array) -> None:
    """Refuse the first chosen regressor that those before it and the means account for."""
    padded = np.pad(factor[:, chosen], ((0, len(chosen)), (0, 0)))
    for column, left in zip(chosen, np.abs(np.linalg.qr(padded).R.diagonal()), strict=True):
        regressor = design.regressors[column]
        if regressor.variable is None and left <= _COLLINEAR_POWERS:
            raise DataError(
                f"The samples have too few different times to fit {regressor.label} besides the "
                "mean of each season and any lower powers. Lower detrend, or fit a longer record."
            )
        if regressor.variable is not None and left <= _COLLINEAR:
            raise DataError(
                f"The covariate {regressor.label} is collinear: it is constant, or follows from "
                "the other covariates, the seasons or the trend, so its own effect is unknown. "
                "Leave it, or the one that it repeats, out of regress_out."
            )


def _check_genotypes(means: Array, variances: Array) -> None:
    """Refuse what values from 0 to 2 cannot give. Those vary most if they are all 0 or 2."""
    if (beyond := variances > means * (2 - means) * (1 + 1e-5)).any():
        raise DataError(
            "standardize='binomial' needs genotypes from 0 to 2, but a feature has the mean "
            f"{means[beyond][0]:.4g} and the variance {variances[beyond][0]:.4g}. Make missing "
            "calls NaN, or use standardize=True."
        )


def _rounding_squares(moments: Moments, trend: Trend | None, standardize: bool) -> Array:
    """The sum of squares that rounding alone can give a feature that is constant, or that is all
    seasonal cycle and trend.

    A last digit that comes and goes in float32 may be exact data, so it counts unless standardising
    would blow it up to the size of a real feature.
    """
    last_digit = max(4 * EPS64, moments.resolution * standardize)
    with np.errstate(over="ignore"):
        stored = np.square(last_digit * (moments.origin + moments.means))
        squares = moments.weights @ (stored + np.square(_MEAN_ROUNDING * moments.means))
    if trend is not None and moments.regression is not None:
        lengths = np.linalg.norm(moments.regression.pooled_factor(), axis=0)
        squares += np.square(max(last_digit, _MEAN_ROUNDING) * lengths @ np.abs(trend.slopes))
    return squares


def _climatology(moments: Moments, baseline: Moments | None, valid: Array) -> Array:
    """For each group, the mean of its season over the base period."""
    wanted = group_codes(seasons_of(moments.groups), np.True_)
    if baseline is not None:
        counts = np.outer(moments.weights, np.ones(len(valid)))
        moments = replace(moments, counts=counts).merge(baseline)[0]
    absent = np.setdiff1d(wanted, moments.groups)
    if not len(absent) and moments.counts is not None:
        counts = moments.counts[np.searchsorted(moments.groups, wanted)]
        absent = wanted[(counts[:, valid] == 0).any(axis=1)]
    if len(absent) and len(np.unique(wanted)) == 1:
        raise DataError("The base period has no values. Choose a base_period that the data covers.")
    if len(absent):
        raise DataError(
            f"The base period has no values in month or day {seasons_of(absent)[0]} of the year, "
            "but the data has. Choose a base_period that covers every season."
        )
    return moments.means[np.searchsorted(moments.groups, wanted)]
