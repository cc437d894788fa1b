"""Solve on column panels, which span the samples and sum to XXᵀ.

That has the same eigenvalues as XᵀX, and `ColumnPanels` offers the same passes as `RowBlocks`, so
each solver is written once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.linalg import arrays, deviations, lags
from pca_dist.linalg.arrays import Array, Positions, gathered, spread, to_host
from pca_dist.linalg.deviations import Deviations
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.orthogonal import orthonormal_rows
from pca_dist.linalg.product import scatter_times
from pca_dist.linalg.scaling import Recipe, ScaledMoments
from pca_dist.linalg.scatter import Diagonal, Scatter
from pca_dist.linalg.statistics import statistics
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Centred, ScatterOf, Summary, check_size, statistics_of
from pca_dist.matrix.gaps import check_no_gaps
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.persistence import Neighbours
from pca_dist.solvers.spectrum import Directions

S = TypeVar("S", bound=Scatter)


@dataclass(frozen=True)
class _Panel:
    """A column panel holds every sample, so it is centred and scaled for good on its own."""

    block: Centred
    squares: Array  # about the group means, before scaling
    supplementary: tuple[Array, Deviations] | None = None  # which features, centred but unscaled

    @classmethod
    def of(cls, block: Centred, recipe: Recipe, copied: Array) -> "_Panel":
        """`copied` marks the supplementary features."""
        squares = deviations.column_squares(block.deviations)
        summary, supplementary = block.summary, None
        if not len(summary.moments.groups):
            return cls(block, squares)
        members, part = block.members(), recipe.for_columns(block.columns)
        local = statistics(summary.moments, squares, summary.valid, part, summary.n_samples)
        if (chosen := copied[block.columns]).any():
            values = deviations.columns_of(block.deviations, chosen)
            offsets = local.offsets[:, chosen]
            values = deviations.shift_and_scale(values, members, offsets, np.ones(chosen.sum()))
            supplementary = arrays.numbers(block.columns)[chosen], values
        factor = np.where(local.varying, local.scaling.factor, 0)
        values = deviations.shift_and_scale(block.deviations, members, local.offsets, factor)
        return cls(replace(block, deviations=values), squares, supplementary)

    def __sizeof__(self) -> int:
        return self.block.__sizeof__()


@dataclass(frozen=True)
class _SideBySide:
    """The summaries of some panels, and the sum of their scatter of the samples."""

    parts: list[tuple[Positions, Summary, Array]]  # columns, their summary and their squares
    present: Array  # bool: the sample holds a value
    scatter: Scatter

    @classmethod
    def of(cls, panel: _Panel, scatter_of: ScatterOf) -> "_SideBySide":
        block = panel.block
        parts = [(block.columns, block.summary, panel.squares)]
        return cls(parts, block.present, scatter_of(block.deviations.T))

    def merge(self, other: "_SideBySide") -> "_SideBySide":
        scatter = self.scatter.merge(other.scatter)
        return _SideBySide(self.parts + other.parts, self.present | other.present, scatter)

    def joined(self, width: int) -> tuple[Moments, Array]:
        """The moments and the squares of all the features."""
        filled = [part for part in self.parts if len(part[1].moments.groups)]

        def along_features(of: Callable[[Any, Array], Array]) -> Array:
            parts = [
                (columns, of(summary.moments, squares)) for columns, summary, squares in filled
            ]
            whole = np.zeros((*parts[0][1].shape[:-1], width))
            for columns, values in parts:
                whole[..., columns] = values
            return whole

        moments = replace(
            filled[0][1].moments,
            origin=along_features(lambda part, _: part.origin),
            means=along_features(lambda part, _: part.means),
        )
        if moments.regression is not None:
            products = along_features(lambda part, _: part.regression.products)
            moments = replace(moments, regression=replace(moments.regression, products=products))
        return moments, along_features(lambda _, squares: squares)


class ColumnPanels:
    """The passes for XXᵀ, whose eigenvectors are the normalised scores."""

    statistics: ScaledMoments
    active: Array  # bool, for each sample: takes part in the eigenproblem

    def __init__(self, raw: Blocks, goal: Goal, dtype: DTypeLike) -> None:
        self._matrix, self._goal, self._dtype = raw.matrix, goal, dtype
        centred, recipe = raw.map(partial(Centred.of, dtype=dtype)), raw.matrix.recipe
        panel_of = partial(_Panel.of, copied=recipe.supplementary)
        if recipe.balanced:
            # A variable's total variance spans panels, so it takes a pass of its own.
            self._blocks = centred.map(partial(panel_of, recipe=recipe))
            self._first_pass(Diagonal.of, replace(recipe, balanced=()))
            weights, plain = recipe.weights.copy(), self.statistics
            for features in recipe.balanced:
                weights[features] /= np.sqrt(plain.squares[features].sum() / plain.divisor) or 1
            recipe = replace(recipe, weights=weights)
        self._blocks = centred.map(partial(panel_of, recipe=recipe)).keep()

    def scatter(self, scatter_of: Callable[[Deviations], S]) -> S:
        """The first pass. Returns the scatter of the analysed matrix, on its active samples."""
        scatter = cast(S, self._first_pass(scatter_of, self._matrix.recipe))
        return scatter.restricted(self.active, np.ones(len(self.active)))

    def _first_pass(self, scatter_of: ScatterOf, recipe: Recipe) -> Scatter:
        merged = self._blocks.reduce(partial(_SideBySide.of, scatter_of=scatter_of), "Summarising")
        width, summaries = self._matrix.shape[1], [summary for _, summary, _ in merged.parts]
        valid, samples = np.zeros(width, bool), int(merged.present.sum())
        for columns, summary, _ in merged.parts:
            valid[columns] = summary.valid
        infinite = sum(summary.infinite for summary in summaries)
        gaps = samples * int(valid.sum()) - sum(summary.finite for summary in summaries)
        check_no_gaps(self._blocks, gaps, infinite, valid, merged.present)
        self._goal.check(samples, int(valid.sum()))
        check_size(samples, int(valid.sum()))
        moments, squares = merged.joined(width)
        whole = Summary(samples, valid, moments)
        self.statistics, self.active = statistics_of(whole, squares, recipe), merged.present
        return merged.scatter

    def whole_summary(self) -> None:
        """Panels leave no summary that samples could be added to."""

    def subsample_product(self, measured: bool = False) -> None:
        """Whole panels say too little about the rest to start an iteration from."""

    def product_of_columns(self, scales: Array) -> Callable[[Array], Array]:
        """The product with XXᵀ of the analysed matrix's columns times `scales`, most of them 0."""
        kernel = partial(_scaled_columns, scales=scales)
        columns = np.hstack(self._blocks.reduce(kernel, "Sampling features", add))
        return lambda scores: (scores.astype(self._dtype) @ columns @ columns.T).astype(np.float64)

    def from_scores(self, scores: Array) -> Array:
        """The vectors of the eigenproblem that go with these (count, samples) scores."""
        return gathered(scores, self.active)

    def multiply(self, vectors: Array, stage: str) -> Array:
        """The product with the analysed scatter matrix."""
        kernel = partial(_product, vectors=spread(vectors, self.active, self._dtype))
        product = gathered(self._blocks.reduce(kernel, stage, add), self.active)
        return arrays.as_dtype(product, np.float64)

    def directions(self, vectors: Array) -> Directions:
        """One more pass, in which each panel is multiplied by the normalised scores."""
        matrix, supplementary = self._matrix, self._matrix.recipe.supplementary
        components = np.zeros((len(vectors), matrix.shape[1]))
        products, lagged = np.zeros((len(vectors), supplementary.sum())), np.zeros(2)
        vectors, places = spread(vectors, self.active), np.cumsum(supplementary) - 1
        few = Neighbours.of(matrix, lags.pairs_for_noise(matrix.shape[1]))
        kernel = partial(_directions, vectors=vectors, neighbours=few)
        for part in (parts := self._blocks.reduce(kernel, "Forming components", add)):
            components[:, part.columns] = part.components
            products[:, places[part.supplementary]] = part.products
            lagged += part.lag_squares
        singular, varying = np.linalg.norm(components, axis=1), self.statistics.varying
        # Rounding leaves traces of the strong components in the weak ones.
        components = spread(orthonormal_rows(gathered(components, varying)), varying)
        directions = Directions(components=components, supplementary=products * singular[:, None])
        weights = matrix.per_sample.get("weight", 1.0) * self.active
        scores = np.where(weights[:, None] > 0, vectors.T * singular, np.nan)
        by_mode = lags.lag_squares(*few.paired(scores[few.samples]))
        power = sum(part.slow_power for part in parts) * (matrix.time_dim is not None)
        directions["noise_memory"] = lags.residual_autocorrelation(
            lagged, by_mode, power, few.pairs.shape[1]
        )
        many = Neighbours.of(matrix, lags.PAIRS_FOR_MODES)
        unweighted = scores[many.samples] / np.sqrt(weights[many.samples, None])
        directions["mode_memory"] = many.autocorrelations(unweighted)
        return directions


