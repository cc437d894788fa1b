"""What a job tells its user: plain text, for a terminal or a Prefect artifact to lay out."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Problem
from pca_dist.variables import MODE

_MOST_ROWS = 20


@dataclass(frozen=True)
class Summary:
    title: str
    facts: dict[str, str]
    table: list[dict[str, str]] = field(default_factory=list)


def details(model: xr.Dataset) -> dict[str, Any]:
    """A model's attributes and its values by mode, as JSON can hold them."""
    nested = {
        k: json.loads(v)
        for k, v in model.attrs.items()
        if k != "source" and str(v)[:1] in ("{", "[")
    }
    by_mode = {
        str(n): v.to_numpy().tolist() for n, v in model.data_vars.items() if v.dims == (MODE,)
    }
    sizes = {"n_components": model.sizes[MODE], "n_features": _features(nested["layout"])}
    return model.attrs | nested | sizes | by_mode


def _features(layout: dict[str, Any]) -> int:
    return int(sum(np.prod(variable["shape"]) for variable in layout["variables"]))


def of_model(model: xr.Dataset, location: str) -> Summary:
    found = details(model)
    ratios, count = found["explained_variance_ratio"], found["n_components"]
    means = [model[name] for name in model.data_vars if str(name).partition("_")[0] == "mean"]
    masked = sum(int(mean.isnull().sum()) for mean in means)
    facts = {
        "source": found["source"],
        "solver": f"{' > '.join(found['attempts'])}, {_passes(found['passes'])}",
        "explained": f"{sum(ratios):.2%} of the variance"
        + (f" (the table shows the first {_MOST_ROWS} modes)" if count > _MOST_ROWS else ""),
        "accuracy": f"every variance within {max(found['error_estimate']):.1e} (estimated)",
        "masked": f"{masked:,} features that are always NaN" if masked else "",
        "left out": f"{found['empty_samples']:,} samples with no values"
        if found["empty_samples"]
        else "",
        "unwritten": ", ".join(f"samples {a} to {b}" for a, b in found["skipped_samples"][:8]),
        "absent": f"{found['absent_chunks']:,} chunks, read as the fill value"
        if found["absent_chunks"]
        else "",
        "result": location,
    }
    rows = zip(found["explained_variance"], ratios, np.cumsum(ratios), strict=True)
    table = [
        {
            "mode": str(mode),
            "variance": f"{variance:.7g}",
            "share": f"{ratio:.2%}",
            "cumulative": f"{total:.2%}",
        }
        for mode, (variance, ratio, total) in enumerate(rows, 1)
    ]
    title = (
        f"{count} components of {found['n_samples']:,} samples by {found['n_features']:,} features"
    )
    return Summary(title, {name: text for name, text in facts.items() if text}, table[:_MOST_ROWS])


def of_plan(problem: Problem, plan: Plan) -> Summary:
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
    return Summary(f"Plan for {samples:,} samples by {features:,} features", facts)


def _passes(count: int) -> str:
    return "1 pass" if count == 1 else f"{count} passes"
