"""What every estimator shares: its data parameters, opening input, and being saved."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
import sklearn.exceptions
import xarray as xr
from sklearn.base import BaseEstimator

from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.seasons import SEASONS
from pca_dist.data.table import Table
from pca_dist.data.weights import feature_weights
from pca_dist.errors import PCADistError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.display import Displayed
from pca_dist.estimators.inputs import open_for_model
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Recipe
from pca_dist.store.results import save_result


class NotFittedError(PCADistError, sklearn.exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator that is used before it is fitted."""


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Displayed, BaseEstimator):  # type: ignore[misc]
    """The constructor only stores its arguments. They are validated when they are used."""

    method: ClassVar[str]  # its name in configs and results

    center: Annotated[p.Flag, p.described("Subtract each feature's mean.")] = True
    standardize: Annotated[
        p.Flag, p.described("Divide each feature by its standard deviation.")
    ] = False
    weights: p.Weights = None
    balance_variables: Annotated[
        p.Flag, p.described("Give each variable the same total variance.")
    ] = False
    anomalies: p.Anomalies = None
    base_period: p.BasePeriod = None
    variables: p.Variables = None
    sample_dims: p.SampleDims = None
    select: p.Selection = None
    unwritten: p.Unwritten = "error"
    random_state: p.Seed = 0
    memory_limit: p.MemoryLimit = None
    device: p.Device = "cpu"

    def to_dataset(self) -> xr.Dataset:
        """The model on the input's own dimensions and coordinates."""
        raise NotImplementedError

    def saved_groups(self) -> dict[str, xr.Dataset]:
        """State that is saved beside `to_dataset()`, in Zarr groups of these names."""
        return {}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        """The fitted estimator again, from its root dataset (under "") and its saved groups."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr store. A failure leaves an earlier result in place."""
        save_result(path, overwrite, self.to_dataset(), self.runner(None), self.saved_groups())

    def match(self, X: Any, variables: p.Names = None, select: p.Selection = None) -> Table:
        """Open new data and match it to the model by label, without reading its values.

        `variables` names the variables if they go by other names there, and `select` chooses a
        part. Any method that takes new data accepts the outcome in place of `X`.
        """
        if isinstance(X, Table):
            return X
        settings = self.settings()
        chosen = p.settings_from(type(self), {"variables": variables, "select": select})
        owner, layout = type(self).__name__, self.model_.layout
        return open_for_model(X, layout, settings, owner, chosen.variables, chosen.select)

    def settings(self) -> Any:
        """The parameters, validated and in their standard forms."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return p.settings_from(type(self), given)

    def runner(self, table: Table | None) -> Runner:
        settings = self.settings()
        resources = resources_for(table, settings)
        return Runner(resources, resources.threads, settings.device)

    def _as_configured(self, output: Any, table: Table) -> Any:
        """`set_output` takes an index only from a data frame, so labelled output becomes one."""
        own = getattr(self, "_sklearn_output_config", {})
        container = own.get("transform", sklearn.get_config()["transform_output"])
        if container != "pandas" or not isinstance(output, xr.DataArray):
            return output
        labels = [output.get_index(dim) for dim in table.sample_dims]
        index = labels[0] if len(labels) == 1 else pd.MultiIndex.from_product(labels)
        values = output.transpose(*table.sample_dims, ...).to_numpy()
        return pd.DataFrame(values.reshape(len(index), -1), index)

    @property
    def model_(self) -> Any:
        """The fitted state, one immutable value. For a PCA it is a `Model`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def n_features_in_(self) -> int:
        """How many features a sample has, the masked ones included."""
        return int(self.model_.layout.size)

    @property
    def feature_names_in_(self) -> Array:
        """Only if the features lie along one dimension with text labels."""
        layout: Layout = self.model_.layout
        dims = [dim for variable in layout.variables for dim in variable.dims]
        if len(dims) == 1 and layout.coords is not None and dims[0] in layout.coords.indexes:
            names = layout.coords.indexes[dims[0]]
            if names.inferred_type == "string":
                return np.asarray(names, object)
        raise AttributeError("The features of this model have no names.")


def resources_for(table: Table | None, settings: Any) -> Resources:
    """Data in this process's memory is worked on here, since sending it costs more than that."""
    resources = Resources.detect(settings.memory_limit, table is None or not table.source.lazy)
    if settings.device == "cuda" and resources.client is None and table is not None:
        return resources.on_gpu()
    return resources


def recipe_for(settings: Any, layout: Layout, weights: Array) -> Recipe:
    return Recipe(
        settings.center,
        settings.standardize,
        np.nan_to_num(weights),
        SEASONS.get(settings.anomalies, 0),
        layout.ranges if settings.balance_variables else (),
        settings.base_period is not None,
        np.flatnonzero(np.isnan(weights)),
    )


def first_recipe(settings: Any, layout: Layout, table: Table) -> Recipe:
    return recipe_for(
        settings, layout, feature_weights(settings.weights, layout, table.source.labels)
    )
