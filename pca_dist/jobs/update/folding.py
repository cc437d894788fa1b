"""Check a batch against the old model, and make the new one."""

import copy
import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pca_dist.config import Config
from pca_dist.diagnostics.held_out import FOLDS, LEAST_ROWS, MOST_ROWS, HeldOut
from pca_dist.errors import MemoryLimitError, ParameterError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import held_out_rows
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.jobs.update.batch import Batch, Earlier
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import as_series, by_step, stretches
from pca_dist.model.summary import SUMMARY
from pca_dist.preprocess.design import can_be_centred
from pca_dist.solvers.incremental import EXACT_FEATURES, IncrementalSolver

# A sample this many times over a limit is a fault, and must not widen the limits.
_FAULT = 3


@dataclass(frozen=True)
class Check:
    result: xr.Dataset | None  # None if the samples could not be checked
    reason: str  # why some or all were not
    held_out: HeldOut  # what they were checked against
    normal: Array | None = None  # measurements that join the held-out rows


def check(earlier: Earlier, batch: Batch, new: Matrix) -> Check:
    """Check new samples. The old model has not seen them, so they also keep its limits current."""
    pca = earlier.pca
    held_out = earlier.held_out or HeldOut.none(principal_axes(pca.model_))
    if not held_out.is_enough and not len(batch.revised):
        held_out = _calibrated(pca, earlier.config, batch, earlier.seen.steps) or held_out
    monitor = Monitor(alpha=earlier.config.limit_alpha).watching(pca, held_out)
    scaling = pca.model_.scaling
    known = np.flatnonzero(by_step(new, can_be_centred(new, scaling)[:, None]).all(axis=(0, 2)))
    unknown = new.n_time_steps - len(known)
    kinds = "seasons or categories" if scaling.trend and scaling.trend.design.levels else "seasons"
    reason = f"{unknown:,} step(s) in {kinds} that the model has not met" if unknown else ""
    if not len(known):
        return Check(None, reason, held_out)
    new = new.take(known)
    if not held_out.is_enough:
        latest = new.take(stretches(new, MOST_ROWS)[-1])
        reason = f"limits need {LEAST_ROWS} held-out samples; there were {len(held_out.values)}"
        rows = as_series(latest, monitor.measure(latest)) if held_out.count else None
        return Check(None, reason, held_out, rows)
    result, rows = monitor.inspect(new)
    faulty = (rows[:, -2:] > _FAULT * np.array([monitor.q_limit_, monitor.t2_limit_])).any(axis=1)
    return Check(result, reason, held_out, None if result["drift"] else rows[~faulty])


def _calibrated(pca: PCA, config: Config, batch: Batch, steps: int) -> HeldOut | None:
    """Held-out rows for all of a model's components, if its samples can give enough."""
    rank, samples = HeldOut.none(principal_axes(pca.model_)).count, pca.n_samples_
    if not 0 < rank < samples - math.ceil(samples / FOLDS):
        return None
    held_out = held_out_rows(pca, to_fit(pca, config, batch).take(np.arange(steps)))
    return held_out if held_out.is_enough else None


def to_fit(pca: PCA, config: Config, batch: Batch) -> Matrix:
    """All the batch's steps, other than the dropped ones, ready to be fitted."""
    data = pca.prepare(batch.source, config.sample_weight)
    if data.base_period_rows is not None:
        raise ParameterError(
            "An update watches only the selected data for revisions and gross errors. Widen "
            "select to the whole base_period, or use fit."
        )
    return batch.without_dropped(data.take(np.arange(batch.seen.steps)))


def start(config: Config, batch: Batch, before: PCA | None) -> tuple[PCA, HeldOut | None]:
    """Fit all the samples, with the signs of the model `before`. The model has a summary to add
    to, unless the data is too wide for an exact one."""
    pca: PCA = config.estimator()
    data = to_fit(pca, config, batch).measured()
    narrow = pca.solver != IncrementalSolver.name and data.layout.size <= EXACT_FEATURES
    if not (narrow and _try_partial_fit(pca, data, None)):
        pca.fit(data)
    if before is not None:
        pca.align_signs(before)
    if config.orient is not None:
        pca.orient(config.orient, data)
    return pca, held_out_rows(pca, data) if config.check else None


def extend(earlier: Earlier, batch: Batch, checked: Check | None) -> tuple[PCA, HeldOut | None]:
    """Add the new samples to a copy of the earlier model, and carry its held-out rows over."""
    pca, config = copy.copy(earlier.pca), earlier.config
    assert batch.new is not None
    new = batch.without_dropped(batch.new)
    if SUMMARY not in pca.model_.groups or not _try_partial_fit(pca, new, config.sample_weight):
        pca.refit(pca.model_.preprocessor.refitting(to_fit(pca, config, batch)))
    pca.align_signs(earlier.pca)
    if config.orient is not None:
        pca.orient(config.orient, to_fit(pca, config, batch))
    axes = principal_axes(pca.model_)
    held_out = checked.held_out if checked else earlier.held_out
    if held_out is None:
        return pca, None
    if held_out.lacks_modes_of(axes):
        if checked and (fresh := _calibrated(pca, config, batch, batch.seen.steps)):
            return pca, fresh
        if not held_out.count or not checked:
            return pca, HeldOut.none(axes)
    if checked is not None and checked.normal is not None:
        # The oldest rows go first: a model of fewer samples fitted them less well than this would.
        most = max(len(held_out.values), pca.n_samples_ // 2, 5 * LEAST_ROWS)
        held_out = held_out.followed_by(checked.normal, most)
    return pca, held_out.carried(principal_axes(earlier.pca.model_), axes)


def _try_partial_fit(pca: PCA, samples: Matrix, sample_weight: str | None) -> bool:
    """Add samples to the model, unless its summary does not fit in memory or the rule for k needs
    all the samples. Any other bad parameter fails again in the fit that follows."""
    with suppress(MemoryLimitError, ParameterError):
        pca.partial_fit(samples, sample_weight=sample_weight)
        return True
    return False


def angles(old: PCA, new: PCA) -> dict[str, Array]:
    """How far each new mode has turned, in degrees; NaN for those that the old model lacks."""
    before, after = principal_axes(old.model_).components, principal_axes(new.model_).components
    products = after @ before.T
    cosines = {
        "component_angle": np.abs(products.diagonal()),
        "principal_angle": np.linalg.svd(products, compute_uv=False),
    }
    missing = np.full(len(after) - min(products.shape), np.nan)
    return {
        name: np.append(np.degrees(np.arccos(values.clip(max=1))), missing)
        for name, values in cosines.items()
    }
