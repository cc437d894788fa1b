"""Which sensors are stuck at one value, and which are dead and give none.

A sensor that is frozen within its usual range breaks no limit. It shows only in time: it holds its
value far longer than it ever did. Analysers, set points and switches hold theirs too, so each
sensor is judged by its own habits.
"""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from pca_dist.linalg.arrays import Array, dense, numbers, slabs, to_host
from pca_dist.matrix import scoring
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix

FEATURE, VALUE, LENGTH, FIRST, LAST = range(5)  # the columns of a table of runs
_NO_RUNS = np.zeros((0, 5))
_GAP = np.inf  # the value of a run of gaps
_MOST_SENSORS = 2**14
_MOST_REFERENCE_VALUES = 2**25
_SLAB_VALUES, _LONG_SLAB_VALUES = 2**15, 2**19
_LEAST_LENGTH = 12
# A sensor that has changed fewer times has shown no habit, and may be a set point.
_LEAST_CHANGES = 15
# A run is too long at this many times the longest that is known, or more if few are known.
_TIMES_USUAL, _FEW_CHANGES = 4, 60
_CHANCE_OF_GAP_RUN = 1e-9


@dataclass(frozen=True)
class Runs:
    """Runs of equal values, by feature and then in the order of time. Each feature keeps its first
    and last, and its two longest both before step 0 and since."""

    table: Array  # (runs, 5)
    counts: Array  # (features,): how many there were in all

    @classmethod
    def of(cls, values: Array, steps: Array, features: Array, width: int) -> "Runs":
        """Find the runs of a slab. A gap neither ends a run nor adds to it."""
        counts, changes = np.zeros(width, int), np.abs(values[1:] - values[:-1]) > 0
        restless = changes.all(axis=0) & (len(values) > 1)
        counts[features[restless]] = len(values) - 2
        kept = ~np.isnan(values) & ~restless
        kept[[0, -1]] |= restless  # no other step of theirs matters
        columns, rows = np.nonzero(kept.T)
        readings = values[rows, columns]
        is_start = restless[columns]
        is_start[:1] = True
        is_start[1:] |= (readings[1:] != readings[:-1]) | (columns[1:] != columns[:-1])
        starts = np.flatnonzero(is_start)
        lengths, owners = np.diff(starts, append=len(rows)), features[columns[starts]]
        ends = steps[rows[starts]], steps[rows[starts + lengths - 1]]
        table = np.column_stack([owners, readings[starts], lengths, *ends]).astype(float)
        table = table[np.argsort(owners, kind="stable")]
        return cls(_pruned(table), counts + np.bincount(owners, minlength=width))

    @classmethod
    def of_restless(cls, ends: Array, steps: Array, features: Array, width: int) -> "Runs":
        """The runs of features that change at every step, from their first and last values."""
        counts = np.zeros(width, int)
        counts[features], at = len(steps), np.tile(steps[[0, -1]], len(features))
        table = np.column_stack([features.repeat(2), ends.T.ravel(), np.ones(len(at)), at, at])
        return cls(table[np.argsort(table[:, FEATURE], kind="stable")], counts)

    def merge(self, later: "Runs") -> "Runs":
        """With those of later steps, or of other features."""
        table = np.concatenate([self.table, later.table])
        order = np.argsort(table[:, FEATURE], kind="stable")
        table, is_later = table[order], order >= len(self.table)
        alike = (table[1:, :LENGTH] == table[:-1, :LENGTH]).all(axis=1)
        joined = np.flatnonzero(alike & is_later[1:] & ~is_later[:-1])
        table[joined, LENGTH] += table[joined + 1, LENGTH]
        table[joined, LAST] = table[joined + 1, LAST]
        counts = self.counts + later.counts
        counts[table[joined, FEATURE].astype(int)] -= 1
        return Runs(_pruned(np.delete(table, joined + 1, axis=0)), counts)

    def longest(self, rank: int = 0) -> Array:
        """For each feature the length of its longest run, or with `rank` 1 of the next."""
        lengths = np.zeros(len(self.counts))
        chosen = self.table[_ranks(self.table[:, FEATURE], self.table[:, LENGTH]) == rank]
        lengths[chosen[:, FEATURE].astype(int)] = chosen[:, LENGTH]
        return lengths

    def reaching(self, limits: Array) -> Array:
        """The runs that last to step 0 or beyond, and are as long as their feature's limit."""
        runs = self.table
        return runs[
            (runs[:, LENGTH] >= limits[runs[:, FEATURE].astype(int)]) & (runs[:, LAST] >= 0)
        ]

    def shifted(self, steps: int) -> "Runs":
        return replace(self, table=_pruned(self.table + np.array([0, 0, 0, steps, steps])))


