"""Solve on row blocks, which span the features and sum to XᵀX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pca_dist.data.blocks import Blocks
from pca_dist.linalg.arrays import (
    Array,
    as_dtype,
    gathered,
    like,
    namespace,
    numbers,
    quotient,
    spread,
    to_host,
)
from pca_dist.linalg.census import Census
from pca_dist.linalg.lags import (
    PAIRS_FOR_MODES,
    autocorrelation,
    pairs_for_noise,
    pairs_to_keep,
    residual_autocorrelation,
)
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.product import Sketch, add_scatter_of_rows, scatter_times, scores_and_product
from pca_dist.linalg.scaling import Statistics
from pca_dist.solvers.centred import Centred
from pca_dist.solvers.gaps import check_gaps
from pca_dist.solvers.persistence import Neighbours, rows_of
from pca_dist.solvers.problem import Directions, Problem, Summary
from pca_dist.solvers.totals import ScatterOf, Totals, prepared

# Among more, a random row would be too slow to find a direction that the rehearsal lacked.
_REHEARSED_FEATURES = 2**15


def merge_scatter(first: Any, second: Any) -> tuple[Moments, Any]:
    moments, between = first.moments.merge(second.moments)
    return moments, first.scatter.merge(second.scatter).extended(between)


@dataclass(frozen=True)
class _RowSurvey:
    census: Census
    moments: Moments
    scatter: Any
    picked: list[tuple[Array, Array]]

    @classmethod
    def of(cls, block: Centred, scatter_of: ScatterOf, shrink: Any) -> "_RowSurvey":
        seen = block.presence
        census = Census(seen.columns, numbers(block.rows)[~seen.rows], seen.finite, seen.infinite)
        return cls(census, block.moments, shrink(scatter_of(block.deviations)), block.picked)

    def merge(self, other: "_RowSurvey", shrink: Any) -> "_RowSurvey":
        moments, scatter = merge_scatter(self, other)
        census, picked = self.census.merge(other.census), self.picked + other.picked
        return _RowSurvey(census, moments, shrink(scatter), picked)


def _unchanged(scatter: Any) -> Any:
    return scatter


class RowBlocks:
    """Eigenvectors are the components themselves."""

    def __init__(
        self, raw: Blocks, problem: Problem, dtype: Any, kept: int, iterating: bool = False
    ) -> None:
        self._problem, self._dtype, self.size = problem, dtype, problem.layout.size
        self._picked = self._scored = None
        if problem.is_series:
            # An iteration scores every sample anyway, so it copies only enough for the noise.
            count = pairs_for_noise(self.size) if iterating else pairs_to_keep(self.size)
            self._picked = Neighbours.of(problem.table, count)
            self._scored = Neighbours.of(problem.table, PAIRS_FOR_MODES) if iterating else None
        centred = raw.map(partial(Centred.of, dtype=dtype, neighbours=self._picked))
        self._blocks = centred.keep(kept, "Reading")
        self._summary: Summary | None = None

    @property
    def summary(self) -> Summary | None:
        """That of the first pass, on the host, if it holds the whole scatter."""
        if self._summary is None or isinstance(self._summary.scatter, Sketch):
            return None
        return replace(self._summary, scatter=self._summary.scatter.on_host())

    def summarise(
        self, scatter_of: ScatterOf, shrink: Any = _unchanged, earlier: Moments | None = None
    ) -> Summary:
        """One pass. The `earlier` batches' means serve to centre neighbouring samples."""
        survey = self._blocks.reduce(
            partial(_RowSurvey.of, scatter_of=scatter_of, shrink=shrink),
            "Summarising",
            partial(_RowSurvey.merge, shrink=shrink),
        )
        census = survey.census
        check_gaps(census, self._blocks, self._problem.layout, census.empty, census.spanned)
        samples = self._problem.table.shape[0] - len(census.empty)
        lags = None
        if self._picked is not None:
            values = self._picked.assembled(survey.picked)
            known = survey.moments if earlier is None else earlier.merge(survey.moments)[0]
            lags = self._picked.scatter(values, self._problem.table, known)
        self._summary = Summary(samples, census.spanned, survey.moments, survey.scatter, lags)
        return self._summary

    def scatter(self, scatter_of: ScatterOf) -> tuple[Totals, Any]:
        return prepared(self.summarise(scatter_of), self._problem.goal)

    def rehearsal(self) -> Callable[[Array], Array] | None:
        """The product with a small share of the samples, if those say enough about the rest."""
        blocks, recipe = self._blocks, self._problem.goal.recipe
        count = min(len(blocks.kept), 2 * (blocks.grid.count // 12))
        scaled = recipe.standardize or recipe.balanced or np.ptp(recipe.weights)
        if not count or scaled or self.size > min(blocks.table.shape[0], _REHEARSED_FEATURES):
            return None

        def multiply(vectors: Array) -> Array:
            kernel = partial(_own_product, vectors=vectors.astype(self._dtype))
            return to_host(blocks.reduce_kept(count, kernel, _add_unchecked)).astype(np.float64)

        return multiply

    def multiply(self, totals: Totals, vectors: Array, stage: str) -> Array:
        """The product with the analysed scatter matrix. Each row is followed by that with the
        supplementary features, and by the scores of some neighbouring samples."""
        found, active = totals.statistics, totals.active
        scaled = bool((found.scaling.factor[active] != 1).any())
        factor = like(found.scaling.factor[active], vectors)
        vectors = spread(vectors * factor if scaled else vectors, active, self._dtype)
        kernel = partial(_row_product, vectors=vectors, found=found, neighbours=self._scored)
        whole, scores = self._blocks.reduce(kernel, stage, _add_products)
        carried = [to_host(gathered(whole, self._problem.goal.recipe.supplementary))]
        if self._scored is not None:
            carried.append(self._scored.assembled(scores).T)
        product = as_dtype(gathered(whole, active), np.float64)
        if scaled:
            product *= factor
        if not (extra := np.hstack(carried)).size:
            return product
        return namespace(product).concat([product, like(extra, product)], axis=1)

    def directions(self, totals: Totals, vectors: Array) -> Directions:
        assert self._summary is not None
        supplementary, size = self._problem.goal.recipe.supplementary, int(totals.active.sum())
        if not isinstance(self._summary.scatter, Sketch):
            return directions_from(self._summary, supplementary, totals, vectors)
        vectors, products, scores = np.split(vectors, [size, size + supplementary.sum()], axis=1)
        products = products.reshape(len(vectors), supplementary.sum())
        directions = _with_memory(spread(vectors, totals.active), products, self._summary, totals)
        if self._scored is None or not len(vectors):
            return directions
        return replace(directions, mode_memory=self._scored.autocorrelations(scores.T))


def directions_from(
    summary: Summary, supplementary: Array, totals: Totals, vectors: Array
) -> Directions:
    """For eigenvectors of a summary that holds the whole scatter."""
    components, statistics = spread(vectors, totals.active), totals.statistics
    products = np.empty((len(vectors), 0))
    if supplementary.any():
        scaled, offsets = components * statistics.scaling.factor, statistics.offset_rows
        products = summary.scatter.times(scaled, supplementary)
        products += scaled @ offsets.T @ offsets[:, supplementary]
    return _with_memory(components, products, summary, totals)


def _with_memory(
    components: Array, products: Array, summary: Summary, totals: Totals
) -> Directions:
    if summary.lags is None:
        return Directions(components, products)
    factor = np.where(totals.active, totals.statistics.scaling.factor, 0)
    total, by_mode = summary.lags.squares(factor, components)
    noise = residual_autocorrelation(total, by_mode)
    return Directions(components, products, autocorrelation(by_mode), noise)


def _add_unchecked(first: Array, second: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the range of the values is not known yet
        return first + second


def _own_product(block: Centred, vectors: Array) -> Array:
    return scatter_times(vectors, block.deviations)


def _row_product(
    block: Centred, vectors: Array, found: Statistics, neighbours: Neighbours | None
) -> tuple[Array, list[tuple[Array, Array]]]:
    scores, product = scores_and_product(vectors, block.deviations)
    between = found.rows_for(block.moments)
    add_scatter_of_rows(product, vectors, between)
    if neighbours is None or not len(rows := neighbours.within(block.rows)):
        return product, []
    # The block was centred on its own means, and its rows were weighted.
    shifts = between @ to_host(vectors).T / np.sqrt(block.moments.weights)[:, None]
    scores = rows_of(scores, rows) + block.members.matrix()[rows] @ shifts
    scores = quotient(scores, np.sqrt(block.members.weights[rows, None]), np.nan)
    return product, [(numbers(block.rows)[rows], scores)]


def _add_products(first: tuple[Array, Any], second: tuple[Array, Any]) -> tuple[Array, Any]:
    return first[0] + second[0], first[1] + second[1]
