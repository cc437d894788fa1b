"""The randomized solver: block Krylov iteration, one pass over the blocks for each step."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pca_dist.linalg.arrays import Array, cast_like, namespace, safe_divide, spread, to_host
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.krylov import Krylov, Ritz
from pca_dist.linalg.lags import PAIRS_FOR_MODES, pairs_for_noise
from pca_dist.linalg.product import Sketch
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.matrix.progress import report_iteration
from pca_dist.matrix.sizing import Needs, Plan, plan_on
from pca_dist.solvers.gram import GramSolver
from pca_dist.solvers.solver import FLOPS, SECONDS_PER_VALUE, CentredBlocks, Solver, Unconverged
from pca_dist.solvers.spectrum import Spectrum, spectrum_from, wanted

MAX_STEPS = 200
_SPARSE_FLOPS = {4: 8e9, 8: 4e9}
_SUBSAMPLE_STEPS = 4
_RANDOM_ROWS = 8
_SKEW = 30
# Products of float32 values must stay well inside its range.
_FLOAT32_SQUARES = (1e-24, 1e30)


@dataclass(frozen=True)
class RandomizedSolver(Solver):
    """Block Krylov iteration. It forms no Gram matrix, so it suits data that is large both ways."""

    name = "randomized"

    width: int = 0  # of a block of vectors
    depth: int = 0  # how many such blocks the basis holds
    patience: float = math.inf  # the steps that cost as much as a Gram matrix of the kept blocks

    def solve(self, side: CentredBlocks) -> Spectrum | Unconverged:
        rng = np.random.default_rng(self.goal.seed)
        random = rng.standard_normal((self.width, self.spanned), np.float32)
        random = random.astype(self.dtype, copy=False)
        sketch = side.scatter(partial(Sketch.of, vectors=self._first_block(side, random, rng)))
        statistics = side.statistics
        if statistics.rank <= 0:
            return spectrum_from(Eigenpairs.none(), statistics, self.goal, side.directions)
        if self.dtype == np.float32 and not _suits_float32(statistics):
            return Unconverged(np.inf, needs_float64=True)
        # The sketch all but lacks the features that are scaled far up. Random rows need a step to
        # find what lies there.
        factors = np.abs(statistics.scaling.factor[side.active]) if self.by_rows else np.ones(1)
        skewed = bool(factors.max() > _SKEW * factors.min())
        krylov = Krylov(_start(sketch, random, side.active, skewed), self.width * self.depth, rng)
        del random, sketch
        # Components of variance 0 are as exact as the others' span, which a second step completes.
        outcome = self._iterate(krylov, side, 2 if skewed or self.count > statistics.rank else 1)
        del krylov
        if isinstance(outcome, Unconverged):
            return outcome
        return spectrum_from(outcome, statistics, self.goal, side.directions)

    def _first_block(self, side: CentredBlocks, random: Array, rng: np.random.Generator) -> Array:
        """What is known of the components, beside random rows that find what that lacks."""
        warm = self.goal.warm
        if warm is None and (multiply := side.subsample_product()):
            warm = _from_subsample(random, multiply, self.width * self.depth, rng)
        if warm is None or warm.shape[1] != self.spanned:
            return random
        known = warm[: max(0, self.width - _RANDOM_ROWS)]
        return np.concatenate([known, random[len(known) :]], dtype=self.dtype)

    def _iterate(
        self, krylov: Krylov, side: CentredBlocks, least_steps: int
    ) -> Eigenpairs | Unconverged:
        goal, statistics = self.goal, side.statistics
        count, residual_tol = min(self.count, statistics.rank), math.sqrt(goal.tol)
        for step in itertools.count(1):
            ritz = krylov.step(partial(side.multiply, stage=f"Krylov step {step}"))
            # Centring in float32 rounds the data itself, which no comparison of products can see.
            ritz = replace(ritz, rounding=ritz.rounding + float(np.finfo(self.dtype).eps))
            pairs = Eigenpairs(ritz.values, ritz.coefficients, ritz.convergence + ritz.rounding)
            # A variance fraction may be reached with fewer components than were planned for.
            needed = wanted(pairs.first(count), statistics, goal, count == statistics.rank)
            done = min(needed or count, count)
            convergence, rounding = ritz.convergence[:done], ritz.rounding[:done]
            accurate = (pairs.errors[:done] <= goal.tol) & (ritz.residuals[:done] <= residual_tol)
            report_iteration(step, float(pairs.errors[:done].max()), goal.tol)
            # More steps remove the error of convergence, but never that of rounding.
            stuck = (rounding > goal.tol / 2) | (ritz.residual_floor[:done] > residual_tol / 2)
            hopeless = ~accurate & stuck & (convergence <= 10 * np.maximum(rounding, goal.tol))
            settled = step >= least_steps and ritz.is_settled(done, residual_tol)
            finished = bool(accurate.all() and (settled or krylov.exhausted))
            if finished or hopeless.any() or krylov.exhausted or step == MAX_STEPS:
                break
            if step > 1 and _steps_left(ritz, done, self.width, goal.tol) > self.patience:
                return Unconverged(np.inf, successor=self._gram_solver())
        pairs = replace(pairs.first(done), vectors=krylov.vectors(ritz, done))
        if finished and needed is not None:
            return pairs
        warm = spread(pairs.vectors[:, : side.active.sum()], side.active)
        stalled = step == MAX_STEPS
        return Unconverged(float(pairs.errors.max()), finished, not stalled, stalled, vectors=warm)

    def variants(self) -> Iterator[Self]:
        """Wide blocks take fewer passes, and shallow bases less memory."""
        count = self.count
        usual, broad = (8 * math.ceil(n / 8) for n in (max(1.4 * count, count + 20), 3 * count + 4))
        bases = [(usual, 8), (broad, 5), (broad, 3), (usual, 5), (usual, 3), (count + 6, 3)]
        for width, depth in dict.fromkeys((min(wide, self.spanned), deep) for wide, deep in bases):
            yield replace(self, width=width, depth=depth)

    def planned(self, plan: Plan) -> tuple[Self, Plan]:
        """If all the blocks are kept, and a Gram matrix fits beside them, it may take over."""
        gram, blocks = self._gram_solver(), plan.grid.count
        if self.goal.solver != "auto" or plan.kept < blocks:
            return self, plan
        beside = plan_on(self.matrix, gram.needs(), plan.grid, plan.threads, plan.staged, blocks)
        if beside.excess_bytes > 0:
            return self, plan
        in_memory = replace(plan, reads=0, staged=False)
        steps = self.sweeps + (not self.by_rows)
        solver = replace(self, patience=steps * gram.seconds(in_memory) / self.seconds(in_memory))
        return solver, replace(plan, memory_bytes=max(plan.memory_bytes, beside.memory_bytes))

    def _gram_solver(self) -> GramSolver:
        """The solver that can go on from this one's blocks."""
        float64 = self.dtype == np.float64
        return _GramOfKeptBlocks(self.matrix, self.goal, self.count, self.by_rows, float64)

    @property
    def gains_by_float32(self) -> bool:
        return self.split * self.spanned > 4e6

    @property
    def picked_pairs(self) -> int:
        """The products score every sample anyway, so it copies only enough for the noise."""
        if self.patience < math.inf:  # a Gram matrix may take over
            return super().picked_pairs
        return min(super().picked_pairs, pairs_for_noise(self.matrix.shape[1]))

    @property
    def sweeps(self) -> int:
        spare = max(1, self.width - self.count)
        steps = round(min(3.3 + 2.3 * (self.count + 4) / spare, 60))
        return steps + (steps > 5) * max(0, 5 - self.depth)  # many restarts cost steps

    def needs(self) -> Needs:
        common, size, sparse = super().needs(), self.spanned, self.matrix.is_sparse
        block, basis = self.width * size * self.itemsize, min(self.depth * self.width, size)
        scored = min(self.split, 2 * PAIRS_FOR_MODES) * bool(self.matrix.time_dim)
        carried = self.by_rows * (int(self.matrix.recipe.supplementary.sum()) + scored)
        resident = 8 * basis * (size + 6 * basis) + block + 8 * carried * (basis + 4 * self.width)
        per_line = 2 * self.width * self.itemsize + sparse * size * self.matrix.bytes_per_value
        return replace(
            common,
            per_line=common.per_line + per_line,
            per_task=block * (1 + 3 * sparse) + (self.groups > 1) * 8 * self.width * size,
            summary=common.summary + block,
            resident=common.resident + resident,
            algebra=max(32 * size * self.width, common.summary + block + common.algebra),
            ample_lines=10 * self.width,
        )

    def arithmetic_seconds(self, blocks: int) -> tuple[float, float]:
        size, width = self.spanned, self.width
        if self.matrix.is_sparse:
            product = self.matrix.nbytes / 2 * width / _SPARSE_FLOPS[self.itemsize]
        else:
            product = self.split * size * (2.3 * width + 200) / FLOPS[self.itemsize]
        merging = blocks * width * size * 3 * SECONDS_PER_VALUE
        serial = 24 * size * width**2 / FLOPS[8] + 3e-3 + (4 * width) ** 3 * 1.2e-10
        return self.sweeps * (product + merging), self.sweeps * serial


