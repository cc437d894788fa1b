"""The methods of `PCA` that give an index and say how far its modes can be trusted."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import xarray as xr

from pca_dist.estimators.pca.bootstrap import Resampling, intervals
from pca_dist.estimators.pca.scores import measured_errors
from pca_dist.model.variables import to_variables
from pca_dist.validation import validated_dataclass

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA


def standardized_scores(self: "PCA", X: object) -> Any:
    """Score samples as indices that had unit variance in the fit, whatever the whitening.

    Parameters
    ----------
    X : source
        Raw data, as for `transform`.

    Returns
    -------
    array or xarray.DataArray of shape (*samples, mode)
        `pattern_` is the change of each feature that goes with an index of 1.
    """
    return copy.copy(self).set_params(whiten=True, whiten_ridge=0.0).transform(X)


def measure_effective_samples(self: "PCA", scores: object) -> xr.Dataset:
    """Set the sampling errors by the autocorrelation of all the fitted samples' scores.

    Parameters
    ----------
    scores : array or xarray.DataArray of shape (*samples, mode)
        From `transform`. They lie along time, or else along the last sample dimension.

    Returns
    -------
    xarray.Dataset
        The new `sampling_error`, `effective_sample_size` and `degenerate`.
    """
    errors = measured_errors(self.model_, scores)
    self._model = self.model_.with_arrays(**errors)
    return to_variables(errors, replace(self.model_.layout, coords=None))


def bootstrap(
    self: "PCA",
    X: object,
    n: int = 1000,
    *,
    alpha: float = 0.05,
    block_length: int | None = None,
    sample_weight: object = None,
) -> xr.Dataset:
    """Find confidence intervals for the variances and components, by resampling in blocks.

    Parameters
    ----------
    X : source
        The samples that were fitted. A PCA that is not fitted yet is fitted to them first.
    n : int, default 1000
        How many replicates. More of them take no more passes over the data.
    alpha : float, default 0.05
        How often an interval may miss the truth.
    block_length : int, optional
        Samples in a block. By default it follows the persistence of the scores.
    sample_weight : array or str, optional
        As in the fit.

    Returns
    -------
    xarray.Dataset
        `explained_variance`, `explained_variance_ratio` and `components`, each also with the
        ends `_lower` and `_upper`, and the `congruence` of each mode with its replicates.
    """
    given = {"n": n, "alpha": alpha, "block_length": block_length}
    resampling = validated_dataclass(Resampling, given)
    if not self.__sklearn_is_fitted__():
        self.fit(X, sample_weight=sample_weight)
    data = self.model_.preprocessor.open_batch(X, self.validated(), sample_weight)
    return intervals(self.model_, data.measured(), resampling, self.validated().random_state)
