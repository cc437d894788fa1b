"""Check a batch against the old model, and make the new one."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.config import Config
from pca_dist.data.samples import as_series, at_steps, stretches
from pca_dist.data.table import Table
from pca_dist.diagnostics.held_out import LEAST_ROWS, MOST_ROWS, HeldOut, cross_validate
from pca_dist.errors import DataError, MemoryLimitError, ParameterError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update.batch import Batch, Earlier
from pca_dist.linalg.arrays import Array
from pca_dist.solvers.plan import EXACT_FEATURES
from pca_dist.solvers.problem import Spectrum

# A sample this many times over a limit is a fault, and must not widen the limits.
_GROSS = 3


@dataclass(frozen=True)
class Check:
    found: xr.Dataset | None  # None if the samples could not be checked
    reason: str  # why not
    normal: Array | None = None  # measurements that join the held-out rows


def check(earlier: Earlier, new: Table) -> Check:
    """New samples are held out of the old model, so they also keep the limits current."""
    held_out = earlier.held_out or HeldOut.none(_spectrum(earlier.pca))
    monitor = Monitor(alpha=earlier.config.limit_alpha).watching(earlier.pca, held_out)
    try:
        if not held_out.is_enough:
            latest = at_steps(new, stretches(new, MOST_ROWS)[-1])
            reason = f"limits need {LEAST_ROWS} held-out samples; there were {len(held_out.values)}"
            return Check(None, reason, as_series(latest, monitor.measure(latest)))
        found, rows = monitor.inspect(new)
    except DataError as error:
        # Such as a season that the old model has not met. Bad values fail again when folded in.
        return Check(None, str(error))
    gross = (rows[:, -2:] > _GROSS * np.array([monitor.q_limit_, monitor.t2_limit_])).any(axis=1)
    return Check(found, "", None if found["drift"] else rows[~gross])


def start(config: Config, batch: Batch) -> tuple[PCA, HeldOut | None]:
    """The first model, with a summary to add to unless the data is too wide for an exact one."""
    pca: PCA = config.estimator()
    problem = pca.prepare(batch.source, config.sample_weight)
    problem = replace(problem, table=at_steps(problem.table, np.arange(batch.seen.steps)))
    narrow = problem.solver != "incremental" and problem.layout.size <= EXACT_FEATURES
    if not (narrow and _added(pca, problem, None)):
        pca.fit(problem)
    # The folds keep no summary, so they may use the quickest solver.
    folds = problem if problem.solver != "incremental" else replace(problem, solver="auto")
    return pca, cross_validate(folds, _spectrum(pca)) if config.check else None


def extend(earlier: Earlier, batch: Batch, checked: Check | None) -> tuple[PCA, HeldOut | None]:
    pca, old = copy.copy(earlier.pca), _spectrum(earlier.pca)
    weight = earlier.config.sample_weight
    if pca._fitted.summary is None or not _added(pca, batch.new, weight):
        problem = pca.prepare(batch.source, weight)
        table = at_steps(problem.table, np.arange(batch.seen.steps))
        pca.fit(replace(problem, table=table, warm=old.components))
    held_out = earlier.held_out
    if checked is not None and checked.normal is not None:
        held_out = held_out or HeldOut.none(old)
        # The oldest rows go first: a model of fewer samples fitted them less well than this would.
        most = max(len(held_out.values), pca.n_samples_ // 2, 5 * LEAST_ROWS)
        held_out = held_out.followed_by(checked.normal, most)
    return pca, held_out and held_out.carried(old, _spectrum(pca))


def _added(pca: PCA, samples: Any, sample_weight: str | None) -> bool:
    """False if the summary does not fit in memory, or the rule for k needs all the samples. Any
    other bad parameter fails again in the fit that follows."""
    with suppress(MemoryLimitError, ParameterError):
        pca.partial_fit(samples, sample_weight=sample_weight)
        return True
    return False


def angles(old: PCA, new: PCA) -> dict[str, Array]:
    """In degrees, for each mode of the new model; NaN for those that the old one lacks."""
    before, after = _spectrum(old).components, _spectrum(new).components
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


def _spectrum(pca: PCA) -> Spectrum:
    spectrum: Spectrum = pca._fitted.spectrum
    return spectrum
