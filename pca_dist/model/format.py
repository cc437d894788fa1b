"""A model as a dataset, and back. This is the result format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr

from pca_dist import variables as registry
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.layout import Layout, Variable
from pca_dist.model.model import SCALING_ARRAYS, Model, along_features
from pca_dist.model.provenance import Provenance, library_versions
from pca_dist.model.steps import STEP_ATTRIBUTES, notes_from, steps_from, with_kept, with_steps
from pca_dist.model.trend import REGRESSORS, SLOPES, trend_of, trend_variables
from pca_dist.model.variables import from_variables, to_variables
from pca_dist.preprocess.design import recipe_for
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.preprocess.seasons import DATES, DAYS, DAYS_OF_360
from pca_dist.preprocess.steps import describe_step
from pca_dist.sources.cells import with_bounds
from pca_dist.sources.coordinates import coords_along
from pca_dist.store import stacking
from pca_dist.validation import validated_dataclass

P = TypeVar("P", bound=CommonParameters)

# Stands in the saved parameters for weights that were given as an array.
SAVED_WEIGHTS = "the saved weights"
_SCALING = (*SCALING_ARRAYS, "weights", "seasonal_cycle")
# The other attributes of a result are its model's facts.
_NO_FACTS = {*Provenance.__annotations__, "software", "format_version", "method", "parameters"}
_NO_FACTS |= {"layout", "fitted", "update", "monitor", "dated_by", REGRESSORS, *STEP_ATTRIBUTES}
# The parameters that format 1 does not know.
_LATER_PARAMETERS = [
    "clip",
    "detrend",
    "index",
    "max_missing",
    "missing",
    "months",
    "n_observations",
    "normalize",
    "regress_out",
    "remove_field_mean",
    "steps",
    "target_sum",
    "time_mean",
    "top_features",
]
_LATER_METHODS = ("mca", "cca", "rda", "extended-pca", "hilbert-pca", "complex-pca")
_DEFAULTS = CommonParameters()


def model_to_dataset(model: Model[CommonParameters]) -> xr.Dataset:
    """The model on the input's own dimensions. Its arrays are the model's own, and read-only."""
    if model.values is not None:
        parts = list(map(model_to_dataset, model.parts))
        return stacking.stacked(parts, model.values, model.facts)
    scaling = model.scaling
    arrays = {name: model.public_array(name) for name in (*model.arrays, *SCALING_ARRAYS)}
    parameters = {f.name: getattr(model.parameters, f.name) for f in fields(model.parameters)}
    del parameters["scratch"]  # a folder of one machine, which format 1 does not know either
    if parameters["weights"] is not None:
        arrays["weights"] = scaling.weights
        if not isinstance(parameters["weights"], str):
            parameters["weights"] = SAVED_WEIGHTS
    if scaling.cycle is not None:
        arrays["seasonal_cycle"] = scaling.masked(scaling.cycle)
    parameters["steps"] = list(map(describe_step, parameters["steps"] or ())) or None
    # A reader of format 1 refuses a parameter that it does not know, even at its default.
    later = parameters.keys() & _LATER_PARAMETERS
    unused = [name for name in later if parameters[name] == getattr(_DEFAULTS, name)]
    parameters = {name: parameters[name] for name in parameters if name not in unused}
    attrs = {
        **model.provenance,
        **model.facts,
        "versions": model.provenance["versions"] or library_versions(),
        "format_version": _format_version(model.method, parameters, model.preprocessor),
        "method": model.method,
        "parameters": parameters,
        "layout": _layout_attribute(model.layout),
        "fitted": _fitted_attribute(model),
    }
    if scaling.cycle is not None and not model.preprocessor.recipe.ignores_time_bounds:
        attrs["dated_by"] = "time bounds"
    # Nested values are JSON text, so that the dataset can also be written as NetCDF.
    attrs = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attrs.items()}
    slopes, regressors = trend_variables(scaling)
    dataset = to_variables(arrays | slopes, model.layout).assign_attrs(attrs | regressors)
    return with_steps(dataset, model.preprocessor)


def model_from_dataset(dataset: xr.Dataset, declaration: type[P]) -> Model[P]:
    """The model whose parameters this class declares. It takes over the dataset's arrays."""
    if stacking.is_stacked(dataset):
        parts = tuple(model_from_dataset(part, declaration) for part in stacking.unstacked(dataset))
        return stack_of(parts, stacking.values_of(dataset), stacking.facts_of(dataset.attrs))
    attrs, layout = dataset.attrs, with_kept(_layout_from(dataset), dataset)
    scaling, given = _scaling_from(dataset, layout), json.loads(attrs["parameters"])
    if given["weights"] == SAVED_WEIGHTS:
        given["weights"] = layout.labelled_weights(scaling.weights)
    parameters = validated_dataclass(declaration, given)
    seasons = 0 if scaling.cycle is None else len(scaling.cycle)
    recipe = recipe_for(parameters, layout, scaling.weights, seasons)
    recipe = replace(recipe, ignores_time_bounds=bool(seasons) and "dated_by" not in attrs)
    recipe = recipe if scaling.trend is None else replace(recipe, design=scaling.trend.design)
    arrays = {d: dataset[d].to_numpy() for d in registry.LABELLED_DIMS if d in dataset.coords}
    for name in (name for name in registry.fitted_outputs() if name not in (*_SCALING, SLOPES)):
        if (values := from_variables(dataset, name, layout)) is not None:
            is_masked = along_features(name) and not scaling.valid.all()
            arrays[name] = np.where(scaling.valid, values, 0) if is_masked else values
    for name in json.loads(attrs.get("fitted", '{"arrays": ["components"]}'))["arrays"]:
        if name not in arrays:
            raise KeyError(name)
    provenance = {
        name: attrs[name] if kind in (str, int) else json.loads(attrs[name])
        for name, kind in Provenance.__annotations__.items()
    }
    return Model(
        attrs["method"],
        parameters,
        Preprocessor(
            layout, steps_from(dataset, layout, scaling), recipe, scaling, notes_from(dataset)
        ),
        arrays,
        {name: value for name, value in attrs.items() if name not in _NO_FACTS},
        cast(Provenance, provenance),
    )


