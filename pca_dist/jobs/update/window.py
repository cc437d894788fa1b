"""Where a rolling window begins: so many samples, or so long, before the latest one."""

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.seasons import date_coordinate
from pca_dist.sources.choices import chosen, with_fixed_ends

Window = int | str | None


def window_start(matrix: Matrix, window: Window) -> int:
    """The first step in the window."""
    if not isinstance(window, str):
        return 0 if window is None else max(0, matrix.n_time_steps - _steps(matrix, window))
    dates = _dates(matrix, window)
    return int(np.argmax(dates.notnull().to_numpy() & ~_is_expired(dates, window)))


def expired_steps(matrix: Matrix, window: Window) -> Array:
    """The steps that are too old for a duration. Those that were appended late lie among newer
    ones, so the window's start does not pass them in time."""
    if not isinstance(window, str):
        return np.zeros(0, int)
    return np.flatnonzero(_is_expired(_dates(matrix, window), window))


def check_holds_window(matrix: Matrix, window: Window, gap_seconds: float) -> None:
    """Refuse a source that has dropped samples which still belong in the window. Its dates may
    have begun late by as much as their longest gap."""
    if window is None or window_start(matrix, window):
        return
    if isinstance(window, str):
        dates = _dates(matrix, window)
        index = dates.to_index()
        before = index[:1] - pd.Timedelta(seconds=gap_seconds).to_pytimedelta()
        ends = np.asarray(before.append(index[[index.argmax()]]))
        is_held = _is_expired(xr.DataArray(ends, dims=dates.dims, attrs=dates.attrs), window)[0]
    else:
        is_held = matrix.n_time_steps == _steps(matrix, window)
    if not is_held:
        raise DataError(
            f"The source has dropped samples that are still in the window of {window}: it holds "
            f"only {matrix.shape[0]:,}. Restore them, or start over from what is left with --refit."
        )


def longest_gap(matrix: Matrix, window: Window) -> float:
    """The most seconds between two dates, if the window is a duration."""
    if not isinstance(window, str):
        return 0.0
    dates = np.sort(_dates(matrix, window).to_index().dropna())
    gaps: Array = np.diff(dates).astype("m8[us]") / np.timedelta64(1, "s")
    return float(gaps.max(initial=0))


def _is_expired(dates: xr.DataArray, window: str) -> Array:
    """Which dates lie the duration or more before the latest, so that 365d holds 365 days."""
    return chosen(dates, with_fixed_ends(dates, {"stop": f"-{window}"}))


def _steps(matrix: Matrix, window: int) -> int:
    each = matrix.shape[0] // matrix.n_time_steps
    if window % each:
        raise ParameterError(
            f"window={window} counts samples, and each step along {matrix.series_dim!r} has "
            f"{each}. Give a multiple of that, such as {window * each} for {window} steps."
        )
    return window // each


def _dates(matrix: Matrix, window: str) -> xr.DataArray:
    dates, dim = date_coordinate(matrix), matrix.series_dim
    if dates is None or dates.dims != (dim,):
        raise ParameterError(
            f"window={window!r} needs dates along {dim!r}, and the source has none. Give a count "
            "of samples."
        )
    return dates