class _GramOfKeptBlocks(GramSolver):
    """A Gram solver that works in whatever precision the blocks were kept in."""

    gains_by_float32 = True


def _steps_left(ritz: Ritz, count: int, width: int, tol: float) -> float:
    """The steps still needed, by the Chebyshev bound. Too few at first, as the gap looks wider."""
    ratio = safe_divide(ritz.values[count - 1], ritz.values[:width][-1], np.inf)
    excess = np.log(max(1.0, min(1.0, ritz.convergence[:count].max()) / tol))
    return float(safe_divide(excess, 2 * np.arccosh(2 * ratio - 1), np.inf))


def _from_subsample(
    start: Array, multiply: Callable[[Array], Array], capacity: int, rng: np.random.Generator
) -> Array | None:
    """A start from some of the blocks, which costs less than a step and saves two or three."""
    krylov = Krylov(start.astype(np.float64), capacity, rng)
    # The range of the values is not known yet. If they overflow, the true steps find out.
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        for _ in range(_SUBSAMPLE_STEPS):
            ritz = krylov.step(lambda vectors: np.asarray_chkfinite(multiply(vectors)))
            if krylov.exhausted:
                break
        return krylov.vectors(ritz, len(start))
    return None


def _start(sketch: Sketch, random: Array, active: Array, skewed: bool) -> Array:
    """The sketch, with a trace of the random block so that no direction is missing from it."""
    width = min(len(random), int(active.sum()))
    vectors = sketch.vectors[:width, :]
    xp = namespace(vectors)
    sizes = to_host(xp.maximum(xp.max(vectors, axis=1), -xp.min(vectors, axis=1)))
    vectors /= cast_like(np.where(sizes > 0, sizes, 1)[:, None], vectors)
    for row, noise in enumerate(random[:width]):
        share = 1e4 if skewed and row >= width - _RANDOM_ROWS else 1e-4
        vectors[row, :] += cast_like(noise[active] * (share / np.abs(noise).max()), vectors)
    return vectors


def _suits_float32(statistics: ScaledMoments) -> bool:
    low, high = _FLOAT32_SQUARES
    sums = statistics.unscaled_squares[statistics.varying], statistics.squares[statistics.varying]
    return all(low < squares.min() and squares.sum() < high for squares in sums)
