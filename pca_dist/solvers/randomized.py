"""The randomized solver: block Krylov iteration, one pass over the blocks per step."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.linalg.arrays import Array, like, namespace, quotient, spread, to_host
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.krylov import Krylov, Ritz
from pca_dist.linalg.product import Sketch
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Goal, Spectrum
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.spectrum import Shortfall, no_pairs, spectrum, wanted
from pca_dist.solvers.totals import Totals

MAX_STEPS = 200
_REHEARSAL_STEPS = 4
_RANDOM_ROWS = 8
_SKEW = 30
# Products of float32 values must stay well inside its range.
_FLOAT32_SQUARES = (1e-24, 1e30)


def randomized(
    side: RowBlocks | ColumnPanels, goal: Goal, plan: Plan, seed: int | None, warm: Array | None
) -> Spectrum | Shortfall:
    rng = np.random.default_rng(seed)
    random = rng.standard_normal((plan.width, side.size), np.float32).astype(plan.dtype, copy=False)
    start = random
    if warm is None and isinstance(side, RowBlocks) and (multiply := side.rehearsal()):
        warm = _rehearsed(random, multiply, plan, rng)
    if warm is not None and warm.shape[1] == side.size:
        # Some rows stay random, to find what the warm start knows nothing of.
        known = warm[: max(0, plan.width - _RANDOM_ROWS)]
        start = np.concatenate([known, random[len(known) :]], dtype=plan.dtype)
    totals, sketch = side.scatter(partial(Sketch.of, vectors=start))
    if totals.rank <= 0:
        return spectrum(no_pairs(totals), totals, goal, side.directions)
    if plan.dtype == np.float32 and not _suits_float32(totals):
        return Shortfall(np.inf)
    factor = totals.statistics.scaling.factor[totals.active] if isinstance(side, RowBlocks) else 1
    # The sketch all but lacks the features that are scaled far up. Random rows need a step to
    # find what lies there.
    skewed = bool(np.max(np.abs(factor)) > _SKEW * np.min(np.abs(factor)))
    krylov = Krylov(_start(sketch, random, totals, skewed), plan.capacity, rng)
    del random, start, sketch, warm

    count = min(plan.count, totals.rank)
    # Components of variance 0 are only as exact as the others' span, which a second step completes.
    least_steps = 2 if skewed or plan.count > totals.rank else 1
    # Centring in float32 rounds the data itself, which no comparison of products can see.
    centring, residual_tol = float(np.finfo(plan.dtype).eps), np.sqrt(goal.tol)
    for step in itertools.count(1):
        ritz = krylov.step(partial(side.multiply, totals, stage=f"Krylov step {step}"))
        ritz = replace(ritz, rounding=ritz.rounding + centring)
        # A variance fraction may be reached with fewer components than were planned for.
        needed = wanted(_pairs(ritz, count), totals, goal, complete=count == totals.rank)
        done = min(needed or count, count)
        convergence, rounding = ritz.convergence[:done], ritz.rounding[:done]
        accurate = (convergence + rounding <= goal.tol) & (ritz.residuals[:done] <= residual_tol)
        # More steps remove the error of convergence, but never that of rounding.
        stuck = (rounding > goal.tol / 2) | (ritz.residual_floor[:done] > residual_tol / 2)
        hopeless = ~accurate & stuck & (convergence <= 10 * np.maximum(rounding, goal.tol))
        settled = step >= least_steps and ritz.is_settled(done, residual_tol)
        finished = bool(accurate.all() and (settled or krylov.exhausted))
        if finished or hopeless.any() or krylov.exhausted or step == MAX_STEPS:
            break
        if step > 1 and _steps_left(ritz, done, plan.width, goal.tol) > plan.patience:
            return Shortfall(np.inf, slow=True)
    vectors = krylov.vectors(ritz, done)
    del krylov
    if finished and needed is not None:
        return spectrum(_pairs(ritz, done, vectors), totals, goal, side.directions)
    error = float((convergence + rounding).max())
    stalled, warm = step == MAX_STEPS, spread(vectors[:, : totals.active.sum()], totals.active)
    return Shortfall(error, finished, stalled, vectors=warm)


def _steps_left(ritz: Ritz, count: int, width: int, tol: float) -> float:
    """By the Chebyshev bound. Early Ritz values overstate the gap, so this errs on the low side."""
    ratio = quotient(ritz.values[count - 1], ritz.values[:width][-1], np.inf)
    excess = np.log(max(1.0, min(1.0, ritz.convergence[:count].max()) / tol))
    return float(quotient(excess, 2 * np.arccosh(2 * ratio - 1), np.inf))


def _rehearsed(
    start: Array, multiply: Callable[[Array], Array], plan: Plan, rng: np.random.Generator
) -> Array | None:
    """A few steps on a sample of the blocks cost less than one on all, and save two or three."""
    krylov = Krylov(start.astype(np.float64), plan.capacity, rng)
    # The range of the values is not known yet. If they overflow, the true steps find out.
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        for _ in range(_REHEARSAL_STEPS):
            ritz = krylov.step(lambda vectors: np.asarray_chkfinite(multiply(vectors)))
            if krylov.exhausted:
                break
        return krylov.vectors(ritz, len(start))
    return None


def _pairs(ritz: Ritz, count: int, vectors: Array = None) -> Eigenpairs:
    return Eigenpairs(ritz.values[:count], vectors, (ritz.convergence + ritz.rounding)[:count])


def _start(sketch: Sketch, random: Array, totals: Totals, skewed: bool) -> Array:
    """The sketch, with a trace of the random block so that no direction is missing from it."""
    width = min(len(random), int(totals.active.sum()))
    vectors = sketch.vectors[:width, :]
    xp = namespace(vectors)
    sizes = to_host(xp.maximum(xp.max(vectors, axis=1), -xp.min(vectors, axis=1)))
    vectors /= like(np.where(sizes > 0, sizes, 1)[:, None], vectors)
    for row, noise in enumerate(random[:width]):
        share = 1e4 if skewed and row >= width - _RANDOM_ROWS else 1e-4
        vectors[row, :] += like(noise[totals.active] * (share / np.abs(noise).max()), vectors)
    return vectors


def _suits_float32(totals: Totals) -> bool:
    found = totals.statistics
    varying = found.squares > 0
    raw = found.squares[varying] / found.scaling.factor[varying] ** 2
    low, high = _FLOAT32_SQUARES
    return all(low < s.min() and s.sum() < high for s in (raw, found.squares[varying]))
