"""Run a plan, and refine or hand over until the answer meets its tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.data.blocks import Blocks, staged
from pca_dist.data.runner import Runner
from pca_dist.errors import ConvergenceError, MemoryLimitError
from pca_dist.linalg.factor import Factor
from pca_dist.solvers import exact, incremental
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.plan import Plan, whole_passes
from pca_dist.solvers.planner import make_plan
from pca_dist.solvers.problem import Problem, Spectrum, Summary
from pca_dist.solvers.randomized import MAX_STEPS, randomized
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Shortfall

# Up to this width the summary of any exact fit is small enough to keep, so samples can be added.
SUMMARY_FEATURES = 1024
# What a rule is expected to look at, until the spectrum says otherwise.
_RULE_GUESS = 64


@dataclass(frozen=True)
class Solution:
    spectrum: Spectrum | None  # None if it is left to be derived from the summary
    summary: Summary | None  # None if samples cannot be added
    attempts: tuple[str, ...]  # such as ("gram float32", "gram float64"); the last one answered
    passes: int


def solver_of(attempts: Sequence[str]) -> str:
    """The one that answered, without its precision."""
    return attempts[-1].split()[0]


def first_plan(problem: Problem) -> Plan:
    problem.goal.check(*problem.table.shape)
    return make_plan(problem, count=_RULE_GUESS if problem.goal.is_ruled else None)


def solve(problem: Problem) -> Solution:
    if problem.solver == "incremental":
        problem.goal.check(*problem.table.shape)
        solution = add_samples(problem, None)
        assert solution.summary is not None
        return replace(solution, spectrum=incremental.spectrum_of(solution.summary, problem.goal))
    plan, warm = first_plan(problem), problem.warm
    runner = Runner(problem.resources, plan.threads, problem.device)
    attempts: list[str] = []
    while True:
        attempts.append(f"{plan.solver} {np.dtype(plan.dtype)}")
        side = _side(problem, plan, runner)
        if plan.solver == "randomized":
            outcome = randomized(side, problem.goal, plan, problem.seed, warm)
            if isinstance(outcome, Shortfall) and outcome.slow:
                plan = replace(plan, solver="gram")
                attempts.append(f"gram {np.dtype(plan.dtype)}")
        if plan.solver != "randomized":
            outcome = {"gram": exact.gram, "tsqr": exact.tsqr}[plan.solver](side, problem.goal)
        if isinstance(outcome, Spectrum):
            summary = side.summary if problem.layout.size <= SUMMARY_FEATURES else None
            return Solution(outcome, summary, tuple(attempts), whole_passes(runner.reads))
        del side  # and with it the blocks that it kept
        plan, warm = _next_plan(problem, plan, outcome), outcome.vectors


def add_samples(problem: Problem, earlier: Summary | None) -> Solution:
    """Merge the problem's samples into a summary, in one pass."""
    rows = 0
    if earlier is not None:
        is_factor = isinstance(earlier.scatter, Factor)
        rows = len(earlier.scatter.rows) if is_factor else problem.layout.size
    plan = make_plan(problem, ("incremental",), earlier_rows=rows)
    runner = Runner(problem.resources, plan.threads, problem.device)
    side = _side(problem, plan, runner)
    assert isinstance(side, RowBlocks)
    summary = incremental.fold_in(earlier, side, problem, plan.rank)
    return Solution(None, summary, ("incremental float64",), whole_passes(runner.reads))


def _side(problem: Problem, plan: Plan, runner: Runner) -> RowBlocks | ColumnPanels:
    runner.threads = plan.threads
    table = problem.table if plan.staging is None else staged(problem.table, plan.staging, runner)
    blocks = Blocks(table, plan.grid, runner)
    if plan.by_rows:
        # With a finite patience, the iteration may yet hand these blocks to the Gram solver.
        iterating = plan.solver == "randomized" and plan.patience == np.inf
        return RowBlocks(blocks, problem, plan.dtype, plan.kept, iterating)
    return ColumnPanels(blocks, problem, plan.dtype, plan.kept)


def _next_plan(problem: Problem, plan: Plan, shortfall: Shortfall) -> Plan:
    if shortfall.more:
        return make_plan(problem, float64=plan.dtype == np.float64, count=4 * plan.count)
    # Float64 gains nine digits, which is not enough for a Gram matrix whose answer was all noise.
    promising = plan.solver == "randomized" or shortfall.error < 1
    if plan.dtype == np.float32 and promising and not shortfall.stalled:
        return make_plan(problem, (plan.solver,), float64=True, count=plan.count)
    try:
        return make_plan(problem, ("tsqr",), count=plan.count)
    except MemoryLimitError as error:
        if plan.dtype == np.float32 and not promising:
            return make_plan(problem, (plan.solver,), float64=True, count=plan.count)
        if shortfall.stalled:
            raise ConvergenceError(
                f"After {MAX_STEPS} steps the variances are only within {shortfall.error:.1g}, and "
                f"tol is {problem.goal.tol:g}. Raise tol, or make room for TSQR. {error}"
            ) from error
        raise MemoryLimitError(
            "The last of the wanted variances are too small beside the first for the "
            f"{plan.solver} solver. Ask for fewer components, or make room for TSQR. {error}"
        ) from error
