"""Run a solver, and refine or hand over until the answer meets its tolerance."""

from dataclasses import dataclass, replace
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
from pca_dist.solvers.solver import CentredBlocks, Solver, Unconverged
from pca_dist.solvers.spectrum import Spectrum
from pca_dist.solvers.tsqr import TsqrSolver

# Up to this width the summary of any exact fit is small enough to keep, so samples can be added.
SUMMARY_FEATURES = 1024


def solve(matrix: Matrix, goal: Goal) -> Spectrum:
    """The components of a count, a fraction, or a rule that needs only the variances."""
    return Fits(matrix).solve(goal)


@dataclass
class Attempt:
    """A solver and the blocks that it works on, of which some or all are kept in memory."""

    solver: Solver
    blocks: Blocks
    side: CentredBlocks

    def run(self, attempts: list[str]) -> Spectrum | Unconverged:
        """Solve, and note each solver that ran."""
        attempts.append(self.solver.description)
        outcome = self.solver.solve(self.side)
        if isinstance(outcome, Unconverged) and outcome.successor is not None:
            self.solver = outcome.successor
            return self.run(attempts)
        return outcome

    def for_more(self, goal: Goal, count: int) -> "Attempt | None":
        """The quickest attempt at so many components on the same blocks, if they are all kept."""
        if count > min(self.solver.matrix.shape) / 2:  # that may take TSQR
            return None
        plan = replace(self.blocks.plan, reads=0)
        successors = replace(self.solver, goal=goal, count=count).successors()
        fitting = [solver for solver in successors if solver.beside_kept(plan)]
        if not fitting:
            return None
        quickest = min(fitting, key=lambda solver: solver.seconds(plan))
        return replace(self, solver=quickest.planned(plan)[0])


@dataclass
class Fits:
    """Fits of one matrix. One for more components goes on from the blocks that the last kept."""

    matrix: Matrix
    _last: Attempt | None = None

    def solve(self, goal: Goal) -> Spectrum:
        goal.check(*self.matrix.shape)
        attempt = self._for_more(goal, goal.expected_count(*self.matrix.shape))
        attempt = attempt or self._begin(*choose_solver(self.matrix, goal))
        attempts, reads = list[str](), 0.0
        while True:
            outcome = attempt.run(attempts)
            reads += sum(attempt.blocks.reads)
            attempt.blocks.reads.clear()
            self._last, failed = attempt, attempt.solver
            if isinstance(outcome, Spectrum):
                narrow = self.matrix.layout.size <= SUMMARY_FEATURES
                summary = outcome.summary or (attempt.side.whole_summary() if narrow else None)
                passes = whole_passes(reads)
                return replace(outcome, summary=summary, attempts=tuple(attempts), passes=passes)
            goal, attempt = replace(failed.goal, warm=outcome.vectors), None
            if outcome.needs_more:
                attempt = self._for_more(goal, _more_than(failed))
            self.release()
            attempt = attempt or self._begin(*_next_attempt(failed, goal, outcome))

    def release(self) -> None:
        """Free the blocks that were kept."""
        self._last = None

    def _for_more(self, goal: Goal, count: int) -> Attempt | None:
        last, self._last = self._last, None
        return last and last.for_more(goal, count)

    def _begin(self, solver: Solver, plan: Plan) -> Attempt:
        self.matrix = with_base_period(self.matrix)
        solver, blocks = replace(solver, matrix=self.matrix), Blocks.of(self.matrix, plan)
        return Attempt(solver, blocks, solver.side(blocks))


def add_samples(matrix: Matrix, goal: Goal, earlier: Summary | None) -> tuple[Summary, int]:
    """Merge a batch into a summary. Returns that, and the passes that it took."""
    matrix, (samples, features) = with_base_period(matrix), matrix.shape
    count = goal.expected_count(samples + (earlier.n_samples if earlier else 0), features)
    solver, plan = choose_solver(matrix, goal, [partial(IncrementalSolver, earlier=earlier)], count)
    assert isinstance(solver, IncrementalSolver)
    blocks = Blocks.of(matrix, plan)
    return solver.fold_in(solver.side(blocks)), blocks.passes


def _more_than(failed: Solver) -> int:
    return min(4 * failed.count, *failed.matrix.shape)


def _next_attempt(failed: Solver, goal: Goal, why: Unconverged) -> tuple[Solver, Plan]:
    """More components, the same solver in float64, or TSQR: whichever should be enough."""
    matrix, was_single = failed.matrix, failed.dtype == np.float32
    if why.needs_more:
        return choose_solver(matrix, goal, count=_more_than(failed), float64=not was_single)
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
