"""The incremental solver: the summary is the state, and an update is one more merge."""

from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.errors import ConvergenceError, DataError
from pca_dist.linalg.arrays import quotient
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.scaling import Recipe
from pca_dist.solvers.gaps import GAP_REMEDY
from pca_dist.solvers.problem import Goal, Problem, Spectrum, Summary
from pca_dist.solvers.rows import RowBlocks, directions_from, merge_scatter
from pca_dist.solvers.spectrum import leading, spectrum, wanted, with_remainder
from pca_dist.solvers.totals import prepared


def with_factor(summary: Summary, tol: float) -> Summary:
    """The summary in the one form that is merged into and saved."""
    if isinstance(summary.scatter, Gram):
        return replace(summary, scatter=Factor.from_gram(summary.scatter, tol))
    return replace(summary, scatter=summary.scatter.on_host())


def fold_in(
    earlier: Summary | None, rows: RowBlocks, problem: Problem, rank: int | None
) -> Summary:
    """One pass over the new samples. With a `rank`, the factor is cut back to that many rows."""
    goal = problem.goal
    shrink = partial(_shrink, rank=rank, recipe=goal.recipe)
    means = None if earlier is None else earlier.moments
    fresh = with_factor(rows.summarise(partial(Factor.of, tol=goal.tol), shrink, means), goal.tol)
    if earlier is None or not earlier.n_samples:
        return fresh
    if not fresh.n_samples:
        return earlier
    if len(changed := np.flatnonzero(earlier.valid != fresh.valid)):
        raise DataError(
            f"{len(changed)} feature(s) are NaN in the new samples but not in the earlier ones, or "
            f"the other way round; the first is {problem.layout.describe(changed[0])}. {GAP_REMEDY}"
        )
    moments, scatter = merge_scatter(with_factor(earlier, goal.tol), fresh)
    lags = earlier.lags.merge(fresh.lags) if earlier.lags and fresh.lags else fresh.lags
    return Summary(earlier.n_samples + fresh.n_samples, fresh.valid, moments, shrink(scatter), lags)


def _shrink(factor: Factor, rank: int | None, recipe: Recipe) -> Factor:
    if rank is None:
        return factor
    spreads = np.sqrt(factor.squares) if recipe.standardize else 1.0
    return factor.truncated(rank, quotient(recipe.weights, spreads))


def spectrum_of(summary: Summary, goal: Goal) -> Spectrum:
    """Reads no data."""
    totals, factor = prepared(with_factor(summary, goal.tol), goal)
    eigenpairs = partial(factor.eigenpairs, longest_side=totals.longest_side)
    pairs = leading(eigenpairs, totals, goal)
    error = pairs.errors[: wanted(pairs, totals, goal)].max(initial=0)
    if factor.rounding.any() and error > goal.tol:
        raise ConvergenceError(
            f"The summary left by the first fit gives these components only to {error:.1g}, and "
            f"tol is {goal.tol:g}. Fit again from the start with solver='incremental'."
        )
    found = spectrum(
        pairs, totals, goal, partial(directions_from, summary, goal.recipe.supplementary)
    )
    return found if factor.dropped.any() else with_remainder(found, eigenpairs, factor.rows, True)
