"""The incremental solver: the summary is the state, and an update is one more merge."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_dist.errors import ConvergenceError, DataError
from pca_dist.linalg.arrays import safe_divide
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.scaling import Recipe
from pca_dist.matrix.first_pass import Summary, statistics_of
from pca_dist.matrix.gaps import GAP_REMEDY
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.rows import RowBlocks, analysed_scatter, directions_from
from pca_dist.solvers.solver import CentredBlocks
from pca_dist.solvers.spectrum import Spectrum, leading, spectrum_from, with_completion, worst_error
from pca_dist.solvers.tsqr import TsqrSolver

# Up to this width the summary is never truncated.
EXACT_FEATURES = 4096


@dataclass(frozen=True)
class IncrementalSolver(TsqrSolver):
    """TSQR by rows that keeps its factor. Asked for by name on wide data, it truncates that."""

    name = "incremental"
    takes_panels = False

    earlier: Summary | None = None  # of the samples so far

    def solve(self, side: CentredBlocks) -> Spectrum:
        return spectrum_of(self.fold_in(side), self.matrix.recipe, self.goal)

    def fold_in(self, side: CentredBlocks) -> Summary:
        """One pass over the new samples. Returns the summary of those and the earlier ones."""
        assert isinstance(side, RowBlocks)
        earlier, tol = self.earlier, self.goal.tol
        shrink = partial(_truncated, rank=self.rank, recipe=self.matrix.recipe)
        fresh = side.summarise(partial(Factor.of, tol=tol), shrink, earlier)
        fresh = replace(fresh, scatter=factor_of(fresh, tol))
        if earlier is None or not earlier.n_samples:
            return fresh
        if not fresh.n_samples:
            return replace(earlier, base_period_moments=fresh.base_period_moments)
        if len(changed := np.flatnonzero(earlier.valid != fresh.valid)):
            raise DataError(
                f"{len(changed)} feature(s) are NaN in the new samples but not in the earlier "
                "ones, or the other way round; the first is "
                f"{self.matrix.layout.describe(changed[0])}. {GAP_REMEDY}"
            )
        merged = replace(earlier, scatter=factor_of(earlier, tol)).merge(fresh, shrink)
        lags = earlier.lags.merge(fresh.lags) if earlier.lags and fresh.lags else fresh.lags
        return replace(merged, lags=lags, base_period_moments=fresh.base_period_moments)

    @property
    def rank(self) -> int | None:
        """How many rows the factor is cut back to, if it is."""
        count = self.goal.count
        if self.goal.solver != self.name or self.spanned <= EXACT_FEATURES or not count:
            return None
        return max(4 * count, count + 100)

    @property
    def split(self) -> int:
        scatter = None if self.earlier is None else self.earlier.scatter
        earlier_rows = len(scatter.rows) if isinstance(scatter, Factor) else self.spanned
        return super().split + (0 if scatter is None else earlier_rows)

    @property
    def groups(self) -> int:
        return min(self.matrix.recipe.n_coefficients, self.split)

    @property
    def factor_rows(self) -> float:
        return min(super().factor_rows, 1.5 * (self.rank or math.inf))


def factor_of(summary: Summary, tol: float) -> Factor:
    """The summary's scatter in the one form that is merged into and saved."""
    if isinstance(summary.scatter, Gram):
        return Factor.from_gram(summary.scatter, tol)
    assert isinstance(summary.scatter, Factor)
    return summary.scatter.on_host()


def spectrum_of(summary: Summary, recipe: Recipe, goal: Goal) -> Spectrum:
    """The components of the samples that a summary has seen. Reads no data."""
    factor = factor_of(summary, goal.tol)
    goal.check(summary.n_samples, int(summary.valid.sum()))
    statistics = statistics_of(summary, factor.squares, recipe)
    factor = analysed_scatter(factor, statistics)
    eigenpairs = partial(factor.eigenpairs, longest_side=statistics.longest_side)
    pairs = leading(eigenpairs, statistics, goal)
    if factor.rounding.any() and (error := worst_error(pairs, statistics, goal)) > goal.tol:
        raise ConvergenceError(
            f"The summary left by the first fit gives these components only to {error:.1g}, and "
            f"tol is {goal.tol:g}. Fit again from the start with solver='incremental'."
        )
    spectrum = spectrum_from(pairs, statistics, goal, partial(directions_from, summary, statistics))
    spectrum = replace(spectrum, summary=summary)
    if factor.dropped.any():
        return spectrum
    return with_completion(spectrum, eigenpairs, factor.rows, by_rows=True)


def _truncated(factor: Factor, rank: int | None, recipe: Recipe) -> Factor:
    if rank is None:
        return factor
    spreads = np.sqrt(factor.squares) if recipe.standardize else 1.0
    return factor.truncated(rank, safe_divide(recipe.weights, spreads))
