"""Robust PCA's model: a subspace that is found on a sample, and refitted row by row."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from pca_dist.linalg.arrays import Array, Positions, cast_like, safe_divide
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.gaussian import root
from pca_dist.linalg.relatives.pursuit import CROWDED, Noise, Pursuit
from pca_dist.linalg.relatives.regression import FAR, GROSS, pulls_of, regress

_POLISHES = 20
_GAP = 10
# A polish that leaves more than this share of the noise is the last.
_PROGRESS = 0.8
# A feature or row with over this share of an axis may have it only to soak up its gross errors.
# It does if the axis matters this many times less to the other values.
OWN_AXIS, _SOAKED = 0.5, 4
# The mean size of normal noise is 1.2 times its median.
_SUSPECT = 1.5


@dataclass(frozen=True)
class Subspace:
    offset: Array  # (features,)
    axes: Array  # (rank, features), orthonormal
    noise: float  # the standard deviation of the dense noise

    @classmethod
    def by_pursuit(
        cls,
        values: Array,
        median: Array,
        rank: int | None,
        center: bool,
        penalty: float,
        noisy: Positions,
    ) -> tuple["Subspace", float]:
        """Run pursuit about the `median` and polish it by regressions. Also give the share of gross
        errors in the `noisy` features. `penalty` is over 1/√(longer side)."""
        penalty /= np.sqrt(max(values.shape))
        pursuit = Pursuit.of(values - median, rank, center, penalty, noisy)
        start = cls(median + pursuit.mean, pursuit.pairs.vectors, pursuit.noise.spread)
        options = values, rank, center, pursuit.floor, noisy
        # Many errors leave faint axes. They are false if the fit is far better without them.
        gaps = np.flatnonzero(pursuit.pairs.values[:-1] > _GAP**2 * pursuit.pairs.values[1:])
        for gap in gaps[:1] if pursuit.noise.gross > CROWDED else ():
            model, gross = replace(start, axes=start.axes[: gap + 1])._polished(*options)
            if model.noise <= max(pursuit.floor, start.noise / _GAP):
                return model, gross
        return start._polished(*options)

    def _polished(
        self, values: Array, rank: int | None, center: bool, floor: float, noisy: Positions
    ) -> tuple["Subspace", float]:
        """Refitted for as long as its noise falls, and the share of gross errors."""
        model, earlier = self, np.inf
        for _ in range(_POLISHES):
            model, noise = model._refitted(values, rank, center, floor, noisy)
            if not floor < model.noise < _PROGRESS * earlier:
                break
            earlier = model.noise
        return model, noise.gross

    def _sound_scores(self, values: Array, center: bool) -> Array:
        """The scores without any axis that soaks up one feature's errors, as where pursuit fails
        in it. The other axes then explain most of its values far better than the rest."""
        model, scores = self, self.scores(values)

        def unevenness(feature: int, scores: Array) -> float:
            column, basis = values[None, :, feature], _basis(scores, center)
            column = column - center * np.median(column)
            misfit = np.abs(column - regress(column, basis, self.noise)[0] @ basis)
            return float(misfit.mean() / max(np.median(misfit), self.noise))

        for feature in np.flatnonzero(np.square(self.axes).sum(axis=0) > OWN_AXIS).tolist():
            others = scipy.linalg.null_space(model.axes[:, [feature]].T)
            # The present scores are a little tainted, but spare most features a regression.
            if others.size and unevenness(feature, scores @ others) > _SUSPECT:
                without = replace(model, axes=others.T @ model.axes)
                if unevenness(feature, fresh := without.scores(values)) > _SOAKED:
                    model, scores = without, fresh
        return _without_lone_directions(scores, self.noise)

    def _refitted(
        self, values: Array, rank: int | None, center: bool, floor: float, noisy: Positions
    ) -> tuple["Subspace", Noise]:
        """Regress each feature on the scores. That undoes pursuit's shrinkage, and mends features
        in which it failed, which later steps of the size of the noise would not."""
        scores = self._sound_scores(values, center)
        basis, centred = _basis(scores, center), (values - self.offset).T.copy()
        fit = regress(centred, basis, self.noise)[0]
        residuals = (centred - fit @ basis)[noisy]
        noise = Noise.of(residuals, scores.shape[1], floor, FAR)
        shift = center * fit[:, 0] * basis[0, 0]
        _, singular, axes = np.linalg.svd(fit[:, int(center) :].T, full_matrices=False)
        count = noise.rank(singular, residuals.shape, rank)
        return Subspace(self.offset + shift, axes[:count], noise.spread), noise

    def _regress(self, values: Array) -> tuple[Array, Array]:
        return regress(
            values - cast_like(self.offset, values), cast_like(self.axes, values), self.noise
        )

    def scores(self, values: Array) -> Array:
        return self._regress(values)[0]

    def low_rank(self, values: Array) -> Array:
        return self.scores(values) @ self.axes + self.offset

    def split(self, values: Array) -> Array:
        """The low-rank part and the gross errors, side by side. What is left is dense noise."""
        low = self.low_rank(values)
        rest = values - low
        return np.hstack([low, np.where(np.abs(rest) > GROSS * self.noise, rest, 0)])

    def expectations(self, values: Array) -> tuple[Array, Array, Array]:
        """Sums over the rows for `improved`, and last the count and the squares of the residuals
        that are dense noise."""
        scores, residuals = self._regress(values)
        # The scores of a row with more errors than its fit can outvote may hold those errors.
        errors = (np.abs(residuals) > FAR * self.noise).sum(axis=1)
        if not (sound := 2 * errors <= values.shape[1] - len(self.axes)).all():
            scores, residuals = scores[sound], residuals[sound]
        dense = np.abs(residuals) <= GROSS * self.noise
        noise = np.array([dense.sum(), np.square(residuals[dense]).sum(dtype=np.float64)])
        pulls = pulls_of(residuals, self.noise)
        latent = np.column_stack([scores, np.ones(len(scores))])
        return latent.T @ latent, (cast_like(latent, pulls).T @ pulls).astype(np.float64), noise

    def improved(self, sums: tuple[Array, ...], center: bool) -> tuple["Subspace", Array, float]:
        """Refit to the data less its gross errors. Also the mean square along each new axis, and
        the root mean square by which the low-rank part moved."""
        moments, cross = sums[0] / sums[0][-1, -1], sums[1] / sums[0][-1, -1]
        centre = moments[-1, :-1] * center
        covariance = moments[:-1, :-1] - np.outer(centre, centre)
        shift, cross = cross[-1] * center, cross[:-1] - np.outer(centre, cross[-1])
        spread = np.sqrt(covariance.diagonal().clip(0))
        scale = safe_divide(1, spread)[:, None]
        turn = scale * np.linalg.lstsq(covariance * scale * scale.T, cross * scale)[0]
        moved = np.sqrt(max(0, np.vdot(turn, cross) + shift @ shift) / len(shift))
        _, singular, axes = np.linalg.svd(root(covariance) @ (self.axes + turn), False)
        offset = self.offset + shift + centre @ self.axes
        return Subspace(offset, axes * signs(axes)[:, None], self.noise), singular**2, float(moved)


def _basis(scores: Array, center: bool) -> Array:
    """Orthonormal rows that span the scores, after the constant if there is one."""
    return np.linalg.qr(np.column_stack([np.ones((len(scores), int(center))), scores]))[0].T


def _without_lone_directions(scores: Array, noise: float) -> Array:
    """Without the directions that only a few rows have, which soak up those rows' errors."""
    ordinary = np.square(_basis(scores, False)).sum(axis=0) <= OWN_AXIS
    if ordinary.all() or ordinary.sum() < scores.shape[1]:
        return scores
    _, singular, turn = np.linalg.svd(scores[ordinary], full_matrices=False)
    scores = scores @ turn.T
    lengths = np.linalg.norm(scores, axis=0)
    least = np.minimum(GROSS * noise * np.sqrt(len(scores)), lengths / _SOAKED)
    return scores[:, singular >= least] if (singular >= least).any() else scores