def stack_of(parts: tuple[Model[P], ...], values: xr.Dataset, facts: Mapping[str, Any]) -> Model[P]:
    """The model of a fit for each of these values of a dimension."""
    method = stacking.FOR_EACH
    return replace(parts[0], method=method, arrays={}, facts=facts, parts=parts, values=values)


def _format_version(method: str, parameters: Mapping[str, Any], preprocessor: Preprocessor) -> int:
    """The first format whose readers prepare new data as these saved parameters ask."""
    is_later = (
        method in _LATER_METHODS
        or parameters.keys() & _LATER_PARAMETERS
        or preprocessor.steps
        or DATES in preprocessor.notes
        or preprocessor.layout.kept is not None
        or parameters["standardize"] == "binomial"
        or parameters["weights"] == "area"
        or parameters.get("n_components") == "mle"
        or (parameters["base_period"] is not None and not parameters["anomalies"])
    )
    return registry.LATEST_FORMAT_VERSION if is_later else registry.FORMAT_VERSION


def _fitted_attribute(model: Model[CommonParameters]) -> dict[str, list[str]]:
    """The names that a reader of format 1 loads. It fails on an array that it does not know."""
    arrays = set(model.arrays).intersection(registry.RESERVED_NAMES, registry.fitted_outputs())
    return {"arrays": sorted(arrays), "facts": sorted(model.facts.keys() - {"n_samples"})}


def _layout_attribute(layout: Layout) -> dict[str, Any]:
    return {
        "variables": list(map(asdict, layout.variables)),
        "sample_dims": layout.sample_dims,
        "cut_dims": layout.cut_dims,
        "labelled": layout.coords is not None,
    }


def _layout_from(dataset: xr.Dataset) -> Layout:
    saved = json.loads(dataset.attrs["layout"])
    variables = tuple(
        Variable(entry["name"], tuple(entry["dims"]), tuple(entry["shape"]), entry["attrs"])
        for entry in saved["variables"]
    )
    dims = {dim for variable in variables for dim in variable.dims}
    coords = coords_along(dataset, dims, scalars=True) if saved["labelled"] else None
    cells = None if coords is None else with_bounds(coords, dataset)
    sample_dims, cut_dims = tuple(saved["sample_dims"]), tuple(saved["cut_dims"])
    return Layout(variables, sample_dims, coords, cut_dims, cells=cells)


def _scaling_from(dataset: xr.Dataset, layout: Layout) -> Scaling:
    mean, scale, weights, cycle = (from_variables(dataset, name, layout) for name in _SCALING)
    if mean is None or scale is None:
        raise KeyError("mean or scale")
    valid = ~np.isnan(mean)
    weights = np.ones(layout.size) if weights is None else weights
    cycle, trend = _without_padding_days(cycle), trend_of(dataset, layout)
    return Scaling(np.nan_to_num(mean), np.where(valid, scale, 1), weights, valid, cycle, trend)


def _without_padding_days(cycle: Array | None) -> Array | None:
    """Drop the six unknown days with which the first release padded a year of 360."""
    if cycle is None or len(cycle) != DAYS:
        return cycle
    known = ~np.all(np.isnan(cycle), axis=1)
    is_short = known[:DAYS_OF_360].all() and not known[DAYS_OF_360:].any()
    return cycle[:DAYS_OF_360] if is_short else cycle
