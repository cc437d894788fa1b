"""Fit a model, score its samples, and publish both."""

import re
from dataclasses import replace

from pca_dist.config import Config
from pca_dist.description import Description, of_model
from pca_dist.errors import OutputExistsError, ParameterError, PCADistError
from pca_dist.estimators.estimator import Estimator
from pca_dist.estimators.exports import with_scores
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.jobs.plan import planned
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.matrix.matrix import Matrix
from pca_dist.store.outputs import Content, Output
from pca_dist.store.results import listing, resolve


def run(config: Config, stage: Stage) -> Description:
    output = Output.checked(config.output, "fit", config.overwrite, [config.source])
    if output.format.content is Content.ANNOTATION and (config.for_each or not config.scores):
        raise ParameterError(
            f"{output.location} takes one row of scores for each cell. Leave out for_each, and "
            "keep the scores on."
        )
    estimator = config.estimator()
    with resources(config):
        # The source is opened once, so a store that grows meanwhile is scored as it was fitted.
        data, _ = stage("plan", lambda: planned(config, estimator))
        data = stage("decompose", lambda: _fitted(estimator, data))
        model = estimator.to_datasets()

        def write(draft: str) -> None:
            if not config.scores:
                return output.write(draft, model, data.resources)
            scored = with_scores(model, estimator.score_dataset(data))
            output.write(draft, scored, estimator.scoring_resources(data))
            return check_fit_not_rewritten(estimator, data)

        publish(output, stage, "score", write)
    return of_model(model[""], output.location)


def _fitted(estimator: Estimator, data: Matrix) -> Matrix:
    """Fit, and return the data with what its steps have measured, which the scores need again."""
    estimator.fit(data := data.measured())
    return data


def with_report(summary: Description, location: str) -> Description:
    """Write the page beside a result. The result is published by now, so a page that cannot be
    written is only remarked on."""
    from pca_dist.report import is_report, write_report  # Matplotlib is slow to import

    try:
        if listing(result := resolve(location)) is None:  # a table, or the user's AnnData
            return summary
        output = re.sub(r"(\.zarr|\.nc4?)?$", ".html", result, count=1)
        outcome = write_report(result, output, overwrite=is_report(output))
    except OutputExistsError:
        outcome = f"not written, because {output} is something else. Use pca-dist report."
    except PCADistError as error:
        outcome = f"not written. {error}"
    return replace(summary, facts=summary.facts | {"report": outcome})
