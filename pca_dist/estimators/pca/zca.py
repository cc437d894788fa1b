"""ZCA whitening, which turns the whitened scores back into features.

That is two thin products, so no matrix of features by features is formed.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import xarray as xr

from pca_dist.estimators.containers import as_configured
from pca_dist.estimators.outputs import times
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.scoring import Scorer, output_dtype, score
from pca_dist.model.model import Model
from pca_dist.model.variables import on_samples

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA


def whitened(pca: "PCA", X: object) -> Any:
    """Whiten raw data, and keep it on its own features."""
    model, data = pca.model_, pca._for_scoring(X)
    decoder = times(model.arrays["components"], output_dtype(data))
    white = pca._restored(pca._output(data, "scores"), _unit_scaling(model), decoder)
    if isinstance(white, xr.DataArray | xr.Dataset):
        for part in white.data_vars.values() if isinstance(white, xr.Dataset) else [white]:
            part.attrs.pop("units", None)
    return as_configured(pca, white, data)


def scores_of_whitened(pca: "PCA", X: object) -> Any:
    """Recover the scores from what `whitened` gave."""
    model, white = pca.model_, replace(pca.match(X), steps=())
    axes, outputs = model.arrays["components"], {"scores": model.n_components}
    values = score(white, Scorer.linear(_unit_scaling(model), axes, outputs))
    return on_samples({"scores": values}, white)["scores"] if white.source.xarray_out else values


def _unit_scaling(model: Model["PCA"]) -> Scaling:
    """Whitened data needs no centring or scaling, and has the model's mask."""
    return replace(Scaling.identity(model.layout.size), valid=model.scaling.valid)
