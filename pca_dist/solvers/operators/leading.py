"""The principal components of an embedding of the analysed matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pca_dist.errors import ConvergenceError
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.krylov import Krylov
from pca_dist.linalg.orthogonal import orthonormal_rows, signs
from pca_dist.matrix.matrix import Matrix
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators.embeddings import Embedding
from pca_dist.solvers.operators.operand import InMemory, Operand
from pca_dist.solvers.operators.prepared import PreparedMatrix
from pca_dist.solvers.randomized import MAX_STEPS

# Below this share of the first, a variance is rounding, and counts as 0.
NEGLIGIBLE = 1e-12
# With more samples, their Gram matrix takes longer than an iteration.
_MOST_REDUCED = 6000
_DEPTH = 6


@dataclass(frozen=True)
class Modes:
    """The leading modes of a matrix Z. Arrays along its columns are complex if it is."""

    variances: Array  # (count,)
    errors: Array  # (count,) relative
    components: Array  # (count, columns), orthonormal
    patterns: Array  # (count, columns): regressions on the standardised scores, in the data's units
    means: Array  # (columns,) what was removed from Z
    total_variance: float


def is_reducible(data: Matrix) -> bool:
    """Whether the samples' Gram matrix is the quicker way, and fits in half of the memory."""
    samples, features = data.shape
    fits = 32 * samples**2 <= data.resources.own_memory_bytes
    return fits and samples <= min(features // 2, _MOST_REDUCED)


def _block_width(count: int, size: int) -> int:
    width = 8 * math.ceil(max(1.4 * count, count + 12) / 8)
    return size if size <= 2 * width else width


def iteration_floats(count: int, rows: int, columns: int) -> int:
    """The float64 values that `leading_modes` holds for a real Z of this shape."""
    size = min(rows, columns)
    width = _block_width(count, size)
    basis = min(size, _DEPTH * width)
    iterating = basis * (size + 6 * basis) + 3 * width * (rows + columns)
    return max(iterating, 5 * (count + 1) * columns)


def leading_pairs_of(
    multiply: Callable[[Array], Array], size: int, goal: Goal, residual: float, dtype: type = float
) -> Eigenpairs:
    """The leading eigenpairs of a Hermitian matrix, from its products with rows. They have at most
    this relative `residual`, or what rounding allows. The errors are those of convergence alone."""
    count, rng = min(goal.count or size, size), np.random.default_rng(goal.seed)
    width = _block_width(count, size)
    krylov = Krylov(rng.standard_normal((width, size)).astype(dtype), _DEPTH * width, rng)
    for step in range(MAX_STEPS):
        ritz = krylov.step(multiply)
        close = (ritz.residuals <= residual) & (ritz.convergence <= goal.tol / 4)
        stuck = ritz.residuals <= 3 * ritz.residual_floor
        done = (close | stuck | (ritz.values <= NEGLIGIBLE * ritz.values[0]))[:count]
        if krylov.exhausted or (step and done.all()):
            errors = ritz.convergence[:count]
            return Eigenpairs(ritz.values[:count], krylov.vectors(ritz, count), errors)
    raise ConvergenceError(
        f"After {MAX_STEPS} steps the modes have not settled within tol={goal.tol:g}. Raise tol."
    )


def leading_modes(
    matrix: PreparedMatrix, embedding: Embedding, goal: Goal, reduce: bool, tight: bool = False
) -> Modes:
    """Find the scores, if `reduce` from the samples' Gram matrix, and then the components in one
    pass in float64, which also measures the error. `tight` components are as exact as variances."""
    operand: Operand = matrix.reduced() if reduce else matrix
    quick = matrix.is_rough and not (tight or isinstance(operand, InMemory))
    pairs = leading_scores(operand, embedding, goal, math.sqrt(goal.tol) if quick else goal.tol)
    squares = (matrix.n_samples - 1) * np.square(matrix.spreads).sum() + embedding.squares(operand)
    del operand
    count, rows = pairs.vectors.shape
    series = np.vstack([pairs.vectors, np.full((int(embedding.centres), rows), 1 / rows)])
    patterns = embedding.components(matrix.exactly(matrix.deviations), series)
    factor = embedding.along_columns(matrix.scaling.factor)
    means = patterns[-1] * factor if embedding.centres else np.zeros(len(factor))
    patterns, weighted = patterns[:count], patterns[:count] * factor
    # This also removes the traces that rounding leaves of the strong modes in the weak ones.
    components = orthonormal_rows(weighted)
    values = np.abs(np.vecdot(components, weighted)) ** 2
    values[values <= NEGLIGIBLE * values[0]] = 0
    # A variance is second order in the error of its scores. Float32 is held to the first order.
    errors = safe_divide(np.abs(pairs.values - values), values, float(matrix.is_rough))
    errors = (errors if matrix.is_rough else errors**2) + np.where(values > 0, pairs.errors, 0)
    # A QR factorisation may have turned a row around.
    turns = signs(weighted)[:, None]
    patterns = patterns * (turns * (values > 0)[:, None] / math.sqrt(rows - 1))
    components *= signs(components)[:, None]
    total = (squares - rows * float(means @ means)) / (rows - 1)
    return Modes(values / (rows - 1), errors, components, patterns, means, total)


def leading_scores(
    operand: Operand, embedding: Embedding, goal: Goal, residual: float
) -> Eigenpairs:
    """Eigenpairs of Z Zᴴ, by an iteration on the shorter side."""

    def centred(scores: Array) -> Array:
        return scores - scores.mean(axis=1, keepdims=True) if embedding.centres else scores

    def scores_of(components: Array) -> Array:
        return centred(embedding.scores(operand, components))

    def components_of(scores: Array) -> Array:
        return embedding.components(operand, centred(scores))

    rows, columns = len(embedding.rows), len(embedding.along_columns(np.empty(operand.shape[1])))
    options = (goal, residual, embedding.dtype)
    if rows <= columns or columns < (goal.count or 0):
        pairs = leading_pairs_of(lambda scores: scores_of(components_of(scores)), rows, *options)
        return Eigenpairs(pairs.values, centred(pairs.vectors), pairs.errors)
    pairs = leading_pairs_of(lambda vectors: components_of(scores_of(vectors)), columns, *options)
    scores = orthonormal_rows(scores_of(pairs.vectors))
    return Eigenpairs(pairs.values, centred(scores), pairs.errors)


def check_accuracy(errors: Array, tol: float) -> None:
    """Refuse modes that even float64 could not find within `tol`."""
    if (exact := int(np.logical_and.accumulate(errors <= tol).sum())) < len(errors):
        raise ConvergenceError(
            f"Mode {exact + 1} is too weak beside the first to be found within tol={tol:g}. Ask "
            f"for {exact} components, standardize the data, or raise tol."
        )
