"""The time steps of a series: how long one is, which follow each other, and their later labels."""

import datetime
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.sources.coordinates import is_time, wall_clock

DAY = 86400
# The share of a step by which a label may be off, as after rounding.
_JITTER = 0.02
# The middle and the end of a month fall on days that are at most so far apart.
_DAYS_ASTRAY = 3


@dataclass(frozen=True)
class Timeline:
    """The labels along a series, as numbers."""

    labels: xr.DataArray
    ticks: Array  # in `unit`
    unit: str  # "months", "seconds", or "" for labels that are no dates

    @classmethod
    def of(cls, labels: xr.DataArray) -> "Timeline":
        """Monthly and yearly dates count in months. Text counts by its position."""
        if not is_time(labels):
            numbers = labels.to_numpy() if labels.dtype.kind in "iufm" else np.arange(labels.size)
            return cls(labels, numbers.astype(np.float64), "")
        dates = wall_clock(labels)
        seconds = _seconds(dates)
        if _least_gap(seconds) >= 28 * DAY and np.ptp(dates.dt.day.to_numpy()) <= _DAYS_ASTRAY:
            return cls(labels, (12.0 * dates.dt.year + dates.dt.month).to_numpy(), "months")
        # Days follow the clocks when those are changed, and hours do not.
        return cls(labels, seconds if _least_gap(seconds) >= DAY else _seconds(labels), "seconds")

    @property
    def resolution(self) -> int:
        """How many of the year, month, day, hour and so on it takes to tell the dates apart."""
        if self.unit != "months":
            return 3 if _least_gap(self.ticks) >= DAY else 7
        dates = wall_clock(self.labels[:1]).dt
        # A stamp early in December may stand for the winter that belongs to the next year.
        is_in_doubt = dates.month.item() == 12 and dates.day.item() < 30
        return (
            1
            if len(self.ticks) > 1 and not (np.diff(self.ticks) % 12).any() and not is_in_doubt
            else 2
        )

    @property
    def period_seconds(self) -> float:
        """The usual distance between dates, with months of 30 days, or 0 if none is usual."""
        lengths, counts = np.unique(np.diff(np.unique(self.ticks)), return_counts=True)
        if not self.unit or 2 * counts.max(initial=0) <= counts.sum():
            return 0
        return float(lengths[counts.argmax()]) * (30 * DAY if self.unit == "months" else 1)

    def step(self) -> float:
        """The length of a time step, in `unit`. Raises unless labels lie whole steps apart."""
        order = np.argsort(self.ticks, kind="stable")
        if not len(gaps := np.diff(self.ticks[order])):
            return 1.0
        lengths, counts = np.unique(gaps, return_counts=True)
        usual = float(lengths[np.argmax(counts)])
        steps = gaps / (usual or 1)
        for at in np.flatnonzero(~(np.abs(steps - steps.round().clip(1)) <= _JITTER))[:1]:
            first, second = self.labels.to_numpy()[order[at : at + 2]]
            raise DataError(
                f"The steps of {self.labels.name!r} are irregular: {second} follows {first} by "
                f"{steps[at]:.3g} of the usual step. Lags and phases need equal steps, so resample "
                "the data, as with time_mean."
            )
        return usual


def _seconds(dates: xr.DataArray) -> Array:
    elapsed = pd.to_timedelta(dates.to_numpy() - dates.to_numpy()[0])
    return np.asarray(elapsed.total_seconds())


def _least_gap(ticks: Array) -> float:
    return float(np.diff(np.unique(ticks)).min(initial=np.inf))


def shifted(labels: xr.DataArray, amount: float, unit: str) -> xr.DataArray:
    """The labels so many of a timeline's `unit` later."""
    index = labels.to_index()
    if not unit:
        return labels.copy(data=index + np.asarray(amount).astype(labels.dtype))
    if unit == "seconds":
        return labels.copy(data=index + datetime.timedelta(seconds=amount))
    if labels.dtype.kind == "M":
        return labels.copy(data=index + pd.DateOffset(months=int(amount)))
    return labels.copy(data=[_months_later(date, int(amount)) for date in index])


def _months_later(date: Any, months: int) -> Any:
    year, month = divmod(12 * date.year + date.month - 1 + months, 12)
    first = date.replace(year=year, month=month + 1, day=1)
    return first.replace(day=min(date.day, first.daysinmonth))


def labels_along(matrix: Matrix, dim: str) -> xr.DataArray | None:
    """The labels of a sample dimension: its own, or else the one coordinate of dates along it."""
    coords: Mapping[Hashable, xr.DataArray]
    coords = {} if matrix.sample_coords is None else matrix.sample_coords.coords
    if dim in coords:
        return coords[dim]
    dates = [each for each in coords.values() if each.dims == (dim,) and is_time(each)]
    return dates[0] if len(dates) == 1 else None


def rows_by_step(matrix: Matrix) -> Array:
    """The numbers of the samples, as (samples in a step, steps)."""
    return by_step(matrix, np.arange(matrix.shape[0])[:, None])[..., 0]


def unbroken_runs(matrix: Matrix, present: Array | None = None) -> list[Array]:
    """The numbers of the samples, in runs that follow each other by one time step. A run ends with
    its member of an ensemble, at a gap in time, and at a sample that is not `present`."""
    rows, follows = rows_by_step(matrix), np.ones(matrix.n_time_steps - 1, bool)
    if matrix.sample_dims and (labels := labels_along(matrix, matrix.series_dim)) is not None:
        timeline = Timeline.of(labels)
        order = np.argsort(timeline.ticks)
        rows, follows = rows[:, order], np.diff(timeline.ticks[order]) < 1.5 * timeline.step()
    present = np.ones(matrix.shape[0], bool) if present is None else present
    runs = []
    for member in rows:
        joined = follows & present[member[:-1]] & present[member[1:]]
        runs += np.split(member, np.flatnonzero(~joined) + 1)
    return [run for run in runs if present[run[0]]]
