"""The latent Gaussian model x = mean + z @ loadings + noise, and its EM step.

The step is parameter-expanded (Liu, Rubin and Wu, 1998): it also fits the mean and covariance of z
and folds them back. Plain EM all but stalls when the noise is small; this does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.linalg.arrays import Array, Positions, safe_divide
from pca_dist.linalg.orthogonal import signs

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class Posterior:
    scores: Array  # (rows, k)
    covariance: Array  # (k, k), or (rows, k, k) if there are gaps
    log_likelihood: Array  # (rows,) of the observed values
    residuals: Array  # (rows, features), 0 at gaps
    centred: Array  # (rows, features), 0 at gaps
    seen: Array  # (rows, features): 1, and 0 at gaps


@dataclass(frozen=True)
class Gaussian:
    mean: Array  # (features,)
    loadings: Array  # (k, features)
    noise: Array  # a variance, or one for each feature

    @classmethod
    def of_axes(cls, mean: Array, axes: Array, variances: Array, noise: Array) -> "Gaussian":
        """Tipping and Bishop's (1999) closed form."""
        return cls(mean, np.sqrt((variances - noise).clip(0))[:, None] * axes, noise)

    @classmethod
    def near(cls, values: Array, count: int, floor: float) -> "Gaussian":
        """A start: the closed form, with the means in the gaps."""
        seen = ~np.isnan(values)
        mean = safe_divide(np.nansum(values, axis=0), seen.sum(axis=0))
        centred = np.where(seen, values - mean, 0) / np.sqrt(len(values))
        axes = np.random.default_rng(0).standard_normal((count + 10, len(mean)))
        for _ in range(8):
            axes = np.linalg.qr(centred.T @ (centred @ axes.T))[0].T
        variances, turn = np.linalg.eigh(axes @ (centred.T @ (centred @ axes.T)))
        variances, axes = variances[::-1][:count], turn.T[::-1][:count] @ axes
        noise = max((np.square(centred).sum() - variances.sum()) / (len(mean) - count), floor)
        # EM cannot move a loading away from zero.
        return cls.of_axes(mean, axes, np.maximum(variances, 1.1 * noise), noise)

    def principal(self) -> tuple[Array, Array]:
        """Orthonormal axes and the variance along each, for noise that is the same everywhere."""
        _, singular, axes = np.linalg.svd(self.loadings, full_matrices=False)
        return axes * signs(axes)[:, None], singular**2 + self.noise

    def packed(self, unit: float) -> Array:
        """As a vector in which any point is a valid model, in units of the data's spread."""
        noise = np.log(np.atleast_1d(self.noise) / unit**2)
        return np.concatenate([self.mean / unit, self.loadings.ravel() / unit, noise])

    @classmethod
    def unpacked(cls, point: Array, count: int, size: int, unit: float, floor: float) -> "Gaussian":
        rows, noise = np.split(point, [(count + 1) * size])
        rows = rows.reshape(count + 1, size) * unit
        noise = np.maximum(np.exp(noise.clip(max=50)) * unit**2, floor)
        return cls(rows[0], rows[1:], noise if len(noise) > 1 else noise[0])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        noise = np.sqrt(self.noise) * rng.standard_normal((count, len(self.mean)))
        return self.mean + rng.standard_normal((count, len(self.loadings))) @ self.loadings + noise

    def posterior(self, values: Array) -> Posterior:
        centred, count = values - self.mean, len(self.loadings)
        noise, gaps = np.broadcast_to(self.noise, self.mean.shape), np.isnan(centred)
        weighted, normaliser = self.loadings / noise, LOG_2PI + np.log(noise)
        if gaps.any():
            seen = (~gaps).astype(np.float64)
            # These ignore NaN without branching, which scattered gaps make several times slower.
            centred = np.fmax(centred, 0) + np.fmin(centred, 0)
            first, second = np.triu_indices(count)
            pairs = seen @ (weighted[first] * self.loadings[second]).T
            precision = symmetric(pairs, count) + np.eye(count)
            covariance, log_volume = _inverted(precision)
            scores = np.einsum("ikl,il->ik", covariance, centred @ weighted.T)
            residuals, normaliser = -scores @ self.loadings, seen @ normaliser
            residuals *= seen
            residuals += centred
        else:
            seen = np.broadcast_to(1.0, centred.shape)
            covariance, log_volume = _inverted(weighted @ self.loadings.T + np.eye(count))
            scores = centred @ (covariance @ weighted).T
            residuals, normaliser = centred - scores @ self.loadings, normaliser.sum()
        # A sum of squares, where Woodbury's difference would cancel if the noise is small.
        distances = np.square(residuals) @ (1 / noise) + np.einsum("ik,ik->i", scores, scores)
        likelihood = -(distances + log_volume + normaliser) / 2
        return Posterior(scores, covariance, likelihood, residuals, centred, seen)

    def completed(self, rows: Array) -> Array:
        """The rows with what is to be expected in their gaps."""
        if not (gaps := np.isnan(rows)).any():
            return rows
        return np.where(gaps, self.mean + self.posterior(rows).scores @ self.loadings, rows)

    def predictive_variance(self, posterior: Posterior) -> Array:
        """(rows, features): of a value that was not observed."""
        first, second = np.triu_indices(len(self.loadings))
        pairs = posterior.covariance[..., first, second] * np.where(first == second, 1, 2)
        variance = pairs @ (self.loadings[first] * self.loadings[second]) + self.noise
        return np.broadcast_to(variance, posterior.centred.shape)

    def expectations(self, values: Array) -> tuple[Array, ...]:
        """Sums over the rows for `improved`, and last the log-likelihood."""
        return self.sums(self.posterior(values))

    def sums(self, posterior: Posterior) -> tuple[Array, ...]:
        """The `expectations` of rows whose posterior is at hand."""
        count = len(self.loadings)
        seen, centred = np.ascontiguousarray(posterior.seen), posterior.centred
        latent = np.column_stack([posterior.scores, np.ones(len(centred))])
        first, second = np.triu_indices(count + 1)
        moments = latent[:, first] * latent[:, second]
        inner = np.triu_indices(count)
        moments[:, second < count] += posterior.covariance[..., inner[0], inner[1]]
        squares, likelihood = (
            np.einsum("ij,ij->j", centred, centred),
            posterior.log_likelihood.sum(),
        )
        return seen.T @ moments, centred.T @ latent, squares, moments.sum(axis=0), likelihood

    def regression(self, sums: tuple[Array, ...], ridge: Array | None) -> tuple[Array, Array]:
        """Each feature's coefficients on (z, 1), over the samples that observed it, and the
        squares that they leave. `ridge` is added to each feature's normal equations."""
        width = len(self.loadings) + 1
        grams, cross, squares = symmetric(sums[0], width), sums[1], sums[2]
        grams[grams[:, -1, -1] == 0] = np.eye(width)  # a feature that a subsample never saw
        fit = np.linalg.solve(grams if ridge is None else grams + ridge, cross[..., None])[..., 0]
        penalty = 0 if ridge is None else np.einsum("jk,jkl,jl->j", fit, ridge, fit)
        return fit, squares - np.einsum("jk,jk->j", fit, cross) - penalty

    def improved(self, sums: tuple[Array, ...], ridge: Array | None = None) -> "Gaussian":
        fit, squares = self.regression(sums, ridge)
        noise = squares.sum() / sums[0][:, -1].sum()
        return self.expanded(fit.T, symmetric(sums[3], fit.shape[1]), noise)

    def expanded(self, fit: Array, moments: Array, noise: float) -> "Gaussian":
        """From the regression of x - mean on (z, 1), and the second moments of (z, 1)."""
        moments = moments / moments[-1, -1]
        centre = moments[-1, :-1]
        spread = root(moments[:-1, :-1] - np.outer(centre, centre))
        mean = self.mean + fit[-1] + centre @ fit[:-1]
        return Gaussian(mean, spread @ fit[:-1], max(noise, np.finfo(float).tiny))


