"""The one-pass solvers: summarise the whole scatter, then decompose the summary."""

from functools import partial

from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.krylov import leading_pairs, suits_iteration
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.problem import Goal, Spectrum
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Shortfall, leading, spectrum, wanted, with_remainder
from pca_dist.solvers.totals import Totals

# Once a large matrix is tridiagonal, this many eigenvalues cost next to nothing, and they let the
# rules for k see past the components that are kept.
_FREE_EIGENVALUES = 64


def gram(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum | Shortfall:
    """The quickest, but it squares the condition number, and may therefore fall short."""
    totals, scatter = side.scatter(partial(Gram.of, tol=goal.tol))
    pairs = _leading_of_gram(scatter, totals, goal)
    error = pairs.errors[: wanted(pairs, totals, goal)].max(initial=0)
    if not error <= goal.tol:
        return Shortfall(error)
    found = spectrum(pairs, totals, goal, side.directions)
    scatter = scatter.on_host()  # a model must be usable without the GPU
    return with_remainder(found, scatter.eigenpairs, scatter.matrix, isinstance(side, RowBlocks))


def _leading_of_gram(scatter: Gram, totals: Totals, goal: Goal) -> Eigenpairs:
    size, count = len(scatter.squares), goal.count or totals.rank
    iterable = count < totals.rank and suits_iteration(size, count)
    # A residual bounds its eigenvalue's error even where there is no gap.
    if iterable and (pairs := leading_pairs(scatter.matrix, count, goal.tol / 4)):
        return scatter.with_rounding(pairs.first(totals.rank))
    least = max(_FREE_EIGENVALUES, count + 1) if size > 1024 else 0
    return leading(scatter.eigenpairs, totals, goal, least)


def tsqr(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum:
    """As exact as an SVD of the whole matrix."""
    totals, factor = side.scatter(partial(Factor.of, tol=goal.tol))
    eigenpairs = partial(Factor.eigenpairs, longest_side=totals.longest_side)
    pairs = leading(partial(eigenpairs, factor), totals, goal)
    found, factor = spectrum(pairs, totals, goal, side.directions), factor.on_host()
    rest = partial(eigenpairs, factor)
    return with_remainder(found, rest, factor.rows, isinstance(side, RowBlocks))
