"""How samples look to a model that was fitted without them.

A model fits its own samples better than any others, above all when there are more features than
samples, so limits taken from them are far too tight.
"""

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from pca_dist.diagnostics.axes import Axes
from pca_dist.diagnostics.persistence import Autocorrelation
from pca_dist.diagnostics.trends import trending_features
from pca_dist.errors import ConvergenceError, DataError, ParameterError
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.first_pass import Summary, with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import as_series
from pca_dist.preprocess.design import can_be_centred
from pca_dist.solvers.folds import Refits
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.incremental import IncrementalSolver, spectrum_of
from pca_dist.solvers.rank.search import principal_components
from pca_dist.solvers.solve import solve
from pca_dist.solvers.spectrum import Spectrum

FOLDS = 5
LEAST_ROWS = 20
MOST_ROWS = 10_000
# Modes whose variances lie closer than so many standard errors may be mixed in any way.
_DISTINCT_MODES = 4

# What a fit has kept of runs of its steps, by the first step and the one after the last.
Summaries = Mapping[tuple[int, int], Summary]


@dataclass(frozen=True)
class Substitute:
    """The PCA fitted again without its trending features, to measure samples in its place."""

    model: Axes  # in which those features have a weight of 0
    trending: Array  # their numbers

    def is_outgrown_by(self, later: Axes) -> bool:
        """Whether the PCA has since met twice the samples, or other features, seasons or levels."""
        before, after = self.model.scaling, later.scaling
        return (
            later.n_samples >= 2 * self.model.n_samples
            or not np.array_equal(before.valid, after.valid)
            or (before.trend and before.trend.design) != (after.trend and after.trend.design)
            or (
                before.cycle is not None
                and after.cycle is not None
                and not np.array_equal(np.isnan(before.cycle), np.isnan(after.cycle))
            )
        )


