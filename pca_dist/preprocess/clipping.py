"""Bound the standardised values. It is done in the data's units, so sparse data stays sparse."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array, dense
from pca_dist.linalg.entries import along_columns, entries_of, unchanged, with_entries
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.scaling import Recipe, Scaling, binomial_scale
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import (
    needs_of_moments,
    statistics_of,
    summarise,
    summary_of_slabs,
    with_base_period,
)
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Elementwise, PerFeature, Step
from pca_dist.preprocess.seasons import known_seasons, with_leap_day
from pca_dist.validation import Positive


@dataclass(frozen=True)
class Clip(Step):
    """Values held within `bound` times `scale` of what the linear stage subtracts. That stage then
    keeps this scale, cycle and trend, so that the values are centred again and nothing more."""

    name = "clip"
    learned = ("centre", "scale")
    shared = ("removed",)

    bound: Positive = 10
    of_residuals: bool = False  # whether more than the features' plain mean is subtracted
    centre: PerFeature = None
    scale: PerFeature = None
    removed: Any = None  # the Scaling of those residuals

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        if parameters.clip is None:
            return None
        if not parameters.standardize:
            raise ParameterError("clip bounds standardised values. Set standardize too.")
        linear = ("anomalies", "base_period", "detrend", "regress_out")
        return cls(parameters.clip, any(getattr(parameters, name) for name in linear))

    @property
    def surveys(self) -> Elementwise | None:
        return None if self.of_residuals else unchanged

    @property
    def own_passes(self) -> int:
        return int(self.of_residuals)

    @property
    def densifies(self) -> bool:
        return self.of_residuals

    def fit(self, data: Matrix, moments: FeatureMoments | None) -> Self:
        if moments is None:
            scaling = _linear_stage(data)
            return replace(self, centre=scaling.mean, scale=scaling.scale).loaded(scaling)
        # Gaps that were filled with the mean are samples with no deviation.
        filled = moments.squares / max(1, moments.total_weight - 1)
        scale = np.sqrt(filled if any(s.fills_gaps for s in data.steps) else moments.variances)
        varies = scale > 4 * np.finfo(data.dtype).eps * np.abs(moments.means)
        if data.recipe.standardize == "binomial":
            scale = binomial_scale(moments.means)
        centre = moments.means * data.recipe.center
        return replace(self, centre=centre, scale=np.where(varies & (scale > 0), scale, 1))

    def loaded(self, scaling: Scaling) -> Self:
        if not self.of_residuals:
            return self
        if (cycle := with_leap_day(scaling.cycle)) is not None:
            known = known_seasons(cycle)[:, None]
            cycle = np.where(known & ~scaling.valid, 0, cycle)  # which a result holds as NaN
        return replace(self, removed=replace(scaling, mean=self.centre, cycle=cycle))

    def fixing(self, recipe: Recipe) -> Recipe:
        return replace(recipe, scale=self.scale, fixed=self.removed)

    @property
    def note(self) -> str:
        return f"standardised values bounded at ±{self.bound:g}, then centred again"

    def apply(self, block: Block) -> Array:
        values, centre = block.values, self.centre[block.columns]
        if self.of_residuals or "baseline" in block.per_sample:
            removed = self.removed or Scaling.identity(0)
            values, centre = dense(values), removed.centres(block.per_sample, block.columns)
        dtype, reach = entries_of(values[:1]).dtype, self.bound * self.scale[block.columns]
        # A residual may be far smaller than the last digit of float32 in its value.
        dtype = np.dtype(np.float64) if self.of_residuals else dtype
        low = (centre - reach).astype(dtype, copy=False)
        high = (centre + reach).astype(dtype, copy=False)
        if scipy.sparse.issparse(values) and (excludes_zero := (low > 0) | (high < 0)).any():
            values = _with_stored_zeros(values, np.flatnonzero(excludes_zero))
        entries = entries_of(values)
        clipped = entries.clip(along_columns(values, low), along_columns(values, high))
        np.copyto(clipped, entries, where=np.isinf(entries))  # for the estimator to refuse
        return with_entries(values, clipped)


def _linear_stage(data: Matrix) -> Scaling:
    """The means, cycle, trend and scale of the values before they are clipped. One pass."""
    data = with_base_period(data.prepared_like(data.layout, data.steps))
    needs = needs_of_moments("the scale behind clip", data, gaps=False)
    summary_of = partial(summary_of_slabs, slab_rows=needs.slab_lines, picks=None, gaps=False)
    summary = summarise(Blocks.of(data, needs), summary_of)
    assert summary.scatter is not None
    return statistics_of(
        summary, summary.scatter.squares, replace(data.recipe, balanced=())
    ).scaling


def _with_stored_zeros(values: scipy.sparse.csr_array, columns: Array) -> scipy.sparse.csr_array:
    """With entries for the zeros of some columns. Zeros that far from the mean are few."""
    rows, places = np.nonzero(values[:, columns].toarray() == 0)
    entries = values.tocoo()
    positions = np.append(entries.row, rows), np.append(entries.col, columns[places])
    data = np.append(entries.data, np.zeros(len(rows), values.dtype))
    return scipy.sparse.csr_array((data, positions), values.shape)
