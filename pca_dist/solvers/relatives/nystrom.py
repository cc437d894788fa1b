"""Kernel PCA of every sample in the directions of some landmarks, and what that misses."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.errors import DataError
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.kernels import Embedding, Kernel, Strays
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.solvers.relatives.prepared import PreparedRows, Sums, needs_in_floats, sample_rows

# With no number of components given, this many leading ones decide what is done.
LEADING = 10
# Rows that estimate the error.
_HELD_OUT, _LEAST_HELD_OUT = 1024, 64
# A pass is repeated with more landmarks if its worst rows hide over the first share of a variance
# and more than the other rows do, or over the second share.
_REPEATS, _HIDDEN = 2, (1e-3, 1e-2)
# The promise is 1%. The estimate is of first order and from a sample, so it gets a margin.
_TOLERANCE, _MARGIN = 0.01, 2.5
# In radians: how far what is missed may turn one component towards the others.
_MOST_TURN = 0.07
# Variances within this share of each other are as good as tied.
_TIED = 0.03
# A missed direction with this share of a component's variance could displace the component.
_RIVAL = 0.25
# A variance below this share of the first is rounding.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Budget:
    """How large an approximation is."""

    landmarks: int
    directions: int | None  # of the landmarks, in which the pass works; None for all

    @property
    def strays(self) -> int:
        """How many of the worst rows a pass keeps."""
        return max(8, self.landmarks // 8)

    def needs(self, data: Matrix) -> Needs:
        samples, size = data.shape
        count = min(self.landmarks, samples)
        wanted, least = count + _HELD_OUT, count + _LEAST_HELD_OUT
        sample = sample_rows(data, wanted, 3, least)
        added = _REPEATS * self.strays * (count < samples)
        rank, count = min(count, self.directions or count) + added, count + added
        algebra = (3 if rank < count / 8 else 6) * count**2
        algebra = max(algebra, 2 * _HELD_OUT * (max(count, _HELD_OUT) + rank) * bool(added))
        summary = rank**2 + count * (size + rank) // 3 + added * size
        row, resident = 2 * (size + count + rank), 2 * sample * size + summary
        return needs_in_floats("kernel", row, summary, resident, 2, sample * size, algebra)


@dataclass(frozen=True)
class KernelFit:
    basis: Embedding
    mean: Array  # of the samples, in the basis
    axes: Array  # (components, directions); fewer than were asked for if the rank is lower
    variances: Array  # with divisor n
    total: float
    errors: Array  # each variance's relative shortfall, for every component asked for
    n_accurate: int  # how many leading components are within the tolerance
    strays: Array  # rows that should be landmarks too


def fit_kernel(
    rows: PreparedRows, kernel: Kernel, budget: Budget, count: int | None, dtype: DTypeLike
) -> KernelFit:
    """Exact if every sample is a landmark. Otherwise one pass, which is repeated with the rows
    that it described worst as further landmarks, if they matter. `dtype` is the data's."""
    landmarks = rows.sample[: budget.landmarks]
    if len(landmarks) == rows.n_samples:
        basis, mean_kernel, sums = _basis(kernel, landmarks, count)
        return _decomposed(basis, mean_kernel, sums, rows.n_samples, count)[0]
    for _ in range(1 + _REPEATS):
        fit = _approximated(rows, kernel, landmarks, budget, count, dtype)
        if not len(fit.strays):
            break
        landmarks = np.vstack([landmarks, fit.strays])
    return fit


def _basis(kernel: Kernel, landmarks: Array, rank: int | None) -> tuple[Embedding, float, Sums]:
    basis, mean_kernel, sums = Embedding.of(kernel, landmarks, rank)
    if not len(basis.offset):
        raise DataError(
            f"The {kernel.name} kernel with gamma={kernel.gamma:g} finds no variance in this "
            "data. Try another gamma, or standardize=True."
        )
    return basis, mean_kernel, sums


def _decomposed(
    basis: Embedding, mean_kernel: float, sums: Sums, samples: int, count: int | None
) -> tuple[KernelFit, eigen.Eigenpairs, Array]:
    """The fit as if the basis missed nothing, its eigenpairs with a few more, and their matrix."""
    mean, moments, reach = sums[0] / samples, sums[1] / samples, sums[2] / samples
    covariance, count = moments - np.outer(mean, mean), count or len(mean)
    pairs = eigen.of_symmetric(covariance, min(count + LEADING, len(mean)))
    kept = pairs.first(count)
    axes = kept.vectors * signs(kept.vectors @ basis.coefficients.T)[:, None]
    total = float(max(reach + mean_kernel - mean @ mean, covariance.trace()))
    errors = _padded(kept.errors, count)
    fit = KernelFit(basis, mean, axes, kept.values, total, errors, count, basis.landmarks[:0])
    return fit, pairs, covariance


def _approximated(
    rows: PreparedRows,
    kernel: Kernel,
    landmarks: Array,
    budget: Budget,
    count: int | None,
    dtype: DTypeLike,
) -> KernelFit:
    samples, added = rows.n_samples, len(landmarks) - budget.landmarks
    rank = budget.directions and budget.directions + added
    basis, mean_kernel, _ = _basis(kernel, landmarks, rank)
    # Large coefficients would magnify float32's rounding of the kernel.
    single = kernel.name == "rbf" and np.abs(basis.coefficients).max() < 10
    embed = partial(basis.expectations, strays=budget.strays)
    sums = rows.total(embed, "Embedding", dtype if single else np.float64)
    fit, pairs, covariance = _decomposed(basis, mean_kernel, sums, samples, count)
    size, worst = len(fit.errors), cast(Strays, sums[3]).rows
    variances, floor = _padded(fit.variances, size), _NEGLIGIBLE * fit.variances[0]

    held_out = rows.sample[min(budget.landmarks, max(0, samples - _LEAST_HELD_OUT)) :]
    missed, rival = basis.shortfalls(held_out, pairs.vectors, samples)
    errors = fit.errors + safe_divide(_padded(missed.diagonal(), size), variances)
    # A random sample seldom holds the rare rows that can make a component of their own.
    fuller = _padded(basis.completed(worst, mean_kernel, fit.mean, covariance, samples), size)
    hidden = safe_divide(np.where(fuller - variances > floor, fuller - variances, 0), fuller)
    strays = worst if (hidden > errors.clip(*_HIDDEN))[: count or LEADING].any() else worst[:0]
    errors += hidden

    accurate = (errors <= _TOLERANCE / _MARGIN) & (rival <= _RIVAL * variances)
    accurate &= _padded(_turns(missed, pairs.values), size) <= _MOST_TURN
    accurate |= np.maximum(fuller, rival) <= floor
    n_accurate = int(np.logical_and.accumulate(accurate).sum())
    return replace(fit, errors=errors, n_accurate=n_accurate, strays=strays)


def _turns(missed: Array, variances: Array) -> Array:
    """The angle by which each component would turn, to first order. Variances that are nearly
    tied count as further apart, since a tie leaves the components undefined anyway."""
    gaps = np.maximum(np.abs(variances - variances[:, None]), _TIED * variances[:, None])
    return np.linalg.norm(safe_divide(missed - np.diag(missed.diagonal()), gaps), axis=1)


def _padded(values: Array, size: int) -> Array:
    """The first `size` values, with zeros for those that are lacking."""
    return np.pad(values[:size], (0, max(0, size - len(values))))
