"""Give each sample what the linear stage must know of it: its season, time and covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.design import Trend
from pca_dist.linalg.scaling import Recipe, Scaling, group_codes
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.preprocess import base_period, regressors, seasons
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.periods import record_by_calendar
from pca_dist.preprocess.repeats import check_no_repeats
from pca_dist.preprocess.weights import sample_weights
from pca_dist.sources.coordinates import flattened
from pca_dist.sources.selection import at_positions
from pca_dist.sources.source import Source


def recipe_for(
    parameters: CommonParameters, layout: Layout, weights: Array, seasons: int
) -> Recipe:
    """How the parameters have the features centred and scaled."""
    if parameters.standardize == "binomial" and (
        parameters.normalize or parameters.remove_field_mean
    ):
        raise ParameterError(
            "standardize='binomial' needs genotypes as they are, from 0 to 2, and normalize and "
            "remove_field_mean change them. Leave those out, or use standardize=True."
        )
    return Recipe(
        np.nan_to_num(weights),
        parameters.center,
        parameters.standardize,
        seasons,
        layout.ranges if parameters.balance_variables else (),
        parameters.base_period is not None,
        np.flatnonzero(np.isnan(weights)),
    )


def with_groups(
    matrix: Matrix, record: Source | None, parameters: CommonParameters, sample_weight: object
) -> Matrix:
    """The matrix with the weight, the group and the regressors of each sample, as a fit needs them.
    A base period is taken from the `record`, which is the same at all its dates."""
    check_no_repeats(matrix)
    if sample_weight is not None:
        weights = sample_weights(sample_weight, matrix.sample_sizes, matrix.source.labels)
        matrix = matrix.with_per_sample(weight=weights)
    period, design = parameters.base_period, regressors.design_for(matrix, parameters)
    text = "" if period is None else base_period.describe_period(period)
    matrix = replace(matrix, recipe=replace(matrix.recipe, design=design, period_to_cover=text))
    if design:
        matrix = matrix.noted(**{"regressed out": regressors.describe_design(design)})
    if matrix.recipe.n_groups > 1 and seasons.is_stamped_at_ends(matrix):
        matrix = matrix.noted(**{seasons.DATES: "the middle of each step's time bounds"})
    record = record and record_by_calendar(record, matrix, parameters)
    whole = replace(matrix, source=record or matrix.source, per_sample={})
    matrix = with_fit_design(matrix, period, whole)
    if period is None or whole.shape[0] == matrix.shape[0]:
        return matrix
    return replace(matrix, base_period_rows=base_rows_outside(matrix, period, whole))


def with_fit_design(matrix: Matrix, period: object, record: Matrix) -> Matrix:
    """The matrix with the groups and the regressors that its recipe asks for."""
    recipe = matrix.recipe
    in_base: Array | np.bool_ = np.True_
    if design := recipe.design:
        matrix = regressors.with_variables(matrix, design)
        _check_levels(matrix, Trend(design, np.ones(len(design)), np.empty(0)))
        matrix = matrix.with_per_sample(regressors=design.matrix(matrix.per_sample))
    if period is not None:
        in_base = base_period.in_period(period, matrix)
        matrix = matrix.with_per_sample(period_ends=base_period.period_ends(period, matrix, record))
    if recipe.n_groups == 1:
        return matrix
    season = seasons.seasons(recipe.n_seasons, matrix) if recipe.n_seasons else np.int16(1)
    return matrix.with_per_sample(group=group_codes(season, in_base))


def with_design(matrix: Matrix, *scalings: Scaling) -> Matrix:
    """New data with all that a model needs in order to centre each sample. Of several models, each
    takes an equal run of the samples."""
    length = matrix.shape[0] // len(scalings)
    if "baseline" in matrix.per_sample:
        baselines = matrix.per_sample["baseline"][::length]
        if not np.array_equal(baselines[0].order, matrix.order):  # type: ignore[arg-type]
            raise DataError("This data has its own baseline for another model. Match it again.")
        scalings = tuple(baseline.scaling for baseline in baselines)
    matrix = seasons.with_seasons(matrix, *(scaling.cycle for scaling in scalings))
    for number, trend in enumerate(scaling.trend for scaling in scalings):
        if trend is not None:
            matrix = matrix if number else regressors.with_variables(matrix, trend.design)
            _check_levels(matrix, trend, slice(number * length, (number + 1) * length))
    return matrix


def can_be_centred(matrix: Matrix, scaling: Scaling) -> Array:
    """For each sample, whether the fit met its season and its categories."""
    known = np.ones(matrix.shape[0], bool)
    if (cycle := scaling.cycle) is not None:
        known &= seasons.known_seasons(cycle)[seasons.seasons(len(cycle), matrix) - 1]
    if (trend := scaling.trend) is not None:
        known &= regressors.has_fitted_levels(
            regressors.with_variables(matrix, trend.design), trend
        )
    return known


def _check_levels(matrix: Matrix, trend: Trend, rows: slice = slice(0, None)) -> None:
    if not (fitted := regressors.has_fitted_levels(matrix, trend)[rows]).all():
        raise regressors.level_error(matrix, trend.design, rows.start + int(fitted.argmin()))


def base_rows_outside(matrix: Matrix, period: object, record: Matrix) -> Matrix | None:
    """Those of the record's samples that lie in the base period and outside the matrix."""
    dates = pd.Index(flattened(seasons.dates_of(record), record.sample_sizes))
    is_fitted = dates.isin(seasons.dates_of(matrix).data.ravel())
    wanted = base_period.in_period(period, record) & ~is_fitted
    outside = np.flatnonzero(by_step(record, wanted[:, None]).any(axis=(0, 2)))
    if not len(outside):
        return None
    if "weight" in matrix.per_sample:
        raise ParameterError(
            "With sample_weight, base_period must lie within the selection. Widen select."
        )
    source = at_positions(record.source, {matrix.series_dim: outside})
    skipped = Matrix.of(source, matrix.layout, matrix.resources, matrix.sample_dims).skipped
    rows = replace(record, source=source, skipped=skipped)
    check_no_repeats(rows)
    return with_fit_design(rows, period, record)