@dataclass(frozen=True)
class GaussianTerms:
    """A sample's posterior under a Gaussian of mean 0, from sums over tiles of its features.

    The sums are its products with the loadings, plain and over the noise, its squares over the
    noise, and what its gaps take from the normaliser and from two Gram matrices of the loadings.
    """

    loadings: Array  # (k, features); 0 at features that take no part
    precision: Array  # (features,): one over the noise variance; likewise 0
    normaliser: Array  # (features,): each one's part of -2 log-likelihood; likewise 0
    takes_gaps: bool

    @property
    def width(self) -> int:
        count = len(self.loadings)
        return 2 * count + 2 + self.takes_gaps * count * (count + 1)

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        loadings, precision = self.loadings[:, columns], self.precision[columns]
        axes = np.vstack([loadings * precision, loadings]).T
        first, second = np.triu_indices(len(loadings))

        def terms(slab: Array) -> Array:
            if not (gaps := np.isnan(slab)).any():
                return np.column_stack([slab @ axes, np.square(slab) @ precision, 0 * slab[:, 0]])
            pairs = loadings[first] * loadings[second]
            taken = np.vstack([self.normaliser[columns], pairs * precision, pairs])
            return np.hstack([terms(np.where(gaps, 0, slab))[:, :-1], gaps @ taken.T])

        return terms

    def finish(self) -> Callable[[Array, Array], Array]:
        """From the summed terms and squares to the scores, the log-likelihood and Q."""
        grams = [self.loadings * weights @ self.loadings.T for weights in (self.precision, 1)]
        return partial(_posterior_of_terms, grams=grams, normaliser=self.normaliser.sum())


