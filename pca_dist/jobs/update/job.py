"""The stages of an update, and what it publishes."""

import json
import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import xarray as xr

from pca_dist.config import Config
from pca_dist.description import of_model
from pca_dist.description.checks import Outcome
from pca_dist.diagnostics.held_out import HeldOut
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
from pca_dist.store.results import CHECK, seal, write_draft
from pca_dist.validation import as_names

HELD_REPORT = "held.html"


def run(config: Config, stage: Stage) -> Outcome:
    """A run that loses a race starts again from the winner's version."""
    folder = Folder.checked(config.output, [config.source])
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
    """None if another run has published first."""
    full, earlier, batch = stage("plan", lambda: _planned(config, folder, latest))
    facts = {"source": full.source, "folder": folder.location} | _waiting(batch)
    current = f"Version {latest.number} is" if latest else ""
    if batch.new is None and not batch.refit_cause:
        stage("publish", lambda: folder.tidy(full.keep))  # completes a run that died at its end
        if batch.waiting:
            return Outcome(f"No new samples are ready. {current} the latest", facts)
        return Outcome(f"No new samples. {current} up to date", facts)

    reviewed = Review(batch, None, {}, {})
    if full.check:
        reviewed = stage("check", lambda: review(full, earlier, batch))
    batch, checked = reviewed.batch, reviewed.check
    checked_samples = checked.result if checked else None
    if reviewed.held_for:
        state = f"{current} still the latest" if latest else "Nothing is published"
        title = f"The update is held back for {reviewed.held_for}. {state}"
        held = Outcome(title, facts | reviewed.facts, findings=reviewed.findings)
        return stage("report", lambda: _with_held_report(held, checked_samples, folder, latest))

    before = earlier.pca if earlier else None
    from_start = earlier is None or full.refit or bool(batch.refit_cause)
    pca, held_out = stage(
        "decompose",
        lambda: (
            folding.extend(earlier, batch, checked)
            if earlier and not from_start
            else folding.start(full, batch, before)
        ),
    )
    model = _model(pca, None if full.refit else before, full, batch)
    draft = stage(
        "score",
        lambda: _written(folder, latest, full, model, pca, held_out, batch, checked_samples),
    )
    added = 0 if batch.new is None else batch.new.shape[0]
    changes = _changes(batch)
    record = _record(model, added, from_start) | changes | reviewed.findings
    record["options"] = options.kept(full)
    version = stage("publish", lambda: _published(folder, draft, record, full.keep))
    if version is None:
        return None
    summary = of_model(model, folder.path(version.result))
    facts |= reviewed.facts | {"added": f"{added:,} samples"} | changes
    if "largest_angle" in record:
        facts["turned"] = f"by at most {record['largest_angle']:.2f}° from the version before"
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
    """A page that cannot be written is only remarked on, since the hold matters more."""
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


def _written(
    folder: Folder,
    latest: Version | None,
    config: Config,
    model: xr.Dataset,
    pca: PCA,
    held_out: HeldOut | None,
    batch: Batch,
    checked_samples: xr.Dataset | None,
) -> Version:
    """A sealed draft of the next version."""
    groups = (Monitor().watching(pca, held_out) if held_out else pca).to_datasets()
    if checked_samples is not None:
        groups[CHECK] = checked_samples
    # A revision outdates the scores that earlier versions hold.
    scored = batch.whole if batch.new is None or len(batch.revised) else batch.new
    where = scored.resources
    if config.scores:
        scored = batch.without_dropped(scored)
        scores, where = pca.score_dataset(scored), pca.scoring_resources(scored)
        model = model.merge(scores, compat="override", join="exact")
    draft, parameters = folder.draft(latest), pca.validated()
    try:
        write_draft(folder.path(draft.result), groups | {"": model}, where)
        check_not_rewritten(
            batch.whole.source, as_names(parameters.variables), batch.has_same_values
        )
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


def _record(model: xr.Dataset, added: int, from_start: bool) -> dict[str, Any]:
    """What the folder's history keeps of a version."""
    record = {"samples": int(model.attrs["n_samples"]), "added": added, "from_start": from_start}
    if "principal_angle" not in model:
        return record
    return record | {"largest_angle": float(model["principal_angle"].max())}


def _waiting(batch: Batch) -> dict[str, str]:
    if not batch.waiting:
        return {}
    steps = f"the last {batch.waiting:,} step(s), from {batch.seen.steps} (counted from 0)"
    return {"waiting": f"for {steps}, which is not wholly written. {IF_WRITTEN}"}
