"""Preprocessor: all that a model does to raw data before its components see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Recipe, Scaling
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.learning import with_gaps_counted
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Step
from pca_dist.preprocess import opening
from pca_dist.preprocess.alignment import align
from pca_dist.preprocess.base_period import at_all_dates
from pca_dist.preprocess.covariances import check_has_samples
from pca_dist.preprocess.design import with_design, with_groups
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.periods import by_calendar
from pca_dist.sources.selection import at_positions, chosen_positions, with_present_labels
from pca_dist.sources.source import Source
from pca_dist.validation import as_names


@dataclass(frozen=True)
class Preprocessor:
    """The features of a model, the steps that change their values, and the last, linear stage.

    That stage is centring, seasons, scales and weights. A fit applies it to the merged summary of
    its first pass, so it costs no pass of its own.
    """

    layout: Layout
    steps: tuple[Step, ...]
    recipe: Recipe  # what was asked of the linear stage
    scaling: Scaling  # what that came to
    notes: Mapping[str, str] = field(default_factory=dict)  # what each part did, in words

    @classmethod
    def of(cls, data: Matrix, scaling: Scaling) -> "Preprocessor":
        """That of a fit of this data."""
        return cls(data.layout, data.steps, data.recipe, scaling, data.notes).scaled_by(scaling)

    def scaled_by(self, scaling: Scaling) -> "Preprocessor":
        """With this linear stage, also in the steps that share it, as when a model is loaded."""
        return replace(self, scaling=scaling, steps=tuple(s.loaded(scaling) for s in self.steps))

    def prepared(self, data: Matrix) -> Matrix:
        """Data that was opened for a first fit of the same features, with what this one learned."""
        return data.prepared_like(self.layout, _as_opened(self.steps, data)).noted(**self.notes)

    def refitting(self, data: Matrix) -> Matrix:
        """`prepared` for a fit of all the samples again, whose gaps are counted afresh."""
        return with_gaps_counted(self.prepared(data), is_all=True)

    def restored(self, values: Array) -> Array:
        """Undo the steps on whole rows as far as possible, with NaN at features that they drop."""
        for step in reversed(self.steps):
            values = step.invert(values)
        return self.layout.spread(values)

    def open(
        self,
        data: object,
        parameters: CommonParameters,
        variables: Sequence[str] | None = None,
        select: Mapping[str, object] | None = None,
    ) -> Matrix:
        """New data, with its columns matched to the model's features by label. Reads no values."""
        if not isinstance(data, Matrix):
            return self._matched(data, parameters, variables, select or {})
        if variables or select:
            raise ParameterError("This data is matched already. Choose from it in that first call.")
        check_has_samples(data.source, parameters)
        resources = opening.resources_for(data.source, parameters)
        takes_gaps = data.takes_gaps or parameters.missing == "mean"
        matrix = replace(data, resources=resources, takes_gaps=takes_gaps, made_with=None)
        if data.layout is self.layout and (data.steps_are_fitted or not data.steps):
            return matrix
        if [s.unfitted() for s in data.steps] != [s.unfitted() for s in self.steps]:
            raise DataError("This data was matched to a model with other steps. Pass it as it is.")
        if not data.steps_are_fitted and data.layout.variables is self.layout.variables:
            return self.prepared(matrix)
        return self._matched_again(matrix, parameters)

    def open_batch(
        self, data: object, parameters: CommonParameters, sample_weight: object
    ) -> Matrix:
        """More samples to fit. They pass the same filters on samples as the first did."""
        layout, record = self.layout, None
        if not isinstance(data, Matrix):
            names = _variable_names(layout, parameters)
            data = opening.opened(data, names, parameters, layout, sample_weight=sample_weight)
            # The features are matched by label, whichever filter chose them.
            filters = opening.of_samples(parameters.select or {}, data.source, layout)
            filters = with_present_labels(data.source, filters, layout.sample_dims)
            if parameters.base_period:
                record = at_all_dates(data.source, filters)
                record = self._aligned(record, parameters)[0]
            data = self._matched(data, parameters, None, filters)
        matrix = replace(self.open(data, parameters), recipe=self.recipe)
        matrix = replace(matrix, notes={**self.notes, **matrix.notes})
        matrix = with_groups(matrix, record, parameters, sample_weight)
        matrix = matrix.prepared_like(layout, _as_opened(self.steps, matrix) or matrix.steps)
        fixed = matrix.recipe.fixed  # it must know the batch's seasons and categories
        return with_gaps_counted(matrix if fixed is None else with_design(matrix, fixed))

    def _matched(
        self,
        data: object,
        parameters: CommonParameters,
        variables: Sequence[str] | None,
        select: Mapping[str, object],
    ) -> Matrix:
        names = variables or _variable_names(self.layout, parameters)
        given = opening.opened(data, names, parameters, self.layout, select)
        opening.check_variables(variables, given.source)
        check_has_samples(given.source, parameters)
        steps = _merged(given.steps, self.steps)
        whole, positions = chosen_positions(given.source, select)
        source, sample_dims, order = self._aligned(
            at_positions(whole, positions), parameters, steps
        )
        if any(step.measures for step in steps) and not positions.keys() <= set(sample_dims):
            positions = {dim: positions[dim] for dim in positions if dim in sample_dims}
            source, sample_dims, order = self._aligned(
                at_positions(whole, positions), parameters, steps
            )
        matrix = opening.as_matrix(source, self.layout, sample_dims, parameters, order)
        recipe = replace(matrix.recipe, ignores_time_bounds=self.recipe.ignores_time_bounds)
        matrix = replace(matrix, recipe=recipe, takes_gaps=parameters.missing == "mean")
        matrix = opening.with_steps(matrix, steps, replace(given, source=whole), positions)
        return _complete(by_calendar(matrix, parameters))

    def _matched_again(self, matrix: Matrix, parameters: CommonParameters) -> Matrix:
        """A matrix that was opened for another model, whose features may lie in another order."""
        places = {variable.name: place for place, variable in enumerate(self.layout.variables)}
        fields = sorted(matrix.fields, key=lambda field: places.get(field.name, 0))
        source = replace(matrix.source, fields=tuple(fields))
        parameters = replace(parameters, missing="mean") if matrix.takes_gaps else parameters
        source, sample_dims, order = self._aligned(source, parameters)
        if set(sample_dims) != set(matrix.sample_dims):
            raise DataError(
                "This data was matched to a model of other dimensions. Pass it as it is."
            )
        per_sample = {n: v for n, v in matrix.per_sample.items() if n not in ("season", "group")}
        matrix = replace(
            matrix, source=source, order=order, layout=self.layout, per_sample=per_sample
        )
        return _complete(
            replace(matrix, steps=_as_opened(self.steps, matrix), steps_are_fitted=True)
        )

    def _aligned(
        self, source: Source, parameters: CommonParameters, steps: Sequence[Step] = ()
    ) -> tuple[Source, tuple[str, ...], Array | None]:
        """`align`, to the features that are kept. Steps may need the source's other columns, and
        may do without some of the model's."""
        layout, loose = self.layout, bool(steps or self.steps) or self.layout.kept is not None
        loose |= parameters.missing == "mean"
        owner, cut = type(parameters).__name__, not (steps or self.steps)
        source, sample_dims, order = align(layout.whole, source, owner, loose, cut)
        if layout.kept is not None:
            renumbered = np.append(layout.spread(np.arange(layout.size), -1), -1)
            order = renumbered[:-1] if order is None else renumbered[order]
        return source, sample_dims, order


