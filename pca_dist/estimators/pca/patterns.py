"""The patterns of a PCA that was stored by the first release, which had none."""

from typing import TYPE_CHECKING

import numpy as np

from pca_dist.estimators.pca.findings import feature_deviations, modes_of
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.first_pass import statistics_of
from pca_dist.model.model import Model
from pca_dist.model.summary import SUMMARY

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA


def with_pattern(model: Model["PCA"]) -> Model["PCA"]:
    """Add `pattern` to a model that lacks it. Only a summary knows the features of weight 0, such
    as those at a pole, so without one they are NaN."""
    if "pattern" in model.arrays or not {"loadings", "feature_variance"} <= model.arrays.keys():
        return model
    scaling = model.scaling
    deviations = feature_deviations(model.arrays["feature_variance"], scaling)
    pattern = model.arrays["loadings"] * np.where(scaling.valid, deviations, 0)
    weightless = scaling.valid & ~scaling.active
    if weightless.any() and SUMMARY in model.groups:
        pattern[:, weightless] = _from_summary(model, weightless)
    return model.with_arrays(pattern=pattern)


def _from_summary(model: Model["PCA"], features: Array) -> Array:
    """Regress these features on the standardised scores, by rows that have the data's scatter."""
    summary, modes = model.groups[SUMMARY], modes_of(model)
    statistics = statistics_of(summary, summary.scatter.squares, model.preprocessor.recipe)
    rows = np.vstack([summary.scatter.rows, statistics.moments.as_rows(statistics.offsets)])
    axes = modes.principal(model.arrays["components"]) * model.scaling.factor
    scores = safe_divide(axes @ rows.T, np.sqrt(modes.principal_variances)[:, None])
    return modes.rotated(scores @ rows[:, features] / statistics.divisor)
