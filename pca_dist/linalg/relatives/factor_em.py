"""Factor analysis by EM, which needs only products with the correlation matrix."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.ascent import Ascent, ascend, best_of
from pca_dist.linalg.relatives.gaussian import LOG_2PI, root

# Multiplies vectors by the correlation matrix. The text names the stage, for progress reports.
Product: TypeAlias = Callable[[Array, str], Array]

# A larger model, which stands in for the data, has this many more factors and iterations.
SPARE_FACTORS, _SPARE_ITERATIONS = 6, 12
# The starts that are tried on it: while they agree, and once they do not.
_PATIENCE = (6, 20)
_TRIAL_TOL, _TRIAL_ITERATIONS = 1e-3, 60
# In log-likelihood per sample: more than a trial leaves to gain at the same optimum.
_CLEAR_GAIN = 2e-2


def fit_by_em(
    times: Product, loadings: Array, least: float, tol: float, max_iter: int
) -> tuple[Ascent, Array, Array]:
    """The ascent from these `loadings`, and the best loadings and uniquenesses.

    EM stays with the factors that it starts from, and every start costs many passes. So other
    starts are tried on a larger model, at no pass, and only one that wins there meets the data.
    """
    count, size = loadings.shape
    ascent = _climb(times, _start(loadings), size, least, tol, max_iter)
    if ascent.converged:
        rng, loadings = np.random.default_rng(0), _unpacked(ascent.point, size, least)[0]
        spare = 0.1 * rng.standard_normal((SPARE_FACTORS, size))
        point = _start(np.vstack([loadings, spare]))
        point = _climb(times, point, size, least, tol, _SPARE_ITERATIONS).point
        factors, noise = _unpacked(point, size, least)

        gains = 1e-6 - np.log(noise)  # in likelihood, by explaining each feature

        def modelled(vectors: Array, _: str) -> Array:
            return vectors @ factors.T @ factors + vectors * noise

        def trials(point: Array) -> Iterator[Ascent]:
            while True:
                yield _climb(modelled, point, size, least, _TRIAL_TOL, _TRIAL_ITERATIONS)
                # A feature's own loadings point at the group that it belongs to.
                chosen = factors[:, rng.choice(size, count, replace=False, p=gains / gains.sum())]
                point = _start(np.linalg.qr(chosen)[0].T @ factors)

        winner = best_of(trials(ascent.point), _PATIENCE, _CLEAR_GAIN)
        present = _climb(modelled, ascent.point, size, least, _TRIAL_TOL, _TRIAL_ITERATIONS)
        if winner.history[-1] > present.history[-1] + _CLEAR_GAIN:
            other = _climb(times, winner.point, size, least, tol, max_iter)
            ascent = other if other.history[-1] > ascent.history[-1] else ascent
    return ascent, *_unpacked(ascent.point, size, least)


def _start(loadings: Array) -> Array:
    return np.append(loadings, np.log((1 - np.square(loadings).sum(axis=0)).clip(0.01)))


def _unpacked(point: Array, size: int, least: float) -> tuple[Array, Array]:
    rows = point.reshape(-1, size)
    return rows[:-1], np.exp(rows[-1].clip(np.log(least), 0))


def _climb(
    times: Product, start: Array, size: int, least: float, tol: float, max_iter: int
) -> Ascent:
    def step(point: Array, iteration: int) -> tuple[float, Array]:
        """The log-likelihood and a better point. Parameter-expanded (Liu, Rubin and Wu, 1998)."""
        loadings, noise = _unpacked(point, size, least)
        weighted = loadings / noise
        precision = weighted @ loadings.T + np.eye(len(loadings))
        regression = np.linalg.solve(precision, weighted)
        cross = times(regression, f"EM iteration {iteration}")
        misfit = (np.log(noise) + 1 / noise + LOG_2PI).sum()
        misfit += np.linalg.slogdet(precision)[1] - np.vdot(cross, weighted)
        loadings = np.linalg.solve(root(np.linalg.inv(precision) + cross @ regression.T), cross)
        noise = (1 - np.square(loadings).sum(axis=0)).clip(least)
        return -misfit / 2, np.append(loadings, np.log(noise))

    return ascend(step, start, tol, max_iter)
