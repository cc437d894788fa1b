"""Choose k by predicting held-out entries (the eigenvector method of Bro and others, 2008).

Components are fitted without some samples. Each entry of those samples is then predicted from the
sample's other entries. That error rises again once components fit noise, whereas the error of
projecting whole held-out samples only ever falls.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers, slabs
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import tiles
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.rank.rules import Verdict
from pca_dist.solvers.solve import solve
from pca_dist.solvers.spectrum import Spectrum

_FOLDS = 5
# More held-out samples than this would add passes, and hardly any certainty.
_ENOUGH_SAMPLES = 1000
_SLAB_VALUES = 2**17
# The error must have had this many components in which to fall again.
_PATIENCE = 3


def best_count(matrix: Matrix, goal: Goal, fitted: Spectrum, count: int) -> tuple[Verdict, float]:
    """The best of up to `count` components, and the reads that it took to find."""
    if fitted.n_samples < 2 * _FOLDS:
        raise DataError(
            f"n_components='cv' needs at least {2 * _FOLDS} samples, and the data has "
            f"{fitted.n_samples}. Give a count, or another rule."
        )
    weights = matrix.per_sample.get("weight", np.broadcast_to(1.0, matrix.shape[0]))
    trained = int(fitted.scree.freedom * (1 - 1 / _FOLDS)) - 1
    most = max(1, min(trained, fitted.scree.features - 1))
    count = min(count, most)
    goal = replace(goal, n_components=count, at_most=True)
    blocks, errors, reads = tiles(matrix, count + 1), [], 0
    for held in _folds(weights, goal.seed, matrix.time_dim is not None):
        rest = weights.copy()
        rest[held] = 0
        model = solve(matrix.with_per_sample(weight=rest), goal)
        fold, reads = _Fold(held, model.components, model.scaling), reads + model.passes
        scores = blocks.reduce(fold.scores, "Scoring held-out samples", add)
        squares = blocks.reduce(partial(fold.errors, scores=scores), "Predicting entries", add)
        errors.append(squares * weights[held, None])
    best = _simplest_good(np.concatenate(errors))
    return Verdict(best, count < most and best + _PATIENCE > count), reads + sum(blocks.reads)


def _folds(weights: Array, seed: int | None, is_series: bool) -> list[Array]:
    """Of a series, stretches: a sample between two fitted neighbours is hardly held out."""
    counted = np.flatnonzero(weights)
    size = min(len(counted) // _FOLDS, _ENOUGH_SAMPLES)
    folds = min(_FOLDS, -(-_ENOUGH_SAMPLES // size))
    if is_series:
        return [part[:size] for part in np.array_split(counted, folds)]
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
    components: Array
    scaling: Scaling

    def scores(self, block: Block) -> Array:
        axes = self.components[:, block.columns]
        scores = np.zeros((len(self.held), len(axes)))
        for places, values in self._prepared(block):
            scores[places] = values @ axes.T
        return scores

    def errors(self, block: Block, scores: Array) -> Array:
        """The squared errors with 0, 1, 2, ... components. Leaving an entry out of a least-squares
        fit divides its residual by one less its leverage, so nothing is refitted."""
        axes = self.components[:, block.columns]
        errors = np.zeros((len(self.held), len(axes) + 1))
        for places, residuals in self._prepared(block):
            unspanned = np.ones(axes.shape[1])
            errors[places, 0] = np.einsum("ij,ij->i", residuals, residuals)
            for mode, axis in enumerate(axes):
                residuals -= scores[places, mode, None] * axis
                unspanned -= np.square(axis)
                squares = np.square(residuals) @ unspanned.clip(1e-12) ** -2
                # An entry that a component has to itself cannot be predicted, so nothing is gained.
                if unspanned.min() < 1e-12:
                    squares = np.maximum(squares, errors[places, mode])
                errors[places, mode + 1] = squares
        return errors

    def _prepared(self, block: Block) -> Iterator[tuple[Array, Array]]:
        rows = rows_in_block(block.rows, self.held)
        for slab in slabs(len(rows), max(1, _SLAB_VALUES // block.values.shape[1])):
            part = block.part(rows[slab])
            values = self.scaling.prepared(part.values, part.per_sample, part.columns)
            yield np.searchsorted(self.held, numbers(part.rows)), values
