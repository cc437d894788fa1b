"""A PCA's samples so far, between the calls of `partial_fit`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from pca_dist.errors import DataError, NothingSelectedError, ParameterError
from pca_dist.estimators.pca.findings import model_of
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.first_pass import Summary, statistics_of
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.model import Model
from pca_dist.model.provenance import Provenance, after, provenance_of
from pca_dist.model.signs import is_oriented, with_signs_of
from pca_dist.model.summary import SUMMARY
from pca_dist.preprocess.design import recipe_for
from pca_dist.preprocess.opening import opened, sample_dims_of
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.preprocess.waiting import after_waiting
from pca_dist.solvers.rank.search import check_rule, components_of_summary, first_goal
from pca_dist.solvers.solve import SUMMARY_FEATURES, add_samples
from pca_dist.sources.selection import with_present_labels
from pca_dist.validation import as_names

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA

# These shape the summary, so they cannot change between batches.
_FIXED_BY_SUMMARY = (
    *("anomalies", "base_period", "detrend", "regress_out", "variables", "sample_dims", "steps"),
    *("months", "time_mean", "normalize", "target_sum", "top_features", "max_missing", "missing"),
    *("remove_field_mean", "clip"),
)


@dataclass(frozen=True)
class Batches:
    """The model is derived when it is first used, so a stream of batches pays for that once."""

    parameters: "PCA"
    preprocessor: Preprocessor  # whose scaling is not known yet
    summary: Summary
    provenance: Provenance
    along_time: bool = False

    @classmethod
    def of(cls, model: Model["PCA"]) -> "Batches":
        """The samples of a model that has kept its summary."""
        if SUMMARY not in model.groups:
            raise ParameterError(
                f"This model ({model.layout.size} features, solver {model.provenance['solver']!r}) "
                "kept no summary to add samples to; fit keeps one for tall data of up to "
                f"{SUMMARY_FEATURES} features. Fit with solver='incremental', or use partial_fit "
                "from the first batch."
            )
        return cls(model.parameters, model.preprocessor, model.groups[SUMMARY], model.provenance)

    @cached_property
    def model(self) -> Model["PCA"]:
        parameters, recipe = self.parameters, self.preprocessor.recipe
        spectrum = components_of_summary(self.summary, recipe, parameters._goal())
        preprocessor = self.preprocessor.scaled_by(spectrum.scaling)
        return model_of(parameters, spectrum, preprocessor, self.provenance, self.along_time)

    def next_batch(self, X: object, parameters: "PCA", sample_weight: object) -> Matrix:
        """Open more samples, matched to the earlier ones."""
        self._check_unchanged(parameters)
        known, before = self.preprocessor, self.preprocessor.recipe
        if parameters.missing == "mean" and before.n_coefficients > 1:
            with suppress(DataError):  # if the samples so far can tell what belongs in a gap
                squares = self.summary.scatter.squares  # type: ignore[union-attr]
                known = known.scaled_by(statistics_of(self.summary, squares, before).scaling)
        recipe = replace(
            recipe_for(parameters, known.layout, before.weights, before.n_seasons),
            base_period_moments=self.summary.base_period_moments,
            design=before.design,
            scale=before.scale,
            ignores_time_bounds=before.ignores_time_bounds,
        )
        return replace(known, recipe=recipe).open_batch(X, parameters, sample_weight)

    def _check_unchanged(self, parameters: "PCA") -> None:
        earlier = self.parameters
        changed = [n for n in _FIXED_BY_SUMMARY if getattr(parameters, n) != getattr(earlier, n)]
        now, before = parameters.weights, earlier.weights
        same_name = isinstance(now, str) and isinstance(before, str) and now == before
        if now is not before and not same_name:
            changed.append("weights")
        if changed:
            raise ParameterError(
                f"{changed[0]} cannot change between batches. Set it back, or fit again."
            )


def add_batch(pca: "PCA", X: object, sample_weight: object) -> None:
    """Add samples to the estimator's state. An error leaves that as it was."""
    parameters, earlier = pca.validated(), vars(pca).get("_model")
    _check_takes_batches(parameters)
    oriented = earlier if isinstance(earlier, Model) and is_oriented(earlier) else None
    follows_a_fit = isinstance(earlier, Model)
    X, waiting = after_waiting(pca._waiting, X, parameters, sample_weight, follows_a_fit)
    earlier = Batches.of(earlier) if isinstance(earlier, Model) else earlier
    try:
        if earlier is None:
            data = _open_first_batch(X, parameters, sample_weight).measured()
        else:
            data = earlier.next_batch(X, parameters, sample_weight)
    except NothingSelectedError:
        pca._waiting = waiting
        return
    pca._model = _with_batch(earlier, data, parameters)  # type: ignore[assignment]
    pca._waiting = waiting
    if oriented is not None:
        pca._model = with_signs_of(pca.model_, oriented)


def _check_takes_batches(parameters: "PCA") -> None:
    """Refuse the parameters that need all the samples at once."""
    for name, value in (("n_components", "cv"), ("effective_samples", "auto")):
        if getattr(parameters, name) == value:
            raise ParameterError(
                f"{name}={value!r} reads all the samples again, and adding a batch sees only "
                "the new ones. Give a number, or fit all the samples at once."
            )


def _open_first_batch(X: object, parameters: "PCA", sample_weight: object) -> Matrix:
    """Open it as for a fit, although it may lack some of the samples' labels that are selected."""
    if parameters.select and not isinstance(X, Matrix):
        X = opened(X, as_names(parameters.variables), parameters)
        dims = sample_dims_of(X.source, parameters)
        present = with_present_labels(X.source, parameters.select, dims)
        parameters = replace(parameters, select=present)
    return parameters.prepare(X, sample_weight)


def _with_batch(earlier: Batches | None, data: Matrix, parameters: "PCA") -> Batches:
    """One pass over a batch, which joins the earlier ones."""
    check_rule(data, parameters._goal())
    goal = first_goal(parameters._goal())
    summary, passes = add_samples(data, goal, earlier.summary if earlier else None)
    before = earlier.summary.n_samples if earlier else 0
    provenance = provenance_of(data, summary.n_samples - before, ["incremental float64"], passes)
    steps = data.steps
    if earlier is not None:
        provenance = after(earlier.provenance, before, provenance)
        known = {step.name: step for step in earlier.preprocessor.steps}
        steps = tuple(step.after(known.get(step.name, step)) for step in steps)
    unknown = Scaling.identity(data.shape[1])
    preprocessor = Preprocessor(data.layout, steps, data.recipe, unknown, data.notes)
    along_time = data.time_dim is not None
    return Batches(parameters, preprocessor, summary, provenance, along_time)
