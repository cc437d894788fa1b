"""Probabilistic PCA (Tipping and Bishop, 1999), which takes data with gaps."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.errors import DataError
from pca_dist.estimators.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.outputs import explained, fitted, times
from pca_dist.estimators.relative import Components, Gain, MaxIter
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.linalg.relatives.gapped import GappedModel, prior_weights, student_factor
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.scaling import Scaling, seasons_in
from pca_dist.matrix.block import Block
from pca_dist.matrix.first_pass import moments_size
from pca_dist.matrix.gaps import gap_error
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap
from pca_dist.matrix.sizing import Needs, Plan
from pca_dist.model.model import Model
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.rank.search import plan_components
from pca_dist.solvers.relatives import prepared
from pca_dist.solvers.relatives.em import NOISE_FLOOR, maximise
from pca_dist.solvers.solve import solve
from pca_dist.solvers.spectrum import Spectrum


@dataclass(eq=False, repr=False)
class ProbabilisticPCA(Density):
    """A Gaussian whose covariance is low-rank plus the same noise in every feature.

    Complete data is fitted in closed form, at the cost of a `PCA`. Scattered NaN is fitted by EM,
    one pass for each iteration. Variances have divisor n, and scores are posterior means.
    """

    method: ClassVar[str] = "ppca"
    sufficient = "covariances and count"
    takes_gaps: ClassVar[bool] = True

    n_components: Components = 1
    _: KW_ONLY
    tol: Gain = 1e-6
    max_iter: MaxIter = 1000

    noise_variance_ = fitted("noise_variance", "The same for every prepared feature.")

    def _plan(self, data: Matrix) -> Plan:
        """The plan for complete data, since metadata does not show gaps."""
        return plan_components(data, self._goal())

    def _needs(self, data: Matrix) -> Needs:
        size, width = data.layout.size, self.n_components + 1
        sample = prepared.sample_rows(data, 8192, 4, 2)
        cycle = 2 * data.recipe.n_seasons
        resident = size * (2 * sample + 5 * width**2 + 40 * width + 20 * cycle)
        row, summary = 8 * size + 5 * width**2, size * (width**2 + cycle)
        summary += moments_size(data, gaps=True) * bool(data.recipe.design)
        return prepared.needs_in_floats("em", row, summary, resident, 8, sample * size)

    def _fit(self, data: Matrix) -> Model[Self]:
        count = self.n_components
        try:
            spectrum = _closed_form(data, self._goal())
        except DataError:
            spectrum = None  # gaps, or a fault that the first pass of EM names too
        if spectrum is None:
            return self._by_em(data)
        scaling, samples, size = spectrum.scaling, spectrum.n_samples, spectrum.scaling.n_active
        prepared.check_varies(spectrum.variances)
        check_room_for_noise(count, size, samples)
        biased = (samples - 1) / samples
        variances, total = biased * spectrum.variances, biased * spectrum.total_variance
        left = (total - variances.sum()) / (size - count)
        noise = max(left, NOISE_FLOOR * total / size)
        axes = spectrum.components[:, scaling.active]
        arrays, facts = _arrays_and_facts(axes, variances, noise, samples)
        return self._model_of(data, scaling, arrays, facts, spectrum.attempts, spectrum.passes)

    def _by_em(self, data: Matrix) -> Model[Self]:
        count = self.n_components
        rows = prepared.PreparedRows(data, self._needs(data), self.random_state, gaps=True)
        check_room_for_noise(count, rows.size, rows.n_samples)
        floor = NOISE_FLOOR * rows.variances.mean()
        start = GappedModel.near(rows.sample, count, floor, _prepared_cycle(rows.scaling))
        # Neither a prior nor the step for the seasonal means is sure to raise the likelihood.
        has_prior = prior_weights(rows.counts, rows.n_samples, count + 1).any()
        monotone = not (self.anomalies or has_prior)
        # Away from its maximum the likelihood keeps a slope, which grows with the features.
        tol = self.tol if monotone else self.tol * rows.size
        model, ascent, sums = maximise(rows, [start], count, floor, tol, self.max_iter, monotone)
        axes, variances = model.gaussian.principal()
        arrays, facts = _arrays_and_facts(axes, variances, model.gaussian.noise, rows.n_samples)
        arrays["convergence"] = ascent.history
        arrays["imputation_factor"], cycle_variance = model.uncertainty(sums)
        if len(cycle_variance):
            arrays["seasonal_cycle_variance"] = cycle_variance
        facts |= {"iterations": ascent.iterations, "gaps": rows.gaps}
        # The closed form read the data twice, to find the gaps and to locate the first.
        passes = rows.passes + 2
        scaling = rows.scaling.moved(model.gaussian.mean, model.correction)
        return self._model_of(data, scaling, arrays, facts, ["em"], passes)

    def _gaussian(self, model: Model["ProbabilisticPCA"]) -> Gaussian:
        arrays, active = model.arrays, model.scaling.active
        axes, variances = arrays["components"], arrays["explained_variance"]
        whole = Gaussian.of_axes(np.zeros(len(active)), axes, variances, arrays["noise_variance"])
        return replace(whole, noise=arrays["noise_variance"] * active)

    def _decoder(self, model: Model["ProbabilisticPCA"], dtype: DTypeLike) -> RowMap:
        return times(self._gaussian(model).loadings)

    def impute(self, X: object, return_std: bool = False) -> Any:
        """Fill each gap with its posterior mean. Masked features stay as they are.

        Parameters
        ----------
        X : source
            Raw data, as for `transform`.
        return_std : bool, default False
            Also return the standard deviations of the errors, which are 0 where observed. They
            allow for what the fit's samples leave unknown, so 1.96 of them hold about 95%.

        Returns
        -------
        array or xarray object, or a pair of them
            Like the data, and lazy if it is.
        """
        fit_error = self._fit_error() if return_std else None
        model, active = self.model_, self.model_.scaling.active
        loadings = self._gaussian(model).loadings[:, active]
        gaussian = Gaussian(np.zeros(active.sum()), loadings, self.noise_variance_)
        kernel = partial(_imputed, gaussian, model.scaling, model.layout, fit_error)
        parts = self._like_data(X, kernel, 1 + bool(return_std))
        return tuple(parts) if return_std else parts[0]

    def _fit_error(self) -> "_FitError":
        model, cycle = self.model_, _prepared_cycle(self.model_.scaling)
        if "imputation_factor" in model.arrays:
            name = "seasonal_cycle_variance"
            by_season = model.active(name) if name in model.arrays else None
            return _FitError(model.active("imputation_factor"), by_season)
        # Every feature had the same values to fit its means and loadings, so one factor serves.
        samples, means = self.n_samples_, max(1, int(np.isfinite(cycle).any(axis=1).sum()))
        size, count = cycle.shape[1], self.n_components_
        if (trend := model.scaling.trend) is not None:
            means += len(trend.design.estimable(trend.means))
        if (freedom := samples - means - count) < 1:
            # No sample was left over to measure the noise, so any of the variance may be noise.
            return _FitError(self.explained_variance_.sum() / size / self.noise_variance_, None)
        absorbed, leverage = samples / freedom, samples / max(freedom - 1, 0.5)
        return _FitError(absorbed * leverage * student_factor(freedom * (size - count)), None)


class _FitError(NamedTuple):
    """What the estimated parameters add to the variance of a filled value."""

    factor: Array  # one, or one for each feature
    by_season: Array | None  # (seasons, features), added after the factor


def _prepared_cycle(scaling: Scaling) -> Array:
    """(seasons, active features) in the analysed matrix's units. No rows without anomalies."""
    cycle = np.empty((0, len(scaling.mean))) if scaling.cycle is None else scaling.cycle
    return cycle[:, scaling.active] * scaling.active_factor


