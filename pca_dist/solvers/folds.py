"""Fit a matrix several times, each time without some of its steps, from one read if it fits."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pca_dist.errors import MemoryLimitError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid
from pca_dist.matrix.sizing import plan_on
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.planner import choose_solver
from pca_dist.solvers.randomized import RandomizedSolver
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.solve import Attempt, solve
from pca_dist.solvers.spectrum import Spectrum


class Refits:
    """Fits without one of some folds, each a run of steps. If an iteration would keep all its row
    blocks, they are cut at the folds' ends, and each fit goes through those outside its fold."""

    def __init__(self, matrix: Matrix, goal: Goal, folds: list[Array]) -> None:
        self._matrix, self._goal = matrix, goal
        self._whole: Attempt | None = None
        if len(folds) > 1 and len(matrix.sample_dims) == 1:
            with suppress(MemoryLimitError):  # the smaller fits may still have room
                self._whole = _cut_at(folds, matrix, goal)

    def without(self, fold: Array) -> Spectrum:
        others = self._matrix.take(np.delete(np.arange(self._matrix.n_time_steps), fold))
        if spectrum := self._from_kept_blocks(fold, others):
            return spectrum
        self._whole = None  # another precision or solver needs the memory
        return solve(others, self._goal)

    def _from_kept_blocks(self, fold: Array, others: Matrix) -> Spectrum | None:
        if (whole := self._whole) is None:
            return None
        assert isinstance(whole.side, RowBlocks)
        outside = ~np.isin(whole.blocks.grid.rows[0][:-1], fold)
        outcome = replace(whole, side=whole.side.only(outside, others)).run([])
        return outcome if isinstance(outcome, Spectrum) else None


def _cut_at(folds: list[Array], matrix: Matrix, goal: Goal) -> Attempt | None:
    """An iteration on kept row blocks that end where the folds do, if that is the plan and fits."""
    solver, plan = choose_solver(matrix, replace(goal, warm=None))
    if not isinstance(solver, RandomizedSolver) or not solver.by_rows or plan.staged:
        return None
    if not solver.sampled_features:  # which are a better start than the whole matrix's components
        solver = replace(solver, goal=goal)
    ends = [end for fold in folds for end in (fold[0], fold[-1] + 1)]
    grid = Grid((np.union1d(plan.grid.rows[0], ends),))
    # Each fold is measured while the blocks are held, so leave room for two more of them.
    room = plan_on(matrix, solver.needs(), plan.grid, plan.threads, kept=plan.grid.count + 2)
    if plan.kept < plan.grid.count or room.excess_bytes > 0:
        return None
    blocks = Blocks.of(matrix, replace(plan, grid=grid, kept=grid.count))
    return Attempt(solver, blocks, solver.side(blocks))
