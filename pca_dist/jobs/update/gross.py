"""Find gross errors: samples so far from the rest that they would take a model over.

The two public functions give the steps that hold one, or None if they have nothing to judge them
by. That is also the case if values are missing, which the fit then names.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.config import Config
from pca_dist.diagnostics.axes import Axes
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.jobs.update.blanks import in_stretches
from pca_dist.jobs.update.growth import values_of
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.matrix.unwritten import NO_RUNS
from pca_dist.preprocess.design import with_design
from pca_dist.preprocess.seasons import known_seasons
from pca_dist.sources.coordinates import flattened
from pca_dist.sources.selection import at_positions

GROSS = 1000  # times a limit
_BYTES_PER_DISTANCE = 32  # a stretch holds each in a few copies
# In a season that a model has not met, the limit rises to at most this many times its variance.
_NEW_SEASON = 10
# Without a model: the samples that give the centre, and what may count as "a few" and "the rest".
_CENTRE_SAMPLES, _MOST_SHARE, _LEAST_OTHERS = 15, 0.2, 4
_OCTAVES = np.ldexp(1.0, np.arange(-1022, 1024))

# From a part of a matrix to a row of squared distances for each of its samples.
Measure = Callable[[Matrix], Array]


def beyond_limits(
    matrix: Matrix, pca: PCA, held_out: HeldOut | None, config: Config
) -> Array | None:
    """Judge samples by a model that was fitted without them."""
    axes = principal_axes(pca.model_)
    if held_out is not None and held_out.is_enough:
        axes = held_out.measuring_model(axes)
    if not (variance := _variance_with_cycle(axes)):
        return None
    scaling, is_met = _with_every_season(axes.scaling)
    limits = np.full(1, variance)
    if held_out is not None and held_out.is_enough:
        monitor = Monitor(alpha=config.limit_alpha).watching(pca, held_out)
        limits = np.append(monitor.t2_limit_ * axes.variances[: held_out.count], monitor.q_limit_)
        # A limit may be mere rounding, and a move that is small beside the data harms no model.
        limits = limits.clip((axes.total_variance or variance) / GROSS)
    measure = partial(_squared_distances, replace(axes, scaling=scaling), len(limits) - 1, config)

    def excess(part: Matrix) -> Array:
        part = with_design(part, scaling)
        squares = measure(part)
        ratios = squares @ (1 / limits)
        if "season" in part.per_sample:
            # The nearest season stands in, so what most of these samples share is not an error.
            unmet = ~is_met[part.per_sample["season"] - 1] & ~np.isnan(ratios)
            if unmet.any():
                shared = np.median(squares[unmet], axis=0).clip(max=_NEW_SEASON * variance)
                ratios[unmet] = squares[unmet] @ (1 / np.maximum(limits, shared))
        return ratios

    with suppress(DataError):
        return _steps_over(matrix, excess, GROSS, len(limits))
    return None


def apart_from_the_rest(matrix: Matrix, config: Config) -> Array | None:
    """Judge samples by each other. The limit is the largest distance of the rest from their
    centre, so a tail that is heavy but unbroken holds no gross error."""
    if (scaling := _robust_scaling(matrix)) is None:
        return None
    no_axes = Axes(np.zeros((0, matrix.shape[1])), np.zeros(0), scaling, 0, 0)
    measure = partial(_squared_distances, no_axes, 0, config)
    with suppress(DataError):
        counts = np.zeros(len(_OCTAVES) + 1, int)
        for _, stretch in in_stretches(matrix, 2 * _BYTES_PER_DISTANCE):
            distances = measure(stretch)
            octaves = np.searchsorted(_OCTAVES, distances[distances > 0])
            counts += np.bincount(octaves, minlength=len(counts))
        filled = np.flatnonzero(counts)
        others, total = np.cumsum(counts[filled])[:-1], counts.sum()
        is_break = (np.diff(filled) > np.log2(GROSS)) & (others >= _LEAST_OTHERS)
        for octave in filled[:-1][is_break & (total - others <= _MOST_SHARE * total)][:1]:
            return _steps_over(matrix, measure, _OCTAVES[octave], 1)
        return filled[:0]
    return None


def _steps_over(matrix: Matrix, measure: Measure, limit: float, width: int) -> Array:
    """The steps in which a sample's measure exceeds the limit."""
    is_over = np.zeros(matrix.n_time_steps, bool)
    for steps, part in in_stretches(matrix, (width + 1) * _BYTES_PER_DISTANCE):
        is_over[steps] = by_step(part, measure(part).reshape(-1, 1) > limit).any(axis=(0, 2))
    return np.flatnonzero(is_over)


def _squared_distances(axes: Axes, count: int, config: Config, matrix: Matrix) -> Array:
    """(samples, count + 1): the squared scores, then Q. NaN without values or weight."""
    squares = axes.measure(matrix, count)[:, :-1]
    squares[:, :-1] **= 2
    labels = matrix.source.labels
    if labels is not None and config.sample_weight in labels.variables:
        squares[flattened(labels[config.sample_weight], matrix.sample_sizes) == 0] = np.nan
    return squares


def _variance_with_cycle(axes: Axes) -> float:
    """The total variance of a model's samples before their seasonal cycle was removed."""
    scaling = axes.scaling
    if scaling.cycle is None:
        return float(axes.total_variance)
    met = np.flatnonzero(~np.isnan(scaling.cycle).all(axis=1))
    squares = [np.nansum(np.square(scaling.cycle[season] * scaling.factor)) for season in met]
    return float(axes.total_variance + np.mean(squares))


def _with_every_season(scaling: Scaling) -> tuple[Scaling, Array]:
    """Give each season that was never seen the cycle of the nearest one, and mask the others."""
    if scaling.cycle is None:
        return scaling, np.ones(1, bool)
    if (is_met := known_seasons(scaling.cycle)).all():
        return scaling, is_met
    count, met = len(is_met), np.flatnonzero(~np.isnan(scaling.cycle).all(axis=1))
    apart = (np.arange(count)[:, None] - met) % count
    nearest = met[np.minimum(apart, count - apart).argmin(axis=1)]
    return replace(scaling, cycle=scaling.cycle[nearest]), is_met


def _robust_scaling(matrix: Matrix) -> Scaling | None:
    """Centre by the median of a few samples from all over the record, and scale by their
    quartiles if the fit will scale. A mean would follow the errors."""
    recipe = matrix.recipe
    steps = np.unique(np.linspace(0, matrix.n_time_steps - 1, _CENTRE_SAMPLES).astype(int))
    positions = {dim: np.array([0]) for dim in matrix.sample_dims}
    positions[matrix.series_dim] = steps
    source = at_positions(matrix.source, positions)
    rows = np.ravel_multi_index(np.ix_(*positions.values()), matrix.sample_shape).ravel()
    per_sample = {name: vector[rows] for name, vector in matrix.per_sample.items()}
    few = replace(matrix, source=source, skipped=NO_RUNS, per_sample=per_sample)
    values = values_of(few).astype(np.float64)
    values = values[~np.isnan(values).all(axis=1)]
    if not len(values):
        return None
    with np.errstate(invalid="ignore"):
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    is_scaled = (recipe.standardize or bool(recipe.balanced)) & (high > low)
    return Scaling(centre, np.where(is_scaled, high - low, 1), recipe.weights, np.isfinite(centre))
