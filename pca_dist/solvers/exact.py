"""The one-pass solvers: summarise the whole scatter, then decompose the summary."""

from functools import partial

from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.problem import Goal, Spectrum
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Shortfall, leading, spectrum, wanted


def gram(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum | Shortfall:
    """The quickest, but it squares the condition number, and may therefore fall short."""
    totals, scatter = side.scatter(partial(Gram.of, tol=goal.tol))
    pairs = leading(scatter.eigenpairs, totals, goal)
    error = pairs.errors[: wanted(pairs, totals, goal)].max(initial=0)
    return spectrum(pairs, totals, goal, side.components) if error <= goal.tol else Shortfall(error)


def tsqr(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum:
    """As exact as an SVD of the whole matrix."""
    totals, factor = side.scatter(partial(Factor.of, tol=goal.tol))
    pairs = leading(partial(factor.eigenpairs, longest_side=totals.longest_side), totals, goal)
    return spectrum(pairs, totals, goal, side.components)