@dataclass(frozen=True)
class HeldOut:
    """Rows of scores, Q and T², in the order of time. The scores may be the leading few.

    Each row was measured by a model that had not seen it. In `values` its scores are turned onto
    the modes of the present model, which has. That gives distinct modes their right shape. But
    noise has no modes of its own: a fit takes the directions in which its samples happen to vary
    most and least, and new samples do not follow it. So the scores are also kept `unturned`, rank
    by rank, and have there the spread and the persistence of new samples.
    """

    values: Array  # (rows, components + 2)
    unturned: Array  # (rows, components)
    substitute: Substitute | None = None  # the model that they belong to, if not the PCA itself
    habits: Array | None = None  # how long the reference's sensors held and lacked their values

    @classmethod
    def none(cls, model: Axes) -> "HeldOut":
        return cls.as_measured(np.zeros((0, np.count_nonzero(model.variances) + 2)))

    @classmethod
    def as_measured(cls, values: Array) -> "HeldOut":
        """Rows straight from `Axes.measure`. Those of samples without values are left out."""
        values = values[~np.isnan(values).any(axis=1)]
        return cls(values, values[:, :-2])

    @classmethod
    def from_turned(cls, values: Array) -> "HeldOut":
        """Rows that were saved without unturned scores. In their place, each run of modes of like
        variance is mixed evenly."""
        mixed = values[:, :-2].copy()
        if len(values) >= LEAST_ROWS and mixed.size:
            variances = np.square(mixed).mean(axis=0).clip(np.finfo(float).tiny)
            repeats = np.median(Autocorrelation.of(mixed).cautious_inflation)
            order = np.argsort(variances)
            gaps = np.diff(np.log(variances[order])) / np.sqrt(2 * repeats / len(values))
            for run in np.split(order, np.flatnonzero(gaps > _DISTINCT_MODES) + 1):
                mixed[:, run] = scipy.fft.dct(mixed[:, run], norm="ortho")
        return cls(values, mixed)

    @property
    def count(self) -> int:
        """The number of components."""
        return int(self.values.shape[1] - 2)

    @property
    def is_enough(self) -> bool:
        return len(self.values) >= LEAST_ROWS and self.count > 0

    @property
    def trending(self) -> Array:
        """The numbers of the features that the rows leave out."""
        return np.zeros(0, int) if self.substitute is None else self.substitute.trending

    def measuring_model(self, fitted: Axes) -> Axes:
        """The model that measures new samples as these rows were: the PCA, or its substitute."""
        return fitted if self.substitute is None else self.substitute.model

    def lacks_modes_of(self, model: Axes) -> bool:
        """Whether the rows would gain scores if they were calibrated afresh for this model."""
        return self.substitute is None and self.count < HeldOut.none(model).count

    def carried(self, old: Axes, new: Axes) -> "HeldOut":
        """The rows for a similar model, whose modes may have flipped, swapped, mixed or got fewer.

        Rows of a substitute stay as they are until it is outgrown. Then none are left, and the
        limits must be calibrated again.
        """
        if self.substitute is not None:
            return HeldOut.none(new) if self.substitute.is_outgrown_by(new) else self
        return self._turned(old, new)._rescaled(old.variances, old.n_samples, new)

    def followed_by(self, values: Array, most: int = MOST_ROWS) -> "HeldOut":
        """With rows from `Axes.measure` at the end, and without the oldest beyond `most`."""
        return self._joined(HeldOut.as_measured(values), most)

    def _joined(self, later: "HeldOut", most: int = MOST_ROWS) -> "HeldOut":
        kept = slice(-min(most, MOST_ROWS), None)
        return replace(
            self,
            values=np.concatenate([self.values, later.values])[kept],
            unturned=np.concatenate([self.unturned, later.unturned])[kept],
        )

    def _turned(self, old: Axes, new: Axes) -> "HeldOut":
        count = min(self.count, int(np.count_nonzero(new.variances)))
        scores, q, t2 = self.values[:, :-2], self.values[:, -2], self.values[:, -1]
        lost = np.square(self.unturned[:, count:])
        t2 = (t2 - lost @ safe_divide(1, old.variances[count : self.count])).clip(0)
        overlaps = old.components[:count] @ new.components[:count].T
        # The nearest rotation, since a projection would shrink the scores.
        left, _, right = np.linalg.svd(overlaps)
        return replace(
            self,
            values=np.column_stack([scores[:, :count] @ (left @ right), q + lost.sum(axis=1), t2]),
            unturned=self.unturned[:, :count] * np.where(overlaps.diagonal() < 0, -1, 1),
        )

    def _rescaled(self, variances: Array, samples: float, new: Axes) -> "HeldOut":
        """T² for a model of more samples than the one with these `variances`.

        The fitted variances of noise modes depend on the number of samples, and T² divides by
        them. A larger change than that number explains is one of the process, and is not followed.
        """
        squares = np.square(self.unturned).sum(axis=0)
        before = squares @ safe_divide(1, variances[: self.count])
        after = squares @ safe_divide(1, new.variances[: self.count])
        most = max(new.n_samples / samples, samples / new.n_samples) ** 2
        values = self.values.copy()
        values[:, -1] *= np.clip(safe_divide(after, before, 1), 1 / most, most)
        return replace(self, values=values)


