"""A check of new samples: the memory that it takes, its work, and its result as a dataset."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.diagnostics.contributions import contributions
from pca_dist.diagnostics.drift import Drift
from pca_dist.diagnostics.held_out import MOST_ROWS
from pca_dist.diagnostics.stuck import Readings, has_sensors
from pca_dist.diagnostics.watch import Watch
from pca_dist.errors import MemoryLimitError
from pca_dist.estimators.monitor import alarms
from pca_dist.estimators.monitor.measuring import measured, steps_with
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.scoring import scoring_needs
from pca_dist.matrix.series import as_series, stretches
from pca_dist.matrix.sizing import plan_for
from pca_dist.model.variables import on_samples, to_variables
from pca_dist.variables import OUTPUTS

# Beside the findings: the number of each step, and which samples are far out.
_PASSING_BYTES_PER_SAMPLE = 8 + 1
# A stretch holds its scores, and the candidates for each contributor, in a few copies.
_BYTES_PER_SCORE = 80
_BYTES_PER_CONTRIBUTOR = 128
# Of the memory that the result leaves. The rest is for the blocks that are being read.
_STRETCH_SHARE = 0.25
_LEAST_STRETCH_ROWS = 1024


@dataclass(frozen=True)
class SampleFindings:
    """What a check finds for each sample. It is filled in one stretch of samples at a time."""

    t2: Array
    q: Array
    anomaly: Array
    top_feature: Array  # (samples, contributors)
    top_feature_share: Array  # (samples, contributors)

    @classmethod
    def blank(cls, samples: int, features: int, contributors: int) -> "SampleFindings":
        return cls(
            np.empty(samples),
            np.empty(samples),
            np.empty(samples, bool),
            np.full((samples, contributors), -1, np.min_scalar_type(-features)),
            np.full((samples, contributors), np.nan, np.float32),
        )


@dataclass(frozen=True)
class CheckPlan:
    """How a check shares out its memory."""

    contributors: int
    stretch_rows: int  # how many samples are measured at a time
    resources: Resources  # what is left for reading them

    @classmethod
    def of(cls, matrix: Matrix, modes: int, contributors: int) -> "CheckPlan":
        """Reads no values. Raises MemoryLimitError if the result cannot be held."""
        (samples, features), resources = matrix.shape, matrix.resources
        contributors = min(contributors, features)
        one = SampleFindings.blank(1, features, contributors)
        sample_bytes = sum(array.nbytes for array in vars(one).values()) + _PASSING_BYTES_PER_SAMPLE
        left = resources.own_memory_bytes - samples * sample_bytes
        if left < 0:
            free = max(0, resources.own_memory_bytes)
            raise MemoryLimitError(
                f"The check of {samples:,} samples needs {format_bytes(samples * sample_bytes)} "
                f"for its result, and only {format_bytes(free)} is free within the limit. Raise "
                "memory_limit, or choose fewer samples at a time with select."
            )
        row_bytes = _BYTES_PER_SCORE * (modes + 2) + _BYTES_PER_CONTRIBUTOR * contributors
        rows = max(_LEAST_STRETCH_ROWS, math.floor(_STRETCH_SHARE * left / row_bytes))
        left -= min(math.ceil(_STRETCH_SHARE * left), samples * row_bytes)
        resources = resources.less(resources.own_memory_bytes - left)
        plan_for(replace(matrix, resources=resources), scoring_needs(features, modes + 2))
        return cls(contributors, rows, resources)


@dataclass(frozen=True)
class Inspection:
    dataset: xr.Dataset  # what `Monitor.check` returns
    latest: Array  # the last samples' measurements, which can join the held-out rows
    readings: Readings  # for a check of the samples that follow


def inspected(
    matrix: Matrix, watch: Watch, plan: CheckPlan, feature_variances: Array, before: Readings | None
) -> Inspection:
    """Check a matrix, one stretch at a time. It follows on the readings `before`."""
    matrix, layout = replace(matrix.measured(), resources=plan.resources), matrix.layout
    samples, sensors = matrix.shape[0], layout.size * has_sensors(matrix)
    readings = before if before and len(before.gaps) == sensors else Readings.none(sensors)
    findings = SampleFindings.blank(samples, layout.whole.size, plan.contributors)
    shares, tally, n_gappy = np.zeros(layout.size), None, 0
    is_far, far_ratios = np.zeros(samples, bool), alarms.far_ratios(watch)
    # A view of two numbers, which takes no memory, until a sample has gaps.
    limits = np.broadcast_to(watch.limits[::-1], (samples, 2))
    for steps in stretches(matrix, plan.stretch_rows):
        part, rows = matrix.take(steps), matrix.rows_at(steps)
        new = measured(part, watch, feature_variances)
        if new.n_gappy:
            if not n_gappy:
                limits = limits.copy()
                matrix = replace(matrix, resources=matrix.resources.less(limits.nbytes))
            limits[rows], n_gappy = new.limits, n_gappy + new.n_gappy
        findings.q[rows], findings.t2[rows] = (distances := new.values[:, -2:]).T
        findings.anomaly[rows] = flagged = (distances > limits[rows]).any(axis=1)
        is_far[rows] = (distances > far_ratios * new.limits.clip(watch.limits[::-1])).any(axis=1)
        readings = readings.merge(new.readings.shifted(int(steps[0])))
        latest = watch.drift_test.tally(new.as_complete[:, :-1])
        tally = latest if tally is None else tally.merge(latest)
        if flagged.any():
            within = part.rows_at(suspects := steps_with(part, flagged))
            causes = contributions(
                part.take(suspects),
                new.values[within],
                np.asarray(flagged)[within],
                watch.model,
                watch.limits,
                plan.contributors,
            )
            findings.top_feature[rows[flagged]] = layout.numbers[causes.features]
            findings.top_feature_share[rows[flagged]] = causes.shares
            shares += causes.totals
    assert tally is not None
    timeline = alarms.Timeline(matrix, readings.labels)
    faults = alarms.sensor_faults(readings, watch, timeline) if sensors else []
    raised = faults + alarms.episodes(vars(findings), is_far, watch, timeline)
    dataset = _dataset(findings, limits, shares, watch.drift_test.verdict(tally), watch, matrix)
    dataset = dataset.assign(
        alarm=((), bool(raised or dataset["drift"]), OUTPUTS["alarm"].attrs)
    ).assign_attrs(
        stuck=json.dumps(list(dict.fromkeys(name for each in faults for name in each["sensors"]))),
        alarms=json.dumps(sorted(raised, key=lambda alarm: alarm["steps"])),
        period=json.dumps([timeline.label(0), timeline.label(matrix.n_time_steps - 1)]),
        samples_with_gaps=n_gappy,
        sample_noun=json.dumps(layout.nouns.sample),
    )
    last_rows = as_series(part, new.as_complete)[-MOST_ROWS:].copy()
    return Inspection(dataset, last_rows, alarms.carried(readings, timeline))


def _dataset(
    findings: SampleFindings,
    limits: Array,
    shares: Array,
    drift: Drift,
    watch: Watch,
    matrix: Matrix,
) -> xr.Dataset:
    """`limits` are those of Q and T², and `shares` each feature's, summed over the anomalies."""
    layout = matrix.layout
    mean_shares = watch.model.scaling.masked(shares / max(1, findings.anomaly.sum()))
    overall = _drift_variables(drift, watch.alpha) | {"contribution": mean_shares}
    per_sample = vars(findings) | {"t2_limit": limits[:, 1], "q_limit": limits[:, 0]}
    shaped = {n: v.reshape(matrix.sample_shape + v.shape[1:]) for n, v in per_sample.items()}
    dataset = on_samples(shaped, matrix).merge(to_variables(overall, layout), compat="override")
    named = _main_contributors(mean_shares, layout, findings.top_feature.shape[1])
    return dataset.assign_attrs(
        alpha=watch.alpha,
        contributors=json.dumps(named),
        trending=json.dumps([layout.name(int(feature)) for feature in watch.held_out.trending]),
    )


def _main_contributors(shares: Array, layout: Layout, count: int) -> dict[str, float]:
    """The largest shares by their features' names. Features of one name add up."""
    named: Counter[str] = Counter()
    for feature in np.argsort(-np.nan_to_num(shares), kind="stable")[:count]:
        if shares[feature] > 0:
            named[layout.name(int(feature))] += shares[feature]
    return dict(named.most_common())


def _drift_variables(drift: Drift, alpha: float) -> dict[str, Array]:
    kinds = {
        "statistic": drift.statistics,
        "p_value": drift.p_values,
        "effect_size": drift.effect_sizes,
    }
    tests: dict[str, slice | int] = {"drift": slice(-2), "q_drift": -2, "mean_drift": -1}
    named = {f"{t}_{kind}": values[at] for t, at in tests.items() for kind, values in kinds.items()}
    return named | {"drift": np.array((drift.p_values < alpha).any())}
