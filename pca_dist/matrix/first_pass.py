"""The first pass of every fit: the means, the mask, the gaps and a summary of the scatter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array, Positions, dense, namespace
from pca_dist.linalg.deviations import Deviations, without_span
from pca_dist.linalg.lags import LagScatter
from pca_dist.linalg.missing import find_gaps, with_zeros
from pca_dist.linalg.moments import AT_END, AT_START, Moments, centre, centre_with_gaps, membership
from pca_dist.linalg.regression import GappedRegression, Regression, orthonormalised
from pca_dist.linalg.scaling import Recipe, ScaledMoments, seasons_of
from pca_dist.linalg.scatter import Diagonal, Scatter
from pca_dist.linalg.statistics import statistics
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.gaps import check_no_gaps
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs

ScatterOf: TypeAlias = Callable[[Deviations], Scatter]
Shrink: TypeAlias = Callable[[Scatter], Scatter]
# Below this, the last digits of a sum of squares are no longer normal floats.
_LEAST_SQUARES = 1e-280


@dataclass(frozen=True)
class Summary:
    """All that a fit needs to know about some samples. That of other samples can be merged in."""

    n_samples: int  # those that hold any value
    valid: Array  # (features,) bool: holds a value in any sample
    moments: Moments
    scatter: Scatter | None = None  # about the group means and regression, scaling
    finite: int = 0  # how many values are
    infinite: int = 0
    picked: tuple[Block, ...] = ()  # the samples that were asked for, as they were read
    lags: LagScatter | None = None  # if the samples' persistence was measured
    base_period_moments: Moments | None = None  # of its samples that are not among these

    def merge(self, later: "Summary", shrink: Shrink | None = None) -> "Summary":
        assert self.scatter is not None
        moments, between = self.moments.merge(later.moments)
        scatter = self.scatter.merge(later.scatter).extended(between)
        return Summary(
            self.n_samples + later.n_samples,
            self.valid | later.valid,
            moments,
            scatter if shrink is None else shrink(scatter),
            self.finite + later.finite,
            self.infinite + later.infinite,
            self.picked + later.picked,
        )

    @property
    def gaps(self) -> int:
        """How many values are missing, beyond whole samples and whole features."""
        return self.n_samples * int(self.valid.sum()) - self.finite


@dataclass(frozen=True)
class Centred:
    """A block less its own means and its own regression, with zeros in its gaps."""

    deviations: Deviations
    summary: Summary  # without the scatter
    groups: Array
    weights: Array  # of its rows; 0 for one that holds no value
    present: Array  # bool: the row holds a value
    rows: Positions
    columns: Positions
    basis: Array  # (rows, directions): orthonormal, of what the groups leave of the regressors

    @classmethod
    def of(
        cls, block: Block, dtype: DTypeLike, picks: Array | None = None, gaps: bool = False
    ) -> "Centred":
        """Centre a block, in place if it may. With `gaps`, by the means of the values present."""
        rows = np.zeros(0, int) if picks is None else rows_in_block(block.rows, picks)
        picked = (block.part(rows),) if len(rows) else ()
        missing, present, valid, infinite = find_gaps(block.values)
        n_missing = 0 if missing is None else int(namespace(missing).count_nonzero(missing))
        finite = len(present) * len(valid) - n_missing
        weights = block.per_sample.get("weight", 1.0) * present
        groups, regressors = block.groups, block.per_sample.get("regressors")
        basis = np.empty((len(present), 0))
        if gaps:
            deviations, moments = centre_with_gaps(block.values, groups, weights)
            if regressors is not None:
                members, seen = membership(groups, weights), np.isfinite(block.values)
                fit = GappedRegression.of(dense(regressors), members, seen, deviations)
                moments = replace(moments, regression=fit)
        elif regressors is None:
            deviations, moments = centre(with_zeros(block.values, missing), groups, weights, dtype)
        else:  # in float64, since the trend may dwarf what is left
            values = with_zeros(block.values, missing)
            deviations, moments = centre(values, groups, weights, np.float64)
            members = membership(groups, weights)
            basis, means, factor = orthonormalised(dense(regressors), members)
            deviations, products = without_span(deviations, basis)
            moments = replace(moments, regression=Regression(means, factor, products))
        if (ends := block.per_sample.get("period_ends")) is not None:
            moments = replace(moments, period_ends=int(np.bitwise_or.reduce(ends[present])))
        summary = Summary(int(present.sum()), valid, moments, None, finite, infinite, picked)
        return cls(deviations, summary, groups, weights, present, block.rows, block.columns, basis)

    def summarised(self, scatter_of: ScatterOf, shrink: Shrink | None = None) -> Summary:
        scatter = scatter_of(self.deviations)
        return replace(self.summary, scatter=scatter if shrink is None else shrink(scatter))

    def members(self) -> Array:
        """(rows, groups + directions): what multiplies each offset. That is the root of a row's
        weight in the column of its group, and then the regression's basis."""
        return np.hstack([membership(self.groups, self.weights), self.basis])

    def __sizeof__(self) -> int:
        """Dask's workers weigh what they hold with this."""
        stored = getattr(self.deviations, "sparse", None)
        return int(self.deviations.nbytes if stored is None else 2 * stored.data.nbytes)


def summarise(
    blocks: Blocks, of: Callable[..., Summary], shrink: Shrink | None = None, gaps: bool = False
) -> Summary:
    """Merge the summaries `of` row blocks. Raises for infinities, and for gaps unless `gaps`."""
    summary: Summary = blocks.reduce(of, "Summarising", partial(Summary.merge, shrink=shrink))
    check_no_gaps(blocks, 0 if gaps else summary.gaps, summary.infinite, summary.valid)
    return replace(summary, base_period_moments=blocks.matrix.recipe.base_period_moments)