def cross_validate(matrix: Matrix, goal: Goal, model: Axes, summaries: Summaries) -> HeldOut:
    """Fit again without each of five contiguous folds, and measure the fold.

    Contiguous, because a row between two fitted neighbours is hardly unseen. A fold without which
    the model cannot be fitted gives no rows. If some features only run on, the rows are those of
    a substitute that leaves them out. The fit's `summaries`, if any, save passes.
    """
    if matrix.shape[0] < LEAST_ROWS or not HeldOut.none(model).count:
        return HeldOut.none(model)
    # The folds keep no summary, so they may use the quickest solver.
    goal = replace(goal, solver="auto") if goal.solver == IncrementalSolver.name else goal
    matrix = with_base_period(matrix.measured())
    # A fold may take an end of the base period with it.
    matrix = replace(matrix, recipe=replace(matrix.recipe, period_to_cover=""))
    is_detrended = any(regressor.variable is None for regressor in matrix.recipe.design.regressors)
    whole = summaries.get((0, matrix.n_time_steps))
    picked, watched = whole.picked if whole else (), model.scaling.active
    if is_detrended or not len(trending := trending_features(matrix, watched, picked)):
        return _held_out_folds(matrix, goal, model, summaries)
    weights = matrix.recipe.weights.copy()
    weights[trending] = 0
    matrix = replace(matrix, recipe=replace(matrix.recipe, weights=weights))
    try:  # k is chosen afresh, since a counter can hold all the variance
        spectrum = principal_components(matrix, goal)
    except DataError:  # its rule now finds no signal
        spectrum = solve(matrix, replace(goal, n_components=len(model.variances)))
    substitute = Substitute(Axes.of(spectrum), trending)
    held_out = _held_out_folds(matrix, goal, substitute.model, summaries)
    return replace(held_out, substitute=substitute)


def _held_out_folds(matrix: Matrix, goal: Goal, model: Axes, summaries: Summaries) -> HeldOut:
    held_out = HeldOut.none(model)
    goal = replace(goal, n_components=held_out.count, warm=model.components)
    variances, samples = [], []
    folds = [steps for steps in _folds(matrix) if 0 < len(steps) < matrix.n_time_steps]
    refits = Refits(matrix, goal, folds)
    for steps in folds:
        with suppress(DataError, ParameterError):
            spectrum = _from_summaries(summaries, steps, matrix, goal) if len(folds) == 1 else None
            fitted, fold = Axes.of(spectrum or refits.without(steps)), matrix.take(steps)
            values = fitted.measure(fold, held_out.count)
            rows = HeldOut.as_measured(as_series(fold, values))
            held_out = held_out._joined(rows._turned(fitted, model))
            variances.append(fitted.variances)
            samples.append(fitted.n_samples)
    if not held_out.is_enough:
        return held_out
    # By the folds' mean, since how they differ among themselves is doubt that the limits must keep.
    rescaled = held_out._rescaled(np.mean(variances, axis=0), min(samples), model)
    t2 = held_out.values[:, -1:]
    error = t2.std() * np.sqrt(Autocorrelation.of(t2).inflation(len(t2))[0] / len(t2))
    # A correction within the standard error is noise itself.
    return rescaled if abs(rescaled.values[:, -1].mean() - t2.mean()) > error else held_out


def _from_summaries(
    summaries: Summaries, fold: Array, matrix: Matrix, goal: Goal
) -> Spectrum | None:
    """The fit of the runs that lie outside a fold, which reads nothing. None unless they hold as
    many of the steps as a fit without a whole fifth would."""
    outside, end = {}, 0
    for start, stop in sorted(summaries, key=lambda run: (run[0], -run[1])):
        if start >= end and np.searchsorted(fold, start) == np.searchsorted(fold, stop):
            outside[start, (end := stop)] = summaries[start, stop]
    if sum(stop - start for start, stop in outside) < (1 - 1 / FOLDS) * matrix.n_time_steps:
        return None
    with suppress(ConvergenceError, DataError):
        spectrum = spectrum_of(
            functools.reduce(Summary.merge, outside.values()), matrix.recipe, goal
        )
        if can_be_centred(
            matrix.take(fold), spectrum.scaling
        ).all():  # a run may take a season along
            return spectrum
    return None


def _folds(matrix: Matrix) -> list[Array]:
    """The steps of each fold. Of a long record, one fit leaves out a stretch of all five."""
    folds = np.array_split(np.arange(matrix.n_time_steps), FOLDS)
    length = max(1, MOST_ROWS * matrix.n_time_steps // (FOLDS * matrix.shape[0]))
    middles = [fold[max(0, (len(fold) - length) // 2) :][:length] for fold in folds]
    return [np.concatenate(middles)] if FOLDS * length <= len(folds[-1]) else middles
