"""Kernel PCA (Schölkopf, Smola and Müller, 1998), by Nyström's method when there are many rows."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.errors import ConvergenceError, MemoryLimitError, ParameterError
from pca_dist.estimators.outputs import explained, fitted
from pca_dist.estimators.relative import Relative
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.relatives.kernels import Embedding, Kernel, PreImage, median_gamma
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Scorer
from pca_dist.matrix.sizing import Needs, plan_for
from pca_dist.model.model import Model
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.relatives.nystrom import LEADING, Budget, KernelFit, fit_kernel
from pca_dist.solvers.relatives.prepared import PreparedRows
from pca_dist.validation import AnyCase, Count, Positive, described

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
        described("How many components. By default, all that are accurate and not zero."),
    ] = None
    _: KW_ONLY
    kernel: Annotated[
        Literal["rbf", "poly", "polynomial", "sigmoid", "cosine", "linear"],
        AnyCase,
        described("As in scikit-learn."),
    ] = "rbf"
    gamma: Annotated[
        Positive | None,
        described("By default 1 / median squared distance for rbf, and else 1 / features."),
    ] = None
    degree: Annotated[Positive, described("Of the polynomial kernel.")] = 3
    coef0: Annotated[
        float, described("Of the polynomial and sigmoid kernels.", allow_inf_nan=False)
    ] = 1
    n_landmarks: Annotated[
        Count | None, described("By default, as many as bring the variances within 1%.")
    ] = None
    alpha: Annotated[Positive, described("The ridge of inverse_transform's regression.")] = 0.1

    gamma_ = fitted("gamma", "The gamma that was used.")
    error_estimate_ = fitted("error_estimate")
    approximation_error_ = fitted("approximation_error", "The largest of those; 0 if it is exact.")

    @property
    def eigenvalues_(self) -> Array:
        """Of the centred kernel matrix."""
        return self.explained_variance_ * (self.n_samples_ - 1)

    def _goal(self) -> Goal:
        """A goal whose count the features do not bound, since the landmarks do."""
        return Goal(self.n_components, seed=self.random_state, at_most=True)

    def _open(self, X: object, sample_weight: object) -> Matrix:
        data = super()._open(X, sample_weight)
        # Only two kernels ignore a shift, and for them centring saves digits.
        center = bool(self.standardize) or self.kernel in ("rbf", "linear")
        return replace(data, recipe=replace(data.recipe, center=center))

    def _needs(self, data: Matrix) -> Needs:
        return _first_budget(data.shape[0], self).needs(data)

    def _fit(self, data: Matrix) -> Model[Self]:
        rows, count = PreparedRows(data, self._needs(data), self.random_state), self.n_components
        samples, passes = rows.n_samples, 0
        budget = _first_budget(samples, self)
        budget = replace(budget, landmarks=min(budget.landmarks, len(rows.sample)))
        if (count or 0) > budget.landmarks:
            raise ParameterError(
                f"n_components={count} is more than the {budget.landmarks} samples that serve as "
                "landmarks. Ask for fewer, or raise n_landmarks."
            )
        gamma = self.gamma or 1 / rows.size
        if self.gamma is None and self.kernel == "rbf":
            gamma = median_gamma(rows.sample)
        kernel = Kernel(self.kernel, gamma, self.degree, self.coef0)
        while True:
            fit = fit_kernel(rows, kernel, budget, count, data.dtype)
            passes += rows.passes
            if self.n_landmarks or fit.n_accurate >= (count or min(LEADING, len(fit.axes))):
                break
            budget = _larger_budget(budget, fit, data, samples, count)
            del rows, fit  # the larger plan counts on the memory of the kept blocks
            rows = PreparedRows(data, budget.needs(data), self.random_state)
        arrays = _arrays(fit, len(fit.errors) if self.n_landmarks else fit.n_accurate, samples)
        exact = budget.landmarks >= samples
        error = 0.0 if exact else float(arrays["error_estimate"].max())
        facts = {"gamma": gamma, "approximation_error": error, "n_samples": samples}
        solver = "exact" if exact else "nystrom"
        return self._model_of(data, rows.scaling, arrays, facts, [solver], passes)

    def _scorer(self, model: Model["KernelPCA"]) -> Scorer:
        embedding, outputs = _embedding(model), {"scores": model.n_components}
        density = partial(_density, embedding.landmarks)
        return Scorer.of_rows(
            model.scaling, embedding, outputs, 2 * len(embedding.landmarks), density
        )

    def _decoder(self, model: Model["KernelPCA"], dtype: DTypeLike) -> RowMap:
        embedding = _embedding(model)
        # The regression's cost is cubic. The landmarks are in random order, so the first will do.
        most = None if model.parameters.n_landmarks else EXACT_SAMPLES
        points = embedding.landmarks[:most]
        parts = np.array_split(points, 1 + len(embedding.landmarks) // EXACT_SAMPLES)
        scores = np.vstack(list(map(embedding, parts)))
        return PreImage.of(scores, model.arrays["landmarks"][:most], self.validated().alpha)


def _density(landmarks: Array) -> Gaussian:
    """A linear model of the samples, with enough axes to follow a curved one."""
    count = min(20, len(landmarks) // 2, landmarks.shape[1] - 1)
    return Gaussian.near(landmarks, count, 1e-10 * landmarks.var() + 1e-100)


def _embedding(model: Model[KernelPCA]) -> Embedding:
    parameters, arrays = model.parameters, model.arrays
    kernel = Kernel(parameters.kernel, model.facts["gamma"], parameters.degree, parameters.coef0)
    landmarks = model.active("landmarks")
    return Embedding(kernel, landmarks, arrays["dual_coefficients"], arrays["score_offset"])


def _first_budget(samples: int, parameters: KernelPCA) -> Budget:
    count, given = parameters.n_components, parameters.n_landmarks
    usual = samples if samples <= EXACT_SAMPLES else max(_FIRST_LANDMARKS, 2 * (count or 0))
    return Budget(min(samples, given or usual), count and max(256, 6 * count, (given or 0) // 4))


def _larger_budget(
    budget: Budget, fit: KernelFit, data: Matrix, samples: int, count: int | None
) -> Budget:
    """Twice the landmarks or every sample: whichever is quicker, of those that fit in memory."""
    doubled = Budget(2 * budget.landmarks, count and max(budget.landmarks, 6 * count))
    exact = Budget(samples, count)
    choices = [doubled] if doubled.landmarks <= min(_MOST_LANDMARKS, samples - 1) else []
    ratio = _EXACT_RATIO if count else 1
    choices.insert(0 if samples <= ratio * doubled.landmarks else 1, exact)
    for choice in choices:
        try:
            plan_for(data, choice.needs(data))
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
