"""Choose k by predicting held-out entries (the eigenvector method of Bro and others, 2008).

Components are fitted without some samples. Each entry of those samples is then predicted from the
sample's other entries. That error rises again once components fit noise, whereas the error of
projecting whole held-out samples only ever falls.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_dist.data.table import Block
from pca_dist.diagnostics.rules import Verdict
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers, slabs, to_host
from pca_dist.solvers import scoring
from pca_dist.solvers.problem import Problem, Spectrum

_FOLDS = 5
# More held-out samples than this would add passes, and hardly any certainty.
_ENOUGH_SAMPLES = 1000
_SLAB_VALUES = 2**17
# The error must have had this many components in which to fall again.
_PATIENCE = 3


def best_count(
    problem: Problem, fitted: Spectrum, count: int, fit: Callable[[Problem], Spectrum]
) -> tuple[Verdict, float]:
    """The best of up to `count` components, and the reads that testing took besides `fit`'s."""
    assert fitted.scree is not None
    table = problem.table
    if fitted.n_samples < 2 * _FOLDS:
        raise DataError(
            f"n_components='cv' needs at least {2 * _FOLDS} samples, and the data has "
            f"{fitted.n_samples}. Give a count, or another rule."
        )
    weights = table.per_sample.get("weight", np.broadcast_to(1.0, table.shape[0]))
    trained = int(fitted.scree.freedom * (1 - 1 / _FOLDS)) - 1
    most = max(1, min(trained, fitted.scree.features - 1))
    count = min(count, most)
    goal = replace(problem.goal, n_components=count, at_most=True)
    blocks = scoring.tiles(table, problem.resources, count + 1, problem.device)
    errors = []
    for held in _folds(weights, problem.seed):
        rest = weights.copy()
        rest[held] = 0
        model = fit(replace(problem, table=table.with_per_sample(weight=rest), goal=goal))
        fold = _Fold(held, replace(model, scree=None, remainder=None))
        scores = blocks.reduce(fold.scores, "Scoring held-out samples", np.add)
        own = blocks.reduce(partial(fold.errors, scores=scores), "Predicting entries", np.add)
        errors.append(own * weights[held, None])
    best = _simplest_good(np.concatenate(errors))
    return Verdict(best, count < most and best + _PATIENCE > count), blocks.runner.reads


def _folds(weights: Array, seed: int | None) -> list[Array]:
    counted = np.flatnonzero(weights)
    size = min(len(counted) // _FOLDS, _ENOUGH_SAMPLES)
    folds = min(_FOLDS, -(-_ENOUGH_SAMPLES // size))
    chosen = np.random.default_rng(seed).choice(counted, (folds, size), replace=False)
    return list(np.sort(chosen, axis=1))


def _simplest_good(errors: Array) -> int:
    """The fewest components whose error is within one standard error of the least."""
    # NaN marks a sample with no values, or in a season that no other sample has.
    errors = errors[~np.isnan(errors).any(axis=1)]
    if len(errors) < 2:
        raise DataError(
            "n_components='cv' found no held-out sample that the others can predict, as when each "
            "season occurs once. Give a count, or another rule."
        )
    excess = errors - errors[:, [errors.mean(axis=0).argmin()]]
    margin = excess.std(axis=0, ddof=1) / np.sqrt(len(errors)) + 1e-20 * errors[:, 0].mean()
    return int(np.argmax(excess.mean(axis=0) <= margin))


@dataclass(frozen=True)
class _Fold:
    """Both passes give one row for each held-out sample, and add up over tiles."""

    held: Array  # sorted sample numbers
    model: Spectrum

    def scores(self, block: Block) -> Array:
        axes = self.model.components[:, block.columns]
        scores = np.zeros((len(self.held), len(axes)))
        for places, values in self._prepared(block):
            scores[places] = values @ axes.T
        return scores

    def errors(self, block: Block, scores: Array) -> Array:
        """With 0, 1, 2, ... components. Leaving an entry out of a least-squares fit divides its
        residual by one less its leverage, so nothing is refitted."""
        axes = self.model.components[:, block.columns]
        errors = np.zeros((len(self.held), len(axes) + 1))
        for places, residuals in self._prepared(block):
            unspanned = np.ones(axes.shape[1])
            errors[places, 0] = np.einsum("ij,ij->i", residuals, residuals)
            for mode, axis in enumerate(axes):
                residuals -= scores[places, mode, None] * axis
                unspanned -= np.square(axis)
                own = np.square(residuals) @ unspanned.clip(1e-12) ** -2
                # An entry that a component has to itself cannot be predicted, so nothing is gained.
                blind = unspanned.min() < 1e-12
                errors[places, mode + 1] = np.maximum(own, errors[places, mode]) if blind else own
        return errors

    def _prepared(self, block: Block) -> Iterator[tuple[Array, Array]]:
        samples, scaling = numbers(block.rows), self.model.scaling
        rows, every_season = np.flatnonzero(np.isin(samples, self.held)), block.seasons
        for slab in slabs(len(rows), max(1, _SLAB_VALUES // block.values.shape[1])):
            own = rows[slab]
            seasons = None if every_season is None else every_season[own]
            values = to_host(scaling.prepared(block.values[own], seasons, block.columns))
            yield np.searchsorted(self.held, samples[own]), values
