"""The result of a check: the memory that it takes, and its form as a dataset."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.diagnostics.drift import Drift
from pca_dist.diagnostics.watch import Watch
from pca_dist.errors import MemoryLimitError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.scoring import scoring_needs
from pca_dist.matrix.sizing import plan_for
from pca_dist.model.variables import on_samples, to_variables

# Beside the result, the number of each step is held while the check runs.
_PASSING_BYTES_PER_SAMPLE = 8
# A stretch holds its scores, and the candidates for each contributor, in a few copies.
_BYTES_PER_SCORE = 64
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


def check_dataset(
    findings: SampleFindings, shares: Array, drift: Drift, watch: Watch, matrix: Matrix
) -> xr.Dataset:
    """What `Monitor.check` returns. `shares` are each feature's, summed over the anomalies."""
    layout = matrix.layout
    mean_shares = watch.model.scaling.masked(shares / max(1, findings.anomaly.sum()))
    overall = _drift_variables(drift, watch.alpha) | {"contribution": mean_shares}
    # Views of one number, which take no memory.
    t2_limit, q_limit = (np.broadcast_to(limit, findings.q.shape) for limit in watch.limits)
    per_sample = vars(findings) | {"t2_limit": t2_limit, "q_limit": q_limit}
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
