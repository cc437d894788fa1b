"""Maximum-likelihood factor analysis of a correlation matrix. Loadings are (factors, features)."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.stats

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.ascent import Ascent
from pca_dist.linalg.relatives.gaussian import LOG_2PI, root


def profile(correlation: Array, uniquenesses: Array, count: int) -> tuple[float, Array]:
    """The best loadings for these uniquenesses, and first the log-likelihood per sample."""
    spread = np.sqrt(uniquenesses)
    pairs = eigen.of_symmetric(correlation / spread / spread[:, None], count)
    values = pairs.values.clip(1)
    misfit = (np.log(uniquenesses) + 1 / uniquenesses + LOG_2PI).sum()
    misfit += (np.log(values) - values + 1).sum()
    return -misfit / 2, np.sqrt(values - 1)[:, None] * pairs.vectors * spread


def search(correlation: Array, count: int, least: float, tol: float, max_iter: int) -> Ascent:
    """Bounded quasi-Newton steps in the log uniquenesses, from Jöreskog's (1967) start. Unlike EM
    it does not crawl towards a uniqueness of zero."""
    size, history = len(correlation), []

    def cost(point: Array) -> tuple[float, Array]:
        uniquenesses = np.exp(point)
        likelihood, loadings = profile(correlation, uniquenesses, count)
        excess = np.square(loadings).sum(axis=0) + uniquenesses - 1
        return -2 * likelihood, excess / uniquenesses

    def note(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        history.append(-intermediate_result.fun / 2)

    precision = np.linalg.inv(correlation + least * np.eye(size)).diagonal()
    start = np.log(((1 - count / size / 2) / precision).clip(least, 1))
    history.append(-cost(start)[0] / 2)
    options = {"maxiter": max_iter, "maxfun": 20 * max_iter, "gtol": tol, "ftol": 0, "maxcor": 20}
    bounds = [(np.log(least), 0)] * size
    found = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=note
    )
    # Rounding can end the line search first. The gain that is left is the square of the slope.
    slope = np.abs((found.x - found.jac).clip(np.log(least), 0) - found.x).max()
    converged = slope <= tol or (found.status != 1 and slope**2 <= tol)
    return Ascent(found.x, np.array(history), int(found.nit), bool(converged))


def em_step(
    times: Callable[[Array], Array], loadings: Array, uniquenesses: Array
) -> tuple[float, Array, Array]:
    """The log-likelihood, and better loadings and uniquenesses, from one product with the
    correlation matrix. Parameter-expanded (Liu, Rubin and Wu, 1998)."""
    weighted = loadings / uniquenesses
    precision = weighted @ loadings.T + np.eye(len(loadings))
    regression = np.linalg.solve(precision, weighted)
    cross = times(regression)
    misfit = (np.log(uniquenesses) + 1 / uniquenesses + LOG_2PI).sum()
    misfit += np.linalg.slogdet(precision)[1] - np.vdot(cross, weighted)
    loadings = np.linalg.solve(root(np.linalg.inv(precision) + cross @ regression.T), cross)
    return -misfit / 2, loadings, 1 - np.square(loadings).sum(axis=0)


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
