"""Choose the solver, the orientation and the blocks, from metadata and the measured rates."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.rates import rates_for
from pca_dist.matrix.sizing import Plan, cheapest_plan, is_one_block, refusal
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.gram import GramSolver
from pca_dist.solvers.incremental import IncrementalSolver
from pca_dist.solvers.randomized import RandomizedSolver
from pca_dist.solvers.solver import Solver
from pca_dist.solvers.tsqr import TsqrSolver

# A solver's class, perhaps with some of its fields filled in.
SolverKind: TypeAlias = Callable[[Matrix, Goal, int, bool, bool], Solver]

SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind for kind in (GramSolver, TsqrSolver, RandomizedSolver, IncrementalSolver)
}
_SMALL_SIDE = 128


def choose_solver(
    matrix: Matrix,
    goal: Goal,
    kinds: Sequence[SolverKind] = (),
    count: int | None = None,
    float64: bool = False,
) -> tuple[Solver, Plan]:
    """The quickest of these kinds that fits, with its plan. By default, those the goal allows."""
    count = count or goal.expected_count(*matrix.shape)
    preferences: list[Sequence[SolverKind]] = [(GramSolver, RandomizedSolver), (TsqrSolver,)]
    if kinds or goal.solver != "auto":
        preferences = [kinds or (SOLVERS[goal.solver],)]
    elif count > min(matrix.shape) / 2:
        # The far end of a spectrum is often beyond a Gram matrix, and a retry would cost a pass.
        preferences.reverse()
    elif min(matrix.shape) <= _SMALL_SIDE and is_one_block(8 * math.prod(matrix.shape)):
        preferences.insert(0, (GramSolver,))  # pricing the others would take longer than the fit
    tried: list[tuple[Solver, Plan]] = []
    for preferred in preferences:
        tried += [
            (solver, cheapest_plan(matrix, solver.needs(), solver.seconds, staged))
            for solver, staged in _routes(matrix, goal, preferred, count, float64)
        ]
        if fitting := [(solver, plan) for solver, plan in tried if plan.excess_bytes <= 0]:
            solver, plan = min(fitting, key=lambda pair: pair[0].seconds(pair[1]))
            return solver.planned(replace(plan, seconds=_expected_seconds(solver, plan)))
    remedies = ["ask for fewer components"] * (goal.count is None or count > 20)
    if goal.solver != "auto":
        remedies.append("use solver='auto'")
    elif isinstance(tried[0][0], IncrementalSolver):
        remedies.append("use solver='incremental' with a count, which keeps a truncated summary")
    names = " or ".join(dict.fromkeys(solver.name for solver, _ in tried))
    excess = min(plan.excess_bytes for _, plan in tried)
    raise refusal(matrix, f"The smallest plan ({names}) for {count} components", excess, *remedies)


def _expected_seconds(solver: Solver, plan: Plan) -> float:
    """The time of a plan, and of the passes that come before its own."""
    matrix = solver.matrix
    size = matrix.source.lazy * matrix.preliminary_passes * matrix.nbytes
    return solver.seconds(plan) + size / rates_for(matrix).later_reads / matrix.resources.cores


def _routes(
    matrix: Matrix, goal: Goal, kinds: Sequence[SolverKind], count: int, float64: bool
) -> Iterator[tuple[Solver, bool]]:
    """Each solver in each orientation, and whether the store is first read into memory."""
    samples, features = matrix.shape
    small = is_one_block(samples * features * 8)
    elsewhere = matrix.is_sparse or matrix.is_on_gpu or matrix.resources.workers
    stagings = (False, True) if matrix.source.lazy and not (small or elsewhere) else (False,)
    for kind, by_rows in itertools.product(kinds, (True, False)):
        solver = kind(matrix, goal, count, by_rows, float64)
        if by_rows or (
            solver.takes_panels and not (small and features <= max(samples, _SMALL_SIDE))
        ):
            yield from itertools.product(solver.variants(), stagings)