def _posterior_of_terms(
    terms: Array, squares: Array, grams: list[Array], normaliser: float
) -> Array:
    count = len(grams[0])
    weighted, plain, rest = np.split(terms, [count, 2 * count], axis=1)
    if rest.shape[1] > 2:
        taken = np.split(rest[:, 2:], 2, axis=1)
        grams = [gram - symmetric(part, count) for gram, part in zip(grams, taken, strict=True)]
    covariance, log_volume = _inverted(grams[0] + np.eye(count))
    scores = np.einsum("...kl,...l->...k", covariance, weighted)
    distances = (rest[:, 0] - np.vecdot(scores, weighted)).clip(np.vecdot(scores, scores))
    likelihood = -(distances + log_volume + normaliser - rest[:, 1]) / 2
    refitted = np.einsum("...kl,...l->...k", grams[1], scores)
    errors = squares - np.vecdot(scores, 2 * plain - refitted)
    return np.column_stack([scores, likelihood, errors.clip(0)])


def root(matrix: Array) -> Array:
    """The symmetric square root, which unlike Cholesky's turns nothing."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def symmetric(upper: Array, size: int) -> Array:
    """Whole matrices from their upper triangles."""
    first, second = np.triu_indices(size)
    places = np.empty((size, size), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return upper[..., places]


def _inverted(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of positive definite matrices.

    Gauss-Jordan across the whole stack, since LAPACK spends its time on overhead for small ones.
    """
    size = matrices.shape[-1]
    if matrices.ndim == 2 or size > 12:
        return np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1]
    work, log_volume = np.moveaxis(matrices, 0, -1).copy(), 0.0
    for at in range(size):
        pivot, column = work[at, at].copy(), work[:, at].copy()
        log_volume = log_volume + np.log(pivot)
        work[:, at], work[at, at] = 0, 1
        row = work[at] / pivot
        work -= column[:, None] * row
        work[at] = row
    return np.moveaxis(work, -1, 0), log_volume
