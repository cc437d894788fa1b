"""Low rank plus sparse: principal component pursuit, and its subspace fitted row by row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, like, quotient
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.gaussian import root
from pca_dist.linalg.relatives.survey import distinct, median_spreads, pooled

# In standard deviations of the dense noise: where a residual's pull stops growing, and where it
# counts as a gross error.
_HUBER, _GROSS = 2.0, 4.0
_MAD_TO_SPREAD = 1.4826
_MAX_STEPS = 500
_POLISHES = 3
# In median absolute deviations. A gross error acts only by its sign, so clipping it there leaves
# the answer as it is, and keeps it out of the norms that set levels and goals.
_CLIP = 100
# An axis whose scores are this many times those of pursuit is soaking up gross errors.
_SOAKED = 5


def pursue(values: Array, penalty: float, tol: float = 1e-6) -> Array:
    """The L that minimises ‖L‖* + penalty ‖values - L‖₁, by the inexact augmented Lagrangian
    method (Lin, Chen and Ma, 2010). Shrinking goes through the short side's Gram matrix."""
    if len(values) < values.shape[1]:
        return pursue(values.T, penalty, tol).T
    level = 0.8 * np.sqrt(eigen.of_symmetric(values.T @ values, 1).values[0])
    low, dual, goal = np.zeros_like(values), np.zeros_like(values), tol * np.linalg.norm(values)
    for _ in range(_MAX_STEPS):
        # The multiplier is kept scaled by the level, and the sparse part is never formed.
        target = values - low
        target += dual
        np.clip(target, -penalty * level, penalty * level, out=target)
        target += low
        squares, axes = np.linalg.eigh(target.T @ target)
        singular, axes = np.sqrt(squares[squares > level**2]), axes[:, squares > level**2]
        low = (target @ (axes * (1 - level / singular))) @ axes.T
        target -= low
        if np.linalg.norm(target - dual) <= goal:
            break
        dual, level = target / 1.4, level / 1.4
    return low


def _noise(residuals: Array, rank: int) -> float:
    """The standard deviation of the dense noise, allowing for what a fit of that rank absorbs."""
    freedom = np.prod((1 - rank / np.array(residuals.shape)).clip(0.1))
    return float(_MAD_TO_SPREAD * np.median(np.abs(residuals)) / np.sqrt(freedom))


def _rank(singular: Array, noise: float, matrix: Array) -> int:
    """How many singular values exceed the largest that noise alone would give."""
    edge = 1.1 * noise * np.sqrt(matrix.shape).sum()
    return max(1, int((singular > max(edge, 1e-5 * singular[0])).sum()))


