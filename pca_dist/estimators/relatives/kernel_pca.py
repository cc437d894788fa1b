"""Kernel PCA (Schölkopf, Smola and Müller, 1998), by Nyström's method when there are many rows."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from pca_dist.errors import ConvergenceError, MemoryLimitError, ParameterError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import Count, Positive, Relative, RowMap, explained, saved
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.kernels import Embedding, Kernel, PreImage, median_gamma
from pca_dist.solvers.problem import Goal, Problem
from pca_dist.solvers.relatives.footprint import Footprint, plan_rows
from pca_dist.solvers.relatives.nystrom import LEADING, Budget, KernelFit, fit_kernel
from pca_dist.solvers.relatives.prepared import Prepared

EXACT_SAMPLES = 2048
_FIRST_LANDMARKS = 1024
# The eigenproblem of more landmarks than this would take many minutes.
_MOST_LANDMARKS = 8192
# An exact fit iterates for a few eigenpairs, while Nyström's method needs very many of the
# landmarks'. So up to this many samples for each landmark, the exact fit is the quicker.
_EXACT_RATIO = 4


@dataclass(eq=False, repr=False)
class KernelPCA(Relative):
    """PCA in a kernel's feature space.

    It is exact if every sample is a landmark. Otherwise the covariance of all the samples is taken
    in the leading directions of the landmarks, and `error_estimate_` says what that costs. Unless
    `n_landmarks` is given, landmarks are added until every variance is within 1% of the exact one.
    """

    method: ClassVar[str] = "kernel-pca"

    n_components: Annotated[
        Count | None,
        p.described("How many components. By default, all that are accurate and not zero."),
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
        Count | None, p.described("By default, as many as bring the variances within 1%.")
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
        return _first_budget(problem.table.shape[0], settings).footprint(problem)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        rows, count = Prepared(problem, self._footprint(problem, settings)), settings.n_components
        samples, passes = rows.n_samples, 0
        budget = _first_budget(samples, settings)
        budget = replace(budget, landmarks=min(budget.landmarks, len(rows.sample)))
        if (count or 0) > budget.landmarks:
            raise ParameterError(
                f"n_components={count} is more than the {budget.landmarks} samples that serve as "
                "landmarks. Ask for fewer, or raise n_landmarks."
            )
        gamma = settings.gamma or 1 / rows.frame.size
        if settings.gamma is None and settings.kernel == "rbf":
            gamma = median_gamma(rows.sample)
        kernel = Kernel(settings.kernel, gamma, settings.degree, settings.coef0)
        while True:
            fit = fit_kernel(rows, kernel, budget, count, problem.table.dtype)
            passes += rows.passes
            if settings.n_landmarks or fit.n_accurate >= (count or min(LEADING, len(fit.axes))):
                break
            budget = _larger_budget(budget, fit, problem, samples, count)
            del rows, fit  # the larger plan counts on the memory of the kept blocks
            rows = Prepared(problem, budget.footprint(problem))
        arrays = _arrays(fit, len(fit.errors) if settings.n_landmarks else fit.n_accurate, samples)
        exact = budget.landmarks >= samples
        error = 0.0 if exact else float(arrays["error_estimate"].max())
        facts = {"gamma": gamma, "approximation_error": error}
        return Found(rows.frame, arrays, facts, "exact" if exact else "nystrom", passes, samples)

    def _embedding(self) -> Embedding:
        settings, arrays = self.model_.settings, self._found.arrays
        kernel = Kernel(settings.kernel, self.gamma_, settings.degree, settings.coef0)
        names = ("landmarks", "dual_coefficients", "score_offset")
        return Embedding(kernel, *(arrays[name] for name in names))

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        return self._embedding(), {"scores": self.n_components_}

    def _decoder(self) -> RowMap:
        embedding = self._embedding()
        # The regression's cost is cubic. The landmarks are in random order, so the first will do.
        most = None if self.model_.settings.n_landmarks else EXACT_SAMPLES
        points = embedding.landmarks[:most]
        parts = np.array_split(points, 1 + len(embedding.landmarks) // EXACT_SAMPLES)
        return PreImage.of(np.vstack(list(map(embedding, parts))), points, self.settings().alpha)


def _first_budget(samples: int, settings: Any) -> Budget:
    count, given = settings.n_components, settings.n_landmarks
    usual = samples if samples <= EXACT_SAMPLES else max(_FIRST_LANDMARKS, 2 * (count or 0))
    return Budget(min(samples, given or usual), count and max(256, 6 * count, (given or 0) // 4))


def _larger_budget(
    budget: Budget, fit: KernelFit, problem: Problem, samples: int, count: int | None
) -> Budget:
    """Twice the landmarks or every sample: whichever is quicker, of those that fit in memory."""
    doubled = Budget(2 * budget.landmarks, count and max(budget.landmarks, 6 * count))
    exact = Budget(samples, count)
    choices = [doubled] if doubled.landmarks <= min(_MOST_LANDMARKS, samples - 1) else []
    ratio = _EXACT_RATIO if count else 1
    choices.insert(0 if samples <= ratio * doubled.landmarks else 1, exact)
    for choice in choices:
        try:
            plan_rows(problem.table, problem.resources, choice.footprint(problem))
        except MemoryLimitError as error:
            refusal = error
        else:
            return choice
    cause = (
        f"With {budget.landmarks:,} landmarks, only {fit.n_accurate} of the {count or LEADING} "
        "leading components are surely within 1% of exact kernel PCA"
    )
    remedy = "use a smaller gamma or fewer components, or give n_landmarks to accept a looser fit."
    if len(choices) == 1 and doubled.landmarks < samples:
        raise ConvergenceError(f"{cause}. Raise memory_limit for an exact fit, {remedy}")
    raise MemoryLimitError(f"{cause}, and more do not fit. {refusal} Or {remedy}")


def _arrays(fit: KernelFit, count: int, samples: int) -> dict[str, Array]:
    """The result's variables for the first `count` components."""
    # As in scikit-learn, components beyond the rank are there, and score 0.
    padding, unbiased = (0, max(0, count - len(fit.axes))), samples / (samples - 1)
    axes = np.pad(fit.axes[:count], (padding, (0, 0)))
    return explained(np.pad(fit.variances[:count], padding) * unbiased, fit.total * unbiased) | {
        "error_estimate": fit.errors[:count],
        "landmarks": fit.basis.landmarks,
        "dual_coefficients": fit.basis.coefficients @ axes.T,
        "score_offset": (fit.basis.offset + fit.mean) @ axes.T,
    }
