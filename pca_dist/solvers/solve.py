"""Run a solver, and refine or hand over until the answer meets its tolerance."""

from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.errors import ConvergenceError, MemoryLimitError
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Summary, with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Plan, whole_passes
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.incremental import IncrementalSolver
from pca_dist.solvers.planner import SOLVERS, choose_solver
from pca_dist.solvers.randomized import MAX_STEPS
from pca_dist.solvers.solver import Solver, Unconverged
from pca_dist.solvers.spectrum import Spectrum
from pca_dist.solvers.tsqr import TsqrSolver

# Up to this width the summary of any exact fit is small enough to keep, so samples can be added.
SUMMARY_FEATURES = 1024


def solve(matrix: Matrix, goal: Goal) -> Spectrum:
    """The components of a count, a fraction, or a rule that needs only the variances."""
    goal.check(*matrix.shape)
    solver, plan = choose_solver(matrix, goal)
    matrix = with_base_period(matrix)
    attempts, reads = list[str](), 0.0
    while True:
        blocks = Blocks.of(matrix, plan)
        solver = replace(solver, matrix=matrix)
        side = solver.side(blocks)
        attempts.append(solver.description)
        outcome = solver.solve(side)
        if isinstance(outcome, Unconverged) and outcome.successor is not None:
            solver = outcome.successor
            attempts.append(solver.description)
            outcome = solver.solve(side)
        reads += sum(blocks.reads)
        if isinstance(outcome, Spectrum):
            narrow = matrix.layout.size <= SUMMARY_FEATURES
            summary = outcome.summary or (side.whole_summary() if narrow else None)
            passes = whole_passes(reads)
            return replace(outcome, summary=summary, attempts=tuple(attempts), passes=passes)
        del side, blocks  # and with them the blocks that were kept
        solver, plan = _next_attempt(solver, outcome)


def add_samples(matrix: Matrix, goal: Goal, earlier: Summary | None) -> tuple[Summary, int]:
    """Merge a batch into a summary. Returns that, and the passes that it took."""
    matrix, (samples, features) = with_base_period(matrix), matrix.shape
    count = goal.expected_count(samples + (earlier.n_samples if earlier else 0), features)
    solver, plan = choose_solver(matrix, goal, [partial(IncrementalSolver, earlier=earlier)], count)
    assert isinstance(solver, IncrementalSolver)
    blocks = Blocks.of(matrix, plan)
    return solver.fold_in(solver.side(blocks)), blocks.passes


def _next_attempt(failed: Solver, why: Unconverged) -> tuple[Solver, Plan]:
    """More components, the same solver in float64, or TSQR: whichever should be enough."""
    matrix, goal = failed.matrix, replace(failed.goal, warm=why.vectors)
    was_single = failed.dtype == np.float32
    if why.needs_more:
        count = min(4 * failed.count, *matrix.shape)
        return choose_solver(matrix, goal, count=count, float64=not was_single)
    again = partial(choose_solver, matrix, goal, [SOLVERS[failed.name]], failed.count, float64=True)
    if was_single and why.needs_float64:
        return again()
    try:
        return choose_solver(matrix, goal, [TsqrSolver], failed.count)
    except MemoryLimitError as error:
        if why.stalled:
            raise ConvergenceError(
                f"After {MAX_STEPS} steps the variances are only within {why.error:.1g}, and "
                f"tol is {goal.tol:g}. Raise tol, or make room for TSQR. {error}"
            ) from error
        if was_single:
            return again()
        raise MemoryLimitError(
            "The last of the wanted variances are too small beside the first for the "
            f"{failed.name} solver. Ask for fewer components, or make room for TSQR. {error}"
        ) from error
