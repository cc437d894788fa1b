"""Probabilistic PCA (Tipping and Bishop, 1999), which takes data with gaps."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pca_dist.errors import DataError
from pca_dist.estimators.relatives.base import Components, Gain, MaxIter, explained, saved
from pca_dist.estimators.relatives.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.gapped import GappedModel, prior_weights, student_factor
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.planner import make_plan
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.em import NOISE_FLOOR, maximise
from pca_dist.solvers.relatives.footprint import Footprint, sample_rows
from pca_dist.solvers.relatives.prepared import Prepared, check_varies
from pca_dist.solvers.relatives.slabs import Frame, Slab
from pca_dist.solvers.solve import Solution, solve, solver_of


@dataclass(eq=False, repr=False)
class ProbabilisticPCA(Density):
    """A Gaussian whose covariance is low-rank plus the same noise in every feature.

    Complete data is fitted in closed form, at the cost of a `PCA`. Scattered NaN is fitted by EM,
    one pass for each iteration. Variances have divisor n, and scores are posterior means.
    """

    method: ClassVar[str] = "ppca"
    takes_gaps: ClassVar[bool] = True

    n_components: Components = 1
    _: KW_ONLY
    tol: Gain = 1e-6
    max_iter: MaxIter = 1000

    noise_variance_ = saved("noise_variance", "The same for every prepared feature.")

    def plan(self, X: Any) -> Plan:
        """For complete data, since metadata does not show gaps."""
        return make_plan(self.prepare(X))

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        size, width = problem.layout.size, settings.n_components + 1
        sample = sample_rows(problem.table, problem.resources, 8192, 4, 2)
        cycle = 2 * problem.goal.recipe.seasons
        own = size * (4 * sample + 5 * width**2 + 40 * width + 20 * cycle)
        return Footprint("em", 8 * size + 5 * width**2, size * (width**2 + cycle), own, 8, sample)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        count = settings.n_components
        try:
            solution = _closed_form(problem)
        except DataError:
            solution = None  # gaps, or a fault that the survey below names too
        if solution is None:
            return self._by_em(problem, settings)
        spectrum = solution.spectrum
        assert spectrum is not None
        frame, samples = Frame(problem.layout, spectrum.scaling), spectrum.n_samples
        check_varies(spectrum.variances)
        check_room_for_noise(count, frame.size, samples)
        biased = (samples - 1) / samples
        variances, total = biased * spectrum.variances, biased * spectrum.total_variance
        left = (total - variances.sum()) / (frame.size - count)
        noise = max(left, NOISE_FLOOR * total / frame.size)
        arrays, facts = _described(spectrum.components[:, frame.columns], variances, noise)
        return Found(frame, arrays, facts, solver_of(solution.attempts), solution.passes, samples)

    def _by_em(self, problem: Problem, settings: Any) -> Found:
        count = settings.n_components
        rows = Prepared(problem, self._footprint(problem, settings), gaps=True)
        check_room_for_noise(count, rows.frame.size, rows.n_samples)
        floor = NOISE_FLOOR * rows.variances.mean()
        start = GappedModel.near(rows.sample, count, floor, rows.frame.cycle)
        # Neither a prior nor the step for the seasonal means is sure to raise the likelihood.
        monotone = not (
            settings.anomalies or prior_weights(rows.counts, rows.n_samples, count + 1).any()
        )
        # Away from its maximum the likelihood keeps a slope, which grows with the features.
        tol = settings.tol if monotone else settings.tol * rows.frame.size
        model, ascent, sums = maximise(
            rows, [start], count, floor, tol, settings.max_iter, monotone
        )
        axes, variances = model.gaussian.principal()
        arrays, facts = _described(axes, variances, model.gaussian.noise)
        arrays["convergence"] = ascent.history
        arrays["imputation_factor"], cycle_variance = model.uncertainty(sums)
        if len(cycle_variance):
            arrays["seasonal_cycle_variance"] = cycle_variance
        facts |= {"iterations": ascent.iterations, "gaps": rows.gaps}
        # The closed form read the data twice, to find the gaps and to locate the first.
        passes = rows.passes + 2
        frame = rows.frame.centred_on(model.gaussian.mean).with_cycle_moved(model.correction)
        return Found(frame, arrays, facts, "em", passes, rows.n_samples)

    def _gaussian(self) -> Gaussian:
        axes = self._found.arrays["components"]
        mean = np.zeros(axes.shape[1])
        return Gaussian.of_axes(mean, axes, self.explained_variance_, self.noise_variance_)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """The data with each gap at its posterior mean. Masked features stay as they are.

        With `return_std`, also the standard deviations of their errors, which are 0 where observed.
        These allow for what the fit's samples leave unknown, so 1.96 of them hold about 95%.
        """
        doubt = self._doubt() if return_std else None
        kernel = partial(_imputed, frame=self._found.frame, model=self._gaussian(), doubt=doubt)
        parts = self._as_data(self._table(X), kernel, 1 + bool(return_std))
        return tuple(parts) if return_std else parts[0]

    def _doubt(self) -> "_Doubt":
        arrays, cycle = self._found.arrays, self._found.frame.cycle
        if "imputation_factor" in arrays:
            return _Doubt(arrays["imputation_factor"], arrays.get("seasonal_cycle_variance"))
        # Every feature had the same values to fit its means and loadings, so one factor serves.
        samples, means = self.n_samples_, max(1, int(np.isfinite(cycle).any(axis=1).sum()))
        size, count = cycle.shape[1], self.n_components_
        if (freedom := samples - means - count) < 1:
            # No sample was left over to measure the noise, so any of the variance may be noise.
            return _Doubt(self.explained_variance_.sum() / size / self.noise_variance_, None)
        absorbed, leverage = samples / freedom, samples / max(freedom - 1, 0.5)
        return _Doubt(absorbed * leverage * student_factor(freedom * (size - count)), None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Doubt(NamedTuple):
    """What the estimated parameters add to the variance of a filled value."""

    factor: Array  # one, or one for each feature
    by_season: Array | None  # (seasons, features), added after the factor


def _closed_form(problem: Problem) -> Solution:
    """The noise is what the components leave, so a small one needs them more exactly."""
    first = solve(problem)
    found = first.spectrum
    assert found is not None
    explained, doubt = found.variances.sum(), found.errors @ found.variances
    if doubt <= 1e-4 * max(found.total_variance - explained, NOISE_FLOOR * explained):
        return first
    second = solve(replace(problem, goal=replace(problem.goal, tol=1e-12)))
    return replace(second, passes=first.passes + second.passes)


def _described(axes: Array, variances: Array, noise: float) -> tuple[dict[str, Any], ...]:
    (count, size), variances = axes.shape, np.maximum(variances, noise)
    arrays = explained(variances, variances.sum() + (size - count) * noise)
    arrays |= {"components": axes, "noise_variance": np.array(noise)}
    return arrays, {"n_parameters": loading_parameters(size, count) + 1, "iterations": 1}


def _imputed(slab: Slab, frame: Frame, model: Gaussian, doubt: _Doubt | None) -> Array:
    slab.refuse_infinity(frame.layout)
    found, gaps = model.posterior(frame.prepare(slab)), np.isnan(slab.values)
    filled = np.where(gaps, frame.restore(found.scores @ model.loadings, slab), slab.values)
    if doubt is None:
        return filled
    variance = doubt.factor * model.predictive_variance(found)
    if doubt.by_season is not None and slab.seasons is not None:
        variance += doubt.by_season[slab.seasons - 1]
    spread = np.abs(frame.restore(np.sqrt(variance), slab, centre=False))
    # The model knows nothing of a feature that it gave no weight.
    return np.hstack([filled, np.where(gaps, np.where(frame.active, spread, np.nan), 0)])
