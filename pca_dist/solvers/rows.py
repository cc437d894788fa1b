"""Solve on row blocks, which span the features and sum to XᵀX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from pca_dist.data.blocks import Blocks
from pca_dist.linalg.arrays import (
    Array,
    as_dtype,
    gathered,
    like,
    numbers,
    spread,
    to_host,
)
from pca_dist.linalg.census import Census
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.product import Sketch, add_scatter_of_rows, scatter_times
from pca_dist.linalg.scaling import Statistics
from pca_dist.solvers.centred import Centred
from pca_dist.solvers.gaps import check_gaps
from pca_dist.solvers.problem import Problem, Summary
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

    @classmethod
    def of(cls, block: Centred, scatter_of: ScatterOf, shrink: Any) -> "_RowSurvey":
        seen = block.presence
        census = Census(seen.columns, numbers(block.rows)[~seen.rows], seen.finite, seen.infinite)
        return cls(census, block.moments, shrink(scatter_of(block.deviations)))

    def merge(self, other: "_RowSurvey", shrink: Any) -> "_RowSurvey":
        moments, scatter = merge_scatter(self, other)
        return _RowSurvey(self.census.merge(other.census), moments, shrink(scatter))


def _unchanged(scatter: Any) -> Any:
    return scatter


class RowBlocks:
    """Eigenvectors are the components themselves."""

    def __init__(self, raw: Blocks, problem: Problem, dtype: Any, kept: int) -> None:
        self._problem, self._dtype = problem, dtype
        self._blocks = raw.map(partial(Centred.of, dtype=dtype)).keep(kept, "Reading")
        self.size = problem.layout.size
        self._summary: Summary | None = None

    @property
    def summary(self) -> Summary | None:
        """That of the first pass, on the host, if it holds the whole scatter."""
        if self._summary is None or isinstance(self._summary.scatter, Sketch):
            return None
        return replace(self._summary, scatter=self._summary.scatter.on_host())

    def summarise(self, scatter_of: ScatterOf, shrink: Any = _unchanged) -> Summary:
        survey = self._blocks.reduce(
            partial(_RowSurvey.of, scatter_of=scatter_of, shrink=shrink),
            "Summarising",
            partial(_RowSurvey.merge, shrink=shrink),
        )
        census = survey.census
        check_gaps(census, self._blocks, self._problem.layout, census.empty, census.spanned)
        samples = self._problem.table.shape[0] - len(census.empty)
        self._summary = Summary(samples, census.spanned, survey.moments, survey.scatter)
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
        found, active = totals.statistics, totals.active
        scaled = bool((found.scaling.factor[active] != 1).any())
        factor = like(found.scaling.factor[active], vectors)
        vectors = spread(vectors * factor if scaled else vectors, active, self._dtype)
        kernel = partial(_row_product, vectors=vectors, found=found)
        product = as_dtype(gathered(self._blocks.reduce(kernel, stage, add), active), np.float64)
        if scaled:
            product *= factor
        return product

    def components(self, totals: Totals, vectors: Array) -> Array:
        return spread(vectors, totals.active)


def _add_unchecked(first: Array, second: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the range of the values is not known yet
        return first + second


def _own_product(block: Centred, vectors: Array) -> Array:
    return scatter_times(vectors, block.deviations)


def _row_product(block: Centred, vectors: Array, found: Statistics) -> Array:
    product = scatter_times(vectors, block.deviations)
    add_scatter_of_rows(product, vectors, found.rows_for(block.moments))
    return product
