"""Notice a source that was rewritten between a fit and its scores, which then would not belong
together. A source that has only grown is still scored as it was fitted."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import xarray as xr
from sklearn.base import clone

from pca_dist.errors import DataError, PCADistWarning, StoreError
from pca_dist.estimators.estimator import Estimator
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.time_means import TimeMeans
from pca_dist.model.summary import SUMMARY
from pca_dist.sources import locations
from pca_dist.sources.file_access import has_stamp
from pca_dist.sources.formats import open_input
from pca_dist.sources.source import Field, Source
from pca_dist.sources.stamps import ABSENT
from pca_dist.validation import as_names


def check_fit_not_rewritten(estimator: Estimator, data: Matrix) -> None:
    """Raise if a source of a fitted estimator has changed since `data` was opened.

    It reads no values unless the source has grown within a file that was fitted, and then it fits
    again.
    """
    fits_alike = cache(partial(_fits_alike, estimator, data))
    for matrix, parameters in estimator.validated()._inputs(data):
        check_not_rewritten(matrix.source, as_names(parameters.variables), fits_alike)


def check_not_rewritten(
    source: Source, variables: Sequence[str] | None, has_same_values: Callable[[], bool]
) -> None:
    """Raise if a file of this source has changed since it was opened.

    An append rewrites the last files too, so if only those have changed and the source is longer,
    `has_same_values` decides. A source without a location or stamps passes.
    """
    source = source.steps.source if isinstance(source, TimeMeans) else source
    touched = [path for path, stamp in source.files.items() if not has_stamp(path, stamp)]
    if source.files and not touched:
        return
    stamped = [field for field in source.fields if field.stamps is not None]
    if source.location is None or not stamped:
        return
    names = [field.name for field in source.fields if field.name is not None]
    current = {field.name: field for field in _reopened(source.location, names or variables).fields}
    changed = [field for field in stamped if not _keeps_files(field, current.get(field.name))]
    appended = all(_keeps_files(field, current.get(field.name), but_last=True) for field in changed)
    if changed and not (appended and has_same_values()):
        subject = f"file {touched[0]}" if touched else f"source {source.location}"
        raise DataError(
            f"The {subject} was rewritten while it was being read, so the model and "
            "its scores would be of different data. Run again once its writer has finished."
        )


def _reopened(location: str, variables: Sequence[str] | None) -> Source:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PCADistWarning)  # the first opening gave them
        for delay in locations.RETRY_DELAYS_SECONDS:
            # In the middle of an append, a store's variables differ in length.
            with suppress(DataError, StoreError):
                return open_input(location, variables)
            time.sleep(delay)
        return open_input(location, variables)


def _keeps_files(before: Field, now: Field | None, but_last: bool = False) -> bool:
    """Whether every stored file is still there with its stamp; with `but_last`, other than the
    last along each dimension that has grown. Places are not compared, since a selection or a new
    file in the middle shifts them."""
    if now is None or now.stamps is None or before.stamps is None:
        return False
    grown = (but_last and now.sizes.get(dim, 0) > size for dim, size in before.sizes.items())
    stamps = before.stamps.values[tuple(slice(-1 if longer else None) for longer in grown)]
    return _counts(stamps[stamps != ABSENT]) <= _counts(now.stamps.values)


def _counts(stamps: Array) -> Counter[int]:
    return Counter(np.ravel(stamps).tolist())


def _fits_alike(estimator: Estimator, data: Matrix) -> bool:
    """Compare the means and variances with those of a second fit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PCADistWarning)
        first, second = estimator.to_datasets(), clone(estimator).fit(data).to_datasets()
    return all(_agree(first[group], second[group]) for group in first if group != SUMMARY)


def _agree(first: xr.Dataset, second: xr.Dataset) -> bool:
    names = [n for n in first.data_vars if "mean" in str(n) or n == "explained_variance"]
    return all(
        first[name].shape == second[name].shape
        and np.allclose(first[name], second[name], 2e-6, _rounding(first[name]), equal_nan=True)
        for name in names
    )


def _rounding(values: xr.DataArray) -> float:
    return 1e-7 * float(abs(values).max())
