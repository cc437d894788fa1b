"""The summary of a model's samples as a group of its result, and back."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import EPS64, Array
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.lags import LagScatter
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.regression import GappedRegression, Regression
from pca_dist.matrix.first_pass import Summary
from pca_dist.solvers.incremental import factor_of

SUMMARY = "summary"
_FACTOR = {
    "rows": ["row", "column"],
    "squares": ["column"],
    "rounding": ["column"],
    "dropped": ["column"],
}
_MOMENTS = {
    "groups": ["group"],
    "weights": ["group"],
    "origin": ["column"],
    "means": ["group", "column"],
}
_LAGS = {"rows": ["lag_sign", "lag_row", "column"], "ends": ["lag_end", "column"]}
_BASELINE = {
    name: [dim.replace("group", "baseline_group") for dim in dims]
    for name, dims in (_MOMENTS | {"counts": ["group", "column"]}).items()
}
_REGRESSION = {
    "means": ["group", "regressor", "all_columns"],
    "factor": ["direction", "regressor"],
    "products": ["direction", "column"],
}
_BASELINE_REGRESSION = {
    "means": ["baseline_group", "baseline_regressor", "column"],
    "scatter": ["baseline_regressor", "other_baseline_regressor", "column"],
    "products": ["baseline_regressor", "column"],
}


def summary_to_dataset(summary: Summary, tol: float) -> xr.Dataset:
    factor, moments = factor_of(summary, tol), summary.moments
    baseline = summary.base_period_moments
    parts = [
        ("", moments, _MOMENTS),
        ("", factor, _FACTOR),
        ("lag_", summary.lags and summary.lags.compressed(), _LAGS),
        ("baseline_", baseline, _BASELINE),
        ("regression_", moments.regression, _REGRESSION),
        ("baseline_regression_", baseline and baseline.regression, _BASELINE_REGRESSION),
    ]
    variables = {
        prefix + name: (dims, values)
        for prefix, part, fields in parts
        for name, dims in fields.items()
        if (values := getattr(part, name, None)) is not None
    }
    attrs = {
        "error": factor.error,
        "unevenness": moments.unevenness,
        "resolution": moments.resolution,
    }
    return xr.Dataset(variables, attrs=attrs)


def summary_from(dataset: xr.Dataset, n_samples: int, valid: Array, tol: float) -> Summary:
    return _summary_of(dataset, dataset.attrs, n_samples, valid, tol)


def _summary_of(
    dataset: Mapping[Any, Any], attrs: Mapping[Any, Any], n_samples: int, valid: Array, tol: float
) -> Summary:
    def arrays(prefix: str, names: dict[str, list[str]]) -> dict[str, Any]:
        return {
            name: np.asarray(dataset[prefix + name]) for name in names if prefix + name in dataset
        }

    lags, baseline = arrays("lag_", _LAGS), arrays("baseline_", _BASELINE)
    resolution = attrs.get("resolution", EPS64)
    if missing := [name for name in _MOMENTS | _FACTOR if name not in dataset]:
        raise KeyError(missing[0])
    moments = arrays("", _MOMENTS)
    if regression := arrays("regression_", _REGRESSION):
        moments["regression"] = Regression(**regression)
    if regression := arrays("baseline_regression_", _BASELINE_REGRESSION):
        baseline["regression"] = GappedRegression(**regression)
    return Summary(
        n_samples,
        valid,
        Moments(**moments, unevenness=attrs["unevenness"], resolution=resolution),
        Factor(**arrays("", _FACTOR), tol=tol, error=attrs["error"]),
        lags=LagScatter(**lags) if lags else None,
        base_period_moments=Moments(**baseline) if baseline else None,
    )


def summary_to_bytes(summary: Summary, tol: float) -> bytes:
    """A summary by itself, as an .npz file. That is one request, and has checksums."""
    dataset, file = summary_to_dataset(summary, tol), io.BytesIO()
    arrays: dict[str, Any] = {str(name): dataset[name].to_numpy() for name in dataset}
    facts = dataset.attrs | {"n_samples": summary.n_samples}
    np.savez(file, valid=summary.valid, facts=json.dumps(facts, default=float), **arrays)
    return file.getvalue()


def summary_from_bytes(contents: bytes, tol: float) -> Summary:
    arrays = dict(np.load(io.BytesIO(contents)))
    facts = json.loads(arrays.pop("facts").item())
    return _summary_of(arrays, facts, facts["n_samples"], arrays["valid"], tol)
