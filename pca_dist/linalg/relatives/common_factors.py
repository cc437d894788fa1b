"""Maximum-likelihood factor analysis of a correlation matrix. Loadings are (factors, features)."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.optimize
import scipy.stats

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.ascent import Ascent, best_of
from pca_dist.linalg.relatives.gaussian import LOG_2PI

# Starts that may bring nothing better: while all agree, and once they do not.
_PATIENCE = (6, 40)
# Beyond this many features each start is costly, so the patience shrinks in proportion.
_FEW_FEATURES = 50
# Optima whose log-likelihoods per sample are closer than this are the same.
_SAME = 1e-6


def profile(correlation: Array, uniquenesses: Array, count: int) -> tuple[float, Array]:
    """The best loadings for these uniquenesses, and first the log-likelihood per sample."""
    spread = np.sqrt(uniquenesses)
    pairs = eigen.of_symmetric(correlation / spread / spread[:, None], count)
    values = pairs.values.clip(1)
    misfit = (np.log(uniquenesses) + 1 / uniquenesses + LOG_2PI).sum()
    misfit += (np.log(values) - values + 1).sum()
    return -misfit / 2, np.sqrt(values - 1)[:, None] * pairs.vectors * spread


def search(correlation: Array, count: int, least: float, tol: float, max_iter: int) -> Ascent:
    """The best optimum from several starts. The likelihood has many if the factors are too few to
    take every group of features, or so many that one can be spent on any single feature."""
    starts = _starts(correlation, count, least)
    climbs = (_climb(correlation, start, count, least, tol, max_iter) for start in starts)
    if not (first := next(climbs)).converged:
        return first
    effort = min(1, _FEW_FEATURES / len(correlation))
    patience = max(2, effort * _PATIENCE[0]), max(10, effort * _PATIENCE[1])
    best = best_of(itertools.chain([first], climbs), patience, max(_SAME, tol))
    return best if best.converged else _climb(correlation, best.point, count, least, tol, max_iter)


def _starts(correlation: Array, count: int, least: float) -> Iterator[Array]:
    """Log uniquenesses, without end: Jöreskog's (1967), equal ones, and then random ones, in
    which a few features have next to no noise and so draw the factors to themselves."""
    size, rng = len(correlation), np.random.default_rng(0)
    unexplained = 1 / np.linalg.inv(correlation + least * np.eye(size)).diagonal()
    yield np.log(((1 - count / size / 2) * unexplained).clip(least, 1))
    yield np.full(size, np.log(max(least, 0.5)))
    while True:
        # Each feature has its turn before any has a second.
        for chosen in np.array_split(rng.permutation(size), -(-size // rng.integers(1, count + 1))):
            start = unexplained ** rng.random() * rng.uniform(0.5, 1, size)
            start[chosen] *= 0.02
            yield np.log(start.clip(least, 1))


def _climb(
    correlation: Array, start: Array, count: int, least: float, tol: float, max_iter: int
) -> Ascent:
    """Bounded quasi-Newton steps in the log uniquenesses. Unlike EM they do not crawl towards a
    uniqueness of zero."""
    history = []

    def cost(point: Array) -> tuple[float, Array]:
        uniquenesses = np.exp(point)
        likelihood, loadings = profile(correlation, uniquenesses, count)
        excess = np.square(loadings).sum(axis=0) + uniquenesses - 1
        return -2 * likelihood, excess / uniquenesses

    def note(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        history.append(-intermediate_result.fun / 2)

    history.append(-cost(start)[0] / 2)
    options = {"maxiter": max_iter, "maxfun": 20 * max_iter, "gtol": tol, "ftol": 0, "maxcor": 20}
    bounds = [(np.log(least), 0)] * len(correlation)
    optimum = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=note
    )
    # Rounding can end the line search first. The gain that is left is the square of the slope.
    slope = np.abs((optimum.x - optimum.jac).clip(np.log(least), 0) - optimum.x).max()
    converged = slope <= tol or (optimum.status != 1 and slope**2 <= tol)
    return Ascent(optimum.x, np.array(history), int(optimum.nit), bool(converged))


def canonical(loadings: Array, uniquenesses: Array) -> Array:
    """The one orientation in which L Ψ⁻¹ Lᵀ is diagonal, ordered by sums of squares."""
    loadings = np.linalg.eigh((loadings / uniquenesses) @ loadings.T)[1].T @ loadings
    loadings = loadings[np.argsort(-np.square(loadings).sum(axis=1), kind="stable")]
    return loadings * signs(loadings)[:, None]


def degrees_of_freedom(size: int, count: int) -> int:
    return ((size - count) ** 2 - size - count) // 2


def chi_square(correlation: Array, likelihood: float, samples: int, count: int) -> dict[str, float]:
    """The test that the factors suffice, with Bartlett's correction. Empty if there is none."""
    size, values = len(correlation), np.linalg.eigvalsh(correlation)
    freedom = degrees_of_freedom(size, count)
    if freedom <= 0 or values[0] < 1e-12 * size:
        return {}
    misfit = max(0, -2 * likelihood - size * (LOG_2PI + 1) - np.log(values).sum())
    statistic = float((samples - 1 - (2 * size + 5) / 6 - 2 * count / 3) * misfit)
    return {"chi_square": statistic, "p_value": float(scipy.stats.chi2.sf(statistic, freedom))}
