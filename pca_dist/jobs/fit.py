"""Fit a model, score its samples, and publish both."""

from dataclasses import replace

from pca_dist.config import Config
from pca_dist.description import Description, of_model
from pca_dist.errors import OutputExistsError, PCADistError
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.jobs.plan import planned
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.store.publishing import Destination
from pca_dist.store.results import resolve, write_draft


def run(config: Config, stage: Stage) -> Description:
    destination = Destination.checked(config.output, config.overwrite, [config.source])
    estimator = config.estimator()
    with resources(config):
        # The source is opened once, so a store that grows meanwhile is scored as it was fitted.
        problem, _ = stage("plan", lambda: planned(config, estimator))
        stage("decompose", lambda: estimator.fit(problem))
        model = estimator.to_dataset()

        def write(draft: str) -> None:
            result = model
            if config.scores:
                result = model.merge(
                    estimator.score_dataset(problem), compat="override", join="exact"
                )
            write_draft(draft, result, estimator.runner(problem.table), estimator.saved_groups())
            if config.scores:
                check_fit_not_rewritten(estimator, problem, config.method.variables)

        with destination.draft() as draft:
            stage("score", lambda: write(draft))
            stage("publish", lambda: publish(draft, destination))
    return of_model(model, destination.location)


def with_report(summary: Description, location: str) -> Description:
    """Write the page beside a result. The result is published by now, so a page that cannot be
    written is only remarked on."""
    from pca_dist.report import is_report, write_report  # Matplotlib is slow to import

    try:
        result = resolve(location)
        output = f"{result.removesuffix('.zarr')}.html"
        outcome = write_report(result, output, overwrite=is_report(output))
    except OutputExistsError:
        outcome = f"not written, because {output} is something else. Use pca-dist report."
    except PCADistError as error:
        outcome = f"not written. {error}"
    return replace(summary, facts=summary.facts | {"report": outcome})
