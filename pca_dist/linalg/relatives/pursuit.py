"""Low rank plus sparse: principal component pursuit, and the rank and noise that it shows."""

from dataclasses import dataclass

import numpy as np

from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, Positions
from pca_dist.linalg.relatives.regression import GROSS

# With gross errors in more than this share of the entries, pursuit itself may have failed.
CROWDED = 0.15
# A repeat that leaves more than this share of the noise has mended no failure, and is not used.
_PROGRESS = 0.5
_MAD_TO_SPREAD = 1.4826
_MAX_STEPS = 500
_ROUNDS = 5
# Singular values below this share of the first are what pursuit's tolerance leaves.
_FAINT = 1e-5


def pursue(values: Array, penalty: Array | float, tol: float = 1e-6) -> Array:
    """The L that minimises ‖L‖* + ‖penalty (values - L)‖₁, by the inexact augmented Lagrangian
    method (Lin, Chen and Ma, 2010). `penalty` is a number, or one for each entry."""
    if len(values) < values.shape[1]:  # shrinking goes through the short side's Gram matrix
        return pursue(values.T, np.transpose(penalty), tol).T
    level = 0.8 * np.sqrt(eigen.of_symmetric(values.T @ values, 1).values[0])
    low, dual, goal = np.zeros_like(values), np.zeros_like(values), tol * np.linalg.norm(values)
    for _ in range(_MAX_STEPS):
        # The multiplier is kept scaled by the level, and the sparse part is never formed.
        target = values - low
        target += dual
        np.clip(target, -level * penalty, level * penalty, out=target)
        target += low
        squares, axes = np.linalg.eigh(target.T @ target)
        singular, axes = np.sqrt(squares[squares > level**2]), axes[:, squares > level**2]
        low = (target @ (axes * (1 - level / singular))) @ axes.T
        target -= low
        if np.linalg.norm(target - dual) <= goal:
            break
        dual, level = target / 1.4, level / 1.4
    return low


@dataclass(frozen=True)
class Noise:
    spread: float  # the standard deviation of the dense noise
    gross: float  # the share of the entries that lie far outside it

    @classmethod
    def of(cls, residuals: Array, rank: int, floor: float, reach: float) -> "Noise":
        """Take the median residual within `reach` standard deviations. Leaving out one of the least
        for every two parameters makes up for what a fit of that rank absorbs."""
        sizes = np.sort(np.abs(residuals), axis=None)
        freedom = np.prod((1 - rank / np.array(residuals.shape)).clip(0.1))
        start, stop = int((1 - freedom) / 2 * len(sizes)), len(sizes)
        for _ in range(4):
            spread = max(floor, float(_MAD_TO_SPREAD * sizes[(start + stop) // 2]))
            stop = int(np.searchsorted(sizes, reach * spread, side="right"))
        return cls(spread, float((sizes > GROSS * spread).mean()))

    def rank(self, singular: Array, shape: tuple[int, ...], asked: int | None) -> int:
        """How many singular values exceed the largest that this noise alone would give. Of a number
        that is `asked` for, only those that are next to zero are left out."""
        edge = 0 if asked else 1.1 * self.spread * np.sqrt(shape).sum() / (1 - self.gross)
        return max(1, int((singular[:asked] > max(edge, _FAINT * singular[0])).sum()))


@dataclass(frozen=True)
class Pursuit:
    mean: Array  # (features,)
    pairs: eigen.Eigenpairs  # of the low-rank part's scatter, up to its rank
    noise: Noise
    floor: float  # a noise below this is rounding

    @classmethod
    def of(
        cls, values: Array, rank: int | None, center: bool, penalty: float, noisy: Positions
    ) -> "Pursuit":
        """Run pursuit. If errors are many, repeat it with no penalty on those found so far (after
        Candès, Wakin and Boyd, 2008). Only the `noisy` features tell of the noise."""
        best, gross = cls._once(values, rank, center, penalty, noisy)
        typical = np.median(np.abs(values[:, noisy]))
        if best.noise.spread > typical:
            # It has explained next to nothing, so it may have taken the errors for noise.
            gross = np.abs(values) > 1.5 * typical
        for _ in range(_ROUNDS if gross.mean() > CROWDED else 0):
            again, gross = cls._once(values, rank, center, penalty * ~gross, noisy)
            if again.noise.spread < _FAINT * np.sqrt(again.pairs.values[0] / values.size):
                return again
            if again.noise.spread > _PROGRESS * best.noise.spread:
                break
            best = again
        return best

    @classmethod
    def _once(
        cls, values: Array, rank: int | None, center: bool, penalty: Array | float, noisy: Positions
    ) -> tuple["Pursuit", Array]:
        low = pursue(values, penalty)
        mean = low.mean(axis=0) * center
        low -= mean
        floor = 1e-8 * float(np.sqrt(np.square(low if low.any() else values - mean).mean()))
        pairs = eigen.of_factor(low, min(low.shape), 1e-2, max(low.shape))
        shape = low[:, noisy].shape
        count = rank or max(1, min(shape) // 3)
        for _ in range(30):
            kept = pairs.first(count)
            residuals = values - mean - (low @ kept.vectors.T) @ kept.vectors
            noise = Noise.of(residuals[:, noisy], count, floor, GROSS)
            if count == (count := noise.rank(np.sqrt(pairs.values), shape, rank)):
                break
        return cls(mean, kept, noise, floor), np.abs(residuals) > GROSS * noise.spread
