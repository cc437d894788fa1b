"""Kernel PCA (Schölkopf, Smola and Müller, 1998), by Nyström's method when there are many rows."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import Count, Positive, Relative, RowMap, explained, saved
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.kernels import Embedding, Kernel, PreImage, median_gamma
from pca_dist.solvers.problem import Goal, Problem
from pca_dist.solvers.relatives.footprint import Footprint, sample_rows
from pca_dist.solvers.relatives.prepared import Prepared

EXACT_SAMPLES = 2048
_LANDMARKS = 1024
# Rows that estimate the error.
_HELD_OUT, _LEAST_HELD_OUT = 1024, 64
# A pass is repeated with more landmarks if its worst rows hide over the first share of a variance
# and more than the other rows do, or over the second share.
_REPEATS, _HIDDEN = 2, (1e-3, 1e-2)


@dataclass(eq=False, repr=False)
class KernelPCA(Relative):
    """PCA in a kernel's feature space.

    It is exact if every sample is a landmark. Otherwise the covariance of all the samples is taken
    in the leading directions of the landmarks, and `error_estimate_` says what that costs.
    """

    method: ClassVar[str] = "kernel-pca"

    n_components: Annotated[
        Count | None, p.described("How many components. By default, all that are not zero.")
    ] = None
    _: KW_ONLY
    kernel: Annotated[
        Literal["rbf", "poly", "polynomial", "sigmoid", "cosine", "linear"],
        p.AnyCase,
        p.described("As in scikit-learn."),
    ] = "rbf"
    gamma: Annotated[
        Positive | None,
        p.described("By default 1 / median squared distance for rbf, and else 1 / features."),
    ] = None
    degree: Annotated[Positive, p.described("Of the polynomial kernel.")] = 3
    coef0: Annotated[
        float, p.described("Of the polynomial and sigmoid kernels.", allow_inf_nan=False)
    ] = 1
    n_landmarks: Annotated[
        Count | None, p.described("By default every sample up to 2,048, and 1,024 beyond that.")
    ] = None
    alpha: Annotated[Positive, p.described("The ridge of inverse_transform's regression.")] = 0.1

    gamma_ = saved("gamma", "The gamma that was used.")
    error_estimate_ = saved("error_estimate")
    approximation_error_ = saved("approximation_error", "The largest of those; 0 if it is exact.")

    @property
    def eigenvalues_(self) -> Array:
        """Of the centred kernel matrix."""
        return self.explained_variance_ * (self.n_samples_ - 1)

    def _goal(self, settings: Any, recipe: Any) -> Goal:
        # Only two kernels ignore a shift, and for them centring saves digits.
        center = settings.standardize or settings.kernel in ("rbf", "linear")
        return Goal(None, replace(recipe, center=center), 1e-6)

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        samples, size = problem.table.shape
        count = _landmarks(samples, settings)
        wanted, least = count + _HELD_OUT, count + _LEAST_HELD_OUT
        sample = sample_rows(problem.table, problem.resources, wanted, 3, least)
        added = _REPEATS * _strays(count) * (count < samples)
        rank, count = min(count, _rank(settings) or count) + added, count + added
        algebra = (3 if rank < count / 8 else 6) * count**2
        algebra = max(algebra, 2 * _HELD_OUT * (max(count, _HELD_OUT) + rank) * bool(added))
        summary = rank**2 + count * (size + rank) // 3 + added * size
        row, own = 2 * (size + count + rank), 4 * sample * size + summary
        return Footprint("kernel", row, summary, own, 2, sample, algebra=algebra)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        rows, wanted = Prepared(problem, self._footprint(problem, settings)), settings.n_components
        samples, landmarks = rows.n_samples, rows.sample[: _landmarks(rows.n_samples, settings)]
        if (wanted or 0) > len(landmarks):
            raise ParameterError(
                f"n_components={wanted} is more than the {len(landmarks)} samples that serve as "
                "landmarks. Ask for fewer, or raise n_landmarks."
            )
        gamma, exact = settings.gamma or 1 / rows.frame.size, len(landmarks) == samples
        if settings.gamma is None and settings.kernel == "rbf":
            gamma = median_gamma(rows.sample)
        kernel = Kernel(settings.kernel, gamma, settings.degree, settings.coef0)
        fit = _embedded(rows, problem, kernel, landmarks, settings)
        for _ in range(_REPEATS):
            if not len(fit.strays):
                break
            fit = _embedded(
                rows, problem, kernel, np.vstack([fit.basis.landmarks, fit.strays]), settings
            )
        basis, axes, count = fit.basis, fit.axes, wanted or len(fit.axes)
        # As in scikit-learn, components beyond the rank are there, and score 0.
        padding, unbiased = (0, count - len(axes)), samples / (samples - 1)
        axes = np.pad(axes, (padding, (0, 0)))
        arrays = explained(np.pad(fit.variances, padding) * unbiased, fit.total * unbiased) | {
            "error_estimate": fit.errors,
            "landmarks": basis.landmarks,
            "dual_coefficients": basis.coefficients @ axes.T,
            "score_offset": (basis.offset + fit.mean) @ axes.T,
        }
        facts = {"gamma": gamma, "approximation_error": 0.0 if exact else float(fit.errors.max())}
        solver = "exact" if exact else "nystrom"
        return Found(rows.frame, arrays, facts, solver, rows.passes, samples)

    def _embedding(self) -> Embedding:
        settings, arrays = self.model_.settings, self._found.arrays
        kernel = Kernel(settings.kernel, self.gamma_, settings.degree, settings.coef0)
        names = ("landmarks", "dual_coefficients", "score_offset")
        return Embedding(kernel, *(arrays[name] for name in names))

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        return self._embedding(), {"scores": self.n_components_}

    def _decoder(self) -> RowMap:
        embedding = self._embedding()
        scores = embedding(embedding.landmarks)
        return PreImage.of(scores, embedding.landmarks, self.settings().alpha)


class _Fit(NamedTuple):
    basis: Embedding
    mean: Array
    axes: Array
    variances: Array
    total: float
    errors: Array  # for every component asked for
    strays: Array  # rows that should be landmarks too


def _embedded(
    rows: Prepared, problem: Problem, kernel: Kernel, landmarks: Array, settings: Any
) -> _Fit:
    """PCA of every sample in the directions of these landmarks: one pass, unless it is exact."""
    samples, wanted = rows.n_samples, settings.n_components
    drawn = _landmarks(samples, settings)
    exact, directions = drawn == samples, _rank(settings)
    directions = wanted if exact else directions and directions + len(landmarks) - drawn
    basis, mean_kernel, sums = Embedding.of(kernel, landmarks, directions)
    if not (rank := len(basis.offset)):
        raise DataError(
            f"The {kernel.name} kernel with gamma={kernel.gamma:g} finds no variance in this "
            "data. Try another gamma, or standardize=True."
        )
    if not exact:
        # Large coefficients would magnify float32's rounding of the kernel.
        single = kernel.name == "rbf" and np.abs(basis.coefficients).max() < 10
        dtype = problem.table.dtype if single else np.float64
        sums = rows.total(partial(basis.expectations, strays=_strays(drawn)), "Embedding", dtype)
    mean, moments, reach = sums[0] / samples, sums[1] / samples, sums[2] / samples
    covariance = moments - np.outer(mean, mean)
    pairs = eigen.of_symmetric(covariance, min(wanted or rank, rank))
    axes = pairs.vectors * signs(pairs.vectors @ basis.coefficients.T)[:, None]
    total = max(reach + mean_kernel - mean @ mean, covariance.trace())
    padding, strays = (0, (wanted or rank) - len(axes)), landmarks[:0]
    errors = np.pad(pairs.errors, padding)
    if not exact:
        others = rows.sample[min(drawn, max(0, samples - _LEAST_HELD_OUT)) :]
        errors[: len(axes)] += basis.shortfalls(others, axes, samples) / pairs.values
        # A random sample seldom holds the rare rows that can make a component of their own.
        fuller = basis.completed(sums[3].rows, mean_kernel, mean, covariance, samples)
        fuller = np.pad(fuller, padding)[: len(errors)]
        gains = fuller - np.pad(pairs.values, padding)
        hidden = quotient(np.where(gains > 1e-10 * fuller[0], gains, 0), fuller)
        # The last of all the components are never accurate, so only the leading ones decide.
        if (hidden > errors.clip(*_HIDDEN))[: wanted or 10].any():
            strays = sums[3].rows
        errors += hidden
    return _Fit(basis, mean, axes, pairs.values, total, errors, strays)


def _strays(landmarks: int) -> int:
    """How many of the worst rows a pass keeps."""
    return max(8, landmarks // 8)


def _landmarks(samples: int, settings: Any) -> int:
    usual = EXACT_SAMPLES if samples <= EXACT_SAMPLES else _LANDMARKS
    return int(min(samples, settings.n_landmarks or usual))


def _rank(settings: Any) -> int | None:
    """How many of the landmarks' directions the pass works in."""
    count = settings.n_components
    return count and max(256, 6 * count, (settings.n_landmarks or 0) // 4)
