"""What a job tells its user: plain text, for a terminal or a Prefect artifact to lay out."""

import numpy as np
from dask.utils import format_bytes

from pca_dist.diagnostics.description import Summary
from pca_dist.estimators.for_each.description import details, of_model
from pca_dist.estimators.for_each.series import Series
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Problem

__all__ = ["Summary", "details", "of_model", "of_plan"]


def of_plan(problem: Problem | Series, plan: Plan) -> Summary:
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
    if isinstance(problem, Series):
        fits = (
            f"each of {problem.count:,} values of {problem.dim}, with {samples // problem.count:,}"
        )
        return Summary(f"Plan for {fits} samples by {features:,} features", facts)
    return Summary(f"Plan for {samples:,} samples by {features:,} features", facts)
