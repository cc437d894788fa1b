"""Check new samples against a saved model, and publish what was found."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pca_dist.config import Config
from pca_dist.description.checks import JOURNAL_SUFFIX, Outcome, findings, of_check
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError, NotFoundError, ParameterError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import HELD_OUT
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.jobs.journal import Journal, step_keys
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.jobs.transform import matched
from pca_dist.jobs.update.growth import written_steps
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import stretches
from pca_dist.preprocess.design import with_design
from pca_dist.store.folders import Folder
from pca_dist.store.formats.table import VALUE_NAMES
from pca_dist.store.outputs import Content, Output
from pca_dist.store.results import read_model

_STRETCH_VALUES = 2**21
_NAME_IT = "Name the data that it was fitted to with --reference (in a config, reference)."


def run(config: Config, stage: Stage) -> Outcome:
    inputs, folder = [config.source, config.model, config.reference], None
    if config.checks_only_new:
        folder = Folder.checked(config.output + JOURNAL_SUFFIX, inputs)
    overwrite = config.overwrite or bool(folder and folder.exists())
    output = Output.checked(config.output, "monitor", overwrite, inputs)
    with resources(config):
        if folder is not None:
            while not (outcome := _of_new_samples(config, stage, output, Journal.read(folder))):
                output = Output.checked(config.output, "monitor", True, inputs)
            folder.tidy(config.keep)
            return replace(outcome, facts=outcome.facts | {"checks": folder.location})
        opened = stage("plan", lambda: _ready(config, *_opened(config)))
        check = stage("check", lambda opened: opened[0].check(opened[1]), opened)
        return _outcome(_published(config, stage, output, check, *opened), output)


def _of_new_samples(
    config: Config, stage: Stage, output: Output, journal: Journal
) -> Outcome | None:
    """Check what the journal lacks. None if another run has added to it meanwhile."""
    if (opened := stage("plan", lambda: _new_samples(config, journal))) is None:
        last = {"last verdict": journal.latest.facts["verdict"]} if journal.latest else {}
        return Outcome("No new samples", {"source": config.source} | last)
    monitor, matrix, keys = opened
    inspection = stage("check", lambda _: monitor.inspection(matrix, journal.readings), opened)
    journal.folder.draft(journal.latest)  # marks the folder, so the next run may replace the output
    # The output comes first: samples that the journal holds are never checked again.
    check = _published(config, stage, output, inspection.dataset, monitor, matrix)
    is_entered = stage("enter", journal.add, check, keys, inspection.readings, matrix.resources)
    return _outcome(check, output) if is_entered else None


def _new_samples(config: Config, journal: Journal) -> tuple[Monitor, Matrix, Array] | None:
    """The monitor, the steps that it has not checked, and their keys."""
    monitor, matrix, fitted_to = _opened(config)
    keys = step_keys(matrix)
    steps = np.flatnonzero(~np.isin(keys, journal.checked))
    if len(steps) and not matrix.source.files:  # a store is made longer before it is filled
        steps = steps[: written_steps(matrix.take(steps))]
    if not len(steps):
        return None
    return *_ready(config, monitor, matrix.take(steps), fitted_to), keys[steps]


def _published(
    config: Config,
    stage: Stage,
    output: Output,
    check: xr.Dataset,
    monitor: Monitor,
    matrix: Matrix,
) -> xr.Dataset:
    def write(draft: str, check: xr.Dataset) -> xr.Dataset:
        check = shown = check.assign_attrs(model=config.model, source=config.source)
        if output.format.content is Content.TABLE:
            names = {n: monitor.feature_label(n) for n in np.unique(check["top_feature"]) if n >= 0}
            shown = check.assign(
                top_feature=check["top_feature"].assign_attrs({VALUE_NAMES: names})
            )
        output.write(draft, {"": shown}, matrix.resources)
        return check

    return publish(output, stage, "write", write, check)


def _outcome(check: xr.Dataset, output: Output) -> Outcome:
    summary = of_check(check)
    facts = summary.facts | {"result": output.location}
    return Outcome(summary.title, facts, summary.table, findings=findings(check))


def _opened(config: Config) -> tuple[Monitor, Matrix, str]:
    """The monitor, which may still lack limits, the source, and where the model's own data lay."""
    groups = read_model(str(config.model))
    if (method := groups[""].attrs.get("method")) not in (PCA.method, Monitor.method):
        raise ParameterError(
            f"{config.model} holds {f'a {method} model' if method else 'no model'}. Give a PCA, a "
            "model folder or a saved Monitor."
        )
    saved = Monitor.from_datasets(groups) if HELD_OUT in groups else None
    pca = saved.estimator_ if saved else PCA.from_datasets(groups)
    matrix = matched(config, pca)
    monitor = saved or Monitor().watching(pca, HeldOut.none(principal_axes(pca.model_)))
    return monitor, matrix, config.reference or groups[""].attrs.get("source", "")


def _ready(
    config: Config, monitor: Monitor, matrix: Matrix, fitted_to: str
) -> tuple[Monitor, Matrix]:
    """The monitor with its limits. A check that cannot fit is refused before it reads values."""
    if config.reference or not monitor.held_out_.is_enough:
        monitor.plan_check(matrix)
        monitor.calibrate(monitor.estimator_, _training_data(monitor.estimator_, fitted_to))
    monitor.plan_check(matrix)
    return monitor.set_params(alpha=config.alpha or monitor.alpha), matrix


def _training_data(pca: PCA, location: str) -> Matrix:
    """The samples of a model, to calibrate its limits on. Their store may have grown since."""
    lacking = "Calibrating the limits needs the samples that the model was fitted to"
    if not location:
        raise ParameterError(f"{lacking}, which came from memory. {_NAME_IT}")
    try:
        matrix = pca.prepare(location)
    except NotFoundError as error:
        raise NotFoundError(f"{lacking}, but {location} is gone. {_NAME_IT}") from error
    fitted = pca.n_samples_ + pca.model_.provenance["empty_samples"]
    steps = np.arange(min(fitted, matrix.shape[0]) * matrix.n_time_steps // matrix.shape[0])
    has_features = matrix.layout.whole.size == pca.model_.layout.whole.size
    if not (has_features and _is_training_data(pca, matrix.take(steps))):
        raise DataError(f"{lacking}, but {location} holds others. {_NAME_IT}")
    return matrix.take(steps)


def _is_training_data(pca: PCA, matrix: Matrix) -> bool:
    """Whether T² adds up to the divisor for each component, as over a model's own samples."""
    model, divisor = principal_axes(pca.model_), pca.model_.facts["divisor"]
    if divisor != model.n_samples - 1:
        return True  # its sample weights are not saved, so there is nothing to compare
    count = HeldOut.none(model).count
    # The fit filled the gaps, so they must not be scored by least squares here.
    filled = replace(with_design(pca.match(matrix), model.scaling), takes_gaps=False)
    parts = (filled.take(s) for s in stretches(filled, _STRETCH_VALUES // (count + 2)))
    total = sum(np.nansum(model.measure(part, count)[:, -1]) for part in parts)
    return bool(np.isclose(total, count * divisor, rtol=1e-4 + 2 * pca.error_estimate_.max()))
