"""Principal component analysis."""

import json
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import xarray as xr
from sklearn.base import TransformerMixin

from pca_dist.data.table import Table
from pca_dist.data.unwritten import ranges
from pca_dist.errors import ParameterError
from pca_dist.estimators import encoding, inputs, mapping
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import Estimator, first_recipe, recipe_for, resources_for
from pca_dist.estimators.model import Model, Record
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers.plan import Plan, make_plan
from pca_dist.solvers.problem import Goal, Problem, Spectrum
from pca_dist.solvers.solve import SUMMARY_FEATURES, Solution, add_samples, solve
from pca_dist.variables import MODE

Solver = Annotated[
    Literal["auto", "gram", "tsqr", "randomized", "incremental"],
    p.AnyCase,
    p.described("Where to start. Every solver refines or hands over until it meets `tol`."),
]

# These shape the summary, so they cannot change between batches.
_FIXED_BY_SUMMARY = ("anomalies", "base_period", "variables", "sample_dims")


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

    n_components: p.Components = None
    _: KW_ONLY
    solver: Solver = "auto"
    tol: p.Tolerance = 1e-6
    whiten: Annotated[p.Flag, p.described("Scale the scores to unit variance.")] = False

    def prepare(self, X: Any, sample_weight: Any = None) -> Problem:
        """Open and check the input without reading its values. `plan`, `fit` and the methods that
        score samples all accept the outcome in place of `X`."""
        if isinstance(X, Problem):
            return X
        settings = self.settings()
        table, layout = inputs.open_for_fit(X, settings)
        goal = Goal(settings.n_components, first_recipe(settings, layout, table), settings.tol)
        return _problem(inputs.with_groups(table, settings, sample_weight), layout, goal, settings)

    def plan(self, X: Any) -> Plan:
        """The solver, passes and memory that `fit` would start with, from metadata alone."""
        problem = self.prepare(X)
        problem.goal.check(*problem.table.shape)
        return make_plan(problem)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """A `sample_weight` counts as that many copies of its sample."""
        problem = self.prepare(X, sample_weight)
        self._model = _model(self.settings(), problem, solve(problem), None)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add samples. The model equals one fit of all the samples so far."""
        settings = self.settings()
        earlier: Model | None = self._model if self.__sklearn_is_fitted__() else None
        if earlier is None:
            problem = self.prepare(X, sample_weight)
        else:
            _check_continuable(earlier, settings)
            table = self.match(X)
            recipe = recipe_for(settings, earlier.layout, earlier.goal.recipe.weights)
            goal = Goal(settings.n_components, recipe, settings.tol)
            table = inputs.with_groups(table, settings, sample_weight)
            problem = _problem(table, earlier.layout, goal, settings)
        solution = add_samples(problem, earlier.summary if earlier else None)
        self._model = _model(settings, problem, solution, earlier)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        problem = self.prepare(X, sample_weight)
        return self.fit(problem)._transform(problem)

    def transform(self, X: Any) -> Any:
        """Scores of shape (*samples, mode). Labelled in, labelled out; lazy in, lazy out."""
        return self._transform(X)

    def _transform(self, X: Any) -> Any:
        table, finish = self._table(X), partial(_scores, whitening=self._whitening)
        scores = self._project(table, finish, self.n_components_)
        if not table.source.xarray_out:
            return scores
        return encoding.described({"scores": inputs.labelled(scores, table, (MODE,))})["scores"]

    def score_dataset(self, X: Any) -> xr.Dataset:
        """`scores`, Hotelling's `t2` and the squared reconstruction error `q`, in one read."""
        table, precision = self._table(X), quotient(1, self.explained_variance_)
        finish = partial(_diagnostics, whitening=self._whitening, precision=precision)
        values = self._project(table, finish, self.n_components_ + 2)
        return encoding.described(
            {
                "scores": inputs.labelled(values[..., :-2], table, (MODE,)),
                "t2": inputs.labelled(values[..., -2], table, ()),
                "q": inputs.labelled(values[..., -1], table, ()),
            }
        )

    def reconstruction_error(self, X: Any) -> Any:
        """Each sample's squared distance from the components, once centred, scaled and weighted."""
        table = self._table(X)
        errors = self._project(table, _residuals, 1)[..., 0]
        if not table.source.xarray_out:
            return errors
        return encoding.described({"q": inputs.labelled(errors, table, ())})["q"]

    def inverse_transform(self, X: Any) -> Any:
        """Data from scores, in its original units, with mask and seasonal cycle restored."""
        axes = self._spectrum.components
        if self._fitted.settings.whiten:
            axes = np.sqrt(self.explained_variance_)[:, None] * axes
        return mapping.reconstruct(X, self._fitted, axes, self.settings())

    def _table(self, X: Any) -> Table:
        model: Model = self._fitted
        table = X.table if isinstance(X, Problem) else self.match(X)
        return inputs.with_seasons(table, model.settings.anomalies, model.spectrum.scaling.cycle)

    def _project(self, table: Table, finish: Callable[[Array, Array], Array], width: int) -> Any:
        return mapping.project(table, self._fitted, finish, width, self.settings())

    @property
    def _whitening(self) -> Array:
        """Null components score 0: their rounding noise is not scaled up to unit variance."""
        if self._fitted.settings.whiten:
            return quotient(1, np.sqrt(self.explained_variance_))
        return np.ones(self.n_components_)

    def to_dataset(self) -> xr.Dataset:
        return encoding.model_to_dataset(self._fitted, self.method)

    def saved_groups(self) -> dict[str, xr.Dataset]:
        model: Model = self._fitted
        if model.summary is None:
            return {}
        return {"summary": encoding.summary_to_dataset(model.summary, model.goal.tol)}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        dataset = groups[""]
        layout, parameters = encoding.layout_from(dataset), json.loads(dataset.attrs["parameters"])
        spectrum = encoding.spectrum_from(dataset, layout)
        if parameters["weights"] == encoding.SAVED_WEIGHTS:
            parameters["weights"] = spectrum.scaling.weights
        # These describe the machine and the store of the fit, not the model.
        pca = cls(**parameters | {"memory_limit": None, "device": "cpu", "unwritten": "error"})
        settings = p.settings_from(cls, parameters)
        recipe = recipe_for(settings, layout, spectrum.scaling.weights)
        goal, summary = Goal(settings.n_components, recipe, settings.tol), None
        if "summary" in groups:
            summary = encoding.summary_from(groups["summary"], spectrum, settings.tol)
        pca._model = Model(settings, layout, goal, encoding.record_from(dataset), summary, spectrum)
        return pca

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([f"pca{index}" for index in range(self.n_components_)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _spectrum(self) -> Spectrum:
        spectrum: Spectrum = self._fitted.spectrum
        return spectrum

    @property
    def components_(self) -> Array:
        """(n_components, n_features), orthonormal; NaN at masked features."""
        return encoding.masked(self._spectrum.components, self._spectrum.scaling)

    @property
    def explained_variance_(self) -> Array:
        return self._spectrum.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        return quotient(self._spectrum.variances, self._spectrum.total_variance)

    @property
    def singular_values_(self) -> Array:
        return np.sqrt(self._spectrum.variances * self._spectrum.divisor)

    @property
    def error_estimate_(self) -> Array:
        """The estimated relative error of each variance."""
        return self._spectrum.errors

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were left out."""
        found = self._spectrum
        rest = min(found.n_samples, int(found.scaling.valid.sum())) - len(found.variances)
        return float(quotient(max(0, found.total_variance - found.variances.sum()), rest))

    @property
    def mean_(self) -> Array:
        return encoding.masked(self._spectrum.scaling.mean, self._spectrum.scaling)

    @property
    def scale_(self) -> Array:
        return encoding.masked(self._spectrum.scaling.scale, self._spectrum.scaling)

    @property
    def n_components_(self) -> int:
        return len(self._spectrum.variances)

    @property
    def n_samples_(self) -> int:
        model: Model = self._fitted
        return (model.summary or model.spectrum).n_samples

    @property
    def solver_(self) -> str:
        """The solver that gave the answer."""
        return str(self._fitted.record.solver)

    @property
    def passes_(self) -> int:
        """How many times the last fit read its input, rounded up."""
        return int(self._fitted.record.passes)


def _problem(table: Table, layout: Any, goal: Goal, settings: Any) -> Problem:
    resources = resources_for(table, settings)
    return Problem(
        table, layout, goal, resources, settings.solver, settings.random_state, settings.device
    )


def _model(settings: Any, problem: Problem, solution: Solution, earlier: Model | None) -> Model:
    table, state = problem.table, solution.summary or solution.spectrum
    assert state is not None
    before = 0 if earlier is None or earlier.summary is None else earlier.summary.n_samples
    old = earlier.record if earlier else Record("", [], 0, "", 0, [], 0)
    offset = before + old.empty_samples
    record = Record(
        solver=solution.attempts[-1].split()[0],
        attempts=list(solution.attempts),
        passes=solution.passes,
        source=table.source.location or "",
        empty_samples=offset + table.shape[0] - state.n_samples,
        skipped_samples=old.skipped_samples + ranges(offset + table.unwritten.skipped),
        absent_chunks=old.absent_chunks + table.unwritten.chunks,
    )
    return Model(
        settings, problem.layout, problem.goal, record, solution.summary, solution.spectrum
    )


def _check_continuable(model: Model, settings: Any) -> None:
    if model.summary is None:
        raise ParameterError(
            f"This model ({model.layout.size} features, solver {model.record.solver!r}) kept no "
            f"summary to add samples to; fit keeps one for tall data of up to {SUMMARY_FEATURES} "
            "features. Fit with solver='incremental', or use partial_fit from the first batch."
        )
    changed = [n for n in _FIXED_BY_SUMMARY if getattr(settings, n) != getattr(model.settings, n)]
    if changed:
        raise ParameterError(
            f"{changed[0]} cannot change between batches. Set it back, or fit again."
        )


def _scores(scores: Array, residuals: Array, whitening: Array) -> Array:
    return scores * whitening


def _residuals(scores: Array, residuals: Array) -> Array:
    return residuals[:, None]


def _diagnostics(scores: Array, residuals: Array, whitening: Array, precision: Array) -> Array:
    return np.column_stack([scores * whitening, np.square(scores) @ precision, residuals])
