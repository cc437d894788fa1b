"""Where a rolling window begins: so many samples, or so long, before the latest one."""

import datetime

import numpy as np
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
    return int(np.argmax(~_is_expired(_dates(matrix, window), window)))


def expired_steps(matrix: Matrix, window: Window) -> Array:
    """The steps that are too old for a duration. Those that were appended late lie among newer
    ones, so the window's start does not pass them in time."""
    if not isinstance(window, str):
        return np.zeros(0, int)
    return np.flatnonzero(_is_expired(_dates(matrix, window), window))


def date_coverage(matrix: Matrix, window: Window) -> list[int]:
    """The earliest and the latest date in the window, and the longest gap between two, all in
    microseconds. It is empty unless the window is a duration."""
    if not isinstance(window, str):
        return []
    dates = _dates(matrix, window)
    times = np.sort(_microseconds(dates)[~_is_expired(dates, window)])
    return [int(times[0]), int(times[-1]), int(np.diff(times).max(initial=0))]


def check_holds_window(
    matrix: Matrix, window: Window, coverage: list[int], is_edited: bool = False
) -> None:
    """Refuse a source that has dropped samples which still belong in the window. `coverage` is
    that of the version before. In an edited source, a gap between two samples of the window is
    taken to be on purpose."""
    if isinstance(window, str):
        has_lost = _has_lost_dates(_dates(matrix, window), window, coverage, is_edited)
    else:
        has_lost = window is not None and matrix.n_time_steps < _steps(matrix, window)
    if has_lost:
        raise DataError(
            f"The source has dropped samples that are still in the window of {window}: it holds "
            f"only {matrix.shape[0]:,}. Restore them, or start over from what is left with --refit."
        )


def _has_lost_dates(dates: xr.DataArray, window: str, coverage: list[int], is_edited: bool) -> bool:
    """Whether a gap reaches further into the window than any that was seen. This goes by dates
    and not by positions, since rows may be late, or have the newest first."""
    order = np.argsort(times := _microseconds(dates))
    times, index = times[order], dates.to_index()[order]
    earliest, latest, longest_gap = coverage or (times[0] - 1, times[0], 0)
    # A gap after the latest date seen is an outage, and one before the earliest is not new.
    starts_gap = (np.diff(times) > longest_gap) & (times[:-1] < latest)
    if is_edited:
        starts_gap &= _is_expired(dates, window)[order][:-1]
    ends_gap = np.append(True, starts_gap)
    lost = index[ends_gap & (times > earliest)] - datetime.timedelta(microseconds=longest_gap)
    with_newest = np.asarray(lost.append(index[-1:]))  # from which the window counts back
    is_expired = _is_expired(xr.DataArray(with_newest, dims=dates.dims, attrs=dates.attrs), window)
    return not is_expired[:-1].all()


def _microseconds(dates: xr.DataArray) -> Array:
    index = dates.to_index()
    return np.asarray((index if isinstance(index, xr.CFTimeIndex) else index.as_unit("us")).asi8)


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
