"""Factor analysis by maximum likelihood."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np

from pca_dist.errors import PCADistWarning
from pca_dist.estimators.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.outputs import explained, fitted
from pca_dist.estimators.pca.parameters import Rotation
from pca_dist.estimators.relative import Components, MaxIter
from pca_dist.linalg.arrays import Array, spread
from pca_dist.linalg.relatives import common_factors
from pca_dist.linalg.relatives.ascent import Ascent, unconverged
from pca_dist.linalg.relatives.factor_em import SPARE_FACTORS, fit_by_em
from pca_dist.linalg.relatives.gaussian import Gaussian, root
from pca_dist.linalg.rotation import rotation
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Finish, Scorer
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.solvers.relatives.covariance import Covariance, covariance_needs
from pca_dist.validation import Positive, described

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
    sufficient = "covariances and count"

    n_components: Components = 1
    _: KW_ONLY
    rotation: Rotation = None
    min_uniqueness: Annotated[
        float, described("The least share of a feature's variance that is noise.", gt=0, lt=1)
    ] = 1e-4
    tol: Annotated[Positive, described("Stop at this slope or gain of the likelihood.")] = 1e-6
    max_iter: MaxIter = 2000

    noise_variance_ = fitted("uniquenesses")
    factor_correlation_ = fitted("mode_correlation", "The identity, unless the rotation is promax.")
    chi_square_ = fitted("chi_square", "Bartlett's statistic, to test that the factors suffice.")
    p_value_ = fitted("p_value", "Of that test. A small one calls for more factors.")
    degrees_of_freedom_ = fitted("degrees_of_freedom", "Of that test.")

    @property
    def heywood_(self) -> Array:
        """The features whose uniqueness is held up by `min_uniqueness`, as a mask."""
        noise, common = self.noise_variance_, np.square(self._gaussian(self.model_).loadings)
        return noise < 2 * self.model_.parameters.min_uniqueness * (noise + common.sum(axis=0))

    def _needs(self, data: Matrix) -> Needs:
        return covariance_needs(data, self.n_components + SPARE_FACTORS)

    def _fit(self, data: Matrix) -> Model[Self]:
        count, least = self.n_components, self.min_uniqueness
        covariance = Covariance(data, self._needs(data), self._goal())
        varying, samples = covariance.variances > 0, covariance.n_samples
        size, spreads = int(varying.sum()), np.sqrt(covariance.variances[varying])
        check_room_for_noise(count, size, samples)
        correlation = None
        if covariance.matrix is not None:
            correlation = covariance.matrix[np.ix_(varying, varying)] / spreads / spreads[:, None]
        if searched := correlation is not None and size <= _SEARCH_FEATURES:
            ascent = common_factors.search(correlation, count, least, self.tol, self.max_iter)
            noise = np.exp(ascent.point)
            loadings = common_factors.profile(correlation, noise, count)[1]
        else:
            ascent, loadings, noise = _by_em(covariance, self)
        if not ascent.converged:
            raise unconverged("Factor analysis", self.max_iter, self.tol)
        facts: dict[str, float] = {
            "iterations": max(1, ascent.iterations),
            "n_parameters": loading_parameters(size, count) + size,
            "degrees_of_freedom": common_factors.degrees_of_freedom(size, count),
            "heywood_cases": int((noise < 2 * least).sum()),
        }
        if correlation is not None:
            facts |= common_factors.chi_square(correlation, ascent.history[-1], samples, count)
        least_noisy = np.flatnonzero(covariance.scaling.active)[varying][noise.argmin()]
        _warn_if_overfitted(facts, least_noisy, data)
        loadings, turn = common_factors.canonical(loadings, noise), np.eye(count)
        if self.rotation:
            turn = rotation(loadings, self.rotation)
        spreads = spreads * np.sqrt(1 if self.standardize else 1 - 1 / samples)
        loadings, related = turn @ loadings * spreads, np.linalg.inv(turn @ turn.T)
        variances = (related @ loadings * loadings).sum(axis=1)
        order = np.argsort(-variances, kind="stable")
        loadings, related = loadings[order], related[np.ix_(order, order)]
        arrays = explained(variances[order], spreads @ spreads) | {
            "components": spread(loadings, varying),
            "uniquenesses": spread(noise[None] * spreads**2, varying)[0],
            "mode_correlation": related,
            "convergence": ascent.history
            - np.log(spreads / abs(covariance.scaling.active_factor[varying])).sum(),
        }
        solver = "quasi-newton" if searched else "em"
        facts["n_samples"] = samples
        return self._model_of(data, covariance.scaling, arrays, facts, [solver], covariance.passes)

    def _gaussian(self, model: Model["FactorAnalysis"]) -> Gaussian:
        """The Gaussian of uncorrelated factors. Constant features have no density, and no noise."""
        loadings = root(model.arrays["mode_correlation"]) @ model.arrays["components"]
        return Gaussian(np.zeros(model.layout.size), loadings, model.arrays["uniquenesses"])

    def _scorer(self, model: Model["FactorAnalysis"]) -> Scorer:
        scorer, turn = super()._scorer(model), root(model.arrays["mode_correlation"])
        return replace(scorer, finish=partial(_correlated, finish=scorer.finish, turn=turn))


def _by_em(covariance: Covariance, parameters: FactorAnalysis) -> tuple[Ascent, Array, Array]:
    varying = covariance.variances > 0
    spreads = np.sqrt(covariance.variances[varying])

    def times(vectors: Array, stage: str) -> Array:
        return covariance.times(spread(vectors / spreads, varying), stage)[:, varying] / spreads

    # The start: each feature's correlation with the principal components.
    axes = covariance.axes[:, varying] * spreads
    start = times(axes, "Starting")
    start /= np.sqrt((start * axes).sum(axis=1).clip(1e-12 * spreads.max() ** 2))[:, None]
    return fit_by_em(times, start, parameters.min_uniqueness, parameters.tol, parameters.max_iter)


def _warn_if_overfitted(facts: dict[str, float], lowest: int, data: Matrix) -> None:
    if facts["degrees_of_freedom"] < 0:
        message = "There are more parameters than covariances, so the factors are not unique."
    elif facts["heywood_cases"]:
        message = (
            f"{facts['heywood_cases']} uniqueness(es) fell to min_uniqueness (a Heywood case), "
            f"such as that of {data.layout.describe(lowest)}."
        )
    else:
        return
    warnings.warn(f"{message} Consider fewer factors.", PCADistWarning, stacklevel=5)


def _correlated(terms: Array, squares: Array, finish: Finish, turn: Array) -> Array:
    columns = finish(terms, squares)
    columns[:, : len(turn)] = columns[:, : len(turn)] @ turn
    return columns
