"""Estimator: what everything with a `fit` shares."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import sklearn.exceptions
import xarray as xr
from dask.base import tokenize
from sklearn.base import BaseEstimator

from pca_dist.errors import ParameterError, PCADistError
from pca_dist.estimators import writing
from pca_dist.matrix.checkpoints import checkpointing, with_earlier_memory
from pca_dist.matrix.learning import as_expected
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.scoring import Scorer, plan_scoring
from pca_dist.matrix.sizing import Plan
from pca_dist.matrix.spilling import spilling
from pca_dist.model.format import model_to_dataset
from pca_dist.model.model import Model
from pca_dist.preprocess.baseline import with_baseline
from pca_dist.preprocess.opening import resources_for
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS, CommonParameters
from pca_dist.validation import as_names, validated_dataclass


class NotFittedError(PCADistError, sklearn.exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator that is used before it is fitted."""


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """A dataclass of parameters, and after `fit` a `Model`.

    The constructor only stores its arguments. Each public method validates them, and calls the
    private ones on that validated copy. Most methods subclass `Decomposition`.
    """

    method: ClassVar[str]  # its name in configs and results

    def _open(self, X: object, sample_weight: object) -> Matrix:
        """The first data as a matrix, checked as far as metadata allows."""
        raise NotImplementedError

    def _check(self, data: Matrix) -> None:
        """Refuse what metadata shows that a fit of all the samples at once cannot do."""

    def _plan(self, data: Matrix) -> Plan:
        raise NotImplementedError

    def _fit(self, data: Matrix) -> Model[Any]:
        raise NotImplementedError

    def _common_parameters(self) -> CommonParameters:
        """The parameters that say how data is opened, and where the work runs."""
        raise NotImplementedError

    def _inputs(self, data: Matrix) -> list[tuple[Matrix, CommonParameters]]:
        """Each field that a fit reads, with the parameters by which it was opened."""
        return [(data, self._common_parameters())]

    def _scoring(self, X: object) -> tuple[Matrix, list[Scorer]]:
        """New data, ready to be scored, and the scorer of each fit."""
        raise NotImplementedError

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        """The fitted estimator again, from what `to_datasets` gave."""
        raise NotImplementedError

    def validated(self) -> Self:
        """An unfitted copy whose parameters are checked and in their standard forms."""
        return validated_dataclass(type(self), self._parameters())

    def prepare(self, X: object, sample_weight: object = None) -> Matrix:
        """Open and check the input without reading its values. `plan`, `fit` and the methods that
        score samples all accept the outcome in place of `X`."""
        parameters = self.validated()
        if not isinstance(X, Matrix):
            return replace(parameters._open(X, sample_weight), made_with=parameters)
        if not (isinstance(X.made_with, Estimator) and X.made_with._token() == parameters._token()):
            raise ParameterError(
                f"This data was opened for {X.made_with or 'scoring'}, not for a fit of {self}. "
                "Pass the data itself."
            )
        if sample_weight is not None:
            raise ParameterError("This data is opened already. Give sample_weight to `prepare`.")
        return X

    def plan(self, X: object) -> Plan:
        """Work out how `fit` would go, from metadata alone.

        Parameters
        ----------
        X : source
            Anything that `fit` takes.

        Returns
        -------
        Plan
            With the `solver` that the fit starts with, its typical `passes` over the data, the
            most `memory_bytes` that it adds to a process, and for PCA the expected `seconds`.

        Raises
        ------
        MemoryLimitError
            If no plan fits in `memory_limit`.
        """
        parameters, data = self.validated(), self.prepare(X)
        parameters._check(data)
        with spilling(parameters._common_parameters().scratch, reads_again=False):  # as `fit` does
            plan = parameters._plan(data := as_expected(data))
        return replace(plan, reads=plan.reads + data.preliminary_passes)

    def fit(self, X: object, y: object = None, **options: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : source
            A path or URL, or an xarray, Dask, Zarr, NumPy, pandas, polars, SciPy sparse or AnnData
            object. The work runs on the current `distributed.Client`, or else on threads.
        y : ignored
            For scikit-learn's pipelines.
        **options
            Refused. A named `sample_weight` would tell scikit-learn that the method takes one.

        Returns
        -------
        self
        """
        for name, value in options.items():
            if name != "sample_weight" or value is not None:
                raise ParameterError(f"{type(self).__name__}.fit takes no {name}. Leave it out.")
        return self._fitted_to(self.prepare(X))

    def match(
        self,
        X: object,
        variables: str | list[str] | None = None,
        select: Mapping[str, object] | None = None,
        baseline: str = "model",
        missing: str | None = None,
    ) -> Matrix:
        """Open new data and match it to the model by label.

        Parameters
        ----------
        X : source
            Anything that `fit` takes.
        variables : str or list of str, optional
            The names of the variables, if they go by other names there.
        select : dict, optional
            A part of the data, in the form of the parameter `select`.
        baseline : {"model", "own"}, default "model"
            Whose mean, seasons and trend are removed. "own" reads the data once to fit its own,
            as for a model run with a bias. Otherwise no values are read.
        missing : {"mean"}, optional
            Score samples that have gaps, or that lack features, on the values that they have,
            although the model was fitted without `missing`.

        Returns
        -------
        Matrix
            Any method that takes new data accepts it in place of `X`.
        """
        chosen = CommonParameters()
        if variables is not None or select is not None or missing is not None:
            given = {"variables": variables, "select": select, "missing": missing or "error"}
            chosen = validated_dataclass(CommonParameters, given)
        data, model = self._match(X, chosen), self.model_
        scalings = [part.scaling for part in model.parts or [model]]
        return with_baseline(data, baseline, model.parameters, scalings, bool(model.parts))

    def _match(self, X: object, chosen: CommonParameters) -> Matrix:
        """`chosen` holds the validated `variables`, `select` and `missing`."""
        preprocessor, parameters = self.model_.preprocessor, self._for_new_data(chosen)
        return preprocessor.open(X, parameters, as_names(chosen.variables), chosen.select)

    def _for_new_data(self, chosen: CommonParameters) -> CommonParameters:
        """The parameters by which new data is opened. It may take gaps where the fit took none."""
        parameters = self.validated()._common_parameters()
        return replace(parameters, missing="mean") if chosen.missing == "mean" else parameters

    def to_dataset(self) -> xr.Dataset:
        """The model on the input's own dimensions and coordinates.

        Returns
        -------
        xarray.Dataset
            A copy, so editing it leaves the model as it is.
        """
        return model_to_dataset(self.model_).copy(deep=True)

    def to_datasets(self) -> dict[str, xr.Dataset]:
        """All that is saved: the model under "", and each group under its name. It is read-only."""
        return {"": model_to_dataset(self.model_)}

    save = writing.save
    export = writing.export
    annotate = writing.annotate

    def _sample_scorer(self) -> Any:
        """The estimator whose `score_dataset` gives the scores: itself, or the one it wraps."""
        return getattr(self, "estimator_", self)

    def _resources(self) -> Resources:
        return resources_for(None, self.validated()._common_parameters())

    def scoring_resources(self, X: object) -> Resources:
        """Where to compute the lazy scores of `X`, on as many threads as the memory allows."""
        data, scorers = self._scoring(X)
        return replace(data.resources, threads=plan_scoring(data, scorers).threads)

    def set_runtime_parameters(self, **parameters: Any) -> None:
        """Set `memory_limit`, `device`, `scratch` or `unwritten`, wherever they are held."""
        self._common_parameters().__dict__.update(parameters)

    @property
    def model_(self) -> Model[Any]:
        """The fitted state, one immutable value."""
        return self._stored_model()

    @property
    def n_features_in_(self) -> int:
        """How many features a sample has, the masked ones included."""
        return self._stored_model().preprocessor.layout.whole.size

    def _stored_model(self) -> Model[Any]:
        """The model as the fit left it, before `model_` applies any later change of parameters."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _fitted_to(self, data: Matrix) -> Self:
        (parameters := self.validated())._check(data)
        scratch = parameters._common_parameters().scratch
        with (
            checkpointing(scratch, lambda: (data.source.location, parameters._token())),
            spilling(scratch, reads_again=bool(data.steps)),
        ):
            self._model = parameters._fit(with_earlier_memory(data).measured())
        return self

    def _parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _token(self) -> str:
        """The same for estimators that would give the same model."""
        parameters = {
            name: value._token() if isinstance(value, Estimator) else value
            for name, value in self._parameters().items()
            if name not in (*RUNTIME_PARAMETERS, "random_state")
        }
        return str(tokenize(self.method, parameters))

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _repr_html_(self) -> str:
        from pca_dist.plots.html import notebook_display

        fitted = self.__sklearn_is_fitted__()
        return notebook_display(self) if fitted else str(self._repr_html_inner())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
