"""Spectrum: what every solver answers, and how it is made from eigenpairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NotRequired, TypedDict

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide, spread
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.orthogonal import complete_basis, signs
from pca_dist.linalg.scaling import ScaledMoments, Scaling
from pca_dist.matrix.first_pass import Summary
from pca_dist.solvers.goal import Goal, no_signal
from pca_dist.solvers.rank import rules
from pca_dist.solvers.rank.scree import Scree

# A rule is trusted once the first variance that it rejects is known this well.
_RULE_TOL = 3e-3
# A scatter matrix of up to this many values is kept for the rest of its spectrum.
_KEPT_VALUES = 1280 * 1024


@dataclass(frozen=True)
class Spectrum:
    """The principal components. All arrays are float64 and on the host."""

    components: Array  # (count, features), orthonormal; 0 at masked features
    variances: Array  # (count,) descending
    errors: Array  # (count,) estimated relative error of each variance
    supplementary: Array  # (count, supplementary features): their correlations with the scores
    supplementary_variances: Array  # those features' variances, before scales and weights
    scaling: Scaling
    n_samples: int  # those that hold values
    divisor: float  # their total weight, less 1
    scree: Scree
    autocorrelations: Array | None = None  # (count,) of the scores, if they were measured
    completion: Callable[[Scree], Scree] | None = None  # adds the variances that cost no pass
    summary: Summary | None = None  # if more samples can be added
    attempts: tuple[str, ...] = ()  # such as ("gram float32", "gram float64"); the last answered
    passes: int = 0

    @property
    def total_variance(self) -> float:
        return self.scree.total

    def full_scree(self) -> Scree:
        """The scree with every variance that can be had without reading data."""
        if self.completion is None or self.scree.rank <= 0:
            return self.scree
        return self.completion(self.scree)

    def first(self, count: int) -> "Spectrum":
        """With only the leading components."""
        memory = self.autocorrelations
        return replace(
            self,
            components=self.components[:count],
            variances=self.variances[:count],
            errors=self.errors[:count],
            supplementary=self.supplementary[:count],
            autocorrelations=None if memory is None else memory[:count],
        )


class Directions(TypedDict):
    """What eigenvectors of either orientation come to, in terms of the features."""

    components: Array  # (count, features)
    supplementary: Array  # (count, supplementary features): their products with the scores
    mode_memory: NotRequired[Array]  # (count,) the autocorrelation of each mode's scores
    noise_memory: NotRequired[Array]  # (count + 1,) that of what 0, 1, ... modes leave


def leading(
    eigenpairs: Callable[[int], Eigenpairs], statistics: ScaledMoments, goal: Goal, least: int = 0
) -> Eigenpairs:
    """As many eigenpairs as the goal can need."""
    count = min(max(goal.count or statistics.rank, least), statistics.rank)
    return eigenpairs(count) if count > 0 else Eigenpairs.none()


def wanted(
    pairs: Eigenpairs, statistics: ScaledMoments, goal: Goal, complete: bool = True
) -> int | None:
    """How many components the goal asks for, or None if these pairs are too few to tell."""
    if goal.rule is None:
        most = min(statistics.n_samples, int(statistics.scaling.valid.sum()))
        return goal.choose(safe_divide(pairs.values, statistics.squares.sum()), complete, most)
    scree = _scree(pairs.resolved() if complete else pairs.values, statistics)
    count, is_minimum = rules.verdict(goal.rule, scree)
    if is_minimum or not (scree.complete or (pairs.errors[count:][:1] <= _RULE_TOL).all()):
        return None
    if not count:
        raise no_signal(goal.rule)
    return count


def worst_error(pairs: Eigenpairs, statistics: ScaledMoments, goal: Goal) -> float:
    """The largest relative error among the wanted variances."""
    return float(pairs.errors[: wanted(pairs, statistics, goal)].max(initial=0))


def spectrum_from(
    pairs: Eigenpairs,
    statistics: ScaledMoments,
    goal: Goal,
    directions_of: Callable[[Array], Directions],
) -> Spectrum:
    """The spectrum of these eigenpairs. Components beyond the rank have variance 0."""
    values, supplementary = pairs.resolved(), statistics.recipe.supplementary
    # An iteration hands over just the pairs that its rule chose, too few to ask the rule again.
    chosen = goal.rule is not None and len(values) < statistics.rank
    count = len(values) if chosen else wanted(pairs, statistics, goal) or 0
    values[:count] = pairs.values[:count]
    values = np.pad(values, (0, max(0, count - len(values))))
    pairs = pairs.first(min(count, int(np.count_nonzero(pairs.values))))
    directions = Directions(
        components=np.empty((0, len(supplementary))),
        supplementary=np.empty((0, supplementary.sum())),
    )
    if len(pairs.values):
        directions = directions_of(pairs.vectors)
    padding, memory = (0, count - len(pairs.values)), directions.get("mode_memory")
    components = _completed(directions["components"], count, statistics)
    lengths = np.sqrt(pairs.values)[:, None] * np.sqrt(statistics.unscaled_squares[supplementary])
    correlations = np.pad(safe_divide(directions["supplementary"], lengths), (padding, (0, 0)))
    flips, noise = signs(components)[:, None], directions.get("noise_memory")
    components = components * flips + 0.0  # adding 0 turns -0 into 0
    return Spectrum(
        components,
        np.pad(pairs.values, padding) / statistics.divisor,
        np.pad(pairs.errors, padding),
        correlations * flips,
        statistics.unscaled_squares[supplementary] / statistics.divisor,
        statistics.scaling,
        statistics.n_samples,
        statistics.divisor,
        replace(_scree(values, statistics), components=components, noise_memory=noise),
        None if memory is None else np.pad(memory, padding),
    )


def with_completion(
    spectrum: Spectrum, eigenpairs: Callable[[int], Eigenpairs], matrix: Array, by_rows: bool
) -> Spectrum:
    """Keep a small scatter `matrix`, so that the rest of its spectrum costs nothing until asked."""
    if math.prod(matrix.shape) > _KEPT_VALUES:
        return spectrum
    completion = partial(_whole_scree, eigenpairs, spectrum.divisor, by_rows)
    return replace(spectrum, completion=completion)


def _whole_scree(
    eigenpairs: Callable[[int], Eigenpairs], divisor: float, by_rows: bool, scree: Scree
) -> Scree:
    pairs, known = eigenpairs(scree.rank), len(scree.variances)
    variances = np.concatenate([scree.variances, pairs.resolved()[known:] / divisor])
    components = spread(pairs.vectors, scree.feature_variances > 0) if by_rows else scree.components
    return replace(scree, variances=np.minimum.accumulate(variances), components=components)


def _scree(values: Array, statistics: ScaledMoments) -> Scree:
    samples = min(statistics.n_samples, statistics.moments.independent_samples)
    variances, by_feature = values / statistics.divisor, statistics.squares / statistics.divisor
    return Scree(variances, by_feature, statistics.rank, samples, statistics.n_means)


def _completed(components: Array, count: int, statistics: ScaledMoments) -> Array:
    """Extend to `count` orthonormal rows. Constant features are used only when no other is left."""
    if len(components) == count:
        return components
    varying, valid, parts = statistics.varying, statistics.scaling.valid, [components]
    if extra := min(count, int(varying.sum())) - len(components):
        parts.append(spread(complete_basis(components[:, varying], extra), varying))
    constant = np.flatnonzero(valid & ~varying)[: count - len(components) - extra]
    parts.append(constant[:, None] == np.arange(len(valid)))
    return np.concatenate(parts)
