"""Solve on row blocks, which span the features and sum to XᵀX."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add, iadd
from typing import TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import Array, cast_like, gathered, numbers, spread, to_host
from pca_dist.linalg.deviations import (
    Deviations,
)
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.lags import (
    PAIRS_FOR_MODES,
    pairs_to_keep,
)
from pca_dist.linalg.product import add_scatter_of_rows
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.linalg.scatter import Scatter
from pca_dist.matrix import first_pass
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Centred, ScatterOf, Shrink, Summary
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid
from pca_dist.matrix.sizing import Plan
from pca_dist.solvers import row_kernels as kernels
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.persistence import Neighbours
from pca_dist.solvers.spectrum import Directions

S = TypeVar("S", bound=Scatter)
T = TypeVar("T")
# In a higher rank, a random row would be too slow to find a direction that a subsample lacked.
_SUBSAMPLED_RANK = 2**15


def subsample_size(matrix: Matrix, plan: Plan) -> int:
    """How many of the kept blocks an iteration may start from."""
    samples, features = matrix.shape
    # Few samples say little about many features. That is worth its cost only if it saves reads.
    too_few = features > samples and (plan.kept == plan.grid.count or matrix.is_sparse)
    if too_few or min(samples, features) > _SUBSAMPLED_RANK:
        return 0
    return min(plan.kept, 2 * (plan.grid.count // 12))


class RowBlocks:
    """The passes for XᵀX, whose eigenvectors are the components. `scatter` is the first."""

    statistics: ScaledMoments
    active: Array  # bool, for each feature: takes part in the eigenproblem

    def __init__(
        self, raw: Blocks, goal: Goal, dtype: DTypeLike, picked_pairs: int = 0, packs: bool = False
    ) -> None:
        """`picked_pairs` of neighbouring samples are copied, to measure their persistence. With
        `packs`, dense blocks are kept without the masked features, if those are many."""
        self._matrix, self._goal, self._dtype = raw.matrix, goal, dtype
        self._picked = Neighbours.of(raw.matrix, picked_pairs) if picked_pairs else None
        self._scored: Neighbours | None = None
        picks = self._picked.samples if self._picked else None
        centred, self._packs = raw.map(partial(Centred.of, dtype=dtype, picks=picks)), packs
        self._blocks = (centred.map(kernels.packed) if packs else centred).keep()

    def only(self, chosen: Array, matrix: Matrix) -> "RowBlocks":
        """The passes over some of the blocks (a mask), which are all kept and make up `matrix`.
        Their samples keep their numbers, and their persistence is not measured."""
        blocks, side = self._blocks, copy.copy(self)
        lengths = np.diff(blocks.grid.rows[0])[chosen]
        plan = replace(blocks.plan, grid=Grid((np.cumsum([0, *lengths]),)), kept=len(lengths))
        kept = list(itertools.compress(blocks.kept, chosen))
        side._blocks, side._picked = replace(blocks, matrix=matrix, plan=plan, kept=kept), None
        return side

    def summarise(
        self, scatter_of: ScatterOf, shrink: Shrink | None = None, earlier: Summary | None = None
    ) -> Summary:
        """The first pass. The means of `earlier` batches help to centre neighbouring samples."""
        summary_of = partial(kernels.summarised, scatter_of=scatter_of, shrink=shrink)
        summary = first_pass.summarise(self._blocks, summary_of, shrink)
        if self._picked is None:
            return summary
        parts = ((numbers(block.rows), block.values) for block in summary.picked)
        values = self._picked.assembled(parts, self._matrix.shape[1])
        moments = summary.moments if earlier is None else earlier.moments.merge(summary.moments)[0]
        return replace(summary, picked=(), lags=self._picked.scatter(values, self._matrix, moments))

    def scatter(self, scatter_of: Callable[[Deviations], S]) -> S:
        """The scatter of the analysed matrix, on its active features."""
        summary = self._summary = self.summarise(scatter_of)
        scatter = cast(S, summary.scatter)
        self._goal.check(summary.n_samples, int(summary.valid.sum()))
        self.statistics = first_pass.statistics_of(summary, scatter.squares, self._matrix.recipe)
        self.active = self.statistics.varying
        self._held = summary.valid | (not (self._packs and kernels.is_worth_packing(summary.valid)))
        return analysed_scatter(scatter, self.statistics)

    def whole_summary(self) -> Summary | None:
        """That of the first pass, on the host, if it holds the whole scatter."""
        if not isinstance(scatter := self._summary.scatter, Gram | Factor):
            return None
        return replace(self._summary, scatter=scatter.on_host())

    def subsample_product(self, measured: bool = False) -> Callable[[Array], Array] | None:
        """The product with an estimate of the scatter matrix from a small share of the samples, if
        those say enough about the rest. Scales are known once the blocks are `measured`."""
        blocks, recipe = self._blocks, self._matrix.recipe
        count = subsample_size(self._matrix, blocks.plan)
        scaled = recipe.standardize or recipe.balanced or np.ptp(recipe.weights)
        if not count or (scaled and not measured):
            return None
        factor = self.statistics.scaling.factor if measured else 1.0

        def multiply(vectors: Array) -> Array:
            kernel = partial(kernels.local_product, vectors=(vectors * factor).astype(self._dtype))
            product = to_host(blocks.reduce_kept(count, kernel, kernels.add_unchecked))
            return product.astype(np.float64) * (factor * blocks.grid.count / count)

        return multiply

    def product_of_columns(self, scales: Array) -> Callable[[Array], Array]:
        """The product with XXᵀ of the analysed matrix's columns times `scales`, most of them 0."""
        kernel = partial(kernels.scaled_columns, scales=scales * self.statistics.scaling.factor)
        parts = self._reduce(kernel, "Sampling features", add)

        def multiply(scores: Array) -> Array:
            scores, product = scores.astype(self._dtype), np.zeros(scores.shape)
            directions = reduce(iadd, (scores[:, rows] @ part for rows, part in parts))
            for rows, part in parts:
                product[:, rows] = (part @ directions.T).T
            return product

        return multiply

    def from_scores(self, scores: Array) -> Array:
        """The directions that go with these (count, samples) scores. It costs half a product."""
        whole = self._reduce(
            partial(kernels.combined, scores=scores), "Starting the iteration", add
        )
        factor = self.statistics.scaling.factor[self.active]
        return gathered(whole, self.active[self._held]) * factor

    def multiply(self, vectors: Array, stage: str) -> Array:
        """The product with the analysed scatter matrix. Each row is followed by that with the
        supplementary features, and by the scores of some neighbouring samples."""
        statistics, count, active = self.statistics, vectors.shape[0], self.active[self._held]
        if self._picked is not None and self._matrix.time_dim and self._scored is None:
            self._scored = Neighbours.of(self._matrix, PAIRS_FOR_MODES)
        scaled = bool((statistics.scaling.factor[self.active] != 1).any())
        factor = cast_like(statistics.scaling.factor[self.active], vectors)
        vectors = spread(vectors * factor if scaled else vectors, active, self._dtype)
        scored = self._scored.samples if self._scored else None
        # Adding a block's offsets sweeps its whole product, so a few are better added all at once.
        gathers = 4 * self._blocks.grid.count * statistics.recipe.n_coefficients <= count
        kernel = partial(kernels.product, vectors=vectors, scored=scored, gathers=gathers)
        whole, scores, offset_rows = self._reduce(kernel, stage, kernels.Product.merge)
        whole = arrays.as_dtype(whole, np.float64)
        if offset_rows:
            add_scatter_of_rows(whole, vectors, np.concatenate(offset_rows))
        supplementary = statistics.recipe.supplementary
        held = to_host(gathered(whole, supplementary[self._held]))
        carried = [spread(held, self._held[supplementary])]
        if self._scored is not None:
            carried.append(self._scored.assembled(scores, count).T)
        product = gathered(whole, active)
        if scaled:
            product *= factor
        if not (extra := np.hstack(carried)).size:
            return product
        return arrays.namespace(product).concat([product, cast_like(extra, product)], axis=1)

    def _reduce(
        self, kernel: Callable[[kernels.Part], T], stage: str, merge: Callable[[T, T], T]
    ) -> T:
        part_of = partial(kernels.Part.of, statistics=self.statistics, held=self._held)
        return self._blocks.map(part_of).reduce(kernel, stage, merge)

    def directions(self, vectors: Array) -> Directions:
        """The directions of eigenvectors, or of Ritz vectors with what `multiply` appends."""
        if isinstance(self._summary.scatter, Gram | Factor):
            return directions_from(self._summary, self.statistics, vectors)
        ends = np.cumsum([self.active.sum(), self.statistics.recipe.supplementary.sum()])
        vectors, products, scores = np.split(vectors, ends, axis=1)
        components = spread(vectors, self.active)
        directions = _with_memory(components, products, self._summary, self.statistics)
        if self._scored is not None:
            directions["mode_memory"] = self._scored.autocorrelations(scores.T)
        return directions


