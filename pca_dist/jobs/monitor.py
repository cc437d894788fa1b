"""Check new samples against a saved model, and publish what was found."""

import numpy as np
import xarray as xr

from pca_dist.config import Config
from pca_dist.description.checks import Outcome, findings, of_check
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError, NotFoundError, ParameterError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import HELD_OUT
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.jobs.transform import matched
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import stretches
from pca_dist.store.formats.table import VALUE_NAMES
from pca_dist.store.outputs import Content, Output
from pca_dist.store.results import read_model

_STRETCH_VALUES = 2**21
_NAME_IT = "Name the data that it was fitted to with --reference (in a config, reference)."


def run(config: Config, stage: Stage) -> Outcome:
    inputs = [config.source, config.model, config.reference]
    output = Output.checked(config.output, "monitor", config.overwrite, inputs)

    def write(draft: str, check: xr.Dataset) -> xr.Dataset:
        check = check.assign_attrs(model=config.model, source=config.source)
        if output.format.content is Content.TABLE:
            names = {n: monitor.feature_label(n) for n in np.unique(check["top_feature"]) if n >= 0}
            check["top_feature"].attrs[VALUE_NAMES] = names
        output.write(draft, {"": check}, matrix.resources)
        return check

    with resources(config):
        monitor, matrix = opened = stage("plan", lambda: _opened(config))
        check = stage("check", lambda opened: opened[0].check(opened[1]), opened)
        check = publish(output, stage, "write", write, check)
    summary = of_check(check)
    facts = summary.facts | {"result": output.location}
    return Outcome(summary.title, facts, findings=findings(check))


def _opened(config: Config) -> tuple[Monitor, Matrix]:
    groups = read_model(str(config.model))
    if (method := groups[""].attrs.get("method")) not in (PCA.method, Monitor.method):
        raise ParameterError(
            f"{config.model} holds {f'a {method} model' if method else 'no model'}. Give a PCA, a "
            "model folder or a saved Monitor."
        )
    saved = Monitor.from_datasets(groups) if HELD_OUT in groups else None
    pca = saved.estimator_ if saved else PCA.from_datasets(groups)
    matrix, monitor = matched(config, pca), saved or Monitor()
    if saved is None or config.reference or not saved.held_out_.is_enough:
        # A check that cannot fit is refused before the reference is read.
        monitor.watching(pca, HeldOut.none(principal_axes(pca.model_))).plan_check(matrix)
        monitor.calibrate(pca, _training_data(pca, config.reference or groups[""].attrs["source"]))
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
    if matrix.shape[1] != pca.model_.layout.size or not _is_training_data(pca, matrix.take(steps)):
        raise DataError(f"{lacking}, but {location} holds others. {_NAME_IT}")
    return matrix.take(steps)


def _is_training_data(pca: PCA, matrix: Matrix) -> bool:
    """Whether T² adds up to the divisor for each component, as over a model's own samples."""
    model, divisor = principal_axes(pca.model_), pca.model_.facts["divisor"]
    if divisor != model.n_samples - 1:
        return True  # its sample weights are not saved, so there is nothing to compare
    probe = Monitor().watching(pca, none := HeldOut.none(model))
    parts = (matrix.take(s) for s in stretches(matrix, _STRETCH_VALUES // (none.count + 2)))
    total = sum(np.nansum(probe.measure(part)[:, -1]) for part in parts)
    return bool(np.isclose(total, none.count * divisor, rtol=1e-4 + 2 * pca.error_estimate_.max()))
