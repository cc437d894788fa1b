"""A model's trend as a variable and an attribute of its result, and back."""

import json
from dataclasses import asdict

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.design import Design, Regressor, Trend
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.layout import Layout
from pca_dist.model.variables import from_variables

SLOPES, REGRESSOR, REGRESSORS = "regression_slopes", "regressor", "regressors"


def trend_variables(scaling: Scaling) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the attributes that a result gains by the trend, if there is one."""
    if (trend := scaling.trend) is None:
        return {}, {}
    labels = np.array([regressor.label for regressor in trend.design.regressors], object)
    arrays = {SLOPES: scaling.masked(trend.slopes), REGRESSOR: labels}
    return arrays, {REGRESSORS: describe_regressors(trend)}


def trend_of(dataset: xr.Dataset, layout: Layout) -> Trend | None:
    """The trend of a result, if it has one."""
    if REGRESSORS not in dataset.attrs:
        return None
    if (slopes := from_variables(dataset, SLOPES, layout)) is None:
        raise KeyError(SLOPES)
    return trend_from(dataset.attrs[REGRESSORS], slopes, dataset[REGRESSOR].to_numpy())


def describe_regressors(trend: Trend) -> str:
    """All but the slopes, as JSON."""
    pairs = zip(trend.design.regressors, trend.means.tolist(), strict=True)
    return json.dumps([asdict(regressor) | {"mean": mean} for regressor, mean in pairs])


def trend_from(description: str, slopes: Array, labels: Array | None = None) -> Trend:
    """The trend again. `labels` name the rows of the slopes, if those were joined with others'."""
    entries = json.loads(description)
    means = np.array([entry.pop("mean") for entry in entries])
    design = Design(tuple(Regressor(**entry) for entry in entries))
    if labels is not None:
        slopes = slopes[[list(labels).index(regressor.label) for regressor in design.regressors]]
    return Trend(design, means, np.nan_to_num(slopes))
