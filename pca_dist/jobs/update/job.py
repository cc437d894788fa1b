"""The stages of an update, and what it publishes."""

import json
from dataclasses import asdict
from typing import Any

import xarray as xr

from pca_dist.config import Config
from pca_dist.description import of_model
from pca_dist.description.checks import Outcome, describe_check, findings
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import StoreError
from pca_dist.estimators import encoding
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.stages import Stage, resources
from pca_dist.jobs.update import folding, options
from pca_dist.jobs.update.batch import IF_WRITTEN, Batch, Earlier, first_batch, next_batch
from pca_dist.store.folders import Folder, Version
from pca_dist.store.results import CHECK, seal, write_draft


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

    def plan() -> tuple[Config, Earlier | None, Batch]:
        if latest and not config.refit:
            earlier = Earlier.read(folder.path(latest.result), config)
            return earlier.config, earlier, next_batch(earlier)
        # The claim has the options too, so a refit needs nothing of a result that may be lost.
        full = options.combined(config, latest.facts["options"]) if latest else config
        return full, None, first_batch(full)

    full, base, batch = stage("plan", plan)
    new = batch.new
    facts = {"source": full.source, "folder": folder.location} | _waiting(batch)
    current = f"Version {latest.number} is" if latest else ""
    if new is None:
        stage("publish", lambda: folder.tidy(full.keep))  # completes a run that died at its end
        if batch.waiting:
            return Outcome(f"No new samples are ready. {current} the latest", facts)
        return Outcome(f"No new samples. {current} up to date", facts)

    checked = (
        stage("check", lambda: folding.check(base, batch, new)) if base and full.check else None
    )
    found = checked.found if checked else None
    verdict = {} if found is None else findings(found)
    if found is not None:
        facts |= describe_check(found)
    if checked and checked.reason:
        facts["not checked"] = checked.reason
    if verdict.get("drift") and full.hold_on_drift:
        facts["to accept"] = "update without --hold-on-drift, or with --refit"
        title = f"{new.shape[0]:,} new samples show drift, and are held back. {current} the latest"
        return Outcome(title, facts, findings=verdict | {"held": True})

    pca, held_out = stage(
        "decompose",
        lambda: folding.extend(base, batch, checked) if base else folding.start(full, batch),
    )
    model = _model(pca, base.pca if base else None, full, batch)
    draft = stage(
        "score", lambda: _written(folder, latest, full, model, pca, held_out, batch, found)
    )
    record = _record(model, new.shape[0], base is None) | verdict | {"options": options.kept(full)}
    version = stage("publish", lambda: _published(folder, draft, record, full.keep))
    if version is None:
        return None
    summary = of_model(model, folder.path(version.result))
    facts |= {"added": f"{new.shape[0]:,} samples"}
    if "largest_angle" in record:
        facts["turned"] = f"by at most {record['largest_angle']:.2f}° from the version before"
    title = f"Version {version.number}: {summary.title}"
    return Outcome(title, summary.facts | facts, summary.table, findings=verdict)


def _model(pca: PCA, before: PCA | None, config: Config, batch: Batch) -> xr.Dataset:
    state = {"options": options.kept(config), "seen": asdict(batch.seen)}
    model = pca.to_dataset().assign_attrs(
        update=json.dumps(state), monitor=json.dumps({"alpha": config.limit_alpha})
    )
    if before is None:
        return model
    turned = encoding.to_variables(folding.angles(before, pca), pca.model_.layout)
    return model.assign({name: variable.variable for name, variable in turned.data_vars.items()})


def _written(
    folder: Folder,
    latest: Version | None,
    config: Config,
    model: xr.Dataset,
    pca: PCA,
    held_out: HeldOut | None,
    batch: Batch,
    found: xr.Dataset | None,
) -> Version:
    """A sealed draft of the next version."""
    groups = (Monitor().watching(pca, held_out) if held_out else pca).saved_groups()
    if found is not None:
        groups[CHECK] = found
    if config.scores:
        model = model.merge(pca.score_dataset(batch.new), compat="override", join="exact")
    draft = folder.draft(latest)
    try:
        write_draft(folder.path(draft.result), model, pca.runner(batch.new), groups)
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
