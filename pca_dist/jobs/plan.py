"""What a fit would do, from metadata alone."""

from typing import Any

import numpy as np
from dask.utils import format_bytes

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.estimators.for_each.problems import Problems
from pca_dist.jobs import stages
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Problem


def run(config: Config) -> Description:
    with stages.resources(config):
        return _described(*planned(config, config.estimator()))


def planned(config: Config, estimator: Any) -> tuple[Any, Plan]:
    """The opened source, and the plan for it. A job that cannot be done is refused here."""
    problem = estimator.prepare(config.source, config.sample_weight)
    return problem, estimator.plan(problem)


def _described(problem: Problem | Problems, plan: Plan) -> Description:
    table, resources = problem.table, problem.resources
    samples, features = table.shape
    places = f" on each of {resources.workers} workers" if resources.workers else ""
    size = format_bytes(int(samples * features * table.bytes_per_value))
    about = "about " if plan.solver == "randomized" and plan.passes > 1 else ""
    facts = {
        "source": f"{table.source.location}, {size}",
        "solver": f"{plan.solver} in {np.dtype(plan.dtype)}",
        "passes": f"{about}{plan.passes}, and 1 more for scores",
        "blocks": f"{plan.grid.count:,} {'row blocks' if plan.by_rows else 'column panels'}, "
        f"{plan.grid.count if plan.staging else plan.kept:,} kept in memory",
        "threads": f"{plan.threads}{places}",
        "memory": f"up to {format_bytes(plan.memory_bytes + resources.held_bytes)} of "
        f"{format_bytes(resources.memory_bytes + resources.held_bytes)}",
    }
    if isinstance(problem, Problems):
        fits = (
            f"each of {problem.count:,} values of {problem.dim}, with {samples // problem.count:,}"
        )
        return Description(f"Plan for {fits} samples by {features:,} features", facts)
    return Description(f"Plan for {samples:,} samples by {features:,} features", facts)