def _closed_form(data: Matrix, goal: Goal) -> Spectrum:
    """The principal components, more exactly if the noise that they leave is small."""
    first = solve(data, goal)
    explained, error = first.variances.sum(), first.errors @ first.variances
    if error <= 1e-4 * max(first.total_variance - explained, NOISE_FLOOR * explained):
        return first
    second = solve(data, replace(goal, tol=1e-12))
    return replace(second, passes=first.passes + second.passes)


def _arrays_and_facts(
    axes: Array, variances: Array, noise: Array | float, samples: int
) -> tuple[dict[str, Array], dict[str, int]]:
    (count, size), variances = axes.shape, np.maximum(variances, noise)
    arrays = explained(variances, variances.sum() + (size - count) * noise)
    arrays |= {"components": axes, "noise_variance": np.array(noise)}
    n_parameters = loading_parameters(size, count) + 1
    return arrays, {"n_parameters": n_parameters, "iterations": 1, "n_samples": samples}


def _imputed(
    model: Gaussian, scaling: Scaling, layout: Layout, fit_error: _FitError | None, slab: Block
) -> Array:
    for row, feature in np.argwhere(infinite := np.isinf(slab.values))[:1]:
        sample = f"Sample {numbers(slab.rows)[row]}"
        raise gap_error(sample, int(infinite[row].sum()), True, layout.describe(feature))
    per_sample, gaps = slab.per_sample, np.isnan(slab.values)
    posterior = model.posterior(scaling.prepared_active(slab.values, per_sample))
    expected = scaling.restored_active(posterior.scores @ model.loadings, per_sample)
    filled = np.where(gaps, expected, slab.values)
    if fit_error is None:
        return filled
    variance = fit_error.factor * model.predictive_variance(posterior)
    if fit_error.by_season is not None:
        variance += fit_error.by_season[seasons_in(per_sample) - 1]
    spread = scaling.restored_active(np.sqrt(variance), per_sample, centre=False)
    # The model knows nothing of a feature that it gave no weight.
    return np.hstack([filled, np.where(gaps, np.where(scaling.active, spread, np.nan), 0)])
