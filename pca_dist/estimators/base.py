"""What every method shares: its data parameters, and opening its input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import sklearn
import xarray as xr

from pca_dist.data.fields import Source
from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.seasons import SEASONS
from pca_dist.data.sources.choice import check_chosen
from pca_dist.data.sources.frames import FrameSource, from_frame, is_frame
from pca_dist.data.table import Table
from pca_dist.data.weights import feature_weights
from pca_dist.errors import DataError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.fitted import Fitted
from pca_dist.estimators.inputs import open_for_model
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Recipe
from pca_dist.plots import Plots
from pca_dist.solvers.problem import Problem
from pca_dist.variables import MODE


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Fitted):
    """The constructor only stores its arguments. They are validated when they are used."""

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

    def match(self, X: Any, variables: p.Names = None, select: p.Selection = None) -> Table:
        """Open new data and match it to the model by label, without reading its values.

        `variables` names the variables if they go by other names there, and `select` chooses a
        part. Any method that takes new data accepts the outcome in place of `X`.
        """
        X = X.table if isinstance(X, Problem) else X
        chosen = p.settings_from(type(self), {"variables": variables, "select": select})
        owner, layout = type(self).__name__, self.model_.layout
        table = open_for_model(X, layout, self.settings(), owner, chosen.variables, chosen.select)
        check_variables(chosen.variables, table)
        return table

    def runner(self, table: Table | None) -> Runner:
        settings = self.settings()
        resources = resources_for(table, settings)
        return Runner(resources, resources.threads, settings.device)

    def _as_configured(self, output: Any, table: Table) -> Any:
        """`set_output` makes a frame only of a matrix in memory, and takes an index only from a
        pandas frame. So other output becomes one of those."""
        own = getattr(self, "_sklearn_output_config", {})
        container = own.get("transform", sklearn.get_config()["transform_output"])
        if container == "default":
            return output
        parts = output.data_vars.values() if isinstance(output, xr.Dataset) else [output]
        values = np.hstack([np.asarray(part).reshape(table.shape[0], -1) for part in parts])
        if container != "pandas" or not (table.source.xarray_out and table.sample_dims):
            return values
        labels = [output.get_index(dim) for dim in table.sample_dims]
        index = labels[0] if len(labels) == 1 else pd.MultiIndex.from_product(labels)
        return pd.DataFrame(values, index)

    def _in_mode_order(self, scores: Any) -> Any:
        """A frame from `transform` may have had its columns reordered or dropped since."""
        scores = scores.to_frame().T if isinstance(scores, pd.Series) else scores
        if not is_frame(scores):
            return scores
        names, source = pd.Index(self.get_feature_names_out()), from_frame(scores, None)
        assert source.labels is not None
        given = source.labels.indexes["feature"]
        if source.columns.name == MODE:  # as from `DataArray.to_pandas`
            modes = given
        elif given.isin(names).all():
            modes = names.get_indexer(given) + 1
        elif given.isin(names).any():
            raise DataError(
                f"The scores have the column {given[~given.isin(names)][0]!r}, which is none of "
                f"the model's {names[0]} to {names[-1]}. Drop it."
            )
        else:
            return source
        field = replace(source.fields[0], dims=("sample", MODE))
        labels = source.labels.drop_vars("feature").assign_coords({MODE: np.asarray(modes)})
        return Source((field,), labels, lazy=source.lazy)

    @property
    def plot(self) -> Plots:
        """`scree()`, `components()`, `scores(X)` and `biplot(X)`, as Matplotlib objects."""
        return Plots(self)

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


def check_variables(asked: Sequence[str] | None, table: Table) -> None:
    """Refuse `variables` for data that had none to choose from. A frame's are its columns."""
    if not isinstance(table.source, FrameSource):
        check_chosen(asked, [field.name for field in table.fields])


def first_recipe(settings: Any, layout: Layout, table: Table) -> Recipe:
    """The preparation of a first fit. Raises for a parameter that does not apply to this data."""
    check_variables(settings.variables, table)
    return recipe_for(
        settings, layout, feature_weights(settings.weights, layout, table.source.labels)
    )
