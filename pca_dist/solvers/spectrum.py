"""From eigenpairs to the Spectrum that users see, the same way for every solver."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg.arrays import Array, quotient, spread
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.orthogonal import complete_basis, signs
from pca_dist.solvers.problem import Directions, Goal, Spectrum, no_signal
from pca_dist.solvers.scree import Remainder, Scree, resolved
from pca_dist.solvers.totals import Totals

# A rule is trusted once the first variance that it rejects is known this well.
_RULE_TOL = 3e-3
# A scatter matrix of up to this many values is kept for the rest of its spectrum.
_KEPT_VALUES = 1280 * 1024


@dataclass(frozen=True)
class Shortfall:
    """Why an attempt has no answer, so that the next can do better."""

    error: float  # the worst relative error that it reached
    more: bool = False  # accurate, but too few components for the goal
    stalled: bool = False
    slow: bool = False  # converging, but a Gram matrix would be quicker
    vectors: Array | None = None  # a warm start, along the whole spanned side


def leading(
    eigenpairs: Callable[[int], Eigenpairs], totals: Totals, goal: Goal, least: int = 0
) -> Eigenpairs:
    """As many eigenpairs as the goal can need."""
    count = min(max(goal.count or totals.rank, least), totals.rank)
    return eigenpairs(count) if count > 0 else no_pairs(totals)


def no_pairs(totals: Totals) -> Eigenpairs:
    return Eigenpairs(np.zeros(0), np.zeros((0, totals.active.sum())), np.zeros(0))


def wanted(pairs: Eigenpairs, totals: Totals, goal: Goal, complete: bool = True) -> int | None:
    if goal.is_ruled:
        return _ruled(pairs, totals, goal, complete)
    found = totals.statistics
    most = min(totals.n_samples, int(found.scaling.valid.sum()))
    return goal.choose(quotient(pairs.values, found.squares.sum()), complete, most)


def _ruled(pairs: Eigenpairs, totals: Totals, goal: Goal, complete: bool) -> int | None:
    assert goal.rule is not None
    scree = _scree(resolved(pairs) if complete else pairs.values, totals)
    count = goal.rule(scree)
    if count is None or not (scree.complete or (pairs.errors[count:][:1] <= _RULE_TOL).all()):
        return None
    if not count:
        raise no_signal(goal.n_components)
    return count


def _scree(values: Array, totals: Totals) -> Scree:
    found = totals.statistics
    samples = min(totals.n_samples, found.moments.independent_samples)
    variances, own = values / found.divisor, found.squares / found.divisor
    return Scree(variances, own, totals.rank, samples, totals.means)


def with_remainder(
    found: Spectrum, eigenpairs: Callable[[int], Eigenpairs], matrix: Array, spans_features: bool
) -> Spectrum:
    if math.prod(matrix.shape) > _KEPT_VALUES:
        return found
    return replace(found, remainder=Remainder(eigenpairs, found.divisor, spans_features))


def spectrum(
    pairs: Eigenpairs,
    totals: Totals,
    goal: Goal,
    directions_of: Callable[[Totals, Array], Directions],
) -> Spectrum:
    """Components beyond the rank have variance 0, and complete the others to an orthonormal set."""
    statistics, values = totals.statistics, resolved(pairs)
    # An iteration hands over just the pairs that its rule chose, too few to ask the rule again.
    chosen = goal.is_ruled and len(values) < totals.rank
    count = len(values) if chosen else wanted(pairs, totals, goal) or 0
    values[:count] = pairs.values[:count]
    values = np.pad(values, (0, max(0, count - len(values))))
    pairs = pairs.first(min(count, int(np.count_nonzero(pairs.values))))
    directions, padding = directions_of(totals, pairs.vectors), (0, count - len(pairs.values))
    components, memory = directions.components, directions.mode_memory
    if len(components) < count:
        components = _completed(components, count, statistics.squares > 0, statistics.scaling.valid)
    lengths = np.sqrt(statistics.unscaled_squares[goal.recipe.supplementary])
    correlations = quotient(directions.supplementary, np.sqrt(pairs.values)[:, None] * lengths)
    signed = Spectrum(
        components,
        np.pad(pairs.values, padding) / statistics.divisor,
        np.pad(pairs.errors, padding),
        float(statistics.squares.sum() / statistics.divisor),
        statistics.scaling,
        totals.n_samples,
        statistics.divisor,
        supplementary=np.pad(correlations, (padding, (0, 0))),
        autocorrelations=None if memory is None else np.pad(memory, padding),
    ).flipped(signs(components))
    scree = _scree(values, totals)
    scree = replace(scree, components=signed.components, noise_memory=directions.noise_memory)
    return replace(signed, scree=scree)


def _completed(components: Array, count: int, varying: Array, valid: Array) -> Array:
    """Constant features keep loading 0 until no other direction is left."""
    extra = min(count, int(varying.sum())) - len(components)
    parts = [components]
    if extra:
        parts.append(spread(complete_basis(components[:, varying], extra), varying))
    constant = np.flatnonzero(valid & ~varying)[: count - len(components) - extra]
    parts.append(constant[:, None] == np.arange(len(valid)))
    return np.concatenate(parts)
