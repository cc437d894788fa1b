"""A mixture of probabilistic PCAs (Tipping and Bishop, 1999). One product serves all clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.gaussian import LOG_2PI, Gaussian


@dataclass(frozen=True)
class Mixture:
    weights: Array  # (clusters,)
    parts: tuple[Gaussian, ...]

    @classmethod
    def near(
        cls, values: Array, labels: Array, clusters: int, count: int, floor: float
    ) -> "Mixture":
        """A start from a partition. A cluster that is too small begins as the whole."""
        sizes = np.bincount(labels, minlength=clusters)
        members = (values[labels == c] if sizes[c] > count + 1 else values for c in range(clusters))
        parts = tuple(Gaussian.near(rows, count, floor) for rows in members)
        return cls((sizes + 1) / (sizes + 1).sum(), parts)

    def packed(self, unit: float) -> Array:
        parts = [part.packed(unit) for part in self.parts]
        return np.column_stack([np.log(self.weights), parts]).ravel()

    @classmethod
    def unpacked(cls, point: Array, count: int, size: int, unit: float, floor: float) -> "Mixture":
        rows = point.reshape(-1, (count + 1) * size + 2)
        parts = tuple(Gaussian.unpacked(row[1:], count, size, unit, floor) for row in rows)
        return cls(softmax(rows[:, 0]).clip(1e-300), parts)

    @cached_property
    def _stacked(self) -> tuple[Array, ...]:
        """By cluster: the rows that x is multiplied by, their products with the mean, the noise,
        and the posterior covariance of z."""
        rows = np.array([np.vstack([part.loadings, part.mean]) for part in self.parts])
        noise, loadings = np.array([part.noise for part in self.parts]), rows[:, :-1]
        precision = loadings @ loadings.mT / noise[:, None, None] + np.eye(loadings.shape[1])
        return rows, rows @ rows[:, -1, :, None], noise, np.linalg.inv(precision)

    def posterior(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Log-likelihoods (rows,), responsibilities (clusters, rows), scores (clusters, k, rows)
        and squared distances from the means (clusters, rows)."""
        rows, at_mean, noise, covariance = self._stacked
        size = values.shape[1]
        products = (rows.reshape(-1, size) @ values.T).reshape(*rows.shape[:2], -1)
        squares = np.einsum("ij,ij->i", values, values) - 2 * products[:, -1] + at_mean[:, -1]
        projected = products[:, :-1] - at_mean[:, :-1]
        scores = (covariance / noise[:, None, None]) @ projected
        distances = (squares - np.einsum("cki,cki->ci", scores, projected)) / noise[:, None]
        volumes = size * (LOG_2PI + np.log(noise)) - np.linalg.slogdet(covariance)[1]
        joint = (np.log(self.weights) - volumes / 2)[:, None] - distances / 2
        return *_likelihood_and_shares(joint), scores, squares

    def posterior_with_gaps(self, values: Array) -> tuple[Array, Array, Array]:
        """The first three of `posterior`, on the values that each row has."""
        likelihoods, scores = [], []
        for posterior in (part.posterior(values) for part in self.parts):
            likelihoods.append(posterior.log_likelihood)
            scores.append(posterior.scores.T)
        joint = np.log(self.weights)[:, None] + likelihoods
        return *_likelihood_and_shares(joint), np.array(scores)

    def expectations(self, values: Array) -> tuple[Array, ...]:
        """Sums over the rows for `improved`, and last the log-likelihood."""
        likelihood, shares, scores, squares = self.posterior(values)
        latent = np.concatenate([scores, np.ones_like(scores[:, :1])], axis=1)
        weighted = latent * shares[:, None]
        cross = (weighted.reshape(-1, len(values)) @ values).reshape(*latent.shape[:2], -1)
        return weighted @ latent.mT, cross, (shares * squares).sum(axis=1), likelihood.sum()

    def improved(self, sums: tuple[Array, ...]) -> "Mixture":
        """A cluster with too few samples for its components keeps its shape. It would otherwise
        collapse onto them, and it may yet win samples back."""
        sizes, parts = sums[0][:, -1, -1], []
        for part, covariance, moments, cross, squares in zip(
            self.parts, self._stacked[3], *sums[:3], strict=True
        ):
            if (size := moments[-1, -1]) < len(moments) + 0.5:
                parts.append(part)
                continue
            cross = cross - np.outer(moments[-1], part.mean)
            moments = moments + np.pad(size * covariance, (0, 1))
            fit = np.linalg.solve(moments, cross)
            noise = (squares - np.vdot(fit, cross)) / (size * len(part.mean))
            parts.append(part.expanded(fit, moments, noise))
        return Mixture((sizes / sizes.sum()).clip(1e-300), tuple(parts))


def _likelihood_and_shares(joint: Array) -> tuple[Array, Array]:
    """From the log of each cluster's joint probability with each row."""
    top = joint.max(axis=0)
    # The floor keeps subnormal numbers, which are very slow, out of the products.
    shares = np.exp((joint - top).clip(-200))
    total = shares.sum(axis=0)
    return top + np.log(total), shares / total
