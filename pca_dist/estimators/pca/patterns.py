"""A PCA's patterns: each feature regressed on the standardised scores, in the data's units."""

from typing import TYPE_CHECKING

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.scaling import Scaling
from pca_dist.model.model import Model

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA


def feature_deviations(feature_variances: Array, scaling: Scaling) -> Array:
    """Each feature's standard deviation before scales and weights; NaN where its weight is 0.

    The slope on a series of unit variance is the correlation with it, times this.
    """
    return safe_divide(np.sqrt(feature_variances), scaling.factor, np.nan)


def with_pattern(model: Model["PCA"]) -> Model["PCA"]:
    """The model with `pattern`, also if it was stored by a release that had none."""
    if "pattern" in model.arrays or not {"loadings", "feature_variance"} <= model.arrays.keys():
        return model
    scaling, parameters = model.scaling, model.parameters
    deviations = feature_deviations(model.arrays["feature_variance"], scaling)
    if parameters.standardize is True and parameters.center and not parameters.balance_variables:
        deviations = np.where(scaling.active, deviations, scaling.scale)
    return model.with_arrays(
        pattern=model.arrays["loadings"] * np.where(scaling.valid, deviations, 0)
    )
