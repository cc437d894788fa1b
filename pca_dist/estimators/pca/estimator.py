"""The PCA estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from pca_dist.errors import ParameterError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.likelihood import Likelihood
from pca_dist.estimators.outputs import fitted, times
from pca_dist.estimators.pca import findings, gaussian, inference, parameters, zca
from pca_dist.estimators.pca.batches import Batches, add_batch
from pca_dist.estimators.pca.patterns import with_pattern
from pca_dist.estimators.pca.scores import measured_errors, scorer_of, whitening_of
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Scorer, score
from pca_dist.matrix.sizing import Plan
from pca_dist.model.format import model_from_dataset
from pca_dist.model.model import Model
from pca_dist.model.provenance import provenance_of
from pca_dist.model.signs import with_signs_of
from pca_dist.model.summary import SUMMARY, summary_from, summary_to_dataset
from pca_dist.model.variables import on_samples
from pca_dist.preprocess.design import with_design
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.preprocess.waiting import WAITING
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.rank.search import check_rule, plan_components, principal_components
from pca_dist.validation import validated_dataclass
from pca_dist.variables import MODE

_SCIKIT_LEARN_OPTIONS = [option.name for option in fields(parameters.ScikitLearnOptions)]


@dataclass(eq=False, repr=False)
class PCA(Likelihood):
    """Exact principal component analysis of data of any size.

    Parameters and attributes that scikit-learn's PCA also has mean the same here, except `tol`,
    which is the relative error allowed in each variance. Its `svd_solver`, `copy`,
    `iterated_power`, `n_oversamples` and `power_iteration_normalizer` are taken, and not needed.

    Examples
    --------
    >>> pca = PCA(n_components=10, weights="coslat").fit("sst.zarr")  # doctest: +SKIP
    >>> pca.to_dataset().components.sel(mode=1).plot()  # doctest: +SKIP
    """

    method = "pca"
    takes_sample_weight = True
    runs_on_gpu = True
    sufficient = "covariances"
    # Between batches, the steps of an unfinished period. An annotation would make it a parameter.
    _waiting = cast(xr.Dataset | None, None)

    n_components: parameters.ComponentsOrRule = None
    _: KW_ONLY
    solver: parameters.SolverName = "auto"
    tol: parameters.Tolerance = parameters.DEFAULT_TOL
    whiten: parameters.Whiten = False
    whiten_ridge: parameters.Ridge = 0.0
    rotation: parameters.Rotation = None
    effective_samples: parameters.EffectiveSamples = None
    # These are no fields, so they stay out of saved models and configs.
    copy: InitVar[bool] = True
    svd_solver: InitVar[str] = "auto"
    iterated_power: InitVar[int | str] = "auto"
    n_oversamples: InitVar[int] = 10
    power_iteration_normalizer: InitVar[str] = "auto"

    def __post_init__(self, copy: bool, *options: object) -> None:
        self.__dict__.update(zip(_SCIKIT_LEARN_OPTIONS, options, strict=True), copy=copy)

    def fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:  # type: ignore[override]
        """Fit the components.

        Parameters
        ----------
        X : source
            A path or URL, or an xarray, Dask, Zarr, NumPy, pandas, polars, SciPy sparse or AnnData
            object. The work runs on the current `distributed.Client`, or else on threads.
        y : ignored
            For scikit-learn's pipelines.
        sample_weight : array or str, optional
            Each sample counts as that many copies of it. Text names a variable of the source.

        Returns
        -------
        self
        """
        self._waiting = None
        data = self.prepare(X, sample_weight)
        if self.n_components is None and vars(self).get("svd_solver") == "arpack":
            # ARPACK cannot find the last component, so programs that name it expect one fewer.
            count = max(1, min(data.shape) - 1)
            self._model = replace(self, n_components=count)._fitted_to(data)._model
            return self
        return self._fitted_to(data)

    def partial_fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:
        """Add a batch of samples. The model equals one fit of all the samples so far.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Later batches are matched to the first by label, and each passes the
            filters on samples in `select`. An unfinished period of `time_mean` waits for the next.

        Returns
        -------
        self
        """
        add_batch(self, X, sample_weight)
        return self

    def reconstruction_error(self, X: object) -> Any:
        """Measure how far samples lie from the components.

        Parameters
        ----------
        X : source
            Raw data, as for `transform`.

        Returns
        -------
        array or xarray.DataArray of shape (*samples,)
            Each sample's squared distance, once it is centred, scaled and weighted.
        """
        return self._output(self._for_scoring(X), "q")

    def inverse_transform(self, X: object) -> Any:
        if self.model_.parameters.whiten == "zca" and MODE not in getattr(X, "coords", ()):
            X = zca.scores_of_whitened(self, X)
        return super().inverse_transform(X)

    inverse_transform.__doc__ = Decomposition.inverse_transform.__doc__

    def align_signs(self, reference: "PCA") -> Self:
        """Flip the modes that point against the most similar mode of another PCA.

        Parameters
        ----------
        reference : PCA
            A fitted one. If it has other features, nothing changes.

        Returns
        -------
        self
            Its scores can now be joined to the reference's. The signs are saved.
        """
        if reference.n_features_in_ == self.n_features_in_:
            self._model = with_signs_of(self.model_, reference.model_)
        return self

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that `transform` gives, such as "pca0"."""
        if self.model_.parameters.whiten != "zca":
            return super().get_feature_names_out()
        numbered = np.array([f"zca{index}" for index in range(self.n_features_in_)], object)
        return getattr(self, "feature_names_in_", numbered)

    def validated(self) -> Self:
        checked = super().validated()
        options = {name: getattr(self, name) for name in _SCIKIT_LEARN_OPTIONS}
        validated_dataclass(parameters.ScikitLearnOptions, options)
        if checked.whiten_ridge and not checked.whiten and not self.__sklearn_is_fitted__():
            raise ParameterError("whiten_ridge applies only to whitening. Set whiten too.")
        if checked.rotation and checked.whiten == "zca":
            raise ParameterError(
                f"rotation={checked.rotation!r} has no effect with whiten='zca', which turns the "
                "scores back into features. Drop one of them, or use whiten=True."
            )
        return checked

    def _goal(self) -> Goal:
        return Goal(self.n_components, self.tol, self.solver, self.random_state)

    def _check(self, data: Matrix) -> None:
        super()._check(data)
        check_rule(data, self._goal())

    def _plan(self, data: Matrix) -> Plan:
        return plan_components(data, self._goal())

    def _fit(self, data: Matrix, warm: Array | None = None) -> Model["PCA"]:
        spectrum = principal_components(data, replace(self._goal(), warm=warm))
        passes = spectrum.passes + (self.effective_samples == "auto")
        provenance = provenance_of(data, spectrum.n_samples, spectrum.attempts, passes)
        preprocessor, along_time = Preprocessor.of(data, spectrum.scaling), bool(data.time_dim)
        model = findings.model_of(self, spectrum, preprocessor, provenance, along_time)
        if self.effective_samples != "auto":
            return model
        values = score(with_design(data, model.scaling), scorer_of(model))
        labelled = on_samples({"scores": values[..., :-2]}, data)["scores"]
        return model.with_arrays(**measured_errors(model, labelled))

    def refit(self, data: Matrix) -> Self:
        """Fit again, with an iteration starting from the present components."""
        warm = findings.principal_axes(self.model_).components
        self._model = self.validated()._fit(data.measured(), warm)
        return self

    def _scorer(self, model: Model["PCA"]) -> Scorer:
        return scorer_of(model)

    def _likelihood_scorer(self, model: Model["PCA"]) -> Scorer:
        return gaussian.likelihood_scorer(model)

    def _decoder(self, model: Model["PCA"], dtype: DTypeLike) -> RowMap:
        components = model.arrays["components"]
        if model.parameters.whiten:
            components = safe_divide(1, whitening_of(model))[:, None] * components
        return times(components, dtype)

    def _transform(self, X: object) -> Any:
        is_zca = self.model_.parameters.whiten == "zca"
        return zca.whitened(self, X) if is_zca else super()._transform(X)

    def to_datasets(self) -> dict[str, xr.Dataset]:
        model, groups = self.model_, super().to_datasets()
        if SUMMARY in model.groups:
            groups[SUMMARY] = summary_to_dataset(model.groups[SUMMARY], model.parameters.tol)
        if self._waiting is not None:
            groups[WAITING] = self._waiting
        return groups

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        model = replace(model_from_dataset(groups[""], cls), method=cls.method)
        if SUMMARY in groups:
            samples, tol = model.facts["n_samples"], model.parameters.tol
            summary = summary_from(groups[SUMMARY], samples, model.scaling.valid, tol)
            model = replace(model, groups={SUMMARY: summary})
        estimator = cls.of_model(model)
        estimator._waiting = groups.get(WAITING)
        return estimator

    @classmethod
    def of_model(cls, model: Model[Any]) -> Self:
        return super().of_model(with_pattern(model))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def model_(self) -> Model["PCA"]:
        """The fitted state. As in scikit-learn, its whitening follows the present parameters."""
        state = self._stored_model()
        model: Model[PCA] = state.model if isinstance(state, Batches) else state
        given = model.parameters
        if (self.whiten, self.whiten_ridge) == (given.whiten, given.whiten_ridge):
            return model
        now = self.validated()
        ridge = now.whiten_ridge if now.whiten else 0.0
        return replace(model, parameters=replace(given, whiten=now.whiten, whiten_ridge=ridge))

    @property
    def n_samples_(self) -> int:
        """How many samples held values."""
        if isinstance(state := self._stored_model(), Batches):
            return state.summary.n_samples
        return int(state.facts["n_samples"])

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were left out."""
        return gaussian.noise_variance(self.model_)

    n_samples_seen_ = n_samples_
    get_covariance = gaussian.get_covariance
    get_precision = gaussian.get_precision
    standardized_scores = inference.standardized_scores
    measure_effective_samples = inference.measure_effective_samples
    bootstrap = inference.bootstrap

    components_ = fitted(
        "components",
        "(n_components, n_features), orthonormal unless rotated; NaN at masked features.",
    )
    explained_variance_ = fitted("explained_variance")
    singular_values_ = fitted("singular_values")
    error_estimate_ = fitted("error_estimate")
    sampling_error_ = fitted("sampling_error")
    degenerate_ = fitted("degenerate")
    loadings_ = fitted("loadings")
    pattern_ = fitted("pattern")
    feature_variance_ratio_ = fitted("feature_variance_ratio")
