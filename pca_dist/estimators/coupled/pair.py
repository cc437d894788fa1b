"""Two fields as the data of one fit: as they are given, opened and read."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.matrix.first_pass import with_base_period
from pca_dist.matrix.learning import HAS_VALUES
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.rows import only_steps_of
from pca_dist.matrix.sizing import Plan
from pca_dist.matrix.unwritten import in_runs, runs_of
from pca_dist.preprocess.pairing import check_same_periods, paired_rows
from pca_dist.preprocess.timeline import Timeline, labels_along
from pca_dist.solvers.operators.prepared import PreparedMatrix


class TwoFields(NamedTuple):
    """Two sources, in the place where other methods take one."""

    first: object
    second: object


@dataclass(frozen=True)
class Pair(Matrix):
    """The matrix of the first field, which carries that of the second."""

    second: Matrix = field(kw_only=True)
    # For each field, the samples that are paired, as (samples in a step, common steps).
    paired: tuple[Array, Array] = field(kw_only=True)

    @classmethod
    def matched(cls, first: Matrix, second: Matrix, lag: int) -> "Pair":
        paired = paired_rows(first, second, lag)
        check_same_periods(first, second)
        of_first = {each.name: getattr(first, each.name) for each in fields(Matrix)}
        return cls(**of_first, second=second, paired=paired)

    def measured(self) -> "Pair":
        first = super().measured()
        assert isinstance(first, Pair)
        return replace(first, second=self.second.measured())

    def time_shift(self, lag: int) -> dict[str, Any]:
        """The facts by which a prediction is dated. None are needed if it keeps its labels."""
        ours, theirs = (labels_along(each, each.series_dim) for each in (self, self.second))
        if ours is None:
            return {}
        timeline = Timeline.of(ours)
        length = lag * timeline.step() if lag else 0
        if theirs is not None and (other := Timeline.of(theirs)).unit == timeline.unit == "months":
            # Paired years may be stamped in different months, as a winter and a summer are.
            steps = map(only_steps_of, (self, self.second), self.paired)
            first, second = (
                each.ticks[at[0]].min() for each, at in zip((timeline, other), steps, strict=True)
            )
            length = float(second - first)
        return {"lag_length": length, "lag_unit": timeline.unit} if length else {}

    def common(self) -> tuple[list[Matrix], list[Array]]:
        """Each field at the time steps that they share, and its paired samples there."""
        matrices, rows = [], []
        for matrix, paired in zip((self, self.second), self.paired, strict=True):
            steps, numbers = only_steps_of(matrix, paired)
            matrices.append(matrix.take(steps))
            rows.append(numbers)
        return matrices, rows

    def prepared(self, plans: list[Plan]) -> tuple[list[PreparedMatrix], list[Array]]:
        """Both fields, prepared from the pairs in which each has values; and those pairs."""
        matrices, rows = self.common()
        wholes = zip((self, self.second), self.paired, matrices, strict=True)
        matrices = [_with_whole_base_period(*each) for each in wholes]
        kept = np.ones(rows[0].shape, bool)
        prepared = [_only(m, r, plan) for m, r, plan in zip(matrices, rows, plans, strict=True)]
        for each, numbers in zip(prepared, rows, strict=True):
            kept &= each.present[numbers]
        for side in (side for side in range(2) if prepared[side].n_samples > kept.sum()):
            passes = prepared.pop(side).passes  # which lets its blocks go
            prepared.insert(side, _only(matrices[side], rows[side][kept], plans[side]))
            prepared[side].earlier_passes = passes
        return prepared, [np.where(kept, numbers, -1) for numbers in rows]


def _only(matrix: Matrix, rows: Array, plan: Plan) -> PreparedMatrix:
    """The prepared matrix, in which all but these samples are empty."""
    samples = np.arange(matrix.shape[0])
    blank = ~np.isin(samples, rows) | in_runs(matrix.skipped, samples)
    if HAS_VALUES in matrix.per_sample:  # or else a step would fill those samples in
        matrix = matrix.with_per_sample(**{HAS_VALUES: matrix.per_sample[HAS_VALUES] & ~blank})
    return PreparedMatrix(replace(matrix, skipped=runs_of(blank)), plan)


def _with_whole_base_period(whole: Matrix, paired: Array, common: Matrix) -> Matrix:
    """The common samples, with a base period that still reaches those without a partner."""
    others = np.setdiff1d(np.arange(whole.n_time_steps), only_steps_of(whole, paired)[0])
    if not (whole.recipe.has_base_period and len(others)):
        return common
    return replace(with_base_period(common), base_period_rows=whole.take(others))
