"""One flow for each kind of job."""

from datetime import timedelta
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.context import refresh_global_settings_context
from prefect.events import emit_event
from prefect.schedules import Cron, Interval, Schedule

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.description.checks import Outcome
from pca_dist.errors import ParameterError
from pca_dist.flows.artifacts import as_markdown
from pca_dist.flows.server import check_server, started_side_by_side
from pca_dist.flows.tasks import FlowTasks
from pca_dist.jobs import run_job
from pca_dist.jobs.fit import with_report
from pca_dist.jobs.history import with_history
from pca_dist.matrix.progress import watched_by

DRIFT_EVENT = "pca-dist.drift"
HELD_EVENT = "pca-dist.held"
ALARM_EVENT = "pca-dist.alarm"

# In case the caller imported Prefect before this package set its defaults.
refresh_global_settings_context()


@flow(name="pca-dist-fit", persist_result=False)
def fit(config: Config) -> Description:
    """Fit a model to a source, score its samples, and publish both."""
    return _run("fit", config)


@flow(name="pca-dist-transform", persist_result=False)
def transform(config: Config) -> Description:
    """Score a source with a saved model, and publish the scores."""
    return _run("transform", config)


@flow(name="pca-dist-update", persist_result=False)
def update(config: Config) -> Description:
    """Check a source's new samples, fold them into a model folder, and publish a version."""
    return _run("update", config)


@flow(name="pca-dist-monitor", persist_result=False)
def monitor(config: Config) -> Description:
    """Check a source against a saved model, and publish its anomalies and drift."""
    return _run("monitor", config)


@flow(name="pca-dist-regress", persist_result=False)
def regress(config: Config) -> Description:
    """Regress a source on a result's scores, and publish the slopes and their significance."""
    return _run("regress", config)


@flow(name="pca-dist-bootstrap", persist_result=False)
def bootstrap(config: Config) -> Description:
    """Resample the source of a saved PCA, and publish its confidence intervals."""
    return _run("bootstrap", config)


FLOWS = {
    "fit": fit,
    "update": update,
    "transform": transform,
    "monitor": monitor,
    "regress": regress,
    "bootstrap": bootstrap,
}


def run_flow(config: Config) -> Description:
    """Run a config's flow, on the server in PREFECT_API_URL or else on an embedded one.

    Parameters
    ----------
    config : Config
        From `read_config` or `make_config`.

    Returns
    -------
    Description
        The job's summary, with its `title`, `facts` and `table`.
    """
    schedules(config)  # so that a trial run finds a schedule that serve would refuse
    check_server()
    with started_side_by_side(config):
        return FLOWS[config.job](config)


def schedules(config: Config) -> list[Schedule]:
    """Put a config's schedule in Prefect's terms. With none, a person or automation starts it."""
    if (when := config.schedule) is None:
        return []
    if when.cron is None:
        return [Interval(timedelta(seconds=when.interval or 0), timezone=when.timezone)]
    try:
        return [Cron(when.cron, timezone=when.timezone)]
    except ValueError:
        raise ParameterError(
            f"Prefect cannot read schedule.cron={when.cron!r}. Write it as in '0 3 * * *'."
        ) from None


def _run(job: str, config: Config) -> Description:
    if config.job != job:
        raise ParameterError(f"This is the {job} flow, but the config has job: {config.job}.")
    with watched_by(tasks := FlowTasks()):
        summary = run_job(config, tasks.stage)
    if isinstance(summary, Outcome):
        _emit_events(config, summary.findings)
    if job in ("fit", "update", "monitor") and (result := summary.facts.get("result")):
        summary = tasks.stage("report", with_report, summary, result)
    if job == "update":
        summary = tasks.stage("history", with_history, summary, config.output)
    create_markdown_artifact(as_markdown(summary), key=f"pca-dist-{job}", description=summary.title)
    return summary


def _emit_events(config: Config, findings: dict[str, Any]) -> None:
    held, model = bool(findings.get("held")), config.model or config.output
    # An automation may answer drift with a refit, so a held refit must not start another.
    drift = bool(findings.get("drift")) or (held and not config.refit)
    # A label may hold only 500 characters, and an automation matches the end of a path best.
    resource = {"prefect.resource.id": f"pca-dist.model.{model[-400:]}"}
    payload = {"model": model, "source": config.source, "held": False} | findings
    other_alarm = findings.get("alarm") and not (drift or held)
    raised = {DRIFT_EVENT: drift, HELD_EVENT: held, ALARM_EVENT: other_alarm}
    for event in filter(raised.get, raised):
        emit_event(event, resource, payload=payload)
