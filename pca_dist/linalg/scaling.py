"""The linear stage: what is asked of it, and what it subtracts from and multiplies each feature."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import Array, Positions, as_dtype, cast_like, safe_divide, spread
from pca_dist.linalg.design import Design, PerSample, Trend
from pca_dist.linalg.moments import Moments

# A feature with at most this share of the largest weight has no say in the components.
_NO_WEIGHT = 1e-6


def group_codes(seasons: Array, in_base: Array | np.bool) -> Array:
    """Samples are grouped by season (from 1) and by whether they lie in the base period."""
    return 2 * seasons + ~in_base


def seasons_of(groups: Array) -> Array:
    return groups // 2


def binomial_scale(means: Array) -> Array:
    """√(2p(1 - p)), for counts of an allele whose frequency p is half their mean."""
    return np.sqrt((means * (1 - means / 2)).clip(0))


def seasons_in(per_sample: PerSample) -> Array:
    """The season of each sample. A fit knows them by their groups."""
    return per_sample["season"] if "season" in per_sample else seasons_of(per_sample["group"])


def at_rows(per_sample: PerSample, rows: Positions) -> dict[str, Array]:
    return {name: vector[rows] for name, vector in per_sample.items()}


@dataclass(frozen=True)
class Recipe:
    """How the user wants the features prepared."""

    weights: Array  # (features,)
    center: bool = True
    standardize: bool | Literal["binomial"] = False
    n_seasons: int = 0  # how many a year has, or 0 to leave the seasonal cycle in
    balanced: tuple[slice, ...] = ()  # ranges of features that get equal variance
    has_base_period: bool = False
    unweighted: Array | tuple[()] = ()  # features of NaN weight, which must be masked
    base_period_moments: Moments | None = None  # of the base period's samples that are not fitted
    design: Design = field(default_factory=Design)  # what is regressed out with the means
    period_to_cover: str = ""  # the base period, if the values must reach its ends
    scale: Array | None = None  # (features,) if it is fixed, in place of what `standardize` finds
    fixed: "Scaling | None" = None  # whose cycle and trend hold, so that only its mean may move
    ignores_time_bounds: bool = False  # as the seasons of the first release's models do

    @cached_property
    def supplementary(self) -> Array:
        """(features,) bool: those of next to no weight, such as the poles. The components say
        nothing of them, so their correlations with the scores are worked out besides."""
        return self.weights <= _NO_WEIGHT * self.weights.max()

    @property
    def n_groups(self) -> int:
        """How many groups of samples may have a mean of their own."""
        return max(1, self.n_seasons) * (1 + self.has_base_period)

    @property
    def recentres(self) -> bool:
        """Whether the analysed samples have a mean of 0. A base period alone sets another."""
        return self.center and (bool(self.n_seasons) or not self.has_base_period)

    @property
    def n_coefficients(self) -> int:
        """How many means and slopes the first pass may hold for each feature."""
        return self.n_groups + len(self.design)

    def for_columns(self, columns: Positions) -> "Recipe":
        baseline = self.base_period_moments and self.base_period_moments.for_columns(columns)
        weights, scale = self.weights[columns], None if self.scale is None else self.scale[columns]
        fixed = self.fixed and self.fixed.for_columns(columns)
        return replace(
            self,
            weights=weights,
            scale=scale,
            fixed=fixed,
            balanced=(),
            base_period_moments=baseline,
        )


@dataclass(frozen=True)
class Scaling:
    """The analysed matrix is `(x - mean - cycle[season - 1] - trend) * weights / scale`.

    Samples that carry a "baseline" of their own are centred by its `scaling` instead.
    """

    mean: Array  # (features,)
    scale: Array  # (features,)
    weights: Array  # (features,)
    valid: Array  # (features,) bool: not masked
    cycle: Array | None = None  # (seasons, features); NaN for a season that was never seen
    trend: Trend | None = None  # what time and the covariates explain

    @classmethod
    def identity(cls, features: int) -> "Scaling":
        """The one that changes nothing."""
        ones = np.ones(features)
        return cls(np.zeros(features), ones, ones.copy(), ones.astype(bool))

    @cached_property
    def factor(self) -> Array:
        """What multiplies each centred feature; 0 if it is masked."""
        return np.where(self.valid, self.weights / self.scale, 0)

    @cached_property
    def active(self) -> Array:
        """(features,) bool: those that count, being neither masked nor of weight 0."""
        return self.factor != 0

    @cached_property
    def n_active(self) -> int:
        return int(self.active.sum())

    @property
    def active_factor(self) -> Array:
        return self.factor[self.active]

    def for_columns(self, columns: Positions) -> "Scaling":
        vectors = {n: getattr(self, n)[columns] for n in ("mean", "scale", "weights", "valid")}
        cycle = None if self.cycle is None else self.cycle[:, columns]
        trend = self.trend and replace(self.trend, slopes=self.trend.slopes[:, columns])
        return Scaling(**vectors, cycle=cycle, trend=trend)

    def masked(self, values: Array) -> Array:
        """Values along the features, with NaN at the masked ones."""
        return values if self.valid.all() else np.where(self.valid, values, np.nan)

    def moved(self, mean: Array, cycle: Array | None = None) -> "Scaling":
        """With its mean and its cycle moved so far, in the analysed matrix's active features."""

        def in_data_units(step: Array) -> Array:
            return spread(step / self.active_factor, self.active)

        moved = replace(self, mean=self.mean + in_data_units(mean[None])[0])
        if self.cycle is None or cycle is None:
            return moved
        return replace(moved, cycle=self.cycle + in_data_units(cycle))

    def prepared_active(self, values: Array, per_sample: PerSample | None) -> Array:
        """`prepared` for whole rows, of which only the active features are kept."""
        columns = slice(None) if self.n_active == len(self.mean) else np.flatnonzero(self.active)
        return self.prepared(values[:, columns], per_sample, columns)

    def restored_active(
        self, values: Array, per_sample: PerSample | None, centre: bool = True
    ) -> Array:
        """The way back from `prepared_active`, as a new array."""
        return self.restored(spread(values.copy(), self.active), per_sample, centre)

    def follows_samples(self, per_sample: PerSample) -> bool:
        """Whether anything but `mean` is subtracted from these samples."""
        return self.cycle is not None or self.trend is not None or "baseline" in per_sample

    def centres(self, per_sample: PerSample | None, columns: Positions) -> Array:
        """What is subtracted from these samples: (columns,) or (samples, columns)."""
        if per_sample is None or not self.follows_samples(per_sample):
            return self.mean[columns]
        scaling = per_sample["baseline"][0].scaling if "baseline" in per_sample else self
        centres = scaling.mean[columns]
        if scaling.cycle is not None:
            centres = centres + scaling.cycle[:, columns][seasons_in(per_sample) - 1]
        return centres if scaling.trend is None else centres + scaling.trend.at(per_sample, columns)

    def prepared(self, values: Array, per_sample: PerSample | None, columns: Positions) -> Array:
        """A dense float64 copy of these columns of the analysed matrix; 0 at inactive features."""
        whole = arrays.dense(values)
        slab, factor = as_dtype(whole, np.float64, copy=whole is values), self.factor[columns]
        slab -= cast_like(self.centres(per_sample, columns), slab)
        if not (active := self.active[columns]).all():
            xp = arrays.namespace(slab)
            slab[xp.broadcast_to(xp.asarray(~active), slab.shape)] = 0
        if (factor != 1).any():
            with np.errstate(invalid="ignore"):
                slab *= cast_like(factor, slab)
        return slab

    def restored(self, values: Array, per_sample: PerSample | None, centre: bool = True) -> Array:
        """In the data's units, overwriting `values`. Masked features come back as NaN, and those
        of weight 0 as their mean."""
        if (self.factor != 1).any():
            values *= cast_like(np.where(self.valid, safe_divide(1, self.factor), np.nan), values)
        if centre:
            values += cast_like(self.centres(per_sample, slice(None)), values)
        return values


