"""Preprocessor: all that a model does to raw data before its components see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.scaling import Recipe, Scaling
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Step
from pca_dist.preprocess import opening
from pca_dist.preprocess.alignment import align
from pca_dist.preprocess.parameters import CommonParameters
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

    @classmethod
    def of(cls, data: Matrix, scaling: Scaling) -> "Preprocessor":
        """That of a fit of this data."""
        return cls(data.layout, data.steps, data.recipe, scaling)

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
        if [s.unfitted() for s in data.steps] != [s.unfitted() for s in self.steps]:
            raise DataError("This data was matched to a model with other steps. Pass it as it is.")
        resources = opening.resources_for(data.source, parameters)
        matrix = replace(data, resources=resources, made_with=None)
        matrix = replace(matrix, steps=self.steps, steps_are_fitted=True)
        if data.layout is self.layout:
            return matrix
        return _matched_again(matrix, self.layout, parameters)

    def open_batch(
        self, data: object, parameters: CommonParameters, sample_weight: object
    ) -> Matrix:
        """More samples to fit. They pass the same filters on samples as the first did."""
        layout, record = self.layout, None
        if not isinstance(data, Matrix):
            data = opening.opened(data, _variable_names(layout, parameters), parameters)
            # The features are matched by label, whichever filter chose them.
            filters = dict(parameters.select or {})
            filters = {
                n: filters[n] for n in filters if not _is_of_features(n, data.source, layout)
            }
            filters = with_present_labels(data.source, filters, layout.sample_dims)
            if parameters.base_period:
                record = opening.at_all_dates(data.source, filters)
                record = align(layout, record, type(parameters).__name__)[0]
            data = self._matched(data, parameters, None, filters)
        matrix = replace(self.open(data, parameters), recipe=self.recipe)
        return opening.with_groups(matrix, record, parameters, sample_weight)

    def _matched(
        self,
        data: object,
        parameters: CommonParameters,
        variables: Sequence[str] | None,
        select: Mapping[str, object],
    ) -> Matrix:
        names = variables or _variable_names(self.layout, parameters)
        given = opening.opened(data, names, parameters)
        opening.check_variables(variables, given.source)
        whole, positions = chosen_positions(given.source, select)
        owner = type(parameters).__name__
        source, sample_dims, order = align(self.layout, at_positions(whole, positions), owner)
        matrix = opening.as_matrix(source, self.layout, sample_dims, parameters, order)
        steps = opening.merged_steps(given.steps, self.steps)
        return opening.with_steps(matrix, steps, replace(given, source=whole), positions)


def _is_of_features(name: str, source: Source, layout: Layout) -> bool:
    """Whether a filter was on the features. One that a batch lacks was, if any was."""
    if source.labels is not None and name in source.labels.variables:
        return any(dim in layout.cut_dims for dim in source.labels[name].dims)
    return name not in layout.sample_dims and bool(layout.cut_dims)


def _variable_names(layout: Layout, parameters: CommonParameters) -> list[str] | None:
    names = [variable.name for variable in layout.variables]
    return as_names(parameters.variables) if None in names else list(map(str, names))


def _matched_again(matrix: Matrix, layout: Layout, parameters: CommonParameters) -> Matrix:
    """A matrix that was opened for another model, whose features may lie in another order."""
    places = {variable.name: place for place, variable in enumerate(layout.variables)}
    fields = sorted(matrix.fields, key=lambda field: places.get(field.name, 0))
    source = replace(matrix.source, fields=tuple(fields))
    source, sample_dims, order = align(layout, source, type(parameters).__name__)
    if set(sample_dims) != set(matrix.sample_dims):
        raise DataError("This data was matched to a model of other dimensions. Pass it as it is.")
    per_sample = {n: v for n, v in matrix.per_sample.items() if n not in ("season", "group")}
    return replace(matrix, source=source, order=order, layout=layout, per_sample=per_sample)
