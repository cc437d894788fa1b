"""What is subtracted from each feature and what multiplies it, derived from the moments alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg import arrays
from pca_dist.linalg.arrays import EPS64, Array, Positions, as_dtype, cast_like, safe_divide, spread
from pca_dist.linalg.moments import Moments

# What is known of some samples besides their values, such as their seasons: vectors by name.
PerSample: TypeAlias = Mapping[str, Array]

# The relative error that sums and merges leave in a mean.
_MEAN_ROUNDING = 1e-13
# A feature with at most this share of the largest weight has no say in the components.
_NO_WEIGHT = 1e-6


def group_codes(seasons: Array, in_base: Array | np.bool) -> Array:
    """Samples are grouped by season (from 1) and by whether they lie in the base period."""
    return 2 * seasons + ~in_base


def seasons_of(groups: Array) -> Array:
    return groups // 2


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
    standardize: bool = False
    n_seasons: int = 0  # how many a year has, or 0 to leave the seasonal cycle in
    balanced: tuple[slice, ...] = ()  # ranges of features that get equal variance
    has_base_period: bool = False
    unweighted: Array | tuple[()] = ()  # features of NaN weight, which must be masked
    base_period_moments: Moments | None = None  # of the base period's samples that are not fitted

    @cached_property
    def supplementary(self) -> Array:
        """(features,) bool: those of next to no weight, such as the poles. The components say
        nothing of them, so their correlations with the scores are worked out besides."""
        return self.weights <= _NO_WEIGHT * self.weights.max()

    @property
    def n_groups(self) -> int:
        return self.n_seasons * (1 + self.has_base_period)

    def for_columns(self, columns: Positions) -> "Recipe":
        baseline = self.base_period_moments
        if baseline is not None:
            along = ("origin", "means", "counts")
            baseline = replace(baseline, **{n: getattr(baseline, n)[..., columns] for n in along})
        return replace(
            self, weights=self.weights[columns], balanced=(), base_period_moments=baseline
        )


@dataclass(frozen=True)
class Scaling:
    """The analysed matrix is `(x - mean - cycle[season - 1]) * weights / scale`."""

    mean: Array  # (features,)
    scale: Array  # (features,)
    weights: Array  # (features,)
    valid: Array  # (features,) bool: not masked
    cycle: Array | None = None  # (seasons, features); NaN for a season that was never seen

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
        return self.cycle is not None

    def centres(self, per_sample: PerSample | None, columns: Positions) -> Array:
        """What is subtracted from these samples: (columns,) or (samples, columns)."""
        if per_sample is None or not self.follows_samples(per_sample):
            return self.mean[columns]
        return self.mean[columns] + self.cycle[:, columns][seasons_in(per_sample) - 1]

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
    moments: Moments
    offsets: Array  # (groups, features): each group's mean, less what is subtracted from it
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
        """How many means of these samples were subtracted from each feature."""
        seasons = len(np.unique(seasons_of(self.moments.groups)))
        are_fitted = self.recipe.n_seasons and self.recipe.base_period_moments is None
        return seasons if are_fitted else int(self.recipe.center)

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
        return np.sqrt(self.moments.weights)[:, None] * self.offsets

    def rows_for(self, local: Moments) -> Array:
        """The rows that turn a block's scatter about its own means into its share of the total."""
        groups = np.searchsorted(self.moments.groups, local.groups)
        shifts = (local.origin - self.moments.origin) + local.means - self.moments.means[groups]
        return np.sqrt(local.weights)[:, None] * (shifts + self.offsets[groups])


def statistics(
    moments: Moments, squares: Array, valid: Array, recipe: Recipe, n_samples: int
) -> ScaledMoments:
    """Apply a recipe to the moments. `squares` are the sums of squares about the group means."""
    weights, total = moments.weights, moments.weights.sum()
    overall = weights @ moments.means / total
    reference = np.zeros_like(moments.means)
    if recipe.n_seasons:
        reference = _climatology(moments, recipe.base_period_moments, valid)
    anomalies = moments.means - reference
    drift = weights @ anomalies / total if len(weights) > 1 else anomalies[0]
    centred = anomalies - drift

    if recipe.center:
        mean, offsets = moments.origin + overall, centred
    elif recipe.n_seasons:
        mean, offsets = moments.origin + overall, anomalies
    else:
        mean, offsets = np.zeros_like(overall), moments.origin + anomalies
    cycle = None
    if recipe.n_seasons:
        cycle = np.full((recipe.n_seasons, len(mean)), np.nan)
        cycle[seasons_of(moments.groups) - 1] = reference + recipe.center * drift - overall

    noise = _rounding_squares(moments, recipe.standardize)
    variation = squares + weights @ centred**2
    varies = variation > noise
    scale = np.ones(len(mean))
    if recipe.standardize and total > 1:
        scale[varies] = np.sqrt(variation[varies] / (total - 1))
    unscaled = squares + weights @ offsets**2
    unscaled = np.where(valid & (unscaled > noise), unscaled, 0)
    energy = unscaled * (recipe.weights / scale) ** 2
    for features in recipe.balanced:
        variance = safe_divide(energy[features].sum(), total - 1) or 1.0
        scale[features] *= np.sqrt(variance)
        energy[features] /= variance
    scaling = Scaling(mean, scale, recipe.weights, valid, cycle)
    return ScaledMoments(scaling, moments, offsets, energy, unscaled, recipe, n_samples)


def _rounding_squares(moments: Moments, standardize: bool) -> Array:
    """The sum of squares that rounding alone can give a feature that is constant, or that is all
    seasonal cycle.

    A last digit that comes and goes in float32 may be exact data, so it counts unless standardising
    would blow it up to the size of a real feature.
    """
    last_digit = max(4 * EPS64, moments.resolution * standardize)
    with np.errstate(over="ignore"):
        stored = np.square(last_digit * (moments.origin + moments.means))
        return moments.weights @ (stored + np.square(_MEAN_ROUNDING * moments.means))


def _climatology(moments: Moments, baseline: Moments | None, valid: Array) -> Array:
    """For each group, the mean of its season over the base period."""
    wanted = group_codes(seasons_of(moments.groups), np.True_)
    if baseline is not None:
        counts = np.outer(moments.weights, np.ones(len(valid)))
        moments = replace(moments, counts=counts).merge(baseline)[0]
    absent = np.setdiff1d(wanted, moments.groups)
    if not len(absent) and moments.counts is not None:
        counts = moments.counts[np.searchsorted(moments.groups, wanted)]
        absent = wanted[(counts[:, valid] == 0).any(axis=1)]
    if len(absent):
        raise DataError(
            f"The base period has no values in month or day {seasons_of(absent)[0]} of the year, "
            "but the data has. Choose a base_period that covers every season."
        )
    return moments.means[np.searchsorted(moments.groups, wanted)]
