"""A PCA as a Gaussian: its components, and equal noise along all other directions.

This is the model of Tipping and Bishop (1999), with scikit-learn's conventions.
"""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from dask.utils import format_bytes

from pca_dist.errors import DataError, MemoryLimitError, PCADistWarning
from pca_dist.estimators.likelihood import LOG_LIKELIHOOD, gaussian_scorer
from pca_dist.estimators.pca.findings import modes_of, principal_axes
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA

_SINGULAR = (
    "The components leave no variance for noise, so the model's covariance is singular. Keep "
    "fewer components."
)


def noise_variance(model: Model["PCA"]) -> float:
    """The mean variance of the components that were left out."""
    rest = min(model.facts["n_samples"], int(model.scaling.valid.sum())) - model.n_components
    left = model.facts["total_variance"] - modes_of(model).principal_variances.sum()
    return float(safe_divide(max(0, left), rest))


def _variances(model: Model["PCA"]) -> tuple[Array, float]:
    """The Gaussian's variance along each principal axis, and along every other direction."""
    variances, noise = modes_of(model).principal_variances, noise_variance(model)
    signal = (variances - noise).clip(0)
    # With whiten=True scikit-learn counts each variance twice, and its users' numbers must stay.
    return noise + (signal * variances if model.parameters.whiten is True else signal), noise


def _is_singular(model: Model["PCA"]) -> bool:
    variances, noise = _variances(model)
    is_rounding = noise <= 1e-14 * model.facts["total_variance"] / model.scaling.n_active
    return not variances.all() or (is_rounding and len(variances) < model.scaling.n_active)


def likelihood_scorer(model: Model["PCA"]) -> Scorer:
    (variances, noise), scaling = _variances(model), model.scaling
    axes = principal_axes(model).components
    if _is_singular(model):
        warnings.warn(f"Every log-likelihood is -inf. {_SINGULAR}", PCADistWarning, stacklevel=4)
        return Scorer.linear(scaling, axes, {LOG_LIKELIHOOD: 1}, _impossible)
    if len(variances) >= scaling.n_active:  # no direction is left, so any smaller noise will do
        noise = variances.min() / 2
    loadings = np.sqrt(variances - noise)[:, None] * axes
    return gaussian_scorer(Gaussian(0 * scaling.mean, loadings, noise * scaling.active), scaling)


def _impossible(scores: Array, squares: Array) -> Array:
    return np.full((len(scores), 1), -np.inf)


def get_covariance(self: "PCA") -> Array:
    """The covariance of the features, as the components and `noise_variance_` model it.

    Returns
    -------
    array of shape (n_features, n_features)
        In the data's own units, and NaN for features that were not analysed.
    """
    return _covariance_to_the(1, self)


def get_precision(self: "PCA") -> Array:
    """The inverse of `get_covariance()`.

    Returns
    -------
    array of shape (n_features, n_features)
    """
    if _is_singular(self.model_):
        raise DataError(_SINGULAR)
    return _covariance_to_the(-1, self)


def _covariance_to_the(power: int, pca: "PCA") -> Array:
    model, size, limit = pca.model_, pca.n_features_in_, pca._resources().memory_bytes
    if 8 * size**2 > limit:
        raise MemoryLimitError(
            f"A matrix of {size:,} by {size:,} features takes {format_bytes(8 * size**2)}, and "
            f"the limit is {format_bytes(limit)}. Raise memory_limit, or work with components_, "
            "explained_variance_ and noise_variance_, which define it."
        )
    (variances, noise), scaling = _variances(model), model.scaling
    noise = noise**power if noise else 0.0
    units = model.layout.spread(np.where(scaling.active, scaling.factor, np.nan) ** -power)
    axes = model.layout.spread(principal_axes(model).components, 0) * units
    matrix = (axes.T * (variances**power - noise)) @ axes
    matrix[np.diag_indices(size)] += noise * units**2
    return matrix