def _merged(of_data: Sequence[Step], of_model: Sequence[Step]) -> tuple[Step, ...]:
    """The steps to make. One that both the data and the model ask for is made once."""
    ours = {step.name: step.unfitted() for step in of_model}
    for step in (step for step in of_data if ours.get(step.name, step) != step):
        raise DataError(
            f"The data is prepared by {step}, and the model by {ours[step.name]}. Pass the raw "
            "data, since the model makes its own steps."
        )
    return (*(step for step in of_data if step.name not in ours), *of_model)


def _as_opened(steps: Sequence[Step], data: Matrix) -> tuple[Step, ...]:
    """A model's fitted steps, with what the same steps of the data took from its source."""
    opened = {step.name: step for step in data.steps}
    return tuple(
        replace(step, **{name: getattr(opened[step.name], name) for name in step.transient})
        for step in steps
    )


def _complete(matrix: Matrix) -> Matrix:
    """Refuse data that lacks features of the model, unless they can be taken for gaps."""
    if matrix.order is None or not (lacking := matrix.lacks_features):
        return matrix
    if not matrix.takes_gaps or lacking == matrix.shape[1]:
        first = np.setdiff1d(np.arange(matrix.shape[1]), matrix.order)[0]
        needed = matrix.layout.nouns.feature.counted(matrix.shape[1])
        raise DataError(
            f"The new data lacks {lacking:,} of the {needed} "
            f"that the model uses, first {matrix.layout.name(first)}. Give it the same labels, or "
            "score samples on the features that they have, with match(X, missing='mean') or "
            "--missing mean."
        )
    return matrix


def _variable_names(layout: Layout, parameters: CommonParameters) -> list[str] | None:
    names = [variable.name for variable in layout.variables]
    return as_names(parameters.variables) if None in names else list(map(str, names))
