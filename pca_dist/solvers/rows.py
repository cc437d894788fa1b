"""Solve on row blocks, which span the features and sum to XᵀX."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import Array, cast_like, gathered, numbers, spread, to_host
from pca_dist.linalg.deviations import Deviations
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.lags import (
    PAIRS_FOR_MODES,
    pairs_to_keep,
)
from pca_dist.linalg.product import add_scatter_of_rows, scatter_times, scores_and_product
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.linalg.scatter import Scatter
from pca_dist.matrix import first_pass
from pca_dist.matrix.block import rows_in_block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Centred, ScatterOf, Shrink, Summary
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.persistence import Neighbours
from pca_dist.solvers.spectrum import Directions

S = TypeVar("S", bound=Scatter)
# A product with the scatter matrix, and the scores of some samples, each part with their numbers.
_Product: TypeAlias = tuple[Array, list[tuple[Array, Array]]]
# Among more, a random row would be too slow to find a direction that a subsample lacked.
_SUBSAMPLED_FEATURES = 2**15


class RowBlocks:
    """The passes for XᵀX, whose eigenvectors are the components. `scatter` is the first."""

    statistics: ScaledMoments
    active: Array  # bool, for each feature: takes part in the eigenproblem

    def __init__(self, raw: Blocks, goal: Goal, dtype: DTypeLike, picked_pairs: int = 0) -> None:
        """`picked_pairs` of neighbouring samples are copied, to measure their persistence."""
        self._matrix, self._goal, self._dtype = raw.matrix, goal, dtype
        self._picked = Neighbours.of(raw.matrix, picked_pairs) if picked_pairs else None
        self._scored: Neighbours | None = None
        picks = self._picked.samples if self._picked else None
        self._blocks = raw.map(partial(Centred.of, dtype=dtype, picks=picks)).keep()

    def summarise(
        self, scatter_of: ScatterOf, shrink: Shrink | None = None, earlier: Summary | None = None
    ) -> Summary:
        """The first pass. The means of `earlier` batches help to centre neighbouring samples."""
        summary_of = partial(Centred.summarised, scatter_of=scatter_of, shrink=shrink)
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
        return analysed_scatter(scatter, self.statistics)

    def whole_summary(self) -> Summary | None:
        """That of the first pass, on the host, if it holds the whole scatter."""
        if not isinstance(scatter := self._summary.scatter, Gram | Factor):
            return None
        return replace(self._summary, scatter=scatter.on_host())

    def subsample_product(self) -> Callable[[Array], Array] | None:
        """The product with a small share of the samples, if those say enough about the rest."""
        blocks, recipe, (samples, features) = self._blocks, self._matrix.recipe, self._matrix.shape
        count = min(len(blocks.kept), 2 * (blocks.grid.count // 12))
        scaled = recipe.standardize or recipe.balanced or np.ptp(recipe.weights)
        if not count or scaled or features > min(samples, _SUBSAMPLED_FEATURES):
            return None

        def multiply(vectors: Array) -> Array:
            kernel = partial(_local_product, vectors=vectors.astype(self._dtype))
            return to_host(blocks.reduce_kept(count, kernel, _add_unchecked)).astype(np.float64)

        return multiply

    def multiply(self, vectors: Array, stage: str) -> Array:
        """The product with the analysed scatter matrix. Each row is followed by that with the
        supplementary features, and by the scores of some neighbouring samples."""
        statistics, count = self.statistics, vectors.shape[0]
        if self._picked is not None and self._matrix.time_dim and self._scored is None:
            self._scored = Neighbours.of(self._matrix, PAIRS_FOR_MODES)
        scaled = bool((statistics.scaling.factor[self.active] != 1).any())
        factor = cast_like(statistics.scaling.factor[self.active], vectors)
        vectors = spread(vectors * factor if scaled else vectors, self.active, self._dtype)
        scored = self._scored.samples if self._scored else None
        kernel = partial(_product, vectors=vectors, statistics=statistics, scored=scored)
        whole, scores = self._blocks.reduce(kernel, stage, _add_products)
        carried = [to_host(gathered(whole, statistics.recipe.supplementary))]
        if self._scored is not None:
            carried.append(self._scored.assembled(scores, count).T)
        product = arrays.as_dtype(gathered(whole, self.active), np.float64)
        if scaled:
            product *= factor
        if not (extra := np.hstack(carried)).size:
            return product
        return arrays.namespace(product).concat([product, cast_like(extra, product)], axis=1)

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


def _add_unchecked(first: Array, second: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the range of the values is not known yet
        return first + second


def _local_product(block: Centred, vectors: Array) -> Array:
    return scatter_times(vectors, block.deviations)


def _product(
    block: Centred, vectors: Array, statistics: ScaledMoments, scored: Array | None
) -> _Product:
    scores, product = scores_and_product(vectors, block.deviations)
    moments = block.summary.moments
    offsets = statistics.offsets_for(moments)
    add_scatter_of_rows(product, vectors, moments.as_rows(offsets))
    if scored is None or not len(rows := rows_in_block(block.rows, scored)):
        return product, []
    # The block was centred by its own fit, and its rows were weighted.
    shifts = offsets @ to_host(vectors).T
    scores = arrays.rows_of(scores, rows) + block.members()[rows] @ shifts
    scores = arrays.safe_divide(scores, np.sqrt(block.weights[rows, None]), np.nan)
    return product, [(numbers(block.rows)[rows], scores)]


def _add_products(first: _Product, second: _Product) -> _Product:
    return first[0] + second[0], first[1] + second[1]
