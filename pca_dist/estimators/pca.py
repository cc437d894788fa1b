"""Principal component analysis."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import xarray as xr
from sklearn.base import TransformerMixin

from pca_dist.diagnostics.choice import goal_for, solve_by_rule
from pca_dist.estimators import encoding, findings, fitting, inputs
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import Estimator, first_recipe, recipe_for
from pca_dist.estimators.model import Model
from pca_dist.estimators.scores import Scorer
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Problem, Spectrum
from pca_dist.solvers.solve import add_samples, first_plan
from pca_dist.variables import MODE

Solver = Annotated[
    Literal["auto", "gram", "tsqr", "randomized", "incremental"],
    p.AnyCase,
    p.described("Where to start. Every solver refines or hands over until it meets `tol`."),
]


@dataclass(eq=False, repr=False)
class PCA(TransformerMixin, Estimator):  # type: ignore[misc]
    """Exact principal component analysis of data of any size.

    `X` may be a path or URL, or an xarray, Dask, Zarr, NumPy, pandas or SciPy sparse object. The
    work runs on the current `distributed.Client` if there is one, and else on threads. Parameters
    and attributes that scikit-learn's PCA also has mean the same here, except `tol`, which is the
    relative error allowed in each variance.

    Examples
    --------
    >>> pca = PCA(n_components=10, weights="coslat").fit("sst.zarr")  # doctest: +SKIP
    >>> pca.to_dataset().components.sel(mode=1).plot()  # doctest: +SKIP
    """

    method: ClassVar[str] = "pca"

    n_components: p.ComponentsOrRule = None
    _: KW_ONLY
    solver: Solver = "auto"
    tol: p.Tolerance = 1e-6
    whiten: p.Whiten = False
    whiten_ridge: p.Ridge = 0.0
    rotation: p.Rotation = None
    effective_samples: p.EffectiveSamples = None

    def prepare(self, X: Any, sample_weight: Any = None) -> Problem:
        """Open and check the input without reading its values. `plan`, `fit` and the methods that
        score samples all accept the outcome in place of `X`."""
        if isinstance(X, Problem):
            return X
        settings = self.settings()
        table, layout = inputs.open_for_fit(X, settings)
        recipe = first_recipe(settings, layout, table)
        return fitting.problem_for(table, layout, recipe, settings, sample_weight)

    def plan(self, X: Any) -> Plan:
        """The solver, passes and memory that `fit` would start with, from metadata alone."""
        return first_plan(self.prepare(X))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """A `sample_weight` counts as that many copies of its sample."""
        problem, settings = self.prepare(X, sample_weight), self.settings()
        solution = solve_by_rule(problem, settings.n_components)
        model = fitting.model_of(settings, problem, solution, None)
        if settings.rotation:
            _ = model.modes  # a rotation that does not settle fails the fit, not a later call
        if settings.effective_samples == "auto":
            scores = Scorer(model, settings).dataset(problem.table)["scores"]
            record = replace(model.record, passes=model.record.passes + 1)
            model = replace(findings.with_measured_samples(model, scores), record=record)
        self._model = model
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add samples. The model equals one fit of all the samples so far."""
        settings = self.settings()
        earlier: Model | None = self._model if self.__sklearn_is_fitted__() else None
        fitting.check_batchable(settings, earlier)
        if earlier is None:
            problem = self.prepare(X, sample_weight)
        else:
            layout, table = earlier.layout, self.match(X)
            recipe = recipe_for(settings, layout, earlier.goal.recipe.weights)
            problem = fitting.problem_for(table, layout, recipe, settings, sample_weight)
        solution = add_samples(problem, earlier.summary if earlier else None)
        self._model = fitting.model_of(settings, problem, solution, earlier)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, and the scores of the same samples."""
        problem = self.prepare(X, sample_weight)
        return self.fit(problem)._transform(problem)

    def transform(self, X: Any) -> Any:
        """Scores of shape (*samples, mode), or with `whiten="zca"`, data of the input's shape.
        Labelled in, labelled out; lazy in, lazy out."""
        return self._transform(X)

    def _transform(self, X: Any) -> Any:
        scorer, table = self._scorer, self.match(X)
        return self._as_configured((scorer.zca if scorer.is_zca else scorer.scores)(table), table)

    def score_dataset(self, X: Any) -> xr.Dataset:
        """`scores`, Hotelling's `t2` and the squared reconstruction error `q`, in one read."""
        return self._scorer.dataset(self.match(X))

    def reconstruction_error(self, X: Any) -> Any:
        """Each sample's squared distance from the components, once centred, scaled and weighted."""
        return self._scorer.errors(self.match(X))

    def inverse_transform(self, X: Any) -> Any:
        """Data from scores, in its original units, with mask and seasonal cycle restored."""
        scorer = self._scorer
        if scorer.is_zca and MODE not in getattr(X, "coords", ()):
            return scorer.undo_zca(self.match(X))
        return scorer.reconstruct(self._in_mode_order(X))

    def measure_effective_samples(self, scores: Any) -> xr.Dataset:
        """Widen the sampling errors by the autocorrelation of the fitted samples' scores, which
        is what `effective_samples="auto"` spends a pass on. Returns the new errors."""
        self._model = findings.with_measured_samples(self._scorer.model, scores)
        errors = findings.sampling_errors(self._model)
        return encoding.described({n: xr.DataArray(own, dims=MODE) for n, own in errors.items()})

    def align_signs(self, reference: "PCA") -> Self:
        """Flip the modes that point against the most similar mode of `reference`, so that their
        scores can be joined. The signs are saved. Models of other features are left as they are."""
        if reference.n_features_in_ == self.n_features_in_:
            self._model = self.model_.with_signs_of(reference.model_)
        return self

    @property
    def _scorer(self) -> Scorer:
        """As in scikit-learn, whitening can be changed without fitting again."""
        model, settings = self.model_, self.settings()
        return Scorer(fitting.rewhitened(model, settings), settings)

    def to_dataset(self) -> xr.Dataset:
        return findings.to_dataset(self._scorer.model, self.method)

    def saved_groups(self) -> dict[str, xr.Dataset]:
        model: Model = self.model_
        if model.summary is None:
            return {}
        return {"summary": encoding.summary_to_dataset(model.summary, model.goal.tol)}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        dataset = groups[""]
        layout = encoding.layout_from(dataset)
        spectrum = encoding.spectrum_from(dataset, layout)
        parameters = encoding.parameters_from(dataset, layout, spectrum.scaling)
        pca = cls(**p.without_circumstances(parameters))
        settings = p.settings_from(cls, parameters)
        recipe = recipe_for(settings, layout, spectrum.scaling.weights)
        goal, summary = goal_for(settings.n_components, recipe, settings.tol), None
        if "summary" in groups:
            summary = encoding.summary_from(groups["summary"], spectrum, settings.tol)
        model = Model(settings, layout, goal, encoding.record_from(dataset), summary, spectrum)
        pca._model = findings.restored(model, dataset)
        return pca

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives."""
        if self._scorer.is_zca:
            numbered = np.array([f"zca{index}" for index in range(self.n_features_in_)], object)
            return getattr(self, "feature_names_in_", numbered)
        return np.array([f"pca{index}" for index in range(self.n_components_)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _spectrum(self) -> Spectrum:
        spectrum: Spectrum = self.model_.shown
        return spectrum

    @property
    def components_(self) -> Array:
        """(n_components, n_features), orthonormal unless rotated; NaN at masked features."""
        return encoding.masked(self._spectrum.components, self._spectrum.scaling)

    @property
    def explained_variance_(self) -> Array:
        """The variance along each component, with divisor n - 1."""
        return self._spectrum.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each component's share of the total variance."""
        return quotient(self._spectrum.variances, self._spectrum.total_variance)

    @property
    def singular_values_(self) -> Array:
        """Of the centred, scaled and weighted data."""
        return np.sqrt(self._spectrum.variances * self._spectrum.divisor)

    @property
    def error_estimate_(self) -> Array:
        """The estimated relative error of each variance."""
        return self._spectrum.errors

    @property
    def sampling_error_(self) -> Array:
        """North's standard error of each variance, before any rotation."""
        return findings.sampling_errors(self.model_)["sampling_error"]

    @property
    def degenerate_(self) -> Array:
        """Whether each unrotated mode cannot be told apart from a neighbour."""
        return findings.sampling_errors(self.model_)["degenerate"]

    @property
    def loadings_(self) -> Array:
        """(n_components, n_features): the correlation of each mode's scores with each feature."""
        return findings.loadings(self.model_)

    @property
    def feature_variance_ratio_(self) -> Array:
        """The share of each feature's variance that the components explain."""
        return findings.feature_variance_ratio(self.model_)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were left out."""
        found = self.model_.spectrum
        rest = min(found.n_samples, int(found.scaling.valid.sum())) - len(found.variances)
        return float(quotient(max(0, found.total_variance - found.variances.sum()), rest))

    @property
    def mean_(self) -> Array:
        """What is subtracted from each feature; NaN at masked ones."""
        return encoding.masked(self._spectrum.scaling.mean, self._spectrum.scaling)

    @property
    def scale_(self) -> Array:
        """What divides each centred feature; NaN at masked ones."""
        return encoding.masked(self._spectrum.scaling.scale, self._spectrum.scaling)

    @property
    def n_components_(self) -> int:
        """How many components were kept."""
        return len(self._spectrum.variances)

    @property
    def n_samples_(self) -> int:
        """How many samples held values."""
        model: Model = self.model_
        return (model.summary or model.spectrum).n_samples

    @property
    def solver_(self) -> str:
        """The solver that gave the answer."""
        return str(self.model_.record.solver)

    @property
    def passes_(self) -> int:
        """How many times the last fit read its input, rounded up."""
        return int(self.model_.record.passes)
