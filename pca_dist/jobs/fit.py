"""Fit a model, score its samples, and publish both."""

import re
from dataclasses import replace

from pca_dist.config import Config
from pca_dist.description import Description, of_model
from pca_dist.errors import OutputExistsError, ParameterError, PCADistError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.exports import with_scores
from pca_dist.estimators.for_each import ForEach
from pca_dist.estimators.orientation import check_reference
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.jobs.plan import planned
from pca_dist.jobs.stages import Stage, publish, resources, write_scores
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import return_freed_memory
from pca_dist.preprocess.covariances import StandIns
from pca_dist.store.outputs import Content, Output
from pca_dist.store.results import listing, resolve


def run(config: Config, stage: Stage) -> Description:
    inputs = [config.source, config.second_source]
    output = Output.checked(config.output, "fit", config.overwrite, inputs)
    if output.format.content is Content.ANNOTATION and (config.for_each or not config.scores):
        raise ParameterError(
            f"{output.location} takes one row of scores for each cell. Leave out for_each, and "
            "keep the scores on."
        )
    estimator = config.estimator()

    def write(draft: str, data: Matrix) -> Description:
        model, facts = estimator.to_datasets(), {}
        if isinstance(data.source, StandIns):
            facts = {"scores": "none: a matrix has no samples, and no means to centre new ones by"}
        if config.scores and not facts:
            scored = with_scores(model, estimator.score_dataset(data))
            facts = write_scores(output, draft, scored, estimator, data)
            check_fit_not_rewritten(estimator, data)
        else:
            output.write(draft, model, data.resources)
        summary = of_model(model[""], output.location)
        return replace(summary, facts=summary.facts | facts)

    with resources(config):
        # The source is opened once, so a store that grows meanwhile is scored as it was fitted.
        opened = stage("plan", lambda: planned(config, estimator))
        output.check_labels(opened[0].sample_coords, opened[0].layout.coords)
        data = stage("decompose", lambda opened: _fitted(config, estimator, opened[0]), opened)
        return publish(output, stage, "score", write, data)


def _fitted(config: Config, estimator: Decomposition | ForEach, data: Matrix) -> Matrix:
    """Fit, and return the data with what its steps have measured, which the scores need again."""
    check_reference(config.orient, data.layout, config.for_each)
    estimator.fit(data := data.measured())
    if config.orient is not None:
        estimator.orient(config.orient, data)
    return_freed_memory()  # that of the blocks, before the result's arrays are made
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