@dataclass(frozen=True)
class Subspace:
    offset: Array  # (features,)
    axes: Array  # (rank, features), orthonormal
    noise: float  # the standard deviation of the dense noise

    @classmethod
    def of(cls, values: Array, rank: int | None, center: bool, penalty: float) -> "Subspace":
        """By pursuit, whose `penalty` is over 1/√(longer side). The rank is that of the singular
        values which noise cannot explain."""
        values = distinct(values)
        median, spreads = median_spreads(values)
        reach, penalty = _CLIP * pooled(spreads), penalty / np.sqrt(max(values.shape))
        values, median = values.clip(median - reach, median + reach), median * center
        # Constant features have no noise, and would outvote those that have.
        noisy = slice(None) if spreads.all() or not spreads.any() else spreads > 0
        low = pursue(values - median, penalty)
        mean = low.mean(axis=0) * center
        low, rest = low - mean, values - (median + mean)
        pairs = eigen.of_factor(low, min(low.shape), 1e-2, max(low.shape))
        count = rank or max(1, min(low[:, noisy].shape) // 3)
        for _ in range(30):
            axes = pairs.vectors[:count]
            noise = _noise((rest - (low @ axes.T) @ axes)[:, noisy], count)
            found = rank or _rank(np.sqrt(pairs.values), noise, low[:, noisy])
            if found == count:
                break
            count = found
        floor = 1e-8 * np.sqrt(np.square(low if low.any() else rest).mean())
        model = cls(median + mean, axes, float(max(noise, floor)))
        scores = model.scores(values)
        # Where pursuit fails in a feature it leaves a faint axis on that feature alone.
        expected = pairs.values[: len(axes)] + len(values) * model.noise**2
        sound = np.square(scores).sum(axis=0) <= _SOAKED**2 * expected
        if sound.any() and not sound.all():
            model, rank = replace(model, axes=axes[sound]), rank and int(sound.sum())
            scores = model.scores(values)
        cost = model._cost(values, scores, penalty)
        for _ in range(_POLISHES):
            polished = model._refitted(values, scores, rank, center, floor, noisy)
            scores = polished.scores(values)
            earlier, cost = cost, polished._cost(values, scores, penalty)
            # Huber's loss is not quite pursuit's, so with noise a better fit may cost a bit more.
            if cost > earlier + 0.1 * penalty * values.size * min(model.noise, polished.noise):
                break
            model = polished
        return model

    def _cost(self, values: Array, scores: Array, penalty: float) -> float:
        """What pursuit minimises."""
        errors = np.abs(values - self.offset - scores @ self.axes).sum()
        return float(np.linalg.norm(scores, "nuc") + penalty * errors)

    def _refitted(
        self, values: Array, scores: Array, rank: int | None, center: bool, floor: float, noisy: Any
    ) -> "Subspace":
        """Regress each feature on the scores. That undoes pursuit's shrinkage, and mends features
        in which it failed, which later steps of the size of the noise would not."""
        design = np.column_stack([np.ones((len(values), int(center))), scores])
        basis, centred = np.linalg.qr(design)[0].T, (values - self.offset).T.copy()
        fit = Subspace(np.zeros(len(values)), basis, self.noise).scores(centred)
        noise = max(_noise((centred - fit @ basis)[noisy], len(self.axes)), floor)
        shift = center * fit[:, 0] * basis[0, 0]
        _, singular, axes = np.linalg.svd(fit[:, int(center) :].T, full_matrices=False)
        count = rank or _rank(singular, noise, values[:, noisy])
        return Subspace(self.offset + shift, axes[:count], noise)

    def regress(self, values: Array) -> tuple[Array, Array]:
        """Each row's scores by Huber's regression, and its residuals as clipped there.

        A row's clipping level follows its residuals down to the noise. Without noise that ends at
        the least absolute deviations, which ignore gross errors entirely. A row whose errors are so
        many that its level stalls on the way is pushed on.
        """
        axes, centred = like(self.axes, values), values - like(self.offset, values)
        scores, pulls = centred @ axes.T, np.empty_like(centred)
        rows, levels = np.arange(len(values)), np.full((len(values), 1), np.inf, values.dtype)
        used = np.square(self.axes).sum(axis=0)[:, None] > 1e-20
        mean, ceilings = like(used / max(1, used.sum()), values), levels.copy()
        for _ in range(_MAX_STEPS):
            pull = scores[rows] @ axes
            np.subtract(centred, pull, out=pull)
            earlier, sizes = levels, np.abs(pull)
            levels = 1.5 * np.minimum(sizes, levels, out=sizes) @ mean
            levels = np.maximum(np.minimum(levels, ceilings), _HUBER * self.noise)
            np.maximum(np.minimum(pull, levels, out=pull), -levels, out=pull)
            step = pull @ axes.T
            scores[rows] += step
            moving = np.square(quotient(step, levels)).sum(axis=1) > len(axes) * 0.02**2
            moving |= (levels < 0.95 * earlier)[:, 0]
            stalled = ~moving & (np.isinf(ceilings) & (levels > 2 * _HUBER * self.noise))[:, 0]
            ceilings[stalled] = levels[stalled] / 8
            moving |= stalled
            if not moving.all():
                pulls[rows[~moving]] = pull[~moving] - step[~moving] @ axes
                rows, centred, levels = rows[moving], centred[moving], levels[moving]
                ceilings = ceilings[moving]
            if not len(rows):
                break
        pulls[rows] = 0
        return scores, pulls

    def scores(self, values: Array) -> Array:
        return self.regress(values)[0]

    def split(self, values: Array) -> Array:
        """The low-rank part and the gross errors, side by side. What is left is dense noise."""
        low = self.scores(values) @ self.axes + self.offset
        rest = values - low
        return np.hstack([low, np.where(np.abs(rest) > _GROSS * self.noise, rest, 0)])

    def expectations(self, values: Array) -> tuple[Array, Array]:
        scores, pulls = self.regress(values)
        latent = np.column_stack([scores, np.ones(len(scores))])
        return latent.T @ latent, (like(latent, pulls).T @ pulls).astype(np.float64)

    def improved(self, sums: tuple[Array, ...], center: bool) -> tuple["Subspace", Array, float]:
        """Refit to the data less its gross errors. Also the mean square along each new axis, and
        the root mean square by which the low-rank part moved."""
        moments, cross = sums[0] / sums[0][-1, -1], sums[1] / sums[0][-1, -1]
        centre = moments[-1, :-1] * center
        covariance = moments[:-1, :-1] - np.outer(centre, centre)
        shift, cross = cross[-1] * center, cross[:-1] - np.outer(centre, cross[-1])
        spread = np.sqrt(covariance.diagonal().clip(0))
        scale = quotient(1, spread)[:, None]
        turn = scale * np.linalg.lstsq(covariance * scale * scale.T, cross * scale)[0]
        moved = np.sqrt(max(0, np.vdot(turn, cross) + shift @ shift) / len(shift))
        _, singular, axes = np.linalg.svd(root(covariance) @ (self.axes + turn), False)
        offset = self.offset + shift + centre @ self.axes
        return Subspace(offset, axes * signs(axes)[:, None], self.noise), singular**2, float(moved)
