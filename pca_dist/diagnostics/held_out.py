"""How samples look to a model that was fitted without them.

A model fits its own samples better than any others, above all when there are more features than
samples, so limits taken from them are far too tight.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.samples import as_series, at_steps, step_count
from pca_dist.data.table import Table
from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers import scoring
from pca_dist.solvers.problem import Problem, Spectrum
from pca_dist.solvers.solve import solve

FOLDS = 5
LEAST_ROWS = 20
MOST_ROWS = 10_000


@dataclass(frozen=True)
class HeldOut:
    """Rows of scores, Q and T², in the order of time. The scores may be the leading few."""

    values: Array  # (rows, components + 2)

    @classmethod
    def none(cls, spectrum: Spectrum) -> "HeldOut":
        return cls(np.zeros((0, np.count_nonzero(spectrum.variances) + 2)))

    @property
    def count(self) -> int:
        """Of components."""
        return int(self.values.shape[1] - 2)

    @property
    def is_enough(self) -> bool:
        return len(self.values) >= LEAST_ROWS and self.count > 0

    def carried(self, old: Spectrum, new: Spectrum) -> "HeldOut":
        """For a similar model, whose components may have flipped, swapped, mixed or got fewer."""
        count = min(self.count, int(np.count_nonzero(new.variances)))
        scores, q, t2 = self.values[:, :-2], self.values[:, -2], self.values[:, -1]
        lost = np.square(scores[:, count:])
        t2 = (t2 - lost @ quotient(1, old.variances[count : self.count])).clip(0)
        # The nearest rotation, since a projection would shrink the scores.
        left, _, right = np.linalg.svd(old.components[:count] @ new.components[:count].T)
        turned = scores[:, :count] @ (left @ right)
        return HeldOut(np.column_stack([turned, q + lost.sum(axis=1), t2]))

    def followed_by(self, values: Array, most: int = MOST_ROWS) -> "HeldOut":
        rows = np.concatenate([self.values, values[~np.isnan(values).any(axis=1)]])
        return HeldOut(rows[-min(most, MOST_ROWS) :])


def measure(
    table: Table, layout: Layout, model: Spectrum, count: int, resources: Resources
) -> Array:
    """(samples, count + 2): the leading scores, then Q and T². One pass, into memory."""
    tiles = scoring.tiles(table, resources, count + 2, "cpu")
    projector = scoring.projector(
        layout, model.scaling, model.components[:count], _with_room_for_t2
    )
    values = tiles.map(projector.of).to_numpy(projector.finished, count + 2, np.float64, "Checking")
    values = values.reshape(-1, count + 2)
    scores = values[:, :-2]
    values[:, -1] = np.einsum("ij,ij,j->i", scores, scores, quotient(1, model.variances[:count]))
    return values


def _with_room_for_t2(scores: Array, q: Array) -> Array:
    return np.column_stack([scores, q, q])


def cross_validate(problem: Problem, model: Spectrum) -> HeldOut:
    """Fit again without each of five contiguous folds, and measure the fold.

    Contiguous, because a row between two fitted neighbours is hardly unseen. A fold without which
    the model cannot be fitted gives no rows.
    """
    found, table = HeldOut.none(model), problem.table
    if table.shape[0] < LEAST_ROWS or not found.count:
        return found
    goal = replace(problem.goal, n_components=found.count)
    for steps in _folds(table):
        others = np.delete(np.arange(step_count(table)), steps)
        if not len(steps) or not len(others):
            continue
        rest = replace(problem, table=at_steps(table, others), goal=goal, warm=model.components)
        with suppress(DataError, ParameterError):
            fitted, fold = solve(rest).spectrum, at_steps(table, steps)
            assert fitted is not None
            values = measure(fold, problem.layout, fitted, found.count, problem.resources)
            rows = HeldOut(as_series(fold, values)).carried(fitted, model)
            found = found.followed_by(rows.values)
    return found


def _folds(table: Table) -> list[Array]:
    """Of a long record, only a stretch of each fold is needed, and one fit leaves all five out."""
    folds = np.array_split(np.arange(step_count(table)), FOLDS)
    length = max(1, MOST_ROWS * step_count(table) // (FOLDS * table.shape[0]))
    middles = [fold[max(0, (len(fold) - length) // 2) :][:length] for fold in folds]
    return [np.concatenate(middles)] if FOLDS * length <= len(folds[-1]) else middles
