"""From eigenpairs to the Spectrum that users see, the same way for every solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array, quotient
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.orthogonal import complete_basis, signs
from pca_dist.solvers.problem import Goal, Spectrum
from pca_dist.solvers.totals import Totals, spread


@dataclass(frozen=True)
class Shortfall:
    """Why an attempt has no answer, so that the next can do better."""

    error: float  # the worst relative error that it reached
    more: bool = False  # accurate, but too few components for the goal
    stalled: bool = False
    vectors: Array | None = None  # a warm start, along the whole spanned side


def leading(eigenpairs: Callable[[int], Eigenpairs], totals: Totals, goal: Goal) -> Eigenpairs:
    """As many eigenpairs as the goal can need."""
    count = min(goal.count or totals.rank, totals.rank)
    if count > 0:
        return eigenpairs(count)
    return Eigenpairs(np.zeros(0), np.zeros((0, totals.active.sum())), np.zeros(0))


def wanted(pairs: Eigenpairs, totals: Totals, goal: Goal, complete: bool = True) -> int | None:
    found = totals.statistics
    most = min(totals.n_samples, int(found.scaling.valid.sum()))
    return goal.choose(quotient(pairs.values, found.squares.sum()), complete, most)


def spectrum(
    pairs: Eigenpairs, totals: Totals, goal: Goal, components_of: Callable[[Totals, Array], Array]
) -> Spectrum:
    """Components beyond the rank have variance 0, and complete the others to an orthonormal set."""
    found, count = totals.statistics, wanted(pairs, totals, goal) or 0
    pairs = pairs.first(min(count, int(np.count_nonzero(pairs.values))))
    components = components_of(totals, pairs.vectors)
    if len(components) < count:
        components = _completed(components, count, found.squares > 0, found.scaling.valid)
    components = components * signs(components)[:, None] + 0.0  # adding 0 turns -0 into 0
    padding = (0, count - len(pairs.values))
    return Spectrum(
        components,
        np.pad(pairs.values, padding) / found.divisor,
        np.pad(pairs.errors, padding),
        float(found.squares.sum() / found.divisor),
        found.scaling,
        totals.n_samples,
        found.divisor,
    )


def _completed(components: Array, count: int, varying: Array, valid: Array) -> Array:
    """Constant features keep loading 0 until no other direction is left."""
    extra = min(count, int(varying.sum())) - len(components)
    parts = [components]
    if extra:
        parts.append(spread(complete_basis(components[:, varying], extra), varying))
    constant = np.flatnonzero(valid & ~varying)[: count - len(components) - extra]
    parts.append(constant[:, None] == np.arange(len(valid)))
    return np.concatenate(parts)
