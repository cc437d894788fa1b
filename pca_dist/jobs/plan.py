"""What a fit would do, from metadata alone."""

from dask.utils import format_bytes, parse_timedelta

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.for_each import ForEach
from pca_dist.jobs import stages
from pca_dist.matrix.learning import as_expected, costs
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.rates import rates_for
from pca_dist.matrix.sizing import Plan
from pca_dist.matrix.time_means import TimeMeans, is_worth_keeping


def run(config: Config) -> Description:
    with stages.resources(config):
        data, plans = planned(config, config.estimator())
        duration = _duration(data, plans)
    plan, resources = plans[0], data.resources
    samples, features = as_expected(data).shape
    places = f" on each of {resources.workers} workers" if resources.workers else ""
    size = format_bytes(data.nbytes)
    about = "about " if plan.needs.sweeps > 3 and plan.passes > 1 else ""
    kind = "row block" if plan.needs.blocking == "rows" else "column panel"
    peak = max(stage.memory_bytes for stage in plans) + resources.held_bytes
    facts = {
        "source": f"{data.source.location}, {size}",
        **_averaging(data),
        **{step.name: cost for step, cost in zip(data.steps, costs(data, plan), strict=True)},
        "solver": f"{plan.solver} in float{8 * (plan.needs.centred_itemsize or 8)}",
        "passes": "1, which also serves the scores"
        if is_worth_keeping(data) and data.base_period_rows is None and config.for_each is None
        else f"{about}{plan.passes}, and 1 more for scores",
        "blocks": f"{plan.grid.count:,} {kind}{'s' * (plan.grid.count != 1)}, "
        f"{plan.grid.count if plan.staged else plan.kept:,} kept in memory",
        "threads": f"{plan.threads}{places}",
        "memory": f"up to {format_bytes(peak)} of "
        f"{format_bytes(resources.memory_bytes + resources.held_bytes)}",
        "time": duration,
    }
    if config.for_each is not None:
        count = data.sample_shape[0]
        fits = f"each of {count:,} values of {config.for_each}, with {samples // count:,}"
        return Description(f"Plan for {fits} samples by {features:,} features", facts)
    return Description(f"Plan for {data.layout.nouns.shape(samples, features)}", facts)


def _duration(data: Matrix, plans: list[Plan]) -> str:
    """The expected time of a fit and its scores. Where that cannot be told, that of one read."""
    rates, cores, (fit, *scoring) = rates_for(data), data.resources.cores, plans
    size = data.source.steps.nbytes if isinstance(data.source, TimeMeans) else data.nbytes
    basis = f"if each core reads {rates.first_read / 1e6:,.0f} MB/s"
    if fit.seconds is None:
        return f"{_rough(size / rates.first_read / cores)} for one read alone, {basis}"
    averaging = (size - data.nbytes) / rates.first_read
    rereading = sum(plan.reads for plan in scoring) * data.nbytes / rates.later_reads
    return f"{_rough(fit.seconds + (averaging + rereading) / cores)}, {basis}"


def _rough(seconds: float) -> str:
    """A time to two digits, which is more than is known of it."""
    if seconds < 2:
        return "a second or so"
    unit = "hours" if seconds >= 7200 else "minutes" if seconds >= 120 else "seconds"
    return f"about {float(f'{seconds / parse_timedelta(unit):.2g}'):,g} {unit}"


def _averaging(data: Matrix) -> dict[str, str]:
    if not isinstance(data.source, TimeMeans):
        return {}
    size = format_bytes(data.source.steps.nbytes)
    return {"time_mean": f"no pass, since {size} are averaged as they are read"}


def planned(config: Config, estimator: Decomposition | ForEach) -> tuple[Matrix, list[Plan]]:
    """The opened source, and the plans of its fit and its scores. A job that cannot be done is
    refused here."""
    data = estimator.prepare(config.data, config.sample_weight)
    return data, [estimator.plan(data), *([estimator.plan_scores(data)] if config.scores else [])]
