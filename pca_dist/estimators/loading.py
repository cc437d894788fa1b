"""Read a result back as the estimator that made it."""

import os
from typing import Any

import pca_dist
from pca_dist.errors import StoreError
from pca_dist.estimators.methods import METHODS
from pca_dist.store.results import read_model


def load(path: str | os.PathLike[str]) -> Any:
    """Load a fitted estimator.

    Parameters
    ----------
    path : str or path
        A result, or a model folder for its latest version. Scores that it holds are left for
        xarray to read.

    Returns
    -------
    estimator
        Of the class that was fitted, ready to score new data.
    """
    groups = read_model(path)
    method = groups[""].attrs.get("method", "")
    if (kind := METHODS.get(method) or _wrappers().get(method)) is None:
        held = f"a model of the unknown method {method!r}" if method else "only scores"
        raise StoreError(f"{path} holds {held}. Give the result of a fit, or upgrade pca-dist.")
    try:
        return kind.from_datasets(groups)
    except KeyError as error:
        raise StoreError(f"The result {path} lacks {error}. Restore it, or fit again.") from error


def _wrappers() -> dict[str, Any]:
    """The estimators that hold another, by their names in results. This imports them."""
    return {kind.method: kind for kind in (pca_dist.Monitor, pca_dist.ForEach)}
