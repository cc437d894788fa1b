"""The estimators by the names that configs and results give them."""

import os
from typing import Any

from pca_dist.errors import StoreError
from pca_dist.estimators.base import Estimator
from pca_dist.estimators.pca import PCA
from pca_dist.store.results import read_result
from pca_dist.variables import OUTPUTS, SAMPLES

METHODS: dict[str, type[Estimator]] = {estimator.method: estimator for estimator in (PCA,)}

_PER_SAMPLE = tuple(name for name, output in OUTPUTS.items() if SAMPLES in output.dims)


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that a result holds. Its scores are left for xarray to read."""
    groups = read_result(path, without=_PER_SAMPLE)
    method = groups[""].attrs.get("method")
    if method not in METHODS:
        held = "only scores" if method is None else f"a model of the unknown method {method!r}"
        raise StoreError(f"{path} holds {held}. Give the result of a fit, or upgrade pca-dist.")
    try:
        return METHODS[method].from_datasets(groups)
    except KeyError as error:
        raise StoreError(f"The result {path} lacks {error}. Restore it, or fit again.") from error
