"""Probabilistic PCA of data with gaps: its seasonal means, and how sure its filled values are.

The mean of the two or three values that a cell has in some month holds those years' anomalies. So
the seasonal means are fitted with the components, which know the anomalies from the other cells.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import scipy.stats

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.relatives.gaussian import Gaussian, symmetric
from pca_dist.linalg.scaling import group_codes, seasons_of

# A feature with this many values for each of its parameters is fitted by likelihood alone. With
# fewer its loadings can take any size, so they get a prior: that they are like the others'.
_VALUES_PER_PARAMETER = 6
# The prior has its full weight from this share of gaps.
_MANY_GAPS = 0.2
_MOST_ABSORBED = 0.95
# The weight of a value outside the base period. It counts only where the base period has none.
_OUTSIDE_BASE = 1e-9
# A feature's noise is drawn towards the common one with the weight of this many values.
_COMMON_NOISE_WEIGHT = 8


def prior_weights(counts: Array, samples: float, parameters: int) -> Array:
    """From 0 to 1 for each feature. A feature without gaps has 0, as in the closed form."""
    scarcity = (2 - 2 * counts / (_VALUES_PER_PARAMETER * parameters)).clip(0, 1)
    return scarcity * np.sqrt((1 - counts / samples).clip(0, _MANY_GAPS) / _MANY_GAPS)


@dataclass(frozen=True)
class GappedModel:
    """A Gaussian for anomalies, and what it adds to the seasonal means that they came from."""

    gaussian: Gaussian
    first_cycle: Array  # (seasons, features) of the observed values; no rows without anomalies
    correction: Array  # (seasons, features)

    @classmethod
    def near(cls, values: Array, count: int, floor: float, first_cycle: Array) -> "GappedModel":
        return cls(Gaussian.near(values, count, floor), first_cycle, np.zeros_like(first_cycle))

    def packed(self, unit: float) -> Array:
        return np.append(self.correction / unit, self.gaussian.packed(unit))

    def unpacked(
        self, point: Array, count: int, size: int, unit: float, floor: float
    ) -> "GappedModel":
        correction, rest = np.split(point, [self.correction.size])
        gaussian = Gaussian.unpacked(rest, count, size, unit, floor)
        return GappedModel(gaussian, self.first_cycle, unit * correction.reshape(-1, size))

    def expectations(self, values: Array, groups: Array | None = None) -> tuple[Array, ...]:
        """The Gaussian's sums, after those of each season's base period: of the residuals, the
        observed values, the scores and the rows."""
        if groups is None:
            return self.gaussian.expectations(values)
        seasons, shape = seasons_of(groups), (len(self.correction), len(values))
        posterior = self.gaussian.posterior(values - self.correction[seasons - 1])
        in_base = np.where(groups == group_codes(seasons, np.True_), 1, _OUTSIDE_BASE)
        members = scipy.sparse.csr_array((in_base, (seasons - 1, np.arange(len(values)))), shape)
        parts = posterior.residuals, posterior.seen, posterior.scores, np.ones((len(values), 1))
        return *(members @ part for part in parts), *self.gaussian.sums(posterior)

    def improved(self, sums: tuple[Array, ...]) -> "GappedModel":
        weights, ridge = self._prior(sums)
        gaussian = self.gaussian.improved(sums[-5:], ridge)
        if ridge is not None:
            # Each parameter absorbs one value's noise. If that were not given back, the noise of a
            # record with few values to spare would fall to zero, and the prior's force with it.
            absorbed = weights @ self._parameters_used(sums, ridge)[0] / sums[-5][:, -1].sum()
            noise = gaussian.noise + min(absorbed, _MOST_ABSORBED) * self.gaussian.noise
            # The prior turns the latent axes a little at each step. That changes nothing in the
            # model, but it would keep the iteration from settling, so it is undone.
            left, _, right = np.linalg.svd(self.gaussian.loadings @ gaussian.loadings.T)
            gaussian = Gaussian(gaussian.mean, left @ right @ gaussian.loadings, noise)
        if not len(self.correction):
            return replace(self, gaussian=gaussian)
        residuals, counts, scores, rows = sums[:4]
        shift = safe_divide(residuals, counts) + safe_divide(scores, rows) @ self.gaussian.loadings
        shift -= safe_divide((counts * shift).sum(axis=0), counts.sum(axis=0))  # the mean's part
        cycle = self.first_cycle + self.correction + shift
        cycle = np.where(counts > 0, cycle, from_neighbours(cycle, counts > 0))
        return GappedModel(gaussian, self.first_cycle, np.nan_to_num(cycle - self.first_cycle))

    def _prior(self, sums: tuple[Array, ...]) -> tuple[Array, Array | None]:
        """Its weight for each feature, and what it adds to that feature's normal equations."""
        loadings, noise = self.gaussian.loadings, self.gaussian.noise
        (count, size), counts, samples = loadings.shape, sums[-5][:, -1], sums[-2][-1]
        seasons = np.count_nonzero(sums[3]) if len(self.correction) else 1
        if not (weights := prior_weights(counts, samples, count + seasons)).any():
            return weights, None
        # The second term is what chance gives any component. Without it a weak one would vanish.
        spread = loadings @ loadings.T / size + noise / samples * np.eye(count)
        return weights, weights[:, None, None] * np.pad(noise * np.linalg.inv(spread), (0, 1))

    def _parameters_used(self, sums: tuple[Array, ...], ridge: Array | None) -> tuple[Array, Array]:
        """Each feature's effective number, and the inverse of its normal equations."""
        grams = symmetric(sums[-5], len(self.gaussian.loadings) + 1)
        seen = grams[:, -1, -1] > 0
        grams[~seen] = np.eye(grams.shape[1])  # a feature that a subsample never saw
        inverse = np.linalg.inv(grams if ridge is None else grams + ridge)
        # The doubt about the scores is in the normal equations too, but it fits no noise.
        grams -= grams[:, -1:, -1:] * self._score_doubt(sums)
        seasons = (sums[1] > 0).sum(axis=0).clip(1) if len(self.correction) else 1
        return seen * (np.einsum("jkl,jlk->j", inverse, grams) + seasons - 1), inverse

    def _score_doubt(self, sums: tuple[Array, ...]) -> Array:
        """The posterior covariance of (z, 1) in a row with the usual share of gaps."""
        loadings, seen = self.gaussian.loadings, sums[-5][:, -1] / sums[-2][-1]
        precision = (loadings * seen) @ loadings.T / self.gaussian.noise + np.eye(len(loadings))
        return np.pad(np.linalg.inv(precision), (0, 1))

    def uncertainty(self, sums: tuple[Array, ...]) -> tuple[Array, Array]:
        """What multiplies each feature's predictive variance, and what each season then adds.

        The model's own variance takes the parameters for known. In truth the fit has absorbed
        some of the noise, and its errors in the loadings and the means come on top.
        """
        width, counts = len(self.gaussian.loadings) + 1, sums[-5][:, -1]
        ridge = self._prior(sums)[1]
        used, inverse = self._parameters_used(sums, ridge)
        freedom = (counts - used).clip(0)
        squares = self.gaussian.regression(sums[-5:], ridge)[1].clip(0)
        common = max(squares.sum() / max(1, freedom.sum()), self.gaussian.noise)
        weight = freedom + _COMMON_NOISE_WEIGHT
        noise = (squares + _COMMON_NOISE_WEIGHT * common) / weight * student_factor(weight)
        moments = symmetric(sums[-2], width) / sums[-2][-1] - self._score_doubt(sums)
        leverage = np.einsum("jkl,lk->j", inverse, moments)
        # A gap's scores lie farther out than those that the fit saw, the more so if few are free.
        noise *= 1 + leverage * counts / (freedom + 1).clip(max=counts)
        if not len(self.correction):
            return noise / self.gaussian.noise, self.correction
        return noise / self.gaussian.noise, self._cycle_variance(sums[1], noise)

    def _cycle_variance(self, counts: Array, noise: Array) -> Array:
        """A mean that was interpolated errs as the others do when each is left out in turn."""
        cycle, seen = self.first_cycle + self.correction, counts > 0
        misses = np.where(seen, cycle - from_neighbours(cycle, seen), 0)
        tried = np.where(seen.sum(axis=0) > 1, seen.sum(axis=0), 0)
        common = np.square(misses).sum() / max(1, tried.sum())
        missed = (np.square(misses).sum(axis=0) + common) / (tried + 1) * student_factor(tried + 1)
        return np.where(seen, noise / counts.clip(1), np.maximum(missed, noise))


def student_factor(freedom: Array) -> Array:
    """Widens a variance with these degrees of freedom, so that 1.96 deviations hold 95%."""
    return np.square(scipy.stats.t.ppf(0.975, freedom) / scipy.stats.norm.ppf(0.975))


def from_neighbours(cycle: Array, seen: Array) -> Array:
    """Each season's value, interpolated between the nearest other seasons that were `seen`."""
    length = len(cycle)
    steps, twice = np.arange(2 * length)[:, None], np.vstack([seen, seen])
    latest = np.maximum.accumulate(np.where(twice, steps, -1))
    soonest = np.minimum.accumulate(np.where(twice, steps, 2 * length)[::-1])[::-1]
    before, after = latest[length - 1 : -1] - length, soonest[1 : length + 1]
    share = (steps[:length] - before) / (after - before)
    first, second = (np.take_along_axis(cycle, at % length, 0) for at in (before, after))
    return np.where(seen.any(axis=0), first + share * (second - first), cycle)
