"""`ForEach`: fit and apply one model for each value of a dimension."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.for_each.apart import at_position, scored_apart
from pca_dist.estimators.for_each.fits import FitsByLabel, aligned
from pca_dist.estimators.for_each.slices import Slices
from pca_dist.estimators.methods import METHODS
from pca_dist.estimators.orientation import RemembersData
from pca_dist.estimators.outputs import split_outputs
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer, output_widths, score
from pca_dist.matrix.sizing import Plan
from pca_dist.model.format import model_from_dataset, model_to_dataset
from pca_dist.model.model import Model
from pca_dist.model.variables import on_samples
from pca_dist.preprocess.design import with_design
from pca_dist.preprocess.labelling import checked_modes
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.formats import open_source
from pca_dist.sources.slices import may_hold, positions_among
from pca_dist.sources.source import Source
from pca_dist.store import stacking
from pca_dist.validation import as_names, described
from pca_dist.variables import MODE, OUTPUTS

if TYPE_CHECKING:
    from pca_dist.plots.for_each import PlotsForEach


@dataclass(eq=False, repr=False)
class ForEach(RemembersData):
    """One fit for each value of a dimension, such as each layer of a network, in one result.

    That dimension leads every variable. Where the fits keep different numbers of components, the
    modes that one lacks are NaN. Answers are always labelled, and are lazy if the data is.

    Examples
    --------
    >>> layers = ForEach(PCA(0.9), "layer").fit("activations.zarr")  # doctest: +SKIP
    >>> layers.n_components_.plot()  # doctest: +SKIP
    """

    method: ClassVar[str] = stacking.FOR_EACH

    estimator: Annotated[Any, described("The method to fit to each value: a PCA or any relative.")]
    dim: Annotated[str, described("The dimension whose values are fitted one by one.")]

    def fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:  # type: ignore[override]
        """Fit every value.

        Parameters
        ----------
        X, y, sample_weight
            As for `PCA.fit`, where `X` has the dimension `dim`. A weight that differs between the
            values is the name of a variable.

        Returns
        -------
        self
        """
        return self._fitted_to(self.prepare(X, sample_weight))

    def fit_transform(
        self, X: object, y: object = None, sample_weight: object = None
    ) -> xr.DataArray:
        """Fit every value, and score the same samples. The parameters are those of `fit`."""
        data = self.prepare(X, sample_weight)
        scores = self.fit(data).transform(data)
        check_fit_not_rewritten(self, data)
        return scores

    def transform(self, X: object) -> xr.DataArray:
        """Score samples, each with the fit of its value.

        Parameters
        ----------
        X : source
            Raw data with any of the fitted values, in any order.

        Returns
        -------
        xarray.DataArray of shape (dim, *samples, mode)
        """
        return self.score_dataset(X)["scores"]

    def score_dataset(self, X: object) -> xr.Dataset:
        """The `scores` of `transform`, with the method's other values, in one read."""
        data, dim = self.match(X), self._values.name
        if self.model_.preprocessor.steps:
            fits = list(map(_estimator_of, self._matching(data.source)))
            dataset = scored_apart(data, fits, self._mode_count)
        else:
            data, scorers = self._scoring(data)
            widths = output_widths(scorers) | {"scores": self._mode_count}
            dataset = on_samples(split_outputs(score(data, scorers, widths=widths), widths), data)
        if dim not in dataset.indexes:
            dataset = dataset.assign_coords({dim: self._values})
        return dataset.assign_attrs({stacking.FOR_EACH: dim})

    def inverse_transform(self, X: xr.DataArray) -> Any:
        """Turn scores back into data.

        Parameters
        ----------
        X : xarray.DataArray
            Labelled scores, as from `transform`. Modes that a fit lacks are ignored.

        Returns
        -------
        xarray object
            In the data's own units, with `dim` in front.
        """
        dim = str(self._values.name)
        if isinstance(X, xr.DataArray) and dim in X.coords and dim not in X.dims:
            return self.inverse_transform(X.expand_dims(dim)).squeeze(dim)
        parts = [
            fit.inverse_transform(scores.reindex({MODE: _modes(fit)}, fill_value=0))
            for fit, scores in self._paired(X)
        ]
        labels = X[dim].drop_vars(MODE, errors="ignore").coords
        return stacking.padded(parts, dim).assign_coords(labels)

    def measure_effective_samples(self, scores: xr.DataArray) -> xr.Dataset:
        """As `PCA.measure_effective_samples`, given the scores of every value."""
        dim = str(self._values.name)
        pairs = self._paired(scores.sel({dim: self._values}))
        parts = [
            fit.measure_effective_samples(part.sel({MODE: part[MODE].isin(_modes(fit))}))
            for fit, part in pairs
        ]
        self._model = replace(self.model_, parts=tuple(fit.model_ for fit, _ in pairs))
        errors: xr.Dataset = stacking.padded(parts, dim)
        return errors

    def orient(self, reference: object = None, X: object = None) -> Self:
        """Align the signs of the fits, so that their modes can be compared or averaged.

        Parameters
        ----------
        reference : optional
            Anything that `PCA.orient` takes, for every fit. `{dim: label}` stands for that value's
            fit. By default, each fit follows the one before.
        X : source, optional
            The samples to compare with a series. By default, those of the fit.

        Returns
        -------
        self
        """
        X = self._small_fitted_data if X is None else X
        parts = aligned(self.estimators_, str(self._values.name), reference, X)
        self._model = replace(self.model_, parts=parts)
        return self

    def plan_scores(self, X: object) -> Plan:
        """The plan for scoring the samples of a fit, from metadata alone."""
        checked, data = self.validated(), self.prepare(X)
        return checked._common_parameters()._plan_scores(data, fits=data.sample_shape[0])

    def validated(self) -> Self:
        checked = super().validated()
        if not isinstance(self.estimator, Decomposition):
            raise ParameterError(
                f"A fit for each value needs a PCA or a relative, not {self.estimator!r:.60}. Fit "
                "that to one value at a time, with select."
            )
        if not self.estimator.scores_each_sample:
            raise ParameterError(
                f"{type(self.estimator).__name__} cannot be fitted for each value. Fit one value "
                "at a time, with select."
            )
        checked.estimator = self.estimator.validated()
        if getattr(checked.estimator, "whiten", None) == "zca":
            raise ParameterError(
                "A fit for each value gives scores, and whiten='zca' does not. Use whiten=True."
            )
        return checked

    def _common_parameters(self) -> Decomposition:
        estimator: Decomposition = self.estimator
        return estimator

    def _open(self, X: object, sample_weight: object) -> Matrix:
        self._slices = Slices.of(self.estimator, self.dim, X, sample_weight)
        return self._slices.matrix

    def _plan(self, data: Matrix) -> Plan:
        return _slices_of(data).plan()

    def _fit(self, data: Matrix) -> Model[Any]:
        return replace(_slices_of(data), matrix=data).fit()

    def _match(self, X: object, chosen: CommonParameters) -> Matrix:
        model, dim = self.model_, str(self._values.name)
        if isinstance(X, Matrix) and model.preprocessor.steps and X.sample_dims[:1] == (dim,):
            # Each value is matched to its own fit as it is scored.
            return replace(X, takes_gaps=True) if chosen.missing == "mean" else X
        parameters, variables = self._for_new_data(chosen), as_names(chosen.variables)
        layout = replace(model.layout, sample_dims=(dim, *model.layout.sample_dims))
        preprocessor = replace(model.preprocessor, layout=layout)
        data = preprocessor.open(X, parameters, variables, chosen.select)
        try:
            self._matching(data.source)
        except DataError:
            # Not at first, since the choice may name values that this data does without.
            choice, length = stacking.choice_of(model.facts), stacking.length_of(model.facts)
            if not (choice and may_hold(data.source, dim, length)):
                raise
            data = preprocessor.open(X, parameters, variables, choice | (chosen.select or {}))
            self._matching(data.source)
        dims = (dim, *(other for other in data.sample_dims if other != dim))
        if dims == data.sample_dims:
            return data
        policy = parameters.unwritten
        ordered = Matrix.of(data.source, layout, data.resources, dims, policy, data.order)
        return replace(ordered, steps=data.steps, takes_gaps=data.takes_gaps)

    def _scoring(self, X: object) -> tuple[Matrix, list[Scorer]]:
        parts = self._matching((data := self.match(X)).source)
        if self.model_.preprocessor.steps:  # the first stands for each in turn
            return (fit := _estimator_of(parts[0]))._scoring(at_position(data, 0, fit))
        data = with_design(data, *(part.scaling for part in parts))
        return data, [part.parameters._scorer(part) for part in parts]

    def _matching(self, source: Source) -> list[Model[Any]]:
        """The fit for each value of new data."""
        return [self.model_.parts[position] for position in positions_among(self._values, source)]

    def _paired(self, scores: xr.DataArray) -> list[tuple[Decomposition, xr.DataArray]]:
        dim = self._values.name
        if not isinstance(scores, xr.DataArray) or not {dim, MODE} <= set(scores.coords):
            raise DataError(f"The scores need the coordinates {dim!r} and 'mode' from transform.")
        checked_modes(scores[MODE], self._mode_count)
        bare = scores.drop_vars([name for name in scores.coords if scores[name].dims == (dim,)])
        bare = bare if MODE in bare.dims else bare.expand_dims(MODE, -1)
        fits = map(_estimator_of, self._matching(open_source(scores)))
        return [(fit, bare.isel({dim: position})) for position, fit in enumerate(fits)]

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        model = model_from_dataset(groups[""], METHODS[stacking.method_of(groups[""].attrs)])
        estimator = _estimator_of(model.parts[0])
        select = (estimator.select or {}) | stacking.choice_of(model.facts)
        each = cls(replace(estimator, select=select or None), model.facts[stacking.FOR_EACH])
        each._model = replace(model, parts=tuple(_estimator_of(p).model_ for p in model.parts))
        return each

    @property
    def estimators_(self) -> FitsByLabel:
        """The fitted estimator of each value, by its label."""
        return FitsByLabel(self._values, list(map(_estimator_of, self.model_.parts)))

    @property
    def n_components_(self) -> xr.DataArray:
        """How many components each value keeps."""
        counts, values = [part.n_components for part in self.model_.parts], self._values
        attrs = OUTPUTS["n_components"].attrs
        return xr.DataArray(counts, values.coords, values.dims, "n_components", attrs)

    @property
    def plot(self) -> "PlotsForEach":
        """`dimension()` and `scree()`, as Matplotlib axes."""
        from pca_dist.plots.for_each import PlotsForEach

        return PlotsForEach(model_to_dataset(self.model_), str(self._values.name))

    @property
    def _values(self) -> xr.DataArray:
        """The labels of the fits."""
        assert self.model_.values is not None
        return self.model_.values[str(self.model_.facts[stacking.FOR_EACH])]

    @property
    def _mode_count(self) -> int:
        return max(part.n_components for part in self.model_.parts)


def _slices_of(data: Matrix) -> Slices:
    """The slices of opened data, which stay with the validated estimator that opened it."""
    assert isinstance(data.made_with, ForEach)
    return data.made_with._slices


def _estimator_of(part: Model[Any]) -> Decomposition:
    estimator: Decomposition = type(part.parameters).of_model(part)
    return estimator


def _modes(fit: Decomposition) -> Array:
    return np.arange(1, fit.n_components_ + 1)
