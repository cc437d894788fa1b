"""A PCA's scores, rotated and whitened as it asks, with Hotelling's T² and Q."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pca_dist.diagnostics import sampling
from pca_dist.diagnostics.axes import distances
from pca_dist.errors import DataError
from pca_dist.estimators.pca.findings import modes_of
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model
from pca_dist.variables import MODE

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA


def scorer_of(model: Model["PCA"]) -> Scorer:
    modes = modes_of(model)
    finish = partial(
        _with_distances,
        unmixing=None if modes.turn is None else modes.unmixing,
        whitening=whitening_of(model),
        precision=safe_divide(1, modes.principal_variances),
    )
    axes, outputs = modes.principal(model.arrays["components"]), {"scores": model.n_components}
    return Scorer.linear(model.scaling, axes, outputs | {"t2": 1, "q": 1}, finish)


def whitening_of(model: Model["PCA"]) -> Array:
    """What multiplies each score. Null components score 0, so no rounding is scaled up."""
    if not model.parameters.whiten:
        return np.ones(model.n_components)
    variances = model.arrays["explained_variance"] + model.parameters.whiten_ridge
    return safe_divide(1, np.sqrt(variances))


def measured_errors(model: Model["PCA"], scores: object) -> dict[str, Array]:
    """The sampling errors that the autocorrelation of the model's own scores implies."""
    count = model.n_components
    if not isinstance(scores, xr.DataArray) and np.asarray(scores).ndim == 2:
        scores = xr.DataArray(np.asarray(scores), dims=("sample", MODE))
    if not (
        isinstance(scores, xr.DataArray)
        and scores.sizes.get(MODE) == count
        and scores.size >= count * model.facts["n_samples"]
    ):
        raise DataError(
            f"Expected the scores of the fitted samples on {count} modes, and got shape "
            f"{getattr(scores, 'shape', ())}. Pass score_dataset(X).scores."
        )
    scores = scores.sortby(MODE) if MODE in scores.indexes else scores
    to_principal = safe_divide(1, whitening_of(model))[:, None] * modes_of(model).mixing
    memory = sampling.autocorrelations(scores, to_principal)
    sizes = sampling.effective_sample_size(model.facts["independent_samples"], memory)
    return sampling.sampling_errors(model.arrays["scree"], sizes)


def _with_distances(
    scores: Array, squares: Array, unmixing: Array | None, whitening: Array, precision: Array
) -> Array:
    values = np.empty((len(scores), scores.shape[1] + 2))
    np.multiply(scores if unmixing is None else scores @ unmixing, whitening, out=values[:, :-2])
    values[:, -1], values[:, -2] = distances(scores, squares, precision)
    return values
