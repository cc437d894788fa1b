"""Measure a stretch of samples, with or without gaps, against the limits that suit each."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.diagnostics.axes import distances
from pca_dist.diagnostics.control_limits import limit_ratio
from pca_dist.diagnostics.gappy import measure_gappy
from pca_dist.diagnostics.stuck import Readings, has_sensors
from pca_dist.diagnostics.watch import Watch
from pca_dist.linalg.arrays import Array, Positions, numbers, safe_divide
from pca_dist.linalg.projection import LinearTerms, Projection
from pca_dist.matrix import scoring
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer
from pca_dist.matrix.series import by_step


@dataclass(frozen=True)
class Measured:
    values: Array  # (samples, count + 2): the scores, Q and T². NaN for a sample without values
    limits: Array  # (samples, 2): of Q and of T²
    as_complete: Array  # `values`, spread as they would be without gaps, for the drift tests
    n_gappy: int
    readings: Readings


@dataclass(frozen=True)
class _Tiles:
    """What some tiles hold: the projections by their first sample, and the sensors' readings."""

    projections: dict[int, tuple[Positions, Projection]]
    readings: Readings

    @classmethod
    def of(cls, block: Block, scorer: Scorer, sensors: int) -> "_Tiles":
        readings = Readings.of(block, sensors) if sensors else Readings.none(0)
        return cls({int(numbers(block.rows)[0]): (block.rows, scorer.project(block))}, readings)

    def merge(self, later: "_Tiles") -> "_Tiles":
        merged = self.projections | later.projections
        for first in self.projections.keys() & later.projections.keys():
            rows, projection = self.projections[first]
            merged[first] = rows, projection.merge(later.projections[first][1])
        return _Tiles(merged, self.readings.merge(later.readings))


def measured(matrix: Matrix, watch: Watch, feature_variances: Array) -> Measured:
    """One pass, and one more over the steps that have gaps."""
    model, count = watch.model, watch.held_out.count
    values, is_gappy, readings = _first_pass(matrix, watch)
    limits = np.broadcast_to(watch.limits[::-1], (len(values), 2))
    if not is_gappy.any():
        return Measured(values, limits, values, 0, readings)
    steps = steps_with(matrix, is_gappy)
    gappy = measure_gappy(matrix.take(steps), model, count, feature_variances)
    chosen, rows = is_gappy[matrix.rows_at(steps)], np.flatnonzero(is_gappy)
    ratios = np.ones_like(limits)
    for column, reference in enumerate(watch.held_out.values[:, -2:].T):
        ratios[rows, column] = limit_ratio(
            reference, watch.alpha / 2, gappy.freedom[chosen, column]
        )
    ratios[rows, 0] *= gappy.level[chosen] if watch.has_residuals else 1 / ratios[rows, 0]
    values[rows] = gappy.values[chosen]
    as_complete = values.copy()
    as_complete[:, -2:] /= ratios
    # Expected scores vary less than real ones, which the drift tests would notice.
    spreads = np.sqrt(gappy.doubt[chosen].clip(0))
    as_complete[rows, :-2] += spreads * np.random.default_rng(0).standard_normal(spreads.shape)
    return Measured(values, limits * ratios, as_complete, len(rows), readings)


def steps_with(matrix: Matrix, marked: Array) -> Array:
    """The steps that hold a marked sample."""
    return np.flatnonzero(by_step(matrix, marked[:, None]).any(axis=(0, 2)))


def _first_pass(matrix: Matrix, watch: Watch) -> tuple[Array, Array, Readings]:
    """The values of the complete samples, which samples have gaps, and the sensors' readings."""
    model, count = watch.model, watch.held_out.count
    scorer = Scorer.linear(model.scaling, model.components[:count], {"scores": count})
    read = partial(_Tiles.of, scorer=scorer, sensors=matrix.shape[1] * has_sensors(matrix))
    tiles = scoring.tiles(matrix.with_gaps(), count + 2).reduce(read, "Checking")
    values, is_gappy = np.empty((matrix.shape[0], count + 2)), np.zeros(matrix.shape[0], bool)
    lenient = Scorer(model.scaling, LinearTerms(np.empty((0, 0)), takes_gaps=True), {})
    precision = safe_divide(1, model.variances[:count])
    for rows, projection in tiles.projections.values():
        scores = lenient.finished(projection, rows, matrix.layout)
        values[rows] = np.column_stack([scores, *distances(scores, projection.squares, precision)])
        is_gappy[rows] = (projection.gaps > 0) & (projection.gaps < model.scaling.n_active)
    return values, is_gappy, tiles.readings