def summary_of_slabs(block: Block, slab_rows: int, picks: Array | None, gaps: bool) -> Summary:
    """A block's summary with only the diagonal of the scatter. The block is left as it was."""
    centred = (Centred.of(slab, np.float64, picks, gaps) for slab in block.slabs(slab_rows))
    return functools.reduce(Summary.merge, (slab.summarised(Diagonal.of) for slab in centred))


def moments_size(matrix: Matrix, gaps: bool) -> int:
    """How many floats the moments of a matrix hold."""
    groups, regressors = matrix.recipe.n_groups, len(matrix.recipe.design)
    per_regressor = groups + regressors + 1 if gaps else 1
    return matrix.shape[1] * (2 * groups + regressors * per_regressor)


def needs_of_moments(name: str, matrix: Matrix, gaps: bool) -> Needs:
    """The memory of a pass of `summary_of_slabs`."""
    moments, line = 8 * moments_size(matrix, gaps), matrix.shape[1] + matrix.recipe.n_coefficients
    return Needs(name, per_slab_line=48 * line, per_task=3 * moments, summary=moments)


def moments_pass(matrix: Matrix, name: str, gaps: bool) -> Summary:
    """One pass for the moments, which allow for `gaps` if asked. Only infinities are refused."""
    needs = needs_of_moments(name, matrix, gaps)
    summary_of = partial(summary_of_slabs, slab_rows=needs.slab_lines, picks=None, gaps=gaps)
    return summarise(Blocks.of(matrix, needs), summary_of, gaps=True)


def with_base_period(matrix: Matrix) -> Matrix:
    """Read the samples of the base period that lie outside the matrix, if there are any, and add
    their seasonal means to its recipe."""
    if matrix.base_period_rows is None:
        return matrix
    rows = replace(matrix.base_period_rows, resources=matrix.resources)
    moments = moments_pass(rows, "the base period", gaps=True).moments
    if (earlier := matrix.recipe.base_period_moments) is not None:
        moments = earlier.merge(moments)[0]
    return replace(
        matrix, base_period_rows=None, recipe=replace(matrix.recipe, base_period_moments=moments)
    )


def check_size(samples: int, features: int) -> None:
    if samples < 2 or not features:
        raise DataError(
            f"The data has {samples} sample(s) and {features} feature(s) that hold values. "
            "A variance needs at least 2 samples and 1 feature."
        )


def check_covered(period: str, ends: int) -> None:
    """Refuse a base period that would be cut to the data. `ends` are as in `Moments`."""
    start, end = (ends & bits == bits for bits in (AT_START, AT_END))
    if period and not (start and end):
        fault = "ends before the end" if start else "begins after the start"
        raise DataError(
            f"The data {fault if start or end else 'reaches neither end'} of base_period {period}, "
            "so its means would be those of other years. Give a base_period that the data covers."
        )


def statistics_of(summary: Summary, squares: Array, recipe: Recipe) -> ScaledMoments:
    """The checked statistics of a fit. `squares` are the sums of squares about the group means."""
    check_size(summary.n_samples, int(summary.valid.sum()))
    moments = summary.moments
    if (weight := moments.weights.sum()) < 1.001:
        raise ParameterError(
            f"sample_weight adds up to {weight:g}. A weight counts as that many copies of the "
            "sample, so the sum must exceed 1. Scale the weights to a mean of 1."
        )
    if count := summary.valid[list(recipe.unweighted)].sum():
        raise ParameterError(
            f"weights is NaN at {count} feature(s) that hold values. Use 0 to leave them out."
        )
    if not np.isfinite(squares).all():
        raise DataError("The squares of the data overflow float64. Divide it by a constant.")
    _check_underflow(moments, squares, recipe)
    if summary.base_period_moments is not None:
        recipe = replace(recipe, base_period_moments=summary.base_period_moments)
    outside = recipe.base_period_moments or moments
    check_covered(recipe.period_to_cover, moments.period_ends | outside.period_ends)
    if recipe.n_seasons and outside is moments:
        _check_several_years(summary)
    result = statistics(moments, squares, summary.valid, recipe, summary.n_samples)
    if summary.n_samples <= result.n_means:
        raise DataError(
            f"The {summary.n_samples} samples are fitted exactly by {result.n_means} means and "
            "slopes, so nothing is left. Fit more samples, or use less of detrend and regress_out."
        )
    return result


def _check_several_years(summary: Summary) -> None:
    if summary.n_samples <= len(np.unique(seasons_of(summary.moments.groups))):
        raise DataError(
            f"Each of the {summary.n_samples} months or days of the year has only one sample, so "
            "every anomaly is 0. Fit on more than one year, or leave anomalies out."
        )


def _check_underflow(moments: Moments, squares: Array, recipe: Recipe) -> None:
    """Refuse values that differ although their squares vanish."""
    faint = (squares < _LEAST_SQUARES) & (np.abs(moments.means).max(axis=0) < _LEAST_SQUARES**0.5)
    lost = faint & ((squares > 0) | moments.means.any(axis=0)) & (recipe.weights > 0)
    if lost.any() and (recipe.standardize or recipe.balanced or faint.all()):
        raise DataError(
            f"The values of {lost.sum():,} feature(s) vary so little that their squares underflow "
            "float64. Multiply the data by a constant, such as 1e150."
        )
