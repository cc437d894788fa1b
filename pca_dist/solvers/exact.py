"""The one-pass solvers: summarise the whole scatter, then decompose the summary."""

from functools import partial

from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.problem import Goal, Spectrum
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Shortfall, leading, spectrum, wanted, with_remainder

# Once a large matrix is tridiagonal, this many eigenvalues cost next to nothing, and they let the
# rules for k see past the components that are kept.
_FREE_EIGENVALUES = 64


def gram(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum | Shortfall:
    """The quickest, but it squares the condition number, and may therefore fall short."""
    totals, scatter = side.scatter(partial(Gram.of, tol=goal.tol))
    least = max(_FREE_EIGENVALUES, (goal.count or 0) + 1) if len(scatter.squares) > 1024 else 0
    pairs = leading(scatter.eigenpairs, totals, goal, least)
    error = pairs.errors[: wanted(pairs, totals, goal)].max(initial=0)
    if not error <= goal.tol:
        return Shortfall(error)
    found = spectrum(pairs, totals, goal, side.components)
    scatter = scatter.on_host()  # a model must be usable without the GPU
    return with_remainder(found, scatter.eigenpairs, scatter.matrix, isinstance(side, RowBlocks))


def tsqr(side: RowBlocks | ColumnPanels, goal: Goal) -> Spectrum:
    """As exact as an SVD of the whole matrix."""
    totals, factor = side.scatter(partial(Factor.of, tol=goal.tol))
    eigenpairs = partial(Factor.eigenpairs, longest_side=totals.longest_side)
    pairs = leading(partial(eigenpairs, factor), totals, goal)
    found, factor = spectrum(pairs, totals, goal, side.components), factor.on_host()
    rest = partial(eigenpairs, factor)
    return with_remainder(found, rest, factor.rows, isinstance(side, RowBlocks))
