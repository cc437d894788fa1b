"""Open what a user passes as a Matrix for a fit. No values are read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from pca_dist.errors import PCADistWarning
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.step import Step
from pca_dist.matrix.unwritten import describe_runs
from pca_dist.preprocess import seasons
from pca_dist.preprocess.base_period import at_all_dates
from pca_dist.preprocess.covariances import Sufficient, with_stand_ins
from pca_dist.preprocess.design import recipe_for, with_groups
from pca_dist.preprocess.grids import within_cells
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.periods import by_calendar
from pca_dist.preprocess.steps import steps_of
from pca_dist.preprocess.weights import feature_weights, with_areas
from pca_dist.sources.columns import dims_of_column
from pca_dist.sources.dimensions import default_sample_dim
from pca_dist.sources.formats import open_input
from pca_dist.sources.formats.choice import check_chosen
from pca_dist.sources.formats.tables.roles import Roles, with_roles
from pca_dist.sources.formats.tables.source import TableSource
from pca_dist.sources.label_memory import label_bytes, limiting_labels
from pca_dist.sources.selection import at_positions, chosen_cells, chosen_positions
from pca_dist.sources.source import Source
from pca_dist.validation import as_names


@dataclass(frozen=True)
class Input:
    """An opened source, with the steps that were asked of it and what they have measured."""

    source: Source
    steps: tuple[Step, ...] = ()
    measured: Mapping[str, Array] = field(default_factory=dict)


def opened(
    data: object,
    variables: Sequence[str] | None,
    parameters: CommonParameters,
    layout: Layout | None = None,
    select: Mapping[str, object] | None = None,
    sample_weight: object = None,
) -> Input:
    """Open any source, for a first fit or for a model of this `layout`. Labels that would not fit
    in memory are refused before they are loaded."""
    if isinstance(data, Input):
        return data
    covariates = as_names(parameters.regress_out) or []
    covariates = [*covariates, sample_weight] if isinstance(sample_weight, str) else covariates
    filters = {*(parameters.select or ()), *(select or ())}
    roles = Roles(parameters.index, filters, covariates, scratch=parameters.scratch or None)
    if layout is not None:
        labels = {} if layout.coords is None else layout.coords.indexes
        by_name = "feature" in labels and not layout.cut_dims
        by_name = by_name and variables == as_names(parameters.variables)
        roles = replace(
            roles,
            index=None,
            model_features=list(map(str, labels["feature"])) if by_name else [],
            model_index=parameters.index or next(iter(layout.sample_dims), None),
        )
    with (
        limiting_labels(lambda: resources_for(None, parameters).own_memory_bytes),
        with_roles(roles),
    ):
        return Input(open_input(data, variables))


def sample_dims_of(source: Source, parameters: CommonParameters) -> list[str]:
    """The dimensions that count samples, for those who need them before a selection is made."""
    given = as_names(parameters.sample_dims)
    return given or [default_sample_dim(source.fields[0].sizes, source.labels)]


def check_variables(asked: Sequence[str] | None, source: Source) -> None:
    """Refuse `variables` for data that had none to choose from. A table's are its columns."""
    if not isinstance(source, TableSource):
        check_chosen(asked, [field.name for field in source.fields])


def resources_for(source: Source | None, parameters: CommonParameters) -> Resources:
    """Where to work on a source. Data in this process's memory is worked on here, since sending
    it costs more than that."""
    limit = cast(int | None, parameters.memory_limit)  # once it is validated
    resources = Resources.detect(limit, source is None or not source.lazy or source.local)
    if source is None:
        return resources
    device = "cuda" if any(field.on_gpu for field in source.fields) else parameters.device
    return resources.on_device(device).less(label_bytes(source))


