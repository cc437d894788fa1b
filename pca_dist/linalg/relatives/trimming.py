"""Robust PCA's second start: plain PCA that trims its own outliers, again and again.

Pursuit needs a rank far below the number of features, and noise of one size. This needs neither,
but it copes with fewer gross errors.
"""

from dataclasses import dataclass, replace

import numpy as np

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.subspace import Subspace

# In standard deviations of the noise. Errors inflate the noise at first, so the first cut is tight.
# The second gives the tails of the noise back.
_TIGHT, _LOOSE = 3.0, 6.0
_MAX_ROUNDS = 30
# A round that changes the noise by less than this factor is the last at its cut.
_PROGRESS = 0.95
# Ratios of neighbouring variances that end the signal: anywhere, and before a level stretch.
_WIDE_GAP, _GAP_BEFORE_NOISE = 4.0, 1.5
# A variance below this share of the first is rounding.
_ROUNDING = 1e-13
# In standard deviations: a score that marks a direction which only a few rows have.
_LONE_SCORE = 5


@dataclass(frozen=True)
class PlainFit:
    """The PCA of some rows."""

    mean: Array  # (features,)
    variances: Array  # all that the rows can have, falling
    axes: Array  # (variances, features)
    long_side: int
    chance: float  # how many times too large one feature's variance may come out
    per_feature: float  # turns the mean of trailing variances into the noise of one feature

    @classmethod
    def of(cls, values: Array, center: bool) -> "PlainFit":
        mean = values.mean(axis=0) * center
        centred = values - mean
        size = max(1, int((np.ptp(values, axis=0) > 0).sum()))
        short, long = sorted((max(1, len(values) - center), size))
        if len(values) >= values.shape[1]:
            pairs = eigen.of_symmetric(centred.T @ centred, short)
        else:
            pairs = eigen.of_factor(centred, short, 1e-2, long)
        variances = pairs.values / len(values)
        variances = variances.clip(max(_ROUNDING * variances[0], np.finfo(float).tiny))
        chance = 1 + 4 * np.sqrt(2 / len(values))
        return cls(mean, variances, pairs.vectors, long, chance, min(1, len(values) / size))

    @property
    def numerical_rank(self) -> int:
        return max(1, int((self.variances > 2 * _ROUNDING * self.variances[0]).sum()))

    def bic_rank(self, within: int | None = None) -> int:
        """The rank that the Bayesian information criterion prefers, among the first variances."""
        variances = self.variances[:within]
        size, ranks = len(variances), np.arange(len(variances))
        noise = np.cumsum(variances[::-1])[::-1] / (size - ranks)
        misfit = np.cumsum(np.log(variances)) - np.log(variances) + (size - ranks) * np.log(noise)
        parameters = ranks * size - ranks * (ranks - 1) / 2
        return int((self.long_side * misfit + np.log(self.long_side) * parameters).argmin())

    def rank(self) -> int:
        """Where the signal ends. The criterion alone would also count noise of uneven size."""
        size = self.numerical_rank
        if self.variances[size - 1] < 1e4 * _ROUNDING * self.variances[0]:
            size = len(self.variances)  # they fade into rounding, and have no clear end
        most = self.bic_rank(size)
        # A repeated feature leaves a variance of 0, although the others end in a level of noise.
        has_noise = 0 < 2 * most < size and 2 * size > len(self.variances)
        if size < len(self.variances) and not has_noise:
            return size
        if self.numerical_rank == len(self.mean):
            most = min(most, self._evened().bic_rank())
        gaps = self.variances[:most] / self.variances[1 : most + 1]
        if most and size - most >= 2 and gaps[-1] > _GAP_BEFORE_NOISE:
            return most
        edge = np.median(self.variances[:size]) * (1.1 + np.sqrt(size / self.long_side)) ** 2
        last_gap = np.flatnonzero(gaps > _WIDE_GAP).max(initial=0) + 1
        return int(max(last_gap, (self.variances[:most] > edge).sum()))

    def _evened(self) -> "PlainFit":
        """With each feature in units of the noise that the other features cannot explain."""
        factor = np.sqrt(self.variances)[:, None] * self.axes
        factor *= np.sqrt((1 / self.variances) @ np.square(self.axes))
        variances = np.linalg.eigvalsh(factor.T @ factor)[::-1]
        return replace(self, variances=variances.clip(_ROUNDING * variances[0]))

    def subspace(self, rank: int) -> Subspace:
        """The leading axes. The noise is raised if one feature's would pass for gross errors."""
        rank = min(max(1, rank), self.numerical_rank)
        rest, noise = self.variances[rank:], 100 * _ROUNDING * self.variances[0] / len(self.mean)
        if rank < self.numerical_rank:
            by_feature = rest @ np.square(self.axes[rank:])
            noise = max(noise, self.per_feature * rest.mean(), by_feature.max() / self.chance)
        return Subspace(self.mean, self.axes[:rank], float(np.sqrt(noise)))


def trimmed_fit(values: Array, low: Array, suspect: Array, center: bool) -> PlainFit:
    """The PCA of `values` less their gross errors, from a first guess at where these are, and at
    the `low`-rank values that they hide."""
    everything = np.ones(len(values), bool)
    fit = _clean_fit(values, low, suspect, everything, center)
    for cut in (_TIGHT, _LOOSE):
        earlier = np.inf, 0
        for _ in range(_MAX_ROUNDS):
            model = fit.subspace(fit.rank())
            rank = len(model.axes)
            if _PROGRESS < model.noise / earlier[0] < 1 / _PROGRESS and rank == earlier[1]:
                break
            scores, earlier = model.scores(values), (model.noise, rank)
            low = scores @ model.axes + model.offset
            gross = np.abs(values - low) > cut * model.noise
            # A row with more errors than its fit can outvote may have been mended wrongly.
            sound = 2 * gross.sum(axis=1) < max(1, values.shape[1] - rank)
            sound &= (np.square(scores) <= _LONE_SCORE**2 * fit.variances[:rank]).all(axis=1)
            fit = _clean_fit(values, low, gross, sound, center)
    # A value that was mended wrongly at first can hold on to an axis of its own.
    untrimmed = PlainFit.of(values, center)
    rank = min(fit.rank(), untrimmed.rank())
    return untrimmed if _PROGRESS * untrimmed.subspace(rank).noise < model.noise else fit


def _clean_fit(values: Array, low: Array, gross: Array, sound: Array, center: bool) -> PlainFit:
    """Fit the rows that have no error, if they are plenty, and otherwise the mended rows."""
    whole = sound & ~gross.any(axis=1)
    if whole.sum() >= max(3 * values.shape[1], len(values) / 8):
        return PlainFit.of(values[whole], center)
    rows = sound if 2 * sound.sum() > len(values) else slice(None)
    return PlainFit.of(np.where(gross, low, values)[rows], center)
