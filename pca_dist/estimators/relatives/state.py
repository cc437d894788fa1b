"""The fitted state of any of PCA's relatives, and its one encoding as a dataset."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.layout import Layout
from pca_dist.estimators import encoding
from pca_dist.estimators import parameters as p
from pca_dist.estimators.model import Record
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.solvers.slabs import Frame
from pca_dist.variables import FEATURES, FORMAT_VERSION, OUTPUTS

_SCALING = ("mean", "scale", "weights", "seasonal_cycle")


@dataclass(frozen=True)
class Found:
    """What a method's fit answers."""

    frame: Frame
    arrays: dict[str, Array]  # registered variables; those along the features are on the frame's
    facts: dict[str, Any]  # plain numbers, each an attribute of the result
    solver: str
    passes: int
    n_samples: int

    def spread(self, name: str) -> Array:
        """An array along all the features: 0 at weightless ones, and NaN at masked ones."""
        values, frame = self.arrays[name], self.frame
        if FEATURES not in OUTPUTS[name].dims:
            return values
        full = np.zeros((*values.shape[:-1], frame.layout.size))
        full[..., frame.active] = values
        return encoding.masked(full, frame.scaling)


@dataclass(frozen=True)
class State:
    settings: Any  # the validated parameters, as they were at the fit
    record: Record
    found: Found

    @property
    def layout(self) -> Layout:
        return self.found.frame.layout

    def to_dataset(self, method: str) -> xr.Dataset:
        found, scaling, given = self.found, self.found.frame.scaling, self.settings.weights
        arrays = {name: found.spread(name) for name in found.arrays}
        parameters = dict(vars(self.settings))
        if given is not None and not isinstance(given, str):
            parameters["weights"] = encoding.SAVED_WEIGHTS
        weights = None if given is None else scaling.weights
        prepared = (scaling.mean, scaling.scale, weights, scaling.cycle)
        for name, values in zip(_SCALING, prepared, strict=True):
            if values is not None:
                arrays[name] = values if name == "weights" else encoding.masked(values, scaling)
        attrs = asdict(self.record) | found.facts
        attrs |= {
            "versions": self.record.versions or encoding.library_versions(),
            "format_version": FORMAT_VERSION,
            "method": method,
            "parameters": parameters,
            "n_samples": found.n_samples,
            "layout": encoding.layout_attribute(self.layout),
            "fitted": {"arrays": list(found.arrays), "facts": list(found.facts)},
        }
        attrs = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attrs.items()}
        return encoding.to_variables(arrays, self.layout).copy(deep=True).assign_attrs(attrs)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, estimator: type) -> "State":
        layout, record = encoding.layout_from(dataset), encoding.record_from(dataset)
        mean, scale, weights, cycle = (encoding.flat(dataset, name, layout) for name in _SCALING)
        if mean is None or scale is None:
            raise KeyError("mean or scale")
        weights, valid = np.ones(layout.size) if weights is None else weights, ~np.isnan(mean)
        scale = np.where(valid, scale, 1)
        frame = Frame(layout, Scaling(np.nan_to_num(mean), scale, weights, valid, cycle))

        def array(name: str) -> Array:
            if FEATURES not in OUTPUTS[name].dims:
                return dataset[name].to_numpy()
            if (values := encoding.flat(dataset, name, layout)) is None:
                raise KeyError(name)
            return values[..., frame.columns]

        names, parameters = (json.loads(dataset.attrs[key]) for key in ("fitted", "parameters"))
        if parameters["weights"] == encoding.SAVED_WEIGHTS:
            parameters["weights"] = layout.labelled_weights(weights)
        arrays = {name: array(name) for name in names["arrays"]}
        facts = {name: dataset.attrs[name] for name in names["facts"]}
        samples = dataset.attrs["n_samples"]
        found = Found(frame, arrays, facts, record.solver, record.passes, samples)
        return cls(p.settings_from(estimator, parameters), record, found)
