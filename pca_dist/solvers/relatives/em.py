"""EM at one pass for each iteration, started from a fit of a sample that costs no pass."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.ascent import Ascent, ascend, unconverged
from pca_dist.linalg.relatives.gapped import GappedModel
from pca_dist.linalg.relatives.mixture import Mixture
from pca_dist.solvers.relatives.prepared import PreparedRows, Sums

# The least noise variance, as a share of the mean variance. Without one the likelihood of data
# that lies in a subspace has no maximum.
NOISE_FLOOR = 1e-10
_TRIAL_ITERATIONS = 15

M = TypeVar("M", GappedModel, Mixture)


def maximise(
    rows: PreparedRows,
    starts: Iterable[M],
    count: int,
    floor: float,
    tol: float,
    max_iter: int,
    monotone: bool = True,
) -> tuple[M, Ascent, Sums]:
    """The best model from these starts (GappedModels or Mixtures), how it was reached, and the
    expectations of the last pass."""
    starts, unit = list(starts), float(np.sqrt(rows.variances.mean()))
    # The likelihood is given for the data's own units.
    stretch = rows.counts @ np.log(np.abs(rows.scaling.active_factor)) / rows.n_samples

    sums: Sums = ()

    def model_at(point: Array) -> M:
        return starts[0].unpacked(point, count, rows.size, unit, floor)

    def stepping(total: Callable[..., Sums], samples: int) -> Callable[..., tuple[float, Array]]:
        def step(point: Array, iteration: int) -> tuple[float, Array]:
            nonlocal sums
            model = model_at(point)
            sums = total(model.expectations, f"EM iteration {iteration}")
            image = model_at(model.improved(sums).packed(unit)).packed(unit)
            return sums[-1] / samples + stretch, image

        return step

    points = [start.packed(unit) for start in starts]
    on_sample = stepping(lambda kernel, _: rows.sample_total(kernel), len(rows.sample))
    if len(points) > 1:
        trials = [ascend(on_sample, point, 1e-3, _TRIAL_ITERATIONS) for point in points]
        points = [max(trials, key=lambda trial: float(trial.history[-1])).point]
    if 4 * len(rows.sample) <= rows.n_samples:
        points = [ascend(on_sample, points[0], max(tol, 1e-3), 100, monotone).point]
    ascent = ascend(stepping(rows.total, rows.n_samples), points[0], tol, max_iter, monotone)
    if not ascent.converged:
        raise unconverged("EM", max_iter, tol)
    return model_at(ascent.point), ascent, sums
