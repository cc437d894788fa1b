"""Probabilistic PCA (Tipping and Bishop, 1999), which takes data with gaps."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from pca_dist.errors import DataError
from pca_dist.estimators.relatives.base import Components, Gain, MaxIter, explained, saved
from pca_dist.estimators.relatives.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array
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
        own = size * (4 * sample + 3 * width**2 + 40 * width)
        return Footprint("em", 8 * size + 5 * width**2, size * width**2, own, 8, sample)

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
        start = Gaussian.near(rows.sample, count, floor)
        model, ascent = maximise(rows, [start], count, floor, settings.tol, settings.max_iter)
        axes, variances = model.principal()
        arrays, facts = _described(axes, variances, model.noise)
        arrays["convergence"] = ascent.history
        facts |= {"iterations": ascent.iterations, "gaps": rows.gaps}
        # The closed form read the data twice, to find the gaps and to locate the first.
        passes = rows.passes + 2
        return Found(rows.frame.centred_on(model.mean), arrays, facts, "em", passes, rows.n_samples)

    def _gaussian(self) -> Gaussian:
        axes = self._found.arrays["components"]
        mean = np.zeros(axes.shape[1])
        return Gaussian.of_axes(mean, axes, self.explained_variance_, self.noise_variance_)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """The data with each gap at its posterior mean. Masked features stay as they are.

        With `return_std`, also the posterior standard deviations, which are 0 where observed.
        """
        kernel = partial(_imputed, frame=self._found.frame, model=self._gaussian(), std=return_std)
        parts = self._as_data(self._table(X), kernel, 1 + bool(return_std))
        return tuple(parts) if return_std else parts[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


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


def _imputed(slab: Slab, frame: Frame, model: Gaussian, std: bool) -> Array:
    slab.refuse_infinity(frame.layout)
    found, gaps = model.posterior(frame.prepare(slab)), np.isnan(slab.values)
    filled = np.where(gaps, frame.restore(found.scores @ model.loadings, slab), slab.values)
    if not std:
        return filled
    spread = np.abs(frame.restore(np.sqrt(model.predictive_variance(found)), slab, centre=False))
    # The model knows nothing of a feature that it gave no weight.
    return np.hstack([filled, np.where(gaps, np.where(frame.active, spread, np.nan), 0)])