@dataclass(frozen=True)
class Readings:
    """How the sensors have held their values, and lacked them, over some steps."""

    held: Runs
    lacking: Runs  # of a series that is `_GAP` in the gaps, and otherwise never repeats
    gaps: Array  # (features,): how many each has had since step 0
    labels: dict[int, str] = field(default_factory=dict)  # of the steps before 0 that begin a run

    @classmethod
    def none(cls, width: int) -> "Readings":
        nothing = Runs(_NO_RUNS, np.zeros(width, int))
        return cls(nothing, nothing, np.zeros(width, int))

    @classmethod
    def of(cls, block: Block, width: int) -> "Readings":
        """Those of a tile, of a matrix with `width` features."""
        steps, features = numbers(block.rows), numbers(block.columns)
        readings = cls.none(width)
        for rows in slabs(len(steps), max(64, _LONG_SLAB_VALUES // len(features))):
            values, at = to_host(dense(block.values[rows, :])), steps[rows]
            # Most sensors change at every step, and then need no search for runs.
            restless = (values[1:] != values[:-1]).all(axis=0) & np.isfinite(values).all(axis=0)
            restless &= len(at) > 1
            ends = values[[0, -1]][:, restless]
            held, lacking = (
                Runs.of_restless(series, at, features[restless], width)
                for series in (ends, np.broadcast_to(at[[0, -1], None] % 2, ends.shape))
            )
            readings = readings.merge(cls(held, lacking, np.zeros(width, int)))
            if not restless.all():
                others = np.flatnonzero(~restless)
                readings = readings._with_searched(values[:, others], at, features[others])
        return readings

    def _with_searched(self, tile: Array, steps: Array, features: Array) -> "Readings":
        """With the runs of these features over later steps."""
        readings, width = self, len(self.gaps)
        for rows in slabs(len(steps), max(64, _SLAB_VALUES // len(features))):
            values = tile[rows].astype(float)
            is_gap, gaps = ~np.isfinite(values), np.zeros(width, int)
            gaps[features], values[is_gap] = is_gap.sum(axis=0), np.nan
            with np.errstate(invalid="ignore"):  # one gap less another is no change
                held, lacking = (
                    Runs.of(series, steps[rows], features, width)
                    for series in (values, np.where(is_gap, _GAP, steps[rows, None] % 2))
                )
            readings = readings.merge(Readings(held, lacking, gaps))
        return readings

    def merge(self, later: "Readings") -> "Readings":
        held, lacking = self.held.merge(later.held), self.lacking.merge(later.lacking)
        return Readings(held, lacking, self.gaps + later.gaps, self.labels)

    def shifted(self, steps: int) -> "Readings":
        return replace(self, held=self.held.shifted(steps), lacking=self.lacking.shifted(steps))

    @property
    def habits(self) -> Array:
        """(3, features): how often each changed, its longest hold, and its longest run of gaps."""
        return np.array([self.held.counts, self.held.longest(), self.lacking.longest()], float)

    def faults(self, habits: Array | None, steps: int, watched: Array) -> tuple[Array, Array]:
        """The runs in which a sensor was stuck, and those in which one was dead. Where the
        reference has not shown a sensor's `habits`, its other runs here must show them."""
        changes, hold, outage = np.zeros((3, len(watched))) if habits is None else habits
        is_known = changes > _LEAST_CHANGES
        hold = np.where(is_known, hold, np.maximum(hold, self.held.longest(rank=1)))
        changes = np.where(is_known, changes, changes + self.held.counts)
        longest = (hold * (_TIMES_USUAL + _FEW_CHANGES / changes.clip(1))).clip(_LEAST_LENGTH)
        # Where most sensors have many gaps, some fall next to each other by chance.
        share = np.clip(np.median(self.gaps[watched]) / steps, _CHANCE_OF_GAP_RUN, 0.7)
        by_chance = max(_LEAST_LENGTH, math.log(_CHANCE_OF_GAP_RUN, share))
        return (
            self.held.reaching(np.where(watched & (changes > _LEAST_CHANGES), longest, np.inf)),
            self.lacking.reaching(
                np.where(watched, (_TIMES_USUAL * outage).clip(by_chance), np.inf)
            ),
        )


def has_sensors(matrix: Matrix) -> bool:
    """Whether the features can be taken for sensors: not too many, each with one dense series."""
    is_one_series = matrix.n_time_steps == matrix.shape[0]
    return is_one_series and matrix.shape[1] <= _MOST_SENSORS and not matrix.is_sparse


def habits_of(reference: Matrix) -> Array | None:
    """`Readings.habits` of a reference, or of the end of a long one. One pass."""
    if not has_sensors(reference):
        return None
    steps, width = reference.shape
    latest = reference.take(np.arange(max(0, steps - _MOST_REFERENCE_VALUES // width), steps))
    read = functools.partial(Readings.of, width=width)
    return scoring.tiles(latest.with_gaps(), 1).reduce(read, "Learning the sensors' habits").habits


def _pruned(table: Array) -> Array:
    is_first = np.diff(table[:, FEATURE], prepend=-1) != 0
    kept, is_long = is_first | np.roll(is_first, -1), table[:, LENGTH] > 1
    long = table[is_long]
    kept[is_long] |= _ranks(2 * long[:, FEATURE] + (long[:, LAST] >= 0), long[:, LENGTH]) < 2
    return table[kept]


def _ranks(groups: Array, lengths: Array) -> Array:
    """The place of each length within its group, from 0 for the longest."""
    order, ranks = np.lexsort((-lengths, groups)), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
