"""A model as datasets, and back. This is the result format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pca_dist import __version__
from pca_dist.data.layout import Layout, Variable, coords_along
from pca_dist.estimators.model import Model, Record
from pca_dist.linalg.arrays import EPS64, Array, quotient
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.lags import LagScatter
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.scaling import Scaling
from pca_dist.solvers.incremental import with_factor
from pca_dist.solvers.problem import Spectrum, Summary
from pca_dist.variables import (
    CALENDAR_STEP,
    FEATURES,
    FORMAT_VERSION,
    MODE,
    OUTPUTS,
    RESERVED_NAMES,
)

# Stands in the saved parameters for weights that were given as an array.
SAVED_WEIGHTS = "the saved weights"


@cache
def library_versions() -> dict[str, str]:
    others = ("numpy", "scipy", "dask", "xarray", "zarr")
    return {"pca-dist": __version__} | {name: version(name) for name in others}


def described(arrays: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """Output variables with their registered attributes, and modes counted from 1."""
    taken = [*arrays, *RESERVED_NAMES]
    variables = {
        name: array.drop_vars(taken, errors="ignore").assign_attrs(OUTPUTS[name].attrs)
        for name, array in arrays.items()
    }
    return numbered(xr.Dataset(variables))


def numbered(dataset: xr.Dataset) -> xr.Dataset:
    steps = [dim for dim in (MODE, CALENDAR_STEP) if dim in dataset.dims]
    return dataset.assign_coords({dim: np.arange(1, dataset.sizes[dim] + 1) for dim in steps})


def to_variables(arrays: Mapping[str, Array], layout: Layout) -> xr.Dataset:
    """Flat arrays as registered variables. Those along the features are split by input variable."""
    variables = {}
    for name, values in arrays.items():
        output = OUTPUTS[name]
        if FEATURES not in output.dims:
            variables[name] = xr.Variable(output.dims, values, output.attrs)
            continue
        for own, part in zip(
            layout.variables, layout.unflatten(values, output.dims[:-1]), strict=True
        ):
            units = (
                {"units": own.attrs["units"]}
                if output.in_data_units and "units" in own.attrs
                else {}
            )
            variables[_stored_name(name, own, layout)] = xr.Variable(
                part.dims, part.data, output.attrs | units
            )
    coords = (
        None
        if layout.coords is None
        else layout.coords.drop_vars([*variables, *RESERVED_NAMES], errors="ignore").coords
    )
    return numbered(xr.Dataset(variables, coords))


def flat(dataset: xr.Dataset, name: str, layout: Layout) -> Array | None:
    """The inverse of `to_variables` for one variable along the features; None if it is absent."""
    if _stored_name(name, layout.variables[0], layout) not in dataset:
        return None
    leading = OUTPUTS[name].dims[:-1]
    parts = [
        dataset[_stored_name(name, v, layout)].transpose(*leading, *v.dims)
        for v in layout.variables
    ]
    return np.concatenate(
        [p.to_numpy().reshape(*p.shape[: len(leading)], -1) for p in parts], axis=-1
    )


def _stored_name(name: str, variable: Variable, layout: Layout) -> str:
    return name if len(layout.variables) == 1 else f"{name}_{variable.name}"


def masked(values: Array, scaling: Scaling) -> Array:
    return values if scaling.valid.all() else np.where(scaling.valid, values, np.nan)


def model_to_dataset(model: Model, method: str) -> xr.Dataset:
    found, scaling = model.spectrum, model.spectrum.scaling
    arrays = {
        "components": masked(found.components, scaling),
        "explained_variance": found.variances,
        "explained_variance_ratio": quotient(found.variances, found.total_variance),
        "singular_values": np.sqrt(found.variances * found.divisor),
        "error_estimate": found.errors,
    }
    facts = {name: getattr(found, name) for name in ("n_samples", "divisor", "total_variance")}
    return result_dataset(
        arrays, facts, method, model.settings, model.record, model.layout, scaling
    )


def result_dataset(
    arrays: Mapping[str, Array],
    facts: Mapping[str, Any],
    method: str,
    settings: Any,
    record: Record,
    layout: Layout,
    scaling: Scaling,
) -> xr.Dataset:
    """A method's own variables and attributes, with those that every result has."""
    arrays = {
        **arrays,
        "mean": masked(scaling.mean, scaling),
        "scale": masked(scaling.scale, scaling),
    }
    parameters = dict(vars(settings))
    if parameters["weights"] is not None:
        arrays["weights"] = scaling.weights
        if not isinstance(parameters["weights"], str):
            parameters["weights"] = SAVED_WEIGHTS
    if scaling.cycle is not None:
        arrays["seasonal_cycle"] = masked(scaling.cycle, scaling)
    attrs = asdict(record) | {
        **facts,
        "versions": record.versions or library_versions(),
        "format_version": FORMAT_VERSION,
        "method": method,
        "parameters": parameters,
        "layout": layout_attribute(layout),
    }
    # Nested values are JSON text, so that the dataset can also be written as NetCDF.
    attrs = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attrs.items()}
    # A copy, so that editing the dataset leaves the model as it is.
    return to_variables(arrays, layout).copy(deep=True).assign_attrs(attrs)