def analysed_scatter(scatter: S, statistics: ScaledMoments) -> S:
    """The analysed matrix's scatter, from that about the group means. It costs no pass."""
    if statistics.offsets.any():
        scatter = scatter.extended(statistics.offset_rows)
    return scatter.restricted(statistics.varying, statistics.scaling.factor)


def directions_from(summary: Summary, statistics: ScaledMoments, vectors: Array) -> Directions:
    """The directions of the eigenvectors of a summary that holds the whole scatter."""
    assert isinstance(summary.scatter, Gram | Factor)
    components, products = spread(vectors, statistics.varying), np.empty((len(vectors), 0))
    if (supplementary := statistics.recipe.supplementary).any():
        scaled, offsets = components * statistics.scaling.factor, statistics.offset_rows
        products = summary.scatter.times(scaled, supplementary)
        products += scaled @ offsets.T @ offsets[:, supplementary]
    return _with_memory(components, products, summary, statistics)


def _with_memory(
    components: Array, products: Array, summary: Summary, statistics: ScaledMoments
) -> Directions:
    directions = Directions(components=components, supplementary=products)
    if summary.lags is not None:
        factor = np.where(statistics.varying, statistics.scaling.factor, 0)
        (_, rows, features), samples = summary.lags.rows.shape, statistics.n_samples
        # Rows that a factorisation has cut down to the features stand for more pairs.
        pairs = min(samples - 1, pairs_to_keep(features)) if rows >= features else rows
        memories = summary.lags.memories(factor, components, pairs)
        directions["mode_memory"], directions["noise_memory"] = memories
    return directions
