"""From a PCA's settings and input to its fitted state."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from pca_dist.data.layout import Layout
from pca_dist.data.table import Table
from pca_dist.diagnostics import rules
from pca_dist.diagnostics.choice import goal_for
from pca_dist.errors import ParameterError
from pca_dist.estimators import inputs
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.model import Model, Record
from pca_dist.linalg.scaling import Recipe
from pca_dist.solvers.persistence import time_dim_of
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.solve import SUMMARY_FEATURES, Solution

# These shape the summary, so they cannot change between batches.
_FIXED_BY_SUMMARY = ("anomalies", "base_period", "variables", "sample_dims")


def problem_for(
    table: Table, layout: Layout, recipe: Recipe, settings: Any, sample_weight: Any
) -> Problem:
    _check_whitening(settings)
    table = inputs.with_groups(table, settings, sample_weight)
    weights = table.per_sample.get("weight", np.ones(1))
    misled = rules.misled(recipe.has_base_period, bool(np.ptp(weights[weights > 0])))
    if cause := misled.get(settings.n_components):
        raise ParameterError(
            f"n_components={settings.n_components!r} takes noise for signal when there is a "
            f"{cause}. Find k without that, then give it as a count."
        )
    goal = goal_for(settings.n_components, recipe, settings.tol)
    resources = resources_for(table, settings)
    return Problem(
        table, layout, goal, resources, settings.solver, settings.random_state, settings.device
    )


def model_of(settings: Any, problem: Problem, solution: Solution, earlier: Model | None) -> Model:
    table, state = problem.table, solution.summary or solution.spectrum
    assert state is not None
    before = 0 if earlier is None or earlier.summary is None else earlier.summary.n_samples
    record = Record.of(table, state.n_samples - before, solution.attempts, solution.passes)
    if earlier is not None:
        record = record.after(earlier.record, before)
    size = settings.effective_samples
    return Model(
        settings,
        problem.layout,
        problem.goal,
        record,
        solution.summary,
        solution.spectrum,
        None if size == "auto" else size,
        along_time=time_dim_of(table) is not None,
    )


def rewhitened(model: Model, settings: Any) -> Model:
    """With the whitening of these settings, and all else as it was fitted."""
    ridge = settings.whiten_ridge if settings.whiten else 0.0
    whitening = {"whiten": settings.whiten, "whiten_ridge": ridge}
    if whitening.items() <= vars(model.settings).items():
        return model
    changed = SimpleNamespace(**vars(model.settings) | whitening)
    _check_whitening(changed)
    return replace(model, settings=changed, solved=model.spectrum)


def _check_whitening(settings: Any) -> None:
    if settings.whiten_ridge and not settings.whiten:
        raise ParameterError("whiten_ridge applies only to whitening. Set whiten too.")
    if settings.rotation and settings.whiten == "zca":
        raise ParameterError(
            f"rotation={settings.rotation!r} has no effect with whiten='zca', which turns the "
            "scores back into features. Drop one of them, or use whiten=True."
        )


def check_batchable(settings: Any, earlier: Model | None) -> None:
    for name, value in (("n_components", "cv"), ("effective_samples", "auto")):
        if getattr(settings, name) == value:
            raise ParameterError(
                f"{name}={value!r} reads all the samples again, and adding a batch sees only the "
                "new ones. Give a number, or fit all the samples at once."
            )
    if earlier is None:
        return
    if earlier.summary is None:
        raise ParameterError(
            f"This model ({earlier.layout.size} features, solver {earlier.record.solver!r}) kept "
            f"no summary to add samples to; fit keeps one for tall data of up to {SUMMARY_FEATURES}"
            " features. Fit with solver='incremental', or use partial_fit from the first batch."
        )
    changed = [n for n in _FIXED_BY_SUMMARY if getattr(settings, n) != getattr(earlier.settings, n)]
    now, before = settings.weights, earlier.settings.weights
    if now is not before and not (
        isinstance(now, str) and isinstance(before, str) and now == before
    ):
        changed.append("weights")
    if changed:
        raise ParameterError(
            f"{changed[0]} cannot change between batches. Set it back, or fit again."
        )
