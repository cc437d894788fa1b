"""Choose the solver, the orientation and the blocks, from metadata alone."""

import itertools
import math
from collections.abc import Iterator

from dask.utils import format_bytes

from pca_dist.errors import MemoryLimitError
from pca_dist.solvers.plan import Plan, is_one_block
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.route import Route

# What a variance fraction is expected to need, until the spectrum says otherwise.
_FIRST_GUESS = 64


def make_plan(
    problem: Problem,
    solvers: tuple[str, ...] | None = None,
    float64: bool = False,
    count: int | None = None,
    earlier_rows: int = 0,
) -> Plan:
    """The quickest plan that fits. `earlier_rows` are those of a summary being added to."""
    table, goal = problem.table, problem.goal
    most = min(table.shape[0] + earlier_rows, table.shape[1])
    guess = _FIRST_GUESS if isinstance(goal.n_components, float) else most
    count = min(count or goal.count or guess, most)
    if solvers is not None or problem.solver != "auto":
        preferences = [solvers or (problem.solver,)]
    else:
        # The far end of a spectrum is often beyond a Gram matrix, and a retry would cost a pass.
        preferences = [("gram", "randomized"), ("tsqr",)][:: 1 if count <= most / 2 else -1]
    least = math.inf
    for solvers in preferences:
        routes = (
            Route(problem, *r, float64, count, earlier_rows) for r in _routes(problem, solvers)
        )
        plans = [pair for route in routes for pair in route.plans()]
        least = min(least, *(excess for _, excess in plans))
        if least <= 0:
            return min((plan for plan, excess in plans if excess <= 0), key=lambda p: p.seconds)
    raise _refusal(problem, sum(preferences, ()), count, least)


def _routes(problem: Problem, solvers: tuple[str, ...]) -> Iterator[tuple[str, bool, bool]]:
    table = problem.table
    samples, features = table.shape
    small = is_one_block(samples * features * 8)
    for solver, by_rows in itertools.product(solvers, (True, False)):
        if not by_rows and (solver == "incremental" or (small and features <= max(samples, 128))):
            continue
        yield solver, by_rows, False
        if table.source.lazy and not (
            table.is_sparse or table.is_on_gpu or small or problem.resources.workers
        ):
            yield solver, by_rows, True


def _refusal(
    problem: Problem, solvers: tuple[str, ...], count: int, excess: float
) -> MemoryLimitError:
    table, resources = problem.table, problem.resources
    limit = resources.limit_bytes
    remedies = [f"raise memory_limit to {format_bytes(int(1.05 * (limit + excess)))}"]
    if problem.goal.count is None or count > 20:
        remedies.append("ask for fewer components")
    if problem.solver != "auto":
        remedies.append("use solver='auto'")
    elif solvers == ("incremental",):
        remedies.append("use solver='incremental' with a count, which keeps a truncated summary")
    if 4 * table.chunk_bytes > limit:
        remedies.append(f"write smaller chunks than {format_bytes(table.chunk_bytes)}")
    held = f" ({format_bytes(resources.held_bytes)} of it for Python and its libraries)"
    return MemoryLimitError(
        f"The smallest plan ({' or '.join(solvers)}) for {count} components of {table.shape[0]:,} "
        f"samples by {table.shape[1]:,} features needs {format_bytes(int(limit + excess))} of "
        f"memory{held if resources.held_bytes else ''}, and the limit is {format_bytes(limit)}. "
        f"To make it fit, {', or '.join(remedies)}."
    )
