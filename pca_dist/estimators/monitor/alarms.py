"""The alarms of a check: what chance does not explain, with its times and its sensors."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pca_dist.diagnostics.control_limits import limit_ratio
from pca_dist.diagnostics.stuck import FEATURE, FIRST, LAST, LENGTH, VALUE, Readings
from pca_dist.diagnostics.watch import Watch
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.sources.coordinates import wall_clock

Alarm = dict[str, Any]  # as JSON can hold it

# One sample is an alarm beyond this tail, and at no less than so many times its limit.
_FAR_TAIL, _LEAST_FAR = 1e-9, 1.5
# Anomalies in a row are an alarm from this many on, and from some times the reference's most.
_LEAST_STREAK, _TIMES_USUAL = 8, 3
_MOST_EPISODES = 100
_MOST_ROWS_NAMED = 10_000


@dataclass(frozen=True)
class Timeline:
    """Names the steps of a matrix, and those before it that `earlier` knows."""

    matrix: Matrix
    earlier: dict[int, str]

    def label(self, step: int) -> str:
        if step < 0:
            return self.earlier[step]
        if self._labels is None:
            return f"sample {step:,}"
        return str(self._labels[step]).removesuffix(self._idle_digits)

    def alarm(self, kind: str, first: int, last: int, samples: int, sensors: list[str]) -> Alarm:
        times = {"from": self.label(first), "to": self.label(last), "steps": [first, last]}
        return {"kind": kind, **times, "samples": samples, "sensors": sensors}

    @cached_property
    def _labels(self) -> Any:
        coords, dim = self.matrix.sample_coords, self.matrix.series_dim
        if coords is None or dim not in coords.indexes:
            return None
        return wall_clock(coords[dim]).to_index()

    @cached_property
    def _idle_digits(self) -> str:
        """The time of day of daily labels, or the seconds of those on the minute."""
        first = [str(label) for label in self._labels[:9]]
        for ending, idle in ((" 00:00:00", " 00:00:00"), (r" \d\d:\d\d:00", ":00")):
            if all(re.search(f"{ending}$", label) for label in first):
                return idle
        return ""


def far_ratios(watch: Watch) -> Array:
    """How many times its limit of Q, and of T², makes one sample an alarm."""
    columns = watch.held_out.values[:, -2:].T
    ratios = [limit_ratio(column, watch.alpha / 2, other_tail=_FAR_TAIL) for column in columns]
    return np.clip(ratios, _LEAST_FAR, None)


def episodes(
    findings: dict[str, Array], is_far: Array, watch: Watch, timeline: Timeline
) -> list[Alarm]:
    """The spells of anomalies that are too long, or too far beyond a limit, for chance."""
    matrix, flags = timeline.matrix, findings["anomaly"]
    usual = _streaks((watch.held_out.values[:, -2:] > watch.limits[::-1]).any(axis=1))
    least = max(_LEAST_STREAK, _TIMES_USUAL * int(np.diff(usual).max(initial=0)))
    members, far = (by_step(matrix, marks[:, None])[..., 0] for marks in (flags, is_far))
    far = far.any(axis=0)
    most = members[0] if len(members) == 1 else 2 * members.sum(axis=0) >= len(members)
    streaks = _streaks(most | far)
    if not len(streaks):
        return []
    streaks = streaks[
        np.logical_or.reduceat(far, streaks[:, 0]) | (np.diff(streaks)[:, 0] >= least)
    ]
    # A fault that comes and goes is one alarm, and the last takes in all that are beyond the most.
    breaks = 1 + np.flatnonzero(streaks[1:, 0] - streaks[:-1, 1] > _TIMES_USUAL * least)
    alarms = []
    for spell in np.split(streaks, breaks[: _MOST_EPISODES - 1]) if len(streaks) else []:
        first, stop = int(spell[0, 0]), int(spell[-1, 1])
        rows = matrix.rows_at(np.arange(first, stop, 1 + (stop - first) // _MOST_ROWS_NAMED))
        sensors = _behind(findings, rows[flags[rows]], matrix)
        count = int(members[:, first:stop].sum())
        alarms.append(timeline.alarm("out of limits", first, stop - 1, count, sensors))
    return alarms


def sensor_faults(readings: Readings, watch: Watch, timeline: Timeline) -> list[Alarm]:
    """The spells of stuck and of dead sensors. Those that share one share an alarm."""
    matrix, alarms = timeline.matrix, []
    faults = readings.faults(
        watch.held_out.habits, matrix.n_time_steps, watch.fitted.scaling.active
    )
    for kind, runs in zip(("stuck", "dead"), faults, strict=True):
        for first, last in np.unique(runs[:, [FIRST, LAST]].astype(int), axis=0).tolist():
            alike = runs[(runs[:, FIRST] == first) & (runs[:, LAST] == last)]
            names = [matrix.layout.name(int(feature)) for feature in alike[:, FEATURE]]
            alarm = timeline.alarm(kind, first, last, int(alike[:, LENGTH].max()), names)
            is_one_value = kind == "stuck" and len(alike) == 1
            alarms.append(alarm | ({"value": float(alike[0, VALUE])} if is_one_value else {}))
    return alarms


def carried(readings: Readings, timeline: Timeline) -> Readings:
    """The readings as the next check needs them, whose first step is 0."""
    steps = timeline.matrix.n_time_steps
    past = readings.shifted(-steps)
    ends = np.concatenate([past.held.table, past.lacking.table])[:, FIRST]
    labels = {step: timeline.label(step + steps) for step in np.unique(ends).astype(int).tolist()}
    return Readings(past.held, past.lacking, np.zeros_like(past.gaps), labels)


def _streaks(marks: Array) -> Array:
    """(streaks, 2): the start and the stop of each run of true values."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def _behind(findings: dict[str, Array], rows: Array, matrix: Matrix) -> list[str]:
    """The features with the largest shares in these anomalies, down to a fifth of the first's."""
    features, shares = findings["top_feature"][rows], findings["top_feature_share"][rows]
    totals: Counter[int] = Counter()
    for feature, share in zip(features.ravel().tolist(), shares.ravel().tolist(), strict=True):
        totals[feature] += share
    top = totals.most_common(features.shape[1])
    return [matrix.layout.whole.name(feature) for feature, total in top if 5 * total >= top[0][1]]
