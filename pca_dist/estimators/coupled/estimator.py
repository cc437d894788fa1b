"""The estimators of two fields. They differ only in which fields they whiten."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from pca_dist.errors import ParameterError, PCADistError
from pca_dist.estimators.coupled.fitting import CoupledFit, memory_of
from pca_dist.estimators.coupled.pair import Pair, TwoFields
from pca_dist.estimators.coupled.parameters import CoupledParameters, plain_preparation
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.outputs import fitted, times
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.estimators.weights_scorer import WeightsScorer
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.lazy import computed
from pca_dist.matrix.learning import as_expected
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Scorer
from pca_dist.matrix.sizing import Plan
from pca_dist.model.format import model_from_dataset, model_to_dataset
from pca_dist.model.model import Model
from pca_dist.model.signs import flipped
from pca_dist.model.variables import on_samples
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS, CommonParameters
from pca_dist.preprocess.timeline import labels_along, shifted
from pca_dist.solvers.goal import Goal
from pca_dist.validation import Count, described

# The group of a result that holds the model of the second field.
SECOND = "second"


@dataclass(eq=False, repr=False)
class Coupled(CoupledParameters, Decomposition):
    """Its own model is that of the first field, and holds the like for the second."""

    whitens: ClassVar[tuple[bool, bool]]
    always_centres: ClassVar[bool] = True
    takes_series: ClassVar[bool] = True
    scores_each_sample: ClassVar[bool] = False

    singular_values_ = fitted("singular_values", "The covariance of each pair of scores.")
    squared_covariance_fraction_ = fitted("squared_covariance_fraction")
    correlations_ = fitted("correlations")
    homogeneous_patterns_ = fitted("homogeneous_pattern")
    heterogeneous_patterns_ = fitted("heterogeneous_pattern")
    p_values_ = fitted("permutation_p_value", "Of each mode, after a fit with `n_permutations`.")

    def fit(self, X: object, Y: object = None, **options: Any) -> Self:  # type: ignore[override]
        """Fit the model on the samples that two fields have in common.

        Parameters
        ----------
        X, Y : source
            Anything that `PCA.fit` takes. They may lie on different grids, and their samples are
            matched by label. Without `Y`, the parameter `second` chooses it from `X`.
        **options
            Refused.

        Returns
        -------
        self
        """
        return super().fit(_both(X, Y), **options)

    def plan(self, X: object, Y: object = None) -> Plan:
        """Work out how `fit(X, Y)` would go, from metadata alone."""
        return super().plan(_both(X, Y))

    def fit_transform(self, X: object, Y: object = None, **options: Any) -> Any:  # type: ignore[override]
        """Fit the model, and return the scores of `X` and of `Y`, as `transform` does."""
        data = self.prepare(_both(X, Y)).measured()
        assert isinstance(data, Pair)
        scores = self.fit(data, **options)._transform(data), self.second_._transform(data.second)
        check_fit_not_rewritten(self, data)
        return scores

    def transform(self, X: object = None, Y: object = None) -> Any:
        """Score samples of either field, or of both.

        Parameters
        ----------
        X, Y : source, optional
            Raw data. Each is matched to its own side of the model, and prepared as in the fit.

        Returns
        -------
        array or xarray.DataArray of shape (*samples, mode)
            On the field's own samples. For both fields, a pair of them.
        """
        if Y is None:
            return self._transform(X)
        scores = self.second_._transform(Y)
        return scores if X is None else (self._transform(X), scores)

    def predict(self, X: object) -> Any:
        """Predict the second field from the first, by least squares on the scores.

        Parameters
        ----------
        X : source
            Raw data of the first field.

        Returns
        -------
        array or xarray object
            In the second field's own units and on its grid. It is dated `lag` steps after `X`.
        """
        data, second = self._for_scoring(X), self.second_
        scores, model = self._output(data, "scores"), second.model_
        is_later = "lag_length" in model.facts and data.source.xarray_out and data.sample_dims
        if is_later and (labels := labels_along(data, data.series_dim)) is not None:
            later = shifted(labels, model.facts["lag_length"], model.facts["lag_unit"])
            along = [name for name in scores.coords if data.series_dim in scores[name].dims]
            scores = scores.drop_vars(along).assign_coords({labels.name: later.variable})
        second._model = model.with_arrays(
            reconstruction_patterns=model.arrays["prediction_patterns"]
        )
        return second.inverse_transform(scores)

    def score_dataset(self, X: object) -> xr.Dataset:
        """The `scores` of the first field. For the opened data of a fit, also `second_scores`."""
        dataset = super().score_dataset(X)
        if not isinstance(X, Pair):
            return dataset
        second = self.second_
        other = second._for_scoring(X.second)
        scores = second._outputs(other)["scores"]
        scores = computed(scores, second.scoring_resources(other), "Scoring")
        paired = np.full((X.shape[0], scores.shape[-1]), np.nan, scores.dtype)
        paired[X.paired[0]] = scores.reshape(-1, scores.shape[-1])[X.paired[1]]
        beside = on_samples({"second_scores": paired.reshape(*X.sample_shape, -1)}, X)
        return dataset.assign(second_scores=beside["second_scores"].variable)

    @property
    def second_(self) -> Self:
        """The second field's side of the model: an estimator with its components and patterns."""
        if SECOND not in self.model_.groups:
            raise ParameterError("This is the second field's side. Use the model that it is from.")
        second = self.of_model(self.model_.groups[SECOND])
        second.set_runtime_parameters(**{name: getattr(self, name) for name in RUNTIME_PARAMETERS})
        return second

    def to_datasets(self) -> dict[str, xr.Dataset]:
        others = {name: model_to_dataset(model) for name, model in self.model_.groups.items()}
        return super().to_datasets() | others

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        estimator = super().from_datasets(groups)
        if not estimator.model_.facts["is_second"]:
            second = model_from_dataset(groups[SECOND], cls)
            estimator._model = replace(estimator.model_, groups={SECOND: second})
            if "weights" in (preparation := estimator.second or {}):
                estimator.second = preparation | {"weights": second.parameters.weights}
        return estimator

    def _for_second(self) -> Self:
        """The validated parameters by which the second field is opened and scored."""
        return replace(self, **self._second_preparation(self), second=None).validated()

    def _open(self, X: object, sample_weight: object) -> Matrix:
        if not isinstance(X, TwoFields) and not {"variables", "select"} & set(self.second or ()):
            raise ParameterError(
                f"{type(self).__name__} needs two fields. Give fit(X, Y), or --second-source. If "
                "one source holds both, choose the second by variables or select in `second`."
            )
        first, second = X if isinstance(X, TwoFields) else (X, X)
        opened = super()._open(first, sample_weight)
        try:
            other = Decomposition._open(self._for_second(), second, None)
        except PCADistError as error:
            hint = "This is about the second field, whose own parameters go in `second` (--second)."
            error.args = (f"{error} {hint}",)
            raise
        return Pair.matched(opened, other, self.lag)

    def _inputs(self, data: Matrix) -> list[tuple[Matrix, CommonParameters]]:
        assert isinstance(data, Pair)
        return [(data, self), (data.second, self._for_second())]

    def _check(self, data: Matrix) -> None:
        assert isinstance(data, Pair)
        self._task(data).check(data.paired[0].size, [data.shape[1], data.second.shape[1]])
        super()._check(data)
        Decomposition._check(self._for_second(), data.second)

    def _goal(self) -> Goal:
        return Goal(self.n_components, self.tol, seed=self.random_state)

    def _task(self, data: Matrix) -> CoupledFit:
        assert isinstance(data, Pair)
        reduced = getattr(self, "n_pca_components", None)
        return CoupledFit(
            data, self._goal(), self.whitens, reduced, self.n_permutations, self.block_length
        )

    def _plan(self, data: Matrix) -> Plan:
        assert isinstance(data, Pair)
        data = replace(data, second=as_expected(data.second))
        first, second = plans = self._task(data).within_memory().plans()
        memory = min(memory_of(plans, data.common()[0]), data.resources.memory_bytes)
        return replace(first, reads=max(first.reads, second.reads), memory_bytes=memory)

    def _fit(self, data: Matrix) -> Model[Self]:
        task = self._task(data).within_memory()
        outcome, models = task.run(), list[Model[Self]]()
        facts, coupling = dict(outcome.facts), outcome.coupling
        facts |= task.data.time_shift(self.lag)
        owners = replace(self, second=plain_preparation(self.second)), self._for_second()
        for owner, field, scaling, arrays in zip(
            owners, task.data.common()[0], outcome.scalings, coupling.fields, strict=True
        ):
            of_field = facts | {"is_second": len(models)}
            model = owner._model_of(field, scaling, {}, of_field, outcome.attempts, outcome.passes)
            models.append(replace(model, arrays=arrays | coupling.shared))
        return replace(models[0], groups={SECOND: models[1]})

    def _flipped(self, flips: Array) -> Model[Any]:
        others = {name: flipped(model, flips) for name, model in self.model_.groups.items()}
        return replace(super()._flipped(flips), groups=others)

    def _scorer(self, model: Model[Any]) -> Scorer:
        if self.whitens[model.facts["is_second"]]:
            return WeightsScorer.of(model, _gap_errors(model))
        return super()._scorer(model)

    def _decoder(self, model: Model[Any], dtype: DTypeLike) -> RowMap:
        return times(model.arrays["reconstruction_patterns"], dtype)


