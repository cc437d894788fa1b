"""The stages of an update, and what it publishes."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pca_dist.config import Config
from pca_dist.description import of_model
from pca_dist.description.checks import Outcome
from pca_dist.errors import PCADistError, PCADistWarning, StoreError, TransientError
from pca_dist.jobs.stages import Stage, resources
from pca_dist.jobs.update import folding, options
from pca_dist.jobs.update.batch import Batch, Earlier, Plan
from pca_dist.jobs.update.changes import first_batch, next_batch
from pca_dist.jobs.update.drafting import Draft, Fitted, sealed_draft
from pca_dist.jobs.update.growth import IF_WRITTEN
from pca_dist.jobs.update.holes import describe_holes
from pca_dist.jobs.update.limits import held_out_for
from pca_dist.jobs.update.review import Review, review
from pca_dist.jobs.update.summaries import Node, SummaryFiles
from pca_dist.store.files import remove_file
from pca_dist.store.folders import Folder, Version
from pca_dist.store.held import record_hold
from pca_dist.store.outputs import model_folder

HELD_REPORT = "held.html"
_RECORDED_MODES = 10


def run(config: Config, stage: Stage) -> Outcome:
    """Update a model folder. A run that loses a race starts again from the winner's version."""
    folder = model_folder(config.output, [config.source])
    with resources(config):
        while True:
            latest = folder.latest()
            try:
                if outcome := _attempt(config, folder, latest, stage):
                    return outcome
            except StoreError:
                # The winner deletes the drafts that lost, and may delete the version before.
                if folder.latest() == latest:
                    raise


def _attempt(
    config: Config, folder: Folder, latest: Version | None, stage: Stage
) -> Outcome | None:
    """Run the stages once. None if another run has published first."""
    plan = stage("plan", partial(_planned, config, folder, latest))
    config, earlier, batch = plan.config, plan.earlier, plan.batch
    facts = {"source": config.source, "folder": folder.location}
    if batch.waiting:
        steps = (
            f"the last {batch.waiting:,} step(s), from {batch.periods.edges[-1]} (counted from 0)"
        )
        facts["waiting"] = f"for {steps}, which is not wholly written. {IF_WRITTEN}"
    current = f"Version {latest.number} is" if latest else ""
    if earlier and latest and not (batch.added or batch.revision or batch.refit_cause):
        # This completes a run that died at its end.
        stage("publish", lambda plan: _tidy(folder, latest, earlier.nodes, plan.config.keep), plan)
        if batch.waiting:
            return Outcome(f"No new samples are ready. {current} the latest", facts)
        return Outcome(f"No new samples. {current} up to date", facts)

    reviewed = Review(batch, None, {}, {})
    if config.check:
        reviewed = stage("check", lambda plan: review(plan.config, plan.earlier, plan.batch), plan)
    batch, facts = reviewed.batch, facts | reviewed.facts
    if reviewed.held_for:
        state = f"{current} still the latest" if latest else "Nothing is published"
        title = f"The update is held back for {reviewed.held_for}. {state}"
        held = Outcome(title, facts, findings=reviewed.findings)
        return stage("report", partial(_with_held_report, held, folder, latest), reviewed)

    fitted = stage("decompose", partial(_fitted, folder), plan, reviewed)
    written = stage("score", partial(sealed_draft, folder, latest), plan, reviewed, fitted)
    model, changes = written.model, _changes(batch, config)
    added_steps = np.setdiff1d(batch.new_steps, batch.excluded.expired, assume_unique=True)
    added = len(batch.whole.rows_at(added_steps))
    facts |= {"added": batch.whole.layout.nouns.sample.counted(added)} | changes
    record: dict[str, Any] = {
        "samples": int(fitted.pca.n_samples_),
        "added": added,
        "revised_steps": len(batch.revised),
        "from_start": earlier is None or config.refit or bool(batch.refit_cause),
        "variances": fitted.pca.explained_variance_[:_RECORDED_MODES].tolist(),
    }
    if "principal_angle" in model:
        record["largest_angle"] = float(model["principal_angle"].max())
        facts["turned"] = f"by at most {record['largest_angle']:.2f}° from the version before"
    record |= changes | reviewed.findings | {"options": options.kept(config)}
    version = stage("publish", partial(_published, folder, record, config.keep), written)
    if version is None:
        return None
    summary = of_model(model, folder.path(version.result))
    title = f"Version {version.number}: {summary.title}"
    return Outcome(title, summary.facts | facts, summary.table, findings=reviewed.findings)


def _planned(config: Config, folder: Folder, latest: Version | None) -> Plan:
    if latest is None:
        return Plan(config, None, first_batch(config))
    try:
        earlier = Earlier.read(folder.path(latest.result), config)
    except StoreError as error:
        if isinstance(error, TransientError) or not config.refit:
            raise
        # The claim has the options too, so a refit needs nothing of a result that is lost.
        full = options.combined(config, latest.facts["options"])
        return Plan(full, None, first_batch(full))
    full = earlier.config
    return Plan(
        full, earlier, first_batch(full, earlier.seen) if full.refit else next_batch(earlier)
    )


def _fitted(folder: Folder, plan: Plan, reviewed: Review) -> Fitted:
    config, earlier, batch = plan.config, plan.earlier, reviewed.batch
    pca, tree = folding.fold(config, earlier, batch, SummaryFiles(folder))
    return Fitted(pca, held_out_for(pca, config, earlier, batch, reviewed.check, tree), tree)


def _with_held_report(
    held: Outcome, folder: Folder, latest: Version | None, reviewed: Review
) -> Outcome:
    """Write the page of a held update. A failure is only remarked on: the hold matters more."""
    from pca_dist.report import write_held_report  # Matplotlib is slow to import

    page = folder.path(HELD_REPORT)
    try:
        if latest is None:
            folder.draft(None)  # marks the folder, which the next run would otherwise refuse
        record_hold(folder, latest, reviewed.held_for, held.findings, held.facts)
        write_held_report(held, reviewed.check.result if reviewed.check else None, page)
    except PCADistError as error:
        page = f"not written. {error}"
    return replace(held, facts=held.facts | {"report": page})


def _changes(batch: Batch, config: Config) -> dict[str, str]:
    """What a version spans, what was revised and what is missing, for its summary and its claim."""
    dropped, expired = batch.excluded.dropped, batch.excluded.expired
    changes = {
        "window": f"{config.window}: {batch.describe(batch.steps)}" if config.window else "",
        "too old": batch.describe(expired) if len(expired) else "",
        "revised": batch.revision,
        "refitted": batch.refit_cause,
        "missing": describe_holes(batch.whole, 0),
        "dropped": batch.describe(dropped) if len(dropped) else "",
    }
    if holes := describe_holes(batch.whole, batch.whole.n_time_steps - batch.added):
        warnings.warn(
            f"The source lacks {holes}, so this version does too. Once they arrive, the next "
            "update takes them in.",
            PCADistWarning,
            stacklevel=2,
        )
    return {name: text for name, text in changes.items() if text}


def _published(
    folder: Folder, record: dict[str, Any], keep: int | None, written: Draft
) -> Version | None:
    # After a failure here the draft stays, since its claim may have arrived.
    version = folder.claim(written.version, record)
    if version is None:
        folder.discard(written.version)
    else:
        _tidy(folder, version, written.nodes, keep)
        with suppress(OSError):  # the version is published, whatever becomes of the page
            remove_file(folder.path(HELD_REPORT))
    return version


def _tidy(folder: Folder, version: Version, nodes: list[Node], keep: int | None) -> None:
    folder.tidy(keep)
    SummaryFiles(folder).tidy(version, nodes)
