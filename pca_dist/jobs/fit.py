"""Fit a model, score its samples, and publish both."""

from dataclasses import replace
from typing import Any

import xarray as xr

from pca_dist.config import Config
from pca_dist.data.coordinates import time_dim
from pca_dist.data.locations import is_remote, storage_errors
from pca_dist.description import Description, of_model
from pca_dist.errors import OutputExistsError, PCADistError
from pca_dist.jobs.plan import planned
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.store.publishing import Destination
from pca_dist.store.results import resolve, write_draft
from pca_dist.store.samples import amend_draft, open_lazily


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
            if config.scores and _needs_autocorrelation(config, result["scores"]):
                _allow_for_autocorrelation(estimator, model, draft)

        with destination.draft() as draft:
            stage("score", lambda: write(draft))
            stage("publish", lambda: publish(draft, destination))
    return of_model(model, destination.location)


def _needs_autocorrelation(config: Config, scores: xr.DataArray) -> bool:
    unmeasured = config.method.name == "pca" and config.method.effective_samples is None
    return unmeasured and time_dim(scores) not in (None, config.for_each)


def _allow_for_autocorrelation(pca: Any, model: xr.Dataset, draft: str) -> None:
    """Correct the sampling errors in the draft and in `model`. The scores are already written, so
    this needs no pass over the source."""
    with storage_errors(f"read {draft}", is_remote(draft)):
        measured = pca.measure_effective_samples(open_lazily(draft)["scores"])
    amend_draft(draft, {str(name): own.to_numpy() for name, own in measured.data_vars.items()})
    model.update(measured)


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
