"""The estimators by the names that configs and results give them."""

import os
from typing import Any

from pca_dist.errors import StoreError
from pca_dist.estimators.base import Estimator
from pca_dist.estimators.for_each import ForEach
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.relatives.factor_analysis import FactorAnalysis
from pca_dist.estimators.relatives.kernel_pca import KernelPCA
from pca_dist.estimators.relatives.mixture_ppca import MixturePPCA
from pca_dist.estimators.relatives.probabilistic_pca import ProbabilisticPCA
from pca_dist.estimators.relatives.robust_pca import RobustPCA
from pca_dist.estimators.relatives.sparse_pca import SparsePCA
from pca_dist.store.results import read_model

_FITTED = (PCA, ProbabilisticPCA, MixturePPCA, FactorAnalysis, SparsePCA, RobustPCA, KernelPCA)
METHODS: dict[str, type[Estimator]] = {estimator.method: estimator for estimator in _FITTED}
_SAVED: dict[str, Any] = {**METHODS, Monitor.method: Monitor, ForEach.method: ForEach}


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that a result holds. Its scores are left for xarray to read."""
    groups = read_model(path)
    method = groups[""].attrs.get("method")
    if method not in _SAVED:
        held = "only scores" if method is None else f"a model of the unknown method {method!r}"
        raise StoreError(f"{path} holds {held}. Give the result of a fit, or upgrade pca-dist.")
    try:
        return _SAVED[method].from_datasets(groups)
    except KeyError as error:
        raise StoreError(f"The result {path} lacks {error}. Restore it, or fit again.") from error
