"""Solve on column panels, which span the samples and sum to XXᵀ.

That has the same eigenvalues as XᵀX, and `ColumnPanels` offers the same passes as `RowBlocks`, so
each solver is written once.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from pca_dist.data.blocks import Blocks
from pca_dist.linalg.arrays import Array, as_dtype, gathered, numbers, spread, to_host
from pca_dist.linalg.census import Census
from pca_dist.linalg.deviations import (
    Deviations,
    column_squares,
    columns_of,
    combine,
    shift_and_scale,
)
from pca_dist.linalg.lags import (
    PAIRS_FOR_MODES,
    lag_squares,
    pairs_for_noise,
    residual_autocorrelation,
)
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.orthogonal import orthonormal_rows
from pca_dist.linalg.product import scatter_times
from pca_dist.linalg.scaling import Recipe, statistics
from pca_dist.solvers.centred import Centred
from pca_dist.solvers.gaps import check_gaps
from pca_dist.solvers.persistence import Neighbours, rows_of
from pca_dist.solvers.problem import Directions, Goal, Problem, Summary
from pca_dist.solvers.totals import ScatterOf, Totals


@dataclass(frozen=True)
class _Panel:
    """A column panel holds every sample, so it is centred and scaled for good on its own."""

    block: Centred
    squares: Array  # about the group means, before scaling
    supplementary: tuple[Array, Deviations] | None = None  # which features, centred but unscaled

    @classmethod
    def of(cls, block: Centred, recipe: Recipe) -> "_Panel":
        squares, supplementary = column_squares(block.deviations), None
        if len(block.moments.groups):
            own, members = recipe.for_columns(block.columns), block.members.matrix()
            found = statistics(block.moments, squares, block.presence.columns, own)
            if (chosen := recipe.supplementary[block.columns]).any():
                values, offsets = columns_of(block.deviations, chosen), found.offsets[:, chosen]
                values = shift_and_scale(values, members, offsets, np.ones(chosen.sum()))
                supplementary = numbers(block.columns)[chosen], values
            factor = np.where(found.squares > 0, found.scaling.factor, 0)
            values = shift_and_scale(block.deviations, members, found.offsets, factor)
            block = replace(block, deviations=values)
        return cls(block, squares, supplementary)

    def __sizeof__(self) -> int:
        return self.block.__sizeof__()


@dataclass(frozen=True)
class _PanelSurvey:
    census: Census
    parts: list[tuple[slice | Array, Moments, Array]]  # columns, their moments and their squares
    scatter: Any

    @classmethod
    def of(cls, panel: _Panel, scatter_of: ScatterOf) -> "_PanelSurvey":
        block, seen = panel.block, panel.block.presence
        empty = numbers(block.columns)[~seen.columns]
        parts = [(block.columns, block.moments, panel.squares)] if len(block.moments.groups) else []
        census = Census(seen.rows, empty, seen.finite, seen.infinite)
        return cls(census, parts, scatter_of(block.deviations.T))

    def merge(self, other: "_PanelSurvey") -> "_PanelSurvey":
        census, scatter = self.census.merge(other.census), self.scatter.merge(other.scatter)
        return _PanelSurvey(census, self.parts + other.parts, scatter)


class ColumnPanels:
    """Eigenvectors are the normalised scores, and one more pass turns them into components."""

    summary = None

    def __init__(self, raw: Blocks, problem: Problem, dtype: Any, kept: int) -> None:
        self._problem, self._dtype = problem, dtype
        self.size = problem.table.shape[0]
        centred, recipe = raw.map(partial(Centred.of, dtype=dtype)), problem.goal.recipe
        if recipe.balanced:
            # A variable's total variance spans panels, so it takes a pass of its own.
            self._blocks = centred.map(partial(_Panel.of, recipe=recipe))
            weights = recipe.weights.copy()
            plain = replace(problem.goal, recipe=replace(recipe, balanced=()))
            found = self._survey(_NoScatter.of, plain)[0].statistics
            for features in recipe.balanced:
                weights[features] /= np.sqrt(found.squares[features].sum() / found.divisor) or 1
            recipe = replace(recipe, weights=weights)
        self._blocks = centred.map(partial(_Panel.of, recipe=recipe)).keep(kept, "Reading")

    def scatter(self, scatter_of: ScatterOf) -> tuple[Totals, Any]:
        totals, scatter = self._survey(scatter_of, self._problem.goal)
        return totals, scatter.restricted(totals.active, np.ones(self.size))

    def _survey(self, scatter_of: ScatterOf, goal: Goal) -> tuple[Totals, Any]:
        survey = self._blocks.reduce(partial(_PanelSurvey.of, scatter_of=scatter_of), "Summarising")
        census, width = survey.census, self._problem.layout.size
        valid = np.ones(width, bool)
        valid[census.empty] = False
        check_gaps(
            census, self._blocks, self._problem.layout, np.flatnonzero(~census.spanned), valid
        )
        goal.check(int(census.spanned.sum()), int(valid.sum()))
        first = survey.parts[0][1]
        origin, squares, means = (
            np.zeros(width),
            np.zeros(width),
            np.zeros((len(first.groups), width)),
        )
        for columns, moments, own in survey.parts:
            origin[columns], squares[columns], means[:, columns] = (
                moments.origin,
                own,
                moments.means,
            )
        moments = replace(first, origin=origin, means=means)
        summary = Summary(int(census.spanned.sum()), valid, moments, None)
        return Totals.of(summary, squares, goal, census.spanned), survey.scatter

    def multiply(self, totals: Totals, vectors: Array, stage: str) -> Array:
        kernel = partial(_panel_product, vectors=spread(vectors, totals.active, self._dtype))
        return as_dtype(
            gathered(self._blocks.reduce(kernel, stage, add), totals.active), np.float64
        )

    def directions(self, totals: Totals, vectors: Array) -> Directions:
        problem, supplementary = self._problem, self._problem.goal.recipe.supplementary
        components = np.zeros((len(vectors), problem.layout.size))
        products, lagged = np.zeros((len(vectors), supplementary.sum())), np.zeros(2)
        if not len(vectors):
            return Directions(components, products)
        vectors, places = spread(vectors, totals.active), np.cumsum(supplementary) - 1
        count = pairs_for_noise(problem.layout.size)
        neighbours = Neighbours.of(problem.table, count) if problem.is_series else None
        kernel = partial(_panel_directions, vectors=vectors, neighbours=neighbours)
        for part in self._blocks.reduce(kernel, "Forming components", add):
            components[:, part.columns] = part.components
            products[:, places[part.supplementary]] = part.products
            lagged += part.lag_squares
        singular = np.linalg.norm(components, axis=1)
        # Rounding leaves traces of the strong components in the weak ones.
        varying = totals.statistics.squares > 0
        components = spread(orthonormal_rows(gathered(components, varying)), varying)
        directions = Directions(components, products * singular[:, None])
        if neighbours is None:
            return directions
        weights = problem.table.per_sample.get("weight", 1.0) * totals.active
        scores = np.where(weights[:, None] > 0, vectors.T * singular, np.nan)
        by_mode = lag_squares(*neighbours.paired(scores[neighbours.samples]))
        many = Neighbours.of(problem.table, PAIRS_FOR_MODES)
        scores = scores[many.samples] / np.sqrt(weights[many.samples, None])
        noise = residual_autocorrelation(lagged, by_mode)
        return replace(directions, mode_memory=many.autocorrelations(scores), noise_memory=noise)


def _panel_product(panel: _Panel, vectors: Array) -> Array:
    return scatter_times(vectors, panel.block.deviations.T)


class _PanelDirections(NamedTuple):
    columns: slice | Array
    components: Array  # not yet of unit length
    supplementary: Array  # the numbers of those features
    products: Array  # theirs with the normalised scores
    lag_squares: Array  # (2,) over all the panel's features


def _panel_directions(
    panel: _Panel, vectors: Array, neighbours: Neighbours | None
) -> list[_PanelDirections]:
    block, lagged = panel.block, np.zeros(2)
    features, products = np.zeros(0, int), vectors[:, :0]
    if panel.supplementary is not None:
        features, values = panel.supplementary
        products = to_host(combine(vectors, values))
    if neighbours is not None:
        values = rows_of(block.deviations, neighbours.samples).astype(np.float64)
        values[block.members.weights[neighbours.samples] == 0] = np.nan
        lagged = lag_squares(*neighbours.paired(values)).sum(axis=1)
    components = to_host(combine(vectors, block.deviations))
    return [_PanelDirections(block.columns, components, features, products, lagged)]


class _NoScatter:
    @classmethod
    def of(cls, _: Any) -> "_NoScatter":
        return cls()

    def merge(self, _: Any) -> "_NoScatter":
        return self
