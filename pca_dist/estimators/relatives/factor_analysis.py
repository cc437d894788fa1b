"""Factor analysis by maximum likelihood."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from pca_dist.errors import PCADistWarning
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import (
    Components,
    MaxIter,
    Positive,
    Relative,
    RowMap,
    explained,
    saved,
)
from pca_dist.estimators.relatives.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array, gathered, spread
from pca_dist.linalg.relatives import common_factors
from pca_dist.linalg.relatives.ascent import Ascent, unconverged
from pca_dist.linalg.relatives.factor_em import SPARE_FACTORS, fit_by_em
from pca_dist.linalg.relatives.gaussian import Gaussian, root
from pca_dist.linalg.rotation import rotation
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.covariance import Covariance, footprint
from pca_dist.solvers.relatives.footprint import Footprint

# Above this width an eigenproblem for each step costs more than EM's many products.
_SEARCH_FEATURES = 512


@dataclass(eq=False, repr=False)
class FactorAnalysis(Density):
    """A Gaussian whose covariance is low-rank plus a noise variance for each feature.

    `components_` are the loadings and `noise_variance_` the uniquenesses. Variances have divisor n
    as in scikit-learn, but with `standardize` the correlation matrix is analysed, as in R. Scores
    are Thomson's regression scores.
    """

    method: ClassVar[str] = "factor-analysis"

    n_components: Components = 1
    _: KW_ONLY
    rotation: p.Rotation = None
    min_uniqueness: Annotated[
        float, p.described("The least share of a feature's variance that is noise.", gt=0, lt=1)
    ] = 1e-4
    tol: Annotated[Positive, p.described("Stop at this slope or gain of the likelihood.")] = 1e-6
    max_iter: MaxIter = 2000

    noise_variance_ = saved("uniquenesses")
    factor_correlation_ = saved("mode_correlation", "The identity, unless the rotation is promax.")
    chi_square_ = saved("chi_square", "Bartlett's statistic for the test that the factors suffice.")
    p_value_ = saved("p_value", "Of that test. A small one calls for more factors.")
    degrees_of_freedom_ = saved("degrees_of_freedom", "Of that test.")

    @property
    def heywood_(self) -> Array:
        """The features whose uniqueness is held up by `min_uniqueness`, as a mask."""
        noise, common = self.noise_variance_, np.square(self._gaussian().loadings).sum(axis=0)
        variances = noise + spread(common[None], noise > 0)[0]
        return noise < 2 * self.model_.settings.min_uniqueness * variances

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        return footprint(problem, settings.n_components + SPARE_FACTORS, None)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        count, least = settings.n_components, settings.min_uniqueness
        data = Covariance(problem, self._footprint(problem, settings), count)
        varying, samples = data.variances > 0, data.n_samples
        size, spreads = int(varying.sum()), np.sqrt(data.variances[varying])
        check_room_for_noise(count, size, samples)
        correlation = None
        if data.matrix is not None:
            correlation = data.matrix[np.ix_(varying, varying)] / spreads / spreads[:, None]
        if searched := correlation is not None and size <= _SEARCH_FEATURES:
            ascent = common_factors.search(
                correlation, count, least, settings.tol, settings.max_iter
            )
            noise = np.exp(ascent.point)
            loadings = common_factors.profile(correlation, noise, count)[1]
        else:
            ascent, loadings, noise = _by_em(data, settings)
        if not ascent.converged:
            raise unconverged("Factor analysis", settings.max_iter, settings.tol)
        facts: dict[str, Any] = {
            "iterations": max(1, ascent.iterations),
            "n_parameters": loading_parameters(size, count) + size,
            "degrees_of_freedom": common_factors.degrees_of_freedom(size, count),
            "heywood_cases": int((noise < 2 * least).sum()),
        }
        if correlation is not None:
            facts |= common_factors.chi_square(correlation, ascent.history[-1], samples, count)
        _warn(facts, np.flatnonzero(data.frame.active)[varying][noise.argmin()], problem)
        loadings, turn = common_factors.canonical(loadings, noise), np.eye(count)
        if settings.rotation:
            turn = rotation(loadings, settings.rotation)
        spreads = spreads * np.sqrt(1 if settings.standardize else 1 - 1 / samples)
        loadings, related = turn @ loadings * spreads, np.linalg.inv(turn @ turn.T)
        variances = (related @ loadings * loadings).sum(axis=1)
        order = np.argsort(-variances, kind="stable")
        loadings, related = loadings[order], related[np.ix_(order, order)]
        arrays = explained(variances[order], spreads @ spreads) | {
            "components": spread(loadings, varying),
            "uniquenesses": spread(noise[None] * spreads**2, varying)[0],
            "mode_correlation": related,
            "convergence": ascent.history - np.log(spreads / abs(data.frame.factor[varying])).sum(),
        }
        solver = "quasi-newton" if searched else "em"
        return Found(data.frame, arrays, facts, solver, data.passes, samples)

    @property
    def _varying(self) -> Array:
        """Constant features have no density, so they take no part."""
        return self._found.arrays["uniquenesses"] > 0

    def _gaussian(self) -> Gaussian:
        """With factors that are uncorrelated."""
        arrays, varying = self._found.arrays, self._varying
        loadings = root(self.factor_correlation_) @ arrays["components"][:, varying]
        return Gaussian(np.zeros(varying.sum()), loadings, arrays["uniquenesses"][varying])

    @property
    def _stretch(self) -> Array:
        return super()._stretch[self._varying]

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        (kernel, widths), turn = super()._scorer(), root(self.factor_correlation_)
        return partial(_correlated, kernel=kernel, varying=self._varying, turn=turn), widths

    def _decoder(self) -> RowMap:
        return Relative._decoder(self)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return spread(super()._draw(count, rng), self._varying)


def _by_em(data: Covariance, settings: Any) -> tuple[Ascent, Array, Array]:
    varying = data.variances > 0
    spreads = np.sqrt(data.variances[varying])

    def times(vectors: Array, stage: str) -> Array:
        return data.times(spread(vectors / spreads, varying), stage)[:, varying] / spreads

    # The start: each feature's correlation with the principal components.
    axes = data.axes[:, varying] * spreads
    start = times(axes, "Starting")
    start /= np.sqrt((start * axes).sum(axis=1).clip(1e-12 * spreads.max() ** 2))[:, None]
    return fit_by_em(times, start, settings.min_uniqueness, settings.tol, settings.max_iter)


def _warn(facts: dict[str, Any], lowest: int, problem: Problem) -> None:
    if facts["degrees_of_freedom"] < 0:
        message = "There are more parameters than covariances, so the factors are not unique."
    elif facts["heywood_cases"]:
        message = (
            f"{facts['heywood_cases']} uniqueness(es) fell to min_uniqueness (a Heywood case), "
            f"such as that of {problem.layout.describe(lowest)}."
        )
    else:
        return
    warnings.warn(f"{message} Consider fewer factors.", PCADistWarning, stacklevel=4)


def _correlated(values: Array, kernel: RowMap, varying: Array, turn: Array) -> Array:
    columns = kernel(gathered(values, varying))
    columns[:, : len(turn)] = columns[:, : len(turn)] @ turn
    return columns