def _gap_errors(model: Model[Any]) -> Array:
    """Each weight of a whitened field, times the deviation that the patterns leave of its feature.

    The scores are uncorrelated and have variance 1, so what they explain adds up.
    """
    explained = np.square(model.arrays["reconstruction_patterns"]).sum(axis=0)
    shares = np.square(model.arrays["homogeneous_pattern"]).sum(axis=0).clip(max=1)
    return model.arrays["components"] * np.sqrt(safe_divide(explained, shares) * (1 - shares))


def _both(X: object, Y: object) -> object:
    return X if Y is None else TwoFields(X, Y)


@dataclass(eq=False, repr=False)
class MCA(Coupled):
    """Maximum covariance analysis: a pattern in each of two fields, whose scores covary most."""

    method: ClassVar[str] = "mca"
    whitens: ClassVar[tuple[bool, bool]] = (False, False)


@dataclass(eq=False, repr=False)
class _Whitening(Coupled):
    n_pca_components: Annotated[
        Count | None,
        described(
            "Whiten so many principal components of a field. By default all of one with at least "
            "4 samples for each feature, and else the root of the number of samples."
        ),
    ] = None

    reduction_ = fitted("reduction", "How many principal components were whitened, and why.")


class CCA(_Whitening):
    """Canonical correlation analysis: weights for two fields, whose scores correlate most."""

    method: ClassVar[str] = "cca"
    whitens: ClassVar[tuple[bool, bool]] = (True, True)


class RDA(_Whitening):
    """Redundancy analysis: the scores of one field that explain most variance of another."""

    method: ClassVar[str] = "rda"
    whitens: ClassVar[tuple[bool, bool]] = (True, False)
