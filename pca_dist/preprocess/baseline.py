"""Centre new data by its own mean, seasons and trend, in place of a model's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.moments import AT_END, AT_START
from pca_dist.linalg.scaling import Recipe, Scaling, at_rows
from pca_dist.matrix import first_pass
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import in_runs, runs_of
from pca_dist.preprocess import base_period, regressors, seasons
from pca_dist.preprocess.clipping import Clip
from pca_dist.preprocess.design import with_fit_design
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.selection import at_positions


@dataclass(frozen=True, eq=False)
class OwnBaseline:
    """What centres some samples. Each of them carries it, as its "baseline"."""

    scaling: Scaling  # whose scales and weights are not used
    order: Array | None  # that of the matrix, which ties it to a model's features


def with_baseline(
    data: Matrix,
    baseline: object,
    parameters: CommonParameters,
    scalings: Sequence[Scaling],
    for_each: bool,
) -> Matrix:
    """Matched data on the "model"'s baseline, or on its "own", which takes a pass. That
    may be `for_each` value of the first sample dimension."""
    if (choice := str(baseline).lower()) not in ("model", "own"):
        raise ParameterError(f"baseline={baseline!r} is not known. Use 'model' or 'own'.")
    if choice == "model":
        return data
    if not (parameters.center or scalings[0].mean.any() or scalings[0].follows_samples({})):
        raise ParameterError(
            "This model subtracts nothing (center=False), so it has no baseline to replace. "
            "Leave baseline='own' out."
        )
    parts = map(partial(_at_value, data), range(data.sample_shape[0])) if for_each else [data]
    baselines = np.array([OwnBaseline(_own_scaling(p, parameters), data.order) for p in parts])
    # A model run may mask more cells than were fitted. It is then scored on the others.
    if any((scalings[0].valid & ~own.scaling.valid).any() for own in baselines):
        data = replace(data, takes_gaps=True)
    return data.with_per_sample(baseline=baselines.repeat(data.shape[0] // len(baselines)))


def _at_value(data: Matrix, position: int) -> Matrix:
    length = data.shape[0] // data.sample_shape[0]
    rows = np.arange(position * length, (position + 1) * length)
    return replace(
        data,
        source=at_positions(data.source, {data.sample_dims[0]: np.array([position])}),
        per_sample=at_rows(data.per_sample, rows),
        skipped=runs_of(in_runs(data.skipped, rows)),
    )


def _own_scaling(data: Matrix, parameters: CommonParameters) -> Scaling:
    """The model's linear stage, fitted to this data. A base period counts if the dates cover it."""
    period = parameters.base_period
    if period is not None:
        ends = np.bitwise_or.reduce(base_period.period_ends(period, data, data))
        period = period if ends == AT_START | AT_END else None
    n_seasons, weights = seasons.season_count(parameters.anomalies, data), np.ones(data.shape[1])
    center = parameters.center or period is None
    recipe = Recipe(weights, center, n_seasons=n_seasons, has_base_period=period is not None)
    recipe = replace(recipe, design=regressors.design_for(replace(data, recipe=recipe), parameters))
    data = replace(data, recipe=recipe, resources=data.resources.on_device("cpu"))
    # Values are clipped about the baseline, so it is found without that step.
    steps = tuple(step for step in data.with_gaps().steps if not isinstance(step, Clip))
    data = with_fit_design(replace(data, steps=steps), period, data)
    # Allowing for gaps is slower, and with many regressors takes far more memory.
    summary = first_pass.moments_pass(data, "the baseline", gaps=not recipe.design)
    if summary.gaps and recipe.design:
        summary = first_pass.moments_pass(data, "the baseline", gaps=True)
    assert summary.scatter is not None
    return first_pass.statistics_of(summary, summary.scatter.squares, recipe).scaling
