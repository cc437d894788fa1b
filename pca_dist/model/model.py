"""Model: the fitted state of any estimator, as one immutable value."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import xarray as xr

from pca_dist.linalg.arrays import Array, read_only
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.layout import Layout
from pca_dist.model.provenance import Provenance
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.variables import FEATURES, OUTPUTS

P = TypeVar("P", bound=CommonParameters, covariant=True)

# These variables of a result belong to the model's scaling.
SCALING_ARRAYS = ("mean", "scale")


@dataclass(frozen=True)
class Model(Generic[P]):
    """What a method found, and how the data was prepared for it."""

    method: str  # its name in configs and results
    parameters: P  # validated, as they were at the fit
    preprocessor: Preprocessor
    # Registered variables, flat along all the features and 0 at those that do not count; and the
    # labels of any dimension that is not just numbered. Some may be worked out when first used.
    arrays: Mapping[str, Array]
    facts: Mapping[str, Any]  # plain values, each an attribute of the result
    provenance: Provenance
    groups: Mapping[str, Any] = field(default_factory=dict)  # state that is saved beside it
    parts: tuple["Model[P]", ...] = ()  # of a fit for each value of a dimension
    values: xr.Dataset | None = None  # the coordinates along that dimension

    @property
    def layout(self) -> Layout:
        return self.preprocessor.layout

    @property
    def scaling(self) -> Scaling:
        return self.preprocessor.scaling

    @property
    def n_components(self) -> int:
        return len(self.arrays["explained_variance"])

    def public_array(self, name: str) -> Array:
        """An array as users see it: read-only, and NaN at masked features. It lies along
        those that the layout keeps."""
        values = getattr(self.scaling, name) if name in SCALING_ARRAYS else self.arrays[name]
        return read_only(self.scaling.masked(values) if along_features(name) else values)

    def active(self, name: str) -> Array:
        """An array along only the features that count: those that are neither masked nor of
        weight 0."""
        values, active = self.arrays[name], self.scaling.active
        return values if active.all() else values[..., active]

    def with_arrays(self, **arrays: Array) -> Self:
        """With some arrays added or replaced. Those that are still to be worked out stay so."""
        return replace(self, arrays=ChainMap(arrays, self.arrays))  # type: ignore[arg-type]

    def materialized(self) -> Self:
        """With every array worked out, and without what served only for that or for updates."""
        return replace(self, arrays=dict(self.arrays), groups={})


def along_features(name: str) -> bool:
    return name in OUTPUTS and FEATURES in OUTPUTS[name].dims
