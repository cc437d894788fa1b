"""The result of a check: the memory that it takes, and its form as a dataset."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.table import Table
from pca_dist.diagnostics.drift import Drift
from pca_dist.diagnostics.watch import Watch
from pca_dist.errors import MemoryLimitError
from pca_dist.estimators import encoding
from pca_dist.linalg.arrays import Array
from pca_dist.variables import RESERVED_NAMES
from pca_dist.variables.monitoring import CONTRIBUTOR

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
    def of(cls, table: Table, modes: int, contributors: int, resources: Resources) -> "CheckPlan":
        """Reads no values. Raises MemoryLimitError if the result cannot be held."""
        samples, features = table.shape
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
        for_blocks = resources.memory_bytes if resources.workers else left
        return cls(
            contributors, rows, replace(resources, memory_bytes=for_blocks, own_memory_bytes=left)
        )


def check_dataset(
    findings: SampleFindings,
    shares: Array,
    drift: Drift,
    watch: Watch,
    table: Table,
    layout: Layout,
) -> xr.Dataset:
    """What `Monitor.check` returns. `shares` are each feature's, summed over the anomalies."""
    mean_shares = encoding.masked(shares / max(1, findings.anomaly.sum()), watch.model.scaling)
    overall = _drift_variables(drift, watch.alpha) | {"contribution": mean_shares}
    # Views of one number, which take no memory.
    t2_limit, q_limit = (np.broadcast_to(limit, findings.q.shape) for limit in watch.limits)
    per_sample = vars(findings) | {"t2_limit": t2_limit, "q_limit": q_limit}
    dataset = _on_samples(per_sample, table).merge(
        encoding.to_variables(overall, layout), compat="override"
    )
    named = _main_contributors(mean_shares, layout, findings.top_feature.shape[1])
    return dataset.assign_attrs(
        alpha=watch.alpha,
        contributors=json.dumps(named),
        trending=json.dumps([layout.name(int(feature)) for feature in watch.held_out.trending]),
    )


def _main_contributors(shares: Array, layout: Layout, count: int) -> dict[str, float]:
    """By name, the largest first. Features of one name add up."""
    named: Counter[str] = Counter()
    for feature in np.argsort(-np.nan_to_num(shares), kind="stable")[:count]:
        if shares[feature] > 0:
            named[layout.name(int(feature))] += shares[feature]
    return dict(named.most_common())


def _on_samples(arrays: dict[str, Array], table: Table) -> xr.Dataset:
    """The labels are attached once, since each labelled DataArray would copy them."""
    shape, dims = tuple(table.sample_sizes.values()), table.sample_dims
    dataset = encoding.described(
        {
            name: xr.DataArray(
                values.reshape(shape + values.shape[1:]),
                dims=dims + (CONTRIBUTOR,) * (values.ndim - 1),
            )
            for name, values in arrays.items()
        }
    )
    if table.sample_coords is None:
        return dataset
    labels = table.sample_coords.drop_vars([*arrays, *RESERVED_NAMES], errors="ignore")
    return dataset.assign_coords(labels.coords)


def _drift_variables(drift: Drift, alpha: float) -> dict[str, Array]:
    kinds = {
        "statistic": drift.statistics,
        "p_value": drift.p_values,
        "effect_size": drift.effect_sizes,
    }
    tests: dict[str, Any] = {"drift": slice(-2), "q_drift": -2, "mean_drift": -1}
    named = {f"{t}_{kind}": values[at] for t, at in tests.items() for kind, values in kinds.items()}
    return named | {"drift": np.array((drift.p_values < alpha).any())}