def _scaled_columns(panel: _Panel, scales: Array) -> list[Array]:
    scales = scales[panel.block.columns]
    columns = deviations.columns_of(panel.block.deviations, scales != 0)
    columns *= arrays.cast_like(scales[scales != 0], columns)
    return [columns]


def _product(panel: _Panel, vectors: Array) -> Array:
    return scatter_times(vectors, panel.block.deviations.T)


class _PanelDirections(NamedTuple):
    columns: Positions
    components: Array  # not yet of unit length
    supplementary: Array  # the numbers of those features
    products: Array  # theirs with the normalised scores
    lag_squares: Array  # (2,) over all the panel's features
    slow_power: Array


def _directions(panel: _Panel, vectors: Array, neighbours: Neighbours) -> list[_PanelDirections]:
    block = panel.block
    components = to_host(deviations.combine(vectors, block.deviations))
    features, products = np.zeros(0, int), vectors[:, :0]
    if panel.supplementary is not None:
        features, values = panel.supplementary
        products = to_host(deviations.combine(vectors, values))
    rows = arrays.rows_of(block.deviations, neighbours.samples)
    rows, width = np.hstack([rows, vectors.T[neighbours.samples]]), rows.shape[1]
    rows[block.weights[neighbours.samples] == 0] = np.nan
    before, after = neighbours.paired(rows)
    pairs, scores = np.split(lags.sums_and_differences(before, after), [width], 2)
    lagged = np.einsum("sij,sij->s", pairs, pairs)
    power = lags.slow_power(pairs, scores, components)
    return [_PanelDirections(block.columns, components, features, products, lagged, power)]
