"""Find gross errors: samples so far from the rest that they would take a model over.

The two public functions give the steps that hold one, or None if they have nothing to judge them
by. That is also the case if values are missing, which the fit then names.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.config import Config
from pca_dist.data.coordinates import flattened
from pca_dist.data.resources import Resources
from pca_dist.data.samples import at_steps, by_step, ordered_dim, step_count, stretches
from pca_dist.data.selection import at_positions
from pca_dist.data.table import Table
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.inputs import known_seasons, with_seasons
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update.growth import values_of
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.solvers import scoring
from pca_dist.solvers.problem import Problem, Spectrum

GROSS = 1000  # times a limit
_STRETCH_VALUES = 2**20
# In a season that a model has not met, the limit rises to at most this many times its variance.
_NEW_SEASON = 10
# Without a model: the samples that give the centre, and what may count as "a few" and "the rest".
_CENTRE_SAMPLES, _MOST_SHARE, _LEAST_OTHERS = 15, 0.2, 4
_OCTAVES = np.ldexp(1.0, np.arange(-1022, 1024))

# From a part of a table to a row of squared distances for each of its samples.
Measure = Callable[[Table], Array]


def beyond_limits(table: Table, pca: PCA, held_out: HeldOut | None, config: Config) -> Array | None:
    """Judge samples by a model that was fitted without them."""
    spectrum, layout = pca.model_.spectrum, pca.model_.layout
    if held_out is not None and held_out.is_enough:
        spectrum = held_out.measuring_model(spectrum)
    if not (variance := _variance_with_cycle(spectrum)):
        return None
    scaling, is_met = _with_every_season(spectrum.scaling)
    limits = np.full(1, variance)
    if held_out is not None and held_out.is_enough:
        monitor = Monitor(alpha=config.limit_alpha).watching(pca, held_out)
        limits = np.append(
            monitor.t2_limit_ * spectrum.variances[: held_out.count], monitor.q_limit_
        )
        # A limit may be mere rounding, and a move that is small beside the data harms no model.
        limits = limits.clip((spectrum.total_variance or variance) / GROSS)
    projector = scoring.projector(layout, scaling, spectrum.components[: len(limits) - 1], _squares)
    measure = partial(
        _measured, projector, len(limits), resources_for(table, pca.settings()), config
    )

    def excess(part: Table) -> Array:
        part = with_seasons(part, pca.settings().anomalies, scaling.cycle)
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
        return _steps_over(table, excess, GROSS, len(limits))
    return None


def apart_from_the_rest(problem: Problem, config: Config) -> Array | None:
    """Judge samples by each other. The limit is the largest distance of the rest from their
    centre, so a tail that is heavy but unbroken holds no gross error."""
    table, resources = problem.table, problem.resources
    if (scaling := _robust_scaling(problem)) is None:
        return None
    projector = scoring.projector(problem.layout, scaling, np.zeros((0, table.shape[1])), _squares)
    measure = partial(_measured, projector, 1, resources, config)
    with suppress(DataError):
        counts = np.zeros(len(_OCTAVES) + 1, int)
        for _, part in _parts(table, 1):
            distances = measure(part)
            octaves = np.searchsorted(_OCTAVES, distances[distances > 0])
            counts += np.bincount(octaves, minlength=len(counts))
        filled = np.flatnonzero(counts)
        others, total = np.cumsum(counts[filled])[:-1], counts.sum()
        is_break = (np.diff(filled) > np.log2(GROSS)) & (others >= _LEAST_OTHERS)
        for octave in filled[:-1][is_break & (total - others <= _MOST_SHARE * total)][:1]:
            return _steps_over(table, measure, _OCTAVES[octave], 1)
        return filled[:0]
    return None


def _parts(table: Table, width: int) -> Iterator[tuple[Array, Table]]:
    for steps in stretches(table, _STRETCH_VALUES // width):
        yield steps, at_steps(table, steps)


def _steps_over(table: Table, measure: Measure, limit: float, width: int) -> Array:
    return np.concatenate(
        [
            steps[by_step(part, measure(part).reshape(-1, 1) > limit).any(axis=(0, 2))]
            for steps, part in _parts(table, width)
        ]
    )


def _measured(
    projector: scoring.Projector, width: int, resources: Resources, config: Config, table: Table
) -> Array:
    """(samples, width): the squared scores, then Q. NaN for a sample without values or weight."""
    tiles = scoring.tiles(table, resources, width, "cpu").map(projector.of)
    squares = tiles.to_numpy(projector.finished, width, np.float64, "Screening").reshape(-1, width)
    labels = table.source.labels
    if labels is not None and config.sample_weight in labels.variables:
        squares[flattened(labels[config.sample_weight], table.sample_sizes) == 0] = np.nan
    return squares


def _squares(scores: Array, q: Array) -> Array:
    return np.column_stack([np.square(scores), q])


def _variance_with_cycle(spectrum: Spectrum) -> float:
    """The total variance of a model's samples before their seasonal cycle was removed."""
    scaling = spectrum.scaling
    if scaling.cycle is None:
        return float(spectrum.total_variance)
    met = np.flatnonzero(~np.isnan(scaling.cycle).all(axis=1))
    squares = [np.nansum(np.square(scaling.cycle[season] * scaling.factor)) for season in met]
    return float(spectrum.total_variance + np.mean(squares))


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


def _robust_scaling(problem: Problem) -> Scaling | None:
    """Centre by the median of a few samples from all over the record, and scale by their
    quartiles if the fit will scale. A mean would follow the errors."""
    table, recipe = problem.table, problem.goal.recipe
    steps = np.unique(np.linspace(0, step_count(table) - 1, _CENTRE_SAMPLES).astype(int))
    positions = {dim: np.array([0]) for dim in table.sample_dims}
    source = at_positions(table.source, positions | {ordered_dim(table.sample_dims): steps})
    unwritten = replace(table.unwritten, skipped=steps[:0])
    few = replace(table, source=source, unwritten=unwritten, per_sample={})
    values = values_of(few, problem.resources).astype(np.float64)
    values = values[~np.isnan(values).all(axis=1)]
    if not len(values):
        return None
    with np.errstate(invalid="ignore"):
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    is_scaled = (recipe.standardize or bool(recipe.balanced)) & (high > low)
    return Scaling(centre, np.where(is_scaled, high - low, 1), recipe.weights, np.isfinite(centre))