def layout_attribute(layout: Layout) -> dict[str, Any]:
    return {
        "variables": list(map(asdict, layout.variables)),
        "sample_dims": layout.sample_dims,
        "cut_dims": layout.cut_dims,
        "labelled": layout.coords is not None,
    }


def layout_from(dataset: xr.Dataset) -> Layout:
    saved = json.loads(dataset.attrs["layout"])
    variables = tuple(
        Variable(own["name"], tuple(own["dims"]), tuple(own["shape"]), own["attrs"])
        for own in saved["variables"]
    )
    dims = {dim for variable in variables for dim in variable.dims}
    coords = coords_along(dataset, dims, scalars=True) if saved["labelled"] else None
    return Layout(variables, tuple(saved["sample_dims"]), coords, tuple(saved["cut_dims"]))


def scaling_from(dataset: xr.Dataset, layout: Layout) -> Scaling:
    mean, scale, weights, cycle = (
        flat(dataset, name, layout) for name in ("mean", "scale", "weights", "seasonal_cycle")
    )
    if mean is None or scale is None:
        raise KeyError("mean or scale")
    valid = ~np.isnan(mean)
    weights = np.ones(layout.size) if weights is None else weights
    return Scaling(np.nan_to_num(mean), np.where(valid, scale, 1), weights, valid, cycle)


def parameters_from(dataset: xr.Dataset, layout: Layout, scaling: Scaling) -> dict[str, Any]:
    parameters: dict[str, Any] = json.loads(dataset.attrs["parameters"])
    if parameters["weights"] == SAVED_WEIGHTS:
        parameters["weights"] = layout.labelled_weights(scaling.weights)
    return parameters


def spectrum_from(dataset: xr.Dataset, layout: Layout) -> Spectrum:
    if (components := flat(dataset, "components", layout)) is None:
        raise KeyError("components")
    return Spectrum(
        np.nan_to_num(components),
        dataset["explained_variance"].to_numpy(),
        dataset["error_estimate"].to_numpy(),
        dataset.attrs["total_variance"],
        scaling_from(dataset, layout),
        dataset.attrs["n_samples"],
        dataset.attrs["divisor"],
    )


def record_from(dataset: xr.Dataset) -> Record:
    saved = {own.name: (own.type, dataset.attrs[own.name]) for own in fields(Record)}
    return Record(
        **{k: v if kind in (str, int) else json.loads(v) for k, (kind, v) in saved.items()}
    )


_MOMENTS = {
    "groups": ["group"],
    "weights": ["group"],
    "origin": ["column"],
    "means": ["group", "column"],
}
_FACTOR = {
    "rows": ["row", "column"],
    "squares": ["column"],
    "rounding": ["column"],
    "dropped": ["column"],
}
_LAGS = {"rows": ["lag_sign", "lag_row", "column"], "ends": ["lag_end", "column"]}


def summary_to_dataset(summary: Summary, tol: float) -> xr.Dataset:
    factor = with_factor(summary, tol).scatter
    variables = {name: (dims, getattr(summary.moments, name)) for name, dims in _MOMENTS.items()}
    variables |= {name: (dims, getattr(factor, name)) for name, dims in _FACTOR.items()}
    if summary.lags is not None:
        lags = summary.lags.compressed()
        variables |= {f"lag_{name}": (dims, getattr(lags, name)) for name, dims in _LAGS.items()}
    moments = {name: getattr(summary.moments, name) for name in ("unevenness", "resolution")}
    return xr.Dataset(variables, attrs={"error": factor.error} | moments)


def summary_from(dataset: xr.Dataset, spectrum: Spectrum, tol: float) -> Summary:
    moments = Moments(
        **{name: dataset[name].to_numpy() for name in _MOMENTS},
        unevenness=dataset.attrs["unevenness"],
        resolution=dataset.attrs.get("resolution", EPS64),
    )
    arrays = {name: dataset[name].to_numpy() for name in _FACTOR}
    factor = Factor(**arrays, tol=tol, error=dataset.attrs["error"])
    lags = None
    if "lag_rows" in dataset:
        lags = LagScatter(**{name: dataset[f"lag_{name}"].to_numpy() for name in _LAGS})
    return Summary(spectrum.n_samples, spectrum.scaling.valid, moments, factor, lags)
