"""Drop the features that have too many gaps, and fill the gaps of the others."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.linalg.entries import along_columns, along_rows, entries_of, unchanged, with_entries
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.missing import find_gaps
from pca_dist.linalg.scaling import Recipe, Scaling, at_rows, group_codes, seasons_in
from pca_dist.linalg.statistics import statistics
from pca_dist.matrix.block import Block
from pca_dist.matrix.first_pass import moments_pass
from pca_dist.matrix.learning import HAS_VALUES
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Elementwise, PerFeature, Step
from pca_dist.preprocess.seasons import known_seasons, with_leap_day

_SLAB_VALUES = 2**17


@dataclass(frozen=True)
class DropGappy(Step):
    """Without the features that lack more than this share of the samples that hold any value."""

    name = "max_missing"
    changes_values = False

    share: Annotated[float, Field(ge=0, le=1)] = 0

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return None if parameters.max_missing is None else cls(parameters.max_missing)

    @property
    def surveys(self) -> Elementwise:
        return unchanged

    def choose(self, moments: FeatureMoments) -> Array:
        return moments.gaps / max(1, moments.n_samples) <= self.share


@dataclass(frozen=True)
class FillWithMean(Step):
    """Each feature's mean in its gaps. Empty samples and empty features stay so.

    If seasons, a trend or covariates are removed later, it is the mean that those give the sample.
    The gap is then no anomaly, and leaves their fit as it is.
    """

    name = "missing"
    learned = ("fill", "n_filled", "counts_all")
    shared = ("baselines",)
    changes_values = False
    fills_gaps = True

    follows_samples: bool = False  # whether there are seasons, a trend or covariates
    fill: PerFeature = None
    n_filled: int = 0
    counts_all: bool = True  # an update reads only some samples, and cannot count the others' gaps
    baselines: Any = ()  # Scalings. A gap takes the first that knows its season and its feature

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        follows = any(getattr(parameters, n) for n in ("anomalies", "detrend", "regress_out"))
        return cls(follows) if parameters.missing == "mean" else None

    @property
    def surveys(self) -> Elementwise:
        return unchanged

    @property
    def own_passes(self) -> int:
        return int(self.follows_samples and (self.fill is None or self.n_filled > 0))

    def fit(self, data: Matrix, moments: FeatureMoments | None) -> Self:
        assert moments is not None
        fill = np.where(moments.weights > 0, moments.means, np.nan)
        return replace(self, fill=fill).counting(data, moments, is_all=True)

    def counting(self, data: Matrix, moments: FeatureMoments, is_all: bool) -> Self:
        filled, baselines = int(moments.gaps[~np.isnan(self.fill)].sum()), self.baselines
        if filled and self.follows_samples:
            design = data.recipe.design  # which a batch extends by its new categories
            baselines = tuple(b for b in baselines[:1] if not b.trend or b.trend.design == design)
            if not (baselines and _knows_seasons(baselines[0], data)):
                baselines += (_baseline_of(data),)
        return replace(self, n_filled=filled, counts_all=is_all, baselines=baselines)

    def after(self, earlier: Self) -> Self:
        if not earlier.counts_all:
            return self
        return replace(self, n_filled=earlier.n_filled + self.n_filled, counts_all=True)

    def loaded(self, scaling: Scaling) -> Self:
        baseline = replace(scaling, cycle=with_leap_day(scaling.cycle))
        return replace(self, baselines=(baseline,)) if self.follows_samples else self

    def narrowed(self, kept: Array) -> Self:
        baselines = tuple(baseline.for_columns(kept) for baseline in self.baselines)
        return replace(super().narrowed(kept), baselines=baselines)

    @property
    def note(self) -> str:
        if not self.n_filled and self.counts_all:
            return "no gaps to fill"
        gaps = f"{self.n_filled:,} gap{'s' * (self.n_filled != 1)}"
        gaps += "" if self.counts_all else " of the samples that were read last"
        return f"filled {gaps} with the feature's mean" + " for that sample" * self.follows_samples

    def apply(self, block: Block) -> Array:
        values, entries = block.values, entries_of(block.values)
        if not (gaps := np.isnan(entries)).any():
            return values
        has_values = block.per_sample.get(HAS_VALUES)
        if not (has_values := find_gaps(values)[1] if has_values is None else has_values).all():
            gaps &= along_rows(values, has_values)
        fill = along_columns(values, self.fill[block.columns].astype(entries.dtype))
        entries = np.where(gaps, fill, entries)
        if self.baselines:
            gaps &= ~np.isnan(fill)
            entries[gaps] = self._from_baselines(block, gaps, entries[gaps])
        return with_entries(values, entries)

    def _from_baselines(self, block: Block, gaps: Array, fills: Array) -> Array:
        """The `fills` of the `gaps`, overwritten wherever a baseline knows better."""
        values, (height, width) = block.values, block.values.shape
        rows = np.broadcast_to(along_rows(values, np.arange(height)), gaps.shape)[gaps]
        columns = np.broadcast_to(along_columns(values, np.arange(width)), gaps.shape)[gaps]
        for slab in slabs(height, max(1, _SLAB_VALUES // width)):
            part = slice(*np.searchsorted(rows, [slab.start, slab.stop]))
            gappy, places = np.unique(rows[part], return_inverse=True)
            for baseline in reversed(self.baselines) if len(gappy) else ():
                centres = baseline.centres(at_rows(block.per_sample, gappy), block.columns)
                centres = np.broadcast_to(centres, (len(gappy), width))[places, columns[part]]
                known = baseline.valid[block.columns][columns[part]] & ~np.isnan(centres)
                fills[part] = np.where(known, centres, fills[part])
        return fills


def _knows_seasons(baseline: Scaling, data: Matrix) -> bool:
    cycle = baseline.cycle
    return cycle is None or bool(known_seasons(cycle)[seasons_in(data.per_sample) - 1].all())


def _baseline_of(data: Matrix) -> Scaling:
    """The means, seasons and trend that fit the values which are there. One pass."""
    recipe = Recipe(np.ones(data.shape[1]), n_seasons=data.recipe.n_seasons)
    if "group" in data.per_sample:  # whether or not they lie in a base period
        data = data.with_per_sample(group=group_codes(seasons_in(data.per_sample), np.True_))
    summary = moments_pass(data, "the means for the gaps", gaps=True)
    assert summary.scatter is not None
    moments, sums = summary.moments, (summary.scatter.squares, summary.valid)
    try:
        return statistics(moments, *sums, replace(recipe, design=data.recipe.design), 0).scaling
    except DataError:  # a batch may be too short for slopes; a whole fit says so later
        return statistics(replace(moments, regression=None), *sums, recipe, 0).scaling
