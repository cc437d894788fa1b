"""The fitted steps of a model, and the features that they kept, as part of its dataset."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.step import Step
from pca_dist.model.variables import along_layout, flattened
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.preprocess.steps import as_steps, describe_step
from pca_dist.variables.output import FEATURES, Output

STEP_ATTRIBUTES = ("steps", "preparation")
_KEPT = "kept_feature"


def with_steps(dataset: xr.Dataset, preprocessor: Preprocessor) -> xr.Dataset:
    """Add a variable for each array that a step has learned, such as `clip_scale`, and attributes
    for their plain values and for what they did."""
    layout, variables = preprocessor.layout, dict[str, xr.Variable]()
    if layout.kept is not None:
        output = Output((FEATURES,), "kept", "Whether a feature takes part in the model.")
        kept = layout.spread(np.ones(layout.size, bool), False)
        variables |= along_layout(_KEPT, kept, output, layout.whole)
    for step in preprocessor.steps:
        for name, array in step.arrays.items():
            key, text = f"{step.name}_{name}", f"Learned by the step {step.name!r}."
            if array.ndim == 1:
                variables |= along_layout(key, array, Output((FEATURES,), name, text), layout)
            else:
                variables[key] = xr.Variable(_table_dims(key), array, {"long_name": name})
    steps = [describe_step(step) | {"arrays": list(step.arrays)} for step in preprocessor.steps]
    notes = {step.name: step.note for step in preprocessor.steps if step.note}
    attrs = zip(STEP_ATTRIBUTES, (steps, {**preprocessor.notes, **notes}), strict=True)
    return dataset.assign(variables).assign_attrs({k: json.dumps(v) for k, v in attrs if v})


def with_kept(layout: Layout, dataset: xr.Dataset) -> Layout:
    """A whole layout with only the features that the model kept."""
    kept = flattened(dataset, _KEPT, (), layout)
    return layout if kept is None else layout.keeping(np.flatnonzero(kept))


def steps_from(dataset: xr.Dataset, layout: Layout, scaling: Scaling) -> tuple[Step, ...]:
    steps = []
    for saved in json.loads(dataset.attrs.get("steps", "[]")):
        names = {name: f"{saved['name']}_{name}" for name in saved.pop("arrays")}
        arrays = {name: _learned(dataset, names[name], layout) for name in names}
        if lost := [names[name] for name in arrays if arrays[name] is None]:
            raise KeyError(lost[0])
        steps.append(replace(as_steps(saved)[0], **arrays).loaded(scaling))
    return tuple(steps)


def _table_dims(key: str) -> tuple[str, str]:
    return f"{key}_row", f"{key}_column"


def _learned(dataset: xr.Dataset, key: str, layout: Layout) -> Array | None:
    is_table = key in dataset and dataset[key].dims == _table_dims(key)
    return dataset[key].to_numpy() if is_table else flattened(dataset, key, (), layout)


def notes_from(dataset: xr.Dataset) -> dict[str, str]:
    """What the preparation did, in words."""
    return dict(json.loads(dataset.attrs.get("preparation", "{}")))