@dataclass(frozen=True)
class ScaledMoments:
    """A Scaling, with what the solvers need to reach it from locally centred blocks."""

    scaling: Scaling
    moments: Moments  # of the data less its trend
    # Each group's mean, less what is subtracted from it. Then what the trend leaves along each
    # direction of the regression.
    offsets: Array  # (groups + directions, features)
    squares: Array  # (features,) sums of squares of the analysed matrix
    unscaled_squares: Array  # (features,) the same before scales and weights
    recipe: Recipe
    n_samples: int  # those that hold values

    @cached_property
    def varying(self) -> Array:
        """(features,) bool: those that take part in the eigenproblem."""
        return self.squares > 0

    @cached_property
    def n_means(self) -> int:
        """How many means and slopes of these samples were subtracted from each feature."""
        recipe, trend = self.recipe, self.scaling.trend
        if recipe.fixed is not None:
            return int(recipe.recentres)
        slopes = 0 if trend is None else len(trend.design.estimable(trend.means))
        if recipe.base_period_moments is not None:
            return slopes + int(recipe.center and bool(recipe.n_seasons))
        is_centred = recipe.center or recipe.n_groups > 1 or trend is not None
        return slopes + len(np.unique(seasons_of(self.moments.groups))) * is_centred

    @cached_property
    def rank(self) -> int:
        """At most this many variances are not zero."""
        return min(self.n_samples - self.n_means, int(self.varying.sum()))

    @property
    def longest_side(self) -> int:
        return max(self.n_samples, len(self.squares))

    @property
    def divisor(self) -> float:
        return float(self.moments.weights.sum() - 1)

    @property
    def offset_rows(self) -> Array:
        return self.moments.as_rows(self.offsets)

    def offsets_for(self, local: Moments) -> Array:
        """The `offsets` of a block: what its own fit took out, and the analysed matrix keeps."""
        local, rows, _ = local.less(self.scaling.trend)
        groups = np.searchsorted(self.moments.groups, local.groups)
        shifts = (local.origin - self.moments.origin) + local.means - self.moments.means[groups]
        return np.concatenate([shifts + self.offsets[groups], rows])
