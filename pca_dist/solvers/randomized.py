"""The randomized solver: block Krylov iteration, one pass over the blocks for each step."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from pca_dist.linalg.arrays import Array, gathered, safe_divide, spread
from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.krylov import Krylov, Ritz
from pca_dist.linalg.lags import PAIRS_FOR_MODES, pairs_for_noise
from pca_dist.linalg.product import Sketch
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.linalg.scatter import Diagonal
from pca_dist.matrix.progress import report_iteration
from pca_dist.matrix.rates import FLOPS
from pca_dist.matrix.sizing import Needs, Plan
from pca_dist.matrix.spilling import room_for_overflow
from pca_dist.solvers import starts
from pca_dist.solvers.gram import GramSolver
from pca_dist.solvers.rows import subsample_size
from pca_dist.solvers.solver import SECONDS_PER_VALUE, CentredBlocks, Solver, Unconverged
from pca_dist.solvers.spectrum import Spectrum, spectrum_from, wanted

MAX_STEPS = 200
_SPARSE_FLOPS = {4: 8e9, 8: 4e9}
# A start samples one feature in so many, and needs at least so many for each vector of its block.
_FEATURES_PER_SAMPLED, _SAMPLED_PER_VECTOR = 8, 16
_MOST_SAMPLED, _SAMPLED_MEMORY = 2**14, 1 / 3
_SKEW = 30
_DEEPEST = 8  # blocks in a basis
# Products of float32 values must stay well inside its range.
_FLOAT32_SQUARES = (1e-24, 1e30)


@dataclass(frozen=True)
class RandomizedSolver(Solver):
    """Block Krylov iteration. It forms no Gram matrix, so it suits data that is large both ways."""

    name = "randomized"

    width: int = 0  # of a block of vectors
    depth: int = 0  # how many such blocks the basis holds
    patience: float = math.inf  # the steps that cost as much as a Gram matrix of the kept blocks
    looks_ahead: bool = False  # whether it measures its kept blocks, and starts from a subsample

    def solve(self, side: CentredBlocks) -> Spectrum | Unconverged:
        rng = np.random.default_rng(self.goal.seed)
        if self.looks_ahead:
            side.scatter(Diagonal.of)
        else:
            random = self._random(self.spanned, rng)
            sketch = side.scatter(partial(Sketch.of, vectors=self._first_block(side, random, rng)))
        statistics = side.statistics
        if statistics.rank <= 0:
            return spectrum_from(Eigenpairs.none(), statistics, self.goal, side.directions)
        if self.dtype == np.float32 and not _suits_float32(statistics):
            return Unconverged(np.inf, needs_float64=True)
        if self.looks_ahead:
            solver, start = self._from_subsample(side, rng)
            if start is None:
                return Unconverged(np.inf, needs_more=True)
            least_steps = 2  # so that the random rows are multiplied as often as after a sketch
        else:
            # The sketch all but lacks the features that are scaled far up. Random rows need a step
            # to find what lies there.
            factors = np.abs(statistics.scaling.factor[side.active]) if self.by_rows else np.ones(1)
            skewed = bool(factors.max() > _SKEW * factors.min())
            solver, start = self, starts.from_sketch(sketch, random, side.active, skewed)
            del random, sketch
            # Components of variance 0 are as exact as the others' span, which two steps complete.
            least_steps = 2 if skewed or self.count > statistics.rank else 1
        krylov = Krylov(start, self.width * self.depth, rng)
        del start
        outcome = solver._iterate(krylov, side, least_steps)
        del krylov
        if isinstance(outcome, Unconverged):
            return outcome
        return spectrum_from(outcome, statistics, self.goal, side.directions)

    def _random(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((self.width, size), np.float32).astype(self.dtype, copy=False)

    @property
    def _warm(self) -> Array | None:
        """The eigenvectors that an earlier fit found, if they lie along the same side."""
        warm = self.goal.warm
        return warm if warm is not None and warm.shape[1] == self.spanned else None

    def _first_block(self, side: CentredBlocks, random: Array, rng: np.random.Generator) -> Array:
        """What the first pass multiplies, before the features' scales are known."""
        if self._warm is not None:
            return starts.beside_random(self._warm, random)
        pairs = starts.rough_pairs(random, side.subsample_product(), self.depth, rng)
        return starts.beside_random(pairs and pairs[1], random)

    def _from_subsample(
        self, side: CentredBlocks, rng: np.random.Generator
    ) -> tuple[Self, Array | None]:
        """A solver as narrow as a subsample of the long side allows, and its start. That is None
        if a variance fraction will need more components than were planned for."""
        random, sampled = self._random(min(self.matrix.shape), rng), self.sampled_features
        if sampled:  # this basis lies along the samples, so it may be as deep as it likes
            multiply, depth = starts.product_of_sampled_features(side, sampled, rng), _DEEPEST
        else:
            multiply, depth = side.subsample_product(measured=True), self.depth
        pairs = starts.rough_pairs(random, multiply, depth, rng)
        del multiply
        solver = self if pairs is None else self._narrowed(pairs[0], side.statistics)
        if solver is None:
            return self, None
        start = starts.beside_random(pairs and pairs[1], random[: solver.width])
        start = side.from_scores(start) if sampled else gathered(start, side.active)
        start = start[: side.active.sum()].astype(np.float64, copy=False)
        if self._warm is not None:
            start = starts.beside_random(gathered(self._warm, side.active), start)
        return solver, start

    def _narrowed(self, values: Array, statistics: ScaledMoments) -> Self | None:
        """For what a variance fraction needs of these rough eigenvalues, or None if it is more."""
        if not isinstance(self.goal.n_components, float) or self.count >= statistics.rank:
            return self
        shares = values[: self.count] / statistics.squares.sum()
        if (needed := self.goal.choose(shares, False, self.count)) is None:
            return None
        if self.goal.warm is not None:  # those proved too few, whatever a subsample says
            needed = max(needed, 2 * len(self.goal.warm))
        width = min(self.width, _width_after_subsample(needed))
        return replace(self, width=width, count=min(self.count, width - starts.RANDOM_ROWS))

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
        bases = [(usual, _DEEPEST), (broad, 5), (broad, 3), (usual, 5), (usual, 3), (count + 6, 3)]
        for width, depth in dict.fromkeys((min(wide, self.spanned), deep) for wide, deep in bases):
            yield replace(self, width=width, depth=depth)
        # Blocks on disk can be measured and sampled as cheaply as those in memory.
        if self._is_wide and self._overflow_bytes >= self.itemsize * self.split * self.spanned:
            sampling = (replace(self, depth=depth)._with_subsample() for depth in (5, 4, 3))
            yield from filter(None, sampling)

    def seconds(self, plan: Plan) -> float:
        solver = self._looking_ahead(plan)[0] if self._is_wide else self
        if solver.sampled_features and isinstance(self.goal.n_components, float):
            half = (self.count + 1) // 2  # which is what narrowing leaves on average
            solver = replace(solver, count=half, width=_width_after_subsample(half))
        return Solver.seconds(solver, plan)

    def planned(self, plan: Plan) -> tuple[Self, Plan]:
        """If all the blocks are kept, and a Gram matrix fits beside them, it may take over."""
        solver, plan = self._looking_ahead(plan)
        gram = self._gram_solver()
        if self.goal.solver != "auto" or (beside := gram.beside_kept(plan)) is None:
            return solver, plan
        in_memory = replace(plan, reads=0, staged=False)
        steps = solver.sweeps + (not self.by_rows)
        patience = steps * gram.seconds(in_memory) / solver.seconds(in_memory)
        return replace(solver, patience=patience), beside

    def _looking_ahead(self, plan: Plan) -> tuple[Self, Plan]:
        """With a start from a subsample, if the blocks are all kept and there is room for it."""
        solver = self._with_subsample()
        if solver is None or not (self._is_wide or subsample_size(self.matrix, plan)):
            return self, plan
        beside = solver.beside_kept(plan)
        return (self, plan) if beside is None else (solver, beside)

    def _with_subsample(self) -> Self | None:
        """The solver that would start from a subsample, if the matrix and the goal suit one."""
        matrix, width = self.matrix, _width_after_subsample(self.count)
        known = 0 if self._warm is None else len(self._warm)
        is_narrow = self.width <= width <= min(matrix.shape) / 4
        if matrix.is_sparse or self.on_gpu or known >= self.count or not is_narrow:
            return None
        solver = replace(self, width=width, looks_ahead=True)
        has_enough = solver.sampled_features >= _SAMPLED_PER_VECTOR * width
        return solver if (has_enough if self._is_wide else self.by_rows) else None

    def successors(self) -> Iterator[Solver]:
        yield from replace(self, patience=math.inf, looks_ahead=False).variants()
        if self.goal.solver == "auto":
            yield self._gram_solver()

    @property
    def _is_wide(self) -> bool:
        return self.matrix.shape[1] > self.matrix.shape[0]

    @property
    def sampled_features(self) -> int:
        """How many features its start is found from, at most."""
        samples, features = self.matrix.shape
        room = int(_SAMPLED_MEMORY * self.matrix.resources.own_memory_bytes)
        room //= samples * self.itemsize
        most = min(features // _FEATURES_PER_SAMPLED, _MOST_SAMPLED, room)
        return most * (self.looks_ahead and self._is_wide)

    @cached_property
    def _overflow_bytes(self) -> int:
        return 0 if self.on_gpu else room_for_overflow(self.matrix)

    @property
    def packs_blocks(self) -> bool:
        return self.sampled_features > 0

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
        steps -= bool(self.sampled_features)
        return steps + (steps > 5) * max(0, 5 - self.depth)  # many restarts cost steps

    def needs(self) -> Needs:
        common, size, sparse = super().needs(), self.spanned, self.matrix.is_sparse
        block, basis = self.width * size * self.itemsize, min(self.depth * self.width, size)
        scored = min(self.split, 2 * PAIRS_FOR_MODES) * bool(self.matrix.time_dim)
        carried = self.by_rows * (int(self.matrix.recipe.supplementary.sum()) + scored)
        resident = 8 * basis * (size + 6 * basis) + block + 8 * carried * (basis + 4 * self.width)
        # The sampled features, in parts and whole, are gone before the basis is made.
        sampled = self.matrix.shape[0] * self.sampled_features * self.itemsize
        resident = max(resident, sampled)
        iterating = max(32 * size * self.width, common.summary + block + common.algebra)
        per_line = 2 * self.width * self.itemsize + sparse * size * self.matrix.bytes_per_value
        return replace(
            common,
            per_line=common.per_line + per_line,
            per_task=block * (1 + 3 * sparse) + (self.groups > 1) * 8 * self.width * size,
            summary=common.summary + block,
            sweeps=common.sweeps + 2 * bool(sampled),
            resident=common.resident + resident,
            algebra=max(iterating, 2 * sampled - resident),
            ample_lines=10 * self.width,
            overflow_bytes=self._overflow_bytes,
        )

    def arithmetic_seconds(self, blocks: int) -> tuple[float, float]:
        size, width = self.spanned, self.width
        if self.matrix.is_sparse:
            analysed_bytes = self.matrix.nbytes * self.matrix.shape[1] / self.matrix.source_width
            product = analysed_bytes / 2 * width / _SPARSE_FLOPS[self.itemsize]
        else:
            product = self.split * size * (2.3 * width + 200) / FLOPS[self.itemsize]
        merging = blocks * width * size * 3 * SECONDS_PER_VALUE
        serial = 24 * size * width**2 / FLOPS[8] + 3e-3 + (4 * width) ** 3 * 1.2e-10
        return self.sweeps * (product + merging), self.sweeps * serial


class _GramOfKeptBlocks(GramSolver):
    """A Gram solver that works in whatever precision the blocks were kept in."""

    gains_by_float32 = True

    def successors(self) -> Iterator[Solver]:
        yield self


def _steps_left(ritz: Ritz, count: int, width: int, tol: float) -> float:
    """The steps still needed, by the Chebyshev bound. Too few at first, as the gap looks wider."""
    ratio = safe_divide(ritz.values[count - 1], ritz.values[:width][-1], np.inf)
    excess = np.log(max(1.0, min(1.0, ritz.convergence[:count].max()) / tol))
    return float(safe_divide(excess, 2 * np.arccosh(2 * ratio - 1), np.inf))


def _width_after_subsample(count: int) -> int:
    """Products have a fixed cost, so a few more vectors pay if they save the last step."""
    return 8 * math.ceil(max(1.4 * count, count + 20, min(2 * count + 8, count + 32)) / 8)


def _suits_float32(statistics: ScaledMoments) -> bool:
    low, high = _FLOAT32_SQUARES
    sums = statistics.unscaled_squares[statistics.varying], statistics.squares[statistics.varying]
    return all(low < squares.min() and squares.sum() < high for squares in sums)