def open_for_fit(
    data: object,
    parameters: CommonParameters,
    sample_weight: object = None,
    sufficient: Sufficient = "samples",
) -> Matrix:
    """The first data of a model, which defines its features."""
    given = opened(data, as_names(parameters.variables), parameters, sample_weight=sample_weight)
    check_variables(as_names(parameters.variables), given.source)
    source = with_stand_ins(given.source, parameters, sufficient)
    source, positions = chosen_positions(source, parameters.select or {})
    selected = at_positions(source, positions)
    layout = Layout.of(selected, as_names(parameters.sample_dims), tuple(positions))
    steps = steps_of(parameters, [*given.steps, *(parameters.steps or ())])
    choices = parameters.select or {}
    weights = with_areas(parameters.weights, source, layout, positions)
    weights = feature_weights(weights, layout, selected.labels)
    cells, read, order = chosen_cells(selected, choices), selected, None
    if any(step.measures for step in steps):  # they see all the features
        order, choices = _order_at(positions, source, layout), of_samples(choices, source, layout)
        positions = {dim: positions[dim] for dim in positions if dim in layout.sample_dims}
        read = at_positions(source, positions)
    matrix = as_matrix(read, layout, layout.sample_dims, parameters, order)
    matrix = with_steps(matrix, steps, replace(given, source=source), positions)
    matrix = by_calendar(matrix, parameters)
    n_seasons = seasons.season_count(parameters.anomalies, matrix)
    recipe = recipe_for(parameters, layout, weights, n_seasons)
    matrix = within_cells(replace(matrix, recipe=recipe, steps_are_fitted=False), cells)
    record = at_all_dates(source, choices) if parameters.base_period else None
    return with_groups(matrix, record, parameters, sample_weight)


def _order_at(positions: Mapping[str, Array], source: Source, layout: Layout) -> Array | None:
    """The feature in each column of a source, whose part at these positions has the layout."""
    masks = []
    for variable, stored in zip(layout.variables, source.fields, strict=True):
        mask = np.zeros([stored.sizes[dim] for dim in variable.dims], bool)
        places = (positions.get(dim, np.arange(stored.sizes[dim])) for dim in variable.dims)
        mask[np.ix_(*places)] = True
        masks.append(mask)
    is_feature = np.concatenate(masks, axis=None)
    return None if is_feature.all() else np.where(is_feature, is_feature.cumsum() - 1, -1)


def of_samples(choices: Mapping[str, object], source: Source, layout: Layout) -> dict[str, object]:
    """A selection without its filters on features. One that a batch lacks was such, if any was."""

    def is_of_features(name: str) -> bool:
        if dims := dims_of_column(source, name):
            return any(dim in layout.cut_dims for dim in dims)
        return name not in layout.sample_dims and bool(layout.cut_dims)

    return {name: choices[name] for name in choices if not is_of_features(name)}


def as_matrix(
    source: Source,
    layout: Layout,
    sample_dims: tuple[str, ...],
    parameters: CommonParameters,
    order: Array | None = None,
) -> Matrix:
    """`Matrix.of`, with a warning if samples are skipped."""
    resources = resources_for(source, parameters)
    matrix = Matrix.of(source, layout, resources, sample_dims, parameters.unwritten, order)
    if len(matrix.skipped):
        warnings.warn(
            f"Samples {describe_runs(matrix.skipped)} (counted from 0) lie in chunks that the "
            "store does not hold, and are skipped.",
            PCADistWarning,
            stacklevel=5,
        )
    return matrix


def with_steps(
    matrix: Matrix, steps: tuple[Step, ...], whole: Input, positions: Mapping[str, Array]
) -> Matrix:
    """The matrix, which is the `whole` input at these positions, with steps to make."""
    # What was measured beforehand is for the samples along the first dimension.
    first = next(iter(whole.source.fields[0].dims), None)
    known = whole.measured if matrix.sample_dims == (first,) else {}
    rows = positions.get(str(first), slice(None))
    return matrix.with_per_sample(**{name: known[name][rows] for name in known}).with_steps(steps)
