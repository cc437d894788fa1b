"""The stages of an update, and what it publishes."""

import json
import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import xarray as xr

from pca_dist.config import Config
from pca_dist.description import of_model
from pca_dist.description.checks import Outcome
from pca_dist.errors import PCADistError, PCADistWarning, StoreError, TransientError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.rewrites import check_not_rewritten
from pca_dist.jobs.stages import Stage, resources
from pca_dist.jobs.update import folding, options
from pca_dist.jobs.update.batch import IF_WRITTEN, Batch, Earlier, first_batch, next_batch
from pca_dist.jobs.update.holes import describe_holes
from pca_dist.jobs.update.review import Review, review
from pca_dist.jobs.update.seen import describe_steps
from pca_dist.model.format import model_to_dataset
from pca_dist.model.variables import to_variables
from pca_dist.store.files import remove_file
from pca_dist.store.folders import Folder, Version
from pca_dist.store.formats.zarr_result import CHECK, seal, write_draft
from pca_dist.store.outputs import model_folder
from pca_dist.validation import as_names

HELD_REPORT = "held.html"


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
    config, earlier, batch = stage("plan", partial(_planned, config, folder, latest))
    facts = {"source": config.source, "folder": folder.location}
    if batch.waiting:
        steps = f"the last {batch.waiting:,} step(s), from {batch.seen.steps} (counted from 0)"
        facts["waiting"] = f"for {steps}, which is not wholly written. {IF_WRITTEN}"
    current = f"Version {latest.number} is" if latest else ""
    if batch.new is None and not batch.refit_cause:
        stage("publish", lambda: folder.tidy(config.keep))  # completes a run that died at its end
        if batch.waiting:
            return Outcome(f"No new samples are ready. {current} the latest", facts)
        return Outcome(f"No new samples. {current} up to date", facts)

    reviewed = Review(batch, None, {}, {})
    if config.check:
        reviewed = stage("check", lambda: review(config, earlier, batch))
    batch, facts = reviewed.batch, facts | reviewed.facts
    check = reviewed.check.result if reviewed.check else None
    if reviewed.held_for:
        state = f"{current} still the latest" if latest else "Nothing is published"
        title = f"The update is held back for {reviewed.held_for}. {state}"
        held = Outcome(title, facts, findings=reviewed.findings)
        return stage("report", lambda: _with_held_report(held, check, folder, latest))

    before = earlier.pca if earlier else None
    from_start = earlier is None or config.refit or bool(batch.refit_cause)
    if earlier is None or from_start:
        pca, held_out = stage("decompose", lambda: folding.start(config, batch, before))
    else:
        pca, held_out = stage("decompose", lambda: folding.extend(earlier, batch, reviewed.check))
    model = _model(pca, None if config.refit else before, config, batch)

    def write() -> Version:
        groups = (Monitor().watching(pca, held_out) if held_out else pca).to_datasets()
        groups |= {"": model} if check is None else {"": model, CHECK: check}
        return _sealed_draft(folder, latest, groups, pca, batch, config.scores)

    draft, changes = stage("score", write), _changes(batch)
    samples, added = int(pca.n_samples_), 0 if batch.new is None else batch.new.shape[0]
    facts |= {"added": f"{added:,} samples"} | changes
    record: dict[str, Any] = {"samples": samples, "added": added, "from_start": from_start}
    if "principal_angle" in model:
        record["largest_angle"] = float(model["principal_angle"].max())
        facts["turned"] = f"by at most {record['largest_angle']:.2f}° from the version before"
    record |= changes | reviewed.findings | {"options": options.kept(config)}
    version = stage("publish", lambda: _published(folder, draft, record, config.keep))
    if version is None:
        return None
    summary = of_model(model, folder.path(version.result))
    title = f"Version {version.number}: {summary.title}"
    return Outcome(title, summary.facts | facts, summary.table, findings=reviewed.findings)


def _planned(
    config: Config, folder: Folder, latest: Version | None
) -> tuple[Config, Earlier | None, Batch]:
    """The config with the folder's options, the latest version, and what is to be fitted."""
    if latest is None:
        return config, None, first_batch(config)
    try:
        earlier = Earlier.read(folder.path(latest.result), config)
    except StoreError as error:
        if isinstance(error, TransientError) or not config.refit:
            raise
        # The claim has the options too, so a refit needs nothing of a result that is lost.
        full = options.combined(config, latest.facts["options"])
        return full, None, first_batch(full)
    full = earlier.config
    return full, earlier, first_batch(full) if full.refit else next_batch(earlier)


def _with_held_report(
    held: Outcome, check: xr.Dataset | None, folder: Folder, latest: Version | None
) -> Outcome:
    """Write the page of a held update. A failure is only remarked on: the hold matters more."""
    from pca_dist.report import write_held_report  # Matplotlib is slow to import

    page = folder.path(HELD_REPORT)
    try:
        if latest is None:
            folder.draft(None)  # marks the folder, which the next run would otherwise refuse
        write_held_report(held, check, page)
    except PCADistError as error:
        page = f"not written. {error}"
    return replace(held, facts=held.facts | {"report": page})


def _changes(batch: Batch) -> dict[str, str]:
    """What a version is missing, and why it was fitted again, for its summary and its claim."""
    changes = {"refitted": batch.refit_cause, "missing": describe_holes(batch.whole, 0)}
    if len(dropped := batch.seen.left_out):
        changes["dropped"] = describe_steps(batch.whole, dropped)
    if holes := describe_holes(batch.whole, batch.seen.steps - len(batch.new_steps)):
        warnings.warn(
            f"The source lacks {holes}, so this version does too. Once they arrive, the next "
            "update takes them in.",
            PCADistWarning,
            stacklevel=2,
        )
    return {name: text for name, text in changes.items() if text}


def _model(pca: PCA, before: PCA | None, config: Config, batch: Batch) -> xr.Dataset:
    state = {"options": options.kept(config), "seen": asdict(batch.seen)}
    model = model_to_dataset(pca.model_).assign_attrs(
        update=json.dumps(state), monitor=json.dumps({"alpha": config.limit_alpha})
    )
    if before is None:
        return model
    turned = to_variables(folding.angles(before, pca), pca.model_.layout)
    return model.assign({name: variable.variable for name, variable in turned.data_vars.items()})


def _sealed_draft(
    folder: Folder,
    latest: Version | None,
    groups: dict[str, xr.Dataset],
    pca: PCA,
    batch: Batch,
    with_scores: bool,
) -> Version:
    # A revision outdates the scores that earlier versions hold.
    scored = batch.whole if batch.new is None or len(batch.revised) else batch.new
    where = scored.resources
    if with_scores:
        scored = batch.without_dropped(scored)
        scores, where = pca.score_dataset(scored), pca.scoring_resources(scored)
        groups = groups | {"": groups[""].merge(scores, compat="override", join="exact")}
    draft, variables = folder.draft(latest), as_names(pca.validated().variables)
    try:
        write_draft(folder.path(draft.result), groups, where)
        check_not_rewritten(batch.whole.source, variables, batch.has_same_values)
        seal(folder.path(draft.result))
    except BaseException:
        folder.discard(draft)
        raise
    return draft


def _published(
    folder: Folder, draft: Version, record: dict[str, Any], keep: int | None
) -> Version | None:
    # After a failure here the draft stays, since its claim may have arrived.
    version = folder.claim(draft, record)
    if version is None:
        folder.discard(draft)
    else:
        folder.tidy(keep)
        with suppress(OSError):  # the version is published, whatever becomes of the page
            remove_file(folder.path(HELD_REPORT))
    return version
