"""Fit a model, score its samples, and publish both."""

from typing import Any

from pca_dist.config import Config
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.jobs.summary import Summary, of_model, of_plan
from pca_dist.store.publishing import Destination
from pca_dist.store.results import write_draft


def run(config: Config, stage: Stage) -> Summary:
    destination = Destination.checked(config.output, config.overwrite, [config.source])
    estimator = config.estimator()
    with resources(config):
        # The source is opened once, so a store that grows meanwhile is scored as it was fitted.
        problem, _ = stage("plan", lambda: _planned(config, estimator))
        stage("decompose", lambda: estimator.fit(problem))
        model = estimator.to_dataset()

        def write(draft: str) -> None:
            result = model
            if config.scores:
                result = model.merge(
                    estimator.score_dataset(problem), compat="override", join="exact"
                )
            write_draft(draft, result, estimator.runner(problem.table), estimator.saved_groups())

        with destination.draft() as draft:
            stage("score", lambda: write(draft))
            stage("publish", lambda: publish(draft, destination))
    return of_model(model, destination.location)


def plan(config: Config) -> Summary:
    """What `run` would do, from metadata alone."""
    with resources(config):
        return of_plan(*_planned(config, config.estimator()))


def _planned(config: Config, estimator: Any) -> tuple[Any, Any]:
    problem = estimator.prepare(config.source, config.sample_weight)
    return problem, estimator.plan(problem)
