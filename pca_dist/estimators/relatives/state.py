"""The fitted state of any of PCA's relatives, and its one encoding as a dataset."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.layout import Layout
from pca_dist.estimators import encoding
from pca_dist.estimators import parameters as p
from pca_dist.estimators.model import Record
from pca_dist.linalg.arrays import Array
from pca_dist.solvers.relatives.slabs import Frame
from pca_dist.variables import FEATURES, OUTPUTS, RESERVED_NAMES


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
        found = self.found
        arrays = {name: found.spread(name) for name in found.arrays}
        names = {"arrays": [], "facts": list(found.facts)}
        for name in found.arrays:
            # The first release's reader fails on an array that it does not know, if it is listed.
            names.setdefault("arrays" if name in RESERVED_NAMES else "later_arrays", []).append(
                name
            )
        facts = found.facts | {"n_samples": found.n_samples, "fitted": names}
        return encoding.result_dataset(
            arrays, facts, method, self.settings, self.record, self.layout, found.frame.scaling
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, estimator: type) -> "State":
        layout, record = encoding.layout_from(dataset), encoding.record_from(dataset)
        frame = Frame(layout, encoding.scaling_from(dataset, layout))

        def array(name: str) -> Array:
            if FEATURES not in OUTPUTS[name].dims:
                return dataset[name].to_numpy()
            if (values := encoding.flat(dataset, name, layout)) is None:
                raise KeyError(name)
            return values[..., frame.columns]

        names = json.loads(dataset.attrs["fitted"])
        parameters = encoding.parameters_from(dataset, layout, frame.scaling)
        arrays = {name: array(name) for name in names["arrays"] + names.get("later_arrays", [])}
        facts = {name: dataset.attrs[name] for name in names["facts"]}
        samples = dataset.attrs["n_samples"]
        found = Found(frame, arrays, facts, record.solver, record.passes, samples)
        return cls(p.settings_from(estimator, parameters), record, found)
