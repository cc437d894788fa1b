"""Check new samples against the old model, and keep its limits current."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pca_dist.config import Config
from pca_dist.diagnostics.held_out import FOLDS, LEAST_ROWS, MOST_ROWS, HeldOut
from pca_dist.diagnostics.stuck import Readings
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import held_out_rows
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.jobs.update.batch import Batch, Earlier
from pca_dist.jobs.update.folding import to_fit
from pca_dist.jobs.update.summaries import Tree
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import as_series, by_step, stretches
from pca_dist.preprocess.design import can_be_centred

# A sample this many times over a limit is a fault, and must not widen the limits.
_FAULT = 3


@dataclass(frozen=True)
class Check:
    result: xr.Dataset | None  # None if the samples could not be checked
    reason: str  # why some or all were not
    held_out: HeldOut  # what they were checked against
    normal: Array | None = None  # measurements that join the held-out rows
    readings: Readings | None = None  # for the next update's check


def check(earlier: Earlier, batch: Batch, new: Matrix) -> Check:
    """Check new samples. The old model has not seen them, so they also keep its limits current."""
    pca = earlier.pca
    held_out = earlier.held_out or HeldOut.none(principal_axes(pca.model_))
    if not (held_out.is_enough or len(batch.revised)) and (old := len(batch.steps) - batch.added):
        held_out = _calibrated(pca, earlier.config, batch, old) or held_out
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
    inspection = monitor.inspection(new, earlier.readings)
    result, rows = inspection.dataset, inspection.latest
    faulty = (rows[:, -2:] > _FAULT * np.array([monitor.q_limit_, monitor.t2_limit_])).any(axis=1)
    normal = None if result["alarm"] else rows[~faulty]
    return Check(result, reason, held_out, normal, inspection.readings)


def _calibrated(pca: PCA, config: Config, batch: Batch, steps: int) -> HeldOut | None:
    """Held-out rows for all of a model's components, if its samples can give enough."""
    rank, samples = HeldOut.none(principal_axes(pca.model_)).count, pca.n_samples_
    if not 0 < rank < samples - math.ceil(samples / FOLDS):
        return None
    held_out = held_out_rows(pca, to_fit(pca, config, batch).take(np.arange(steps)))
    return held_out if held_out.is_enough else None


def held_out_for(
    pca: PCA,
    config: Config,
    earlier: Earlier | None,
    batch: Batch,
    checked: Check | None,
    tree: Tree,
) -> HeldOut | None:
    """The rows on which the next version's limits rest."""
    if earlier is not None and _is_like(earlier, pca, batch):
        return _carried(earlier, pca, batch, checked)
    return held_out_rows(pca, to_fit(pca, config, batch), tree.unstored) if config.check else None


def _is_like(earlier: Earlier, pca: PCA, batch: Batch) -> bool:
    """Whether the earlier model's held-out rows still tell how new samples look to this one."""
    if earlier.config.refit or batch.refit_cause or len(batch.revised) > earlier.seen.steps / 2:
        return False
    # A substitute for a model with counters is fitted afresh each time a window has turned over.
    met, length = int(batch.periods.numbers[-1]), len(batch.steps)
    is_substituted = earlier.held_out is not None and earlier.held_out.substitute is not None
    if is_substituted and met > length and met // length > (met - batch.added) // length:
        return False
    return bool(np.array_equal(earlier.pca.model_.scaling.valid, pca.model_.scaling.valid))


def _carried(earlier: Earlier, pca: PCA, batch: Batch, checked: Check | None) -> HeldOut | None:
    """The earlier model's held-out rows for the new one, with those that the check measured."""
    axes = principal_axes(pca.model_)
    held_out = checked.held_out if checked else earlier.held_out
    if held_out is None:
        return None
    if held_out.lacks_modes_of(axes):
        if checked and (fresh := _calibrated(pca, earlier.config, batch, len(batch.steps))):
            return fresh
        if not held_out.count or not checked:
            return HeldOut.none(axes)
    if checked is not None and checked.normal is not None:
        # The oldest rows go first: a model of fewer samples fitted them less well than this would.
        most = max(len(held_out.values), pca.n_samples_ // 2, 5 * LEAST_ROWS)
        held_out = held_out.followed_by(checked.normal, most)
    return held_out.carried(principal_axes(earlier.pca.model_), axes)
