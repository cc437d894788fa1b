"""The month or day of the year of each sample, and whether it lies in the base period."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.sources.choices import chosen
from pca_dist.sources.coordinates import flattened, is_time, wall_clock

MONTHS, DAYS, DAYS_OF_360 = 12, 366, 360


def season_count(anomalies: str | None, matrix: Matrix) -> int:
    """How many seasons the data's year has, or 0 without anomalies."""
    if anomalies != "dayofyear":
        return MONTHS if anomalies else 0
    return DAYS_OF_360 if _has_360_days(dates_of(matrix)) else DAYS


def seasons(count: int, matrix: Matrix) -> Array:
    """Each sample's season, from 1, in a year of so many.

    Days of another calendar go by their share of the year, so that December meets December.
    """
    dates = dates_of(matrix)
    season = dates.dt.month if count == MONTHS else dates.dt.dayofyear
    if count != MONTHS and _has_360_days(dates) != (count == DAYS_OF_360):
        season = (season - 0.5) * min(count, 365) // dates.dt.days_in_year + 1
    return flattened(season.astype(np.int16), matrix.sample_sizes)


def known_seasons(cycle: Array) -> Array:
    """For each season, whether a model can take its samples. Day 366 may pass for day 365."""
    known = ~np.all(np.isnan(cycle), axis=1)
    known[365:] |= known[364:365].any()
    return known


def with_seasons(matrix: Matrix, *cycles: Array | None) -> Matrix:
    """The matrix with the season of each sample, which each of these models' cycles must know."""
    for cycle in (cycle for cycle in cycles if cycle is not None):
        season, known = matrix.per_sample.get("season"), known_seasons(cycle)
        season = seasons(len(cycle), matrix) if season is None else season
        if np.isnan(cycle[365:]).all():
            season = season.clip(max=365)  # the fit saw no leap year
        if not known[season - 1].all():
            unit = "month" if len(cycle) == MONTHS else "dayofyear"
            raise DataError(
                f"The model has no seasonal mean for {unit} {season[~known[season - 1]][0]}, "
                "because no such sample was fitted. Leave those dates out, or fit on whole years."
            )
        matrix = matrix.with_per_sample(season=season)
    return matrix


def in_period(period: object, matrix: Matrix) -> Array:
    """Whether each sample lies in the period."""
    return _chosen(flattened(dates_of(matrix), matrix.sample_sizes), period)


def ends_reached(period: object, matrix: Matrix) -> tuple[bool, bool]:
    """Whether the dates go back to the start of the period, and on to its end.

    They do if one more step of the record would leave it. Annual or seasonal data has long steps.
    """
    if isinstance(period, dict):
        start, stop = period.get("start"), period.get("stop")
    else:
        start, stop = (period[0], period[-1]) if isinstance(period, list) else (period, period)
    dates = xr.DataArray(np.unique(dates_of(matrix)), dims="date")
    dates = dates.assign_coords(date=dates).get_index("date")
    step = pd.Timedelta(np.diff(dates).max() if len(dates) > 1 else "31D")
    step = min(step, pd.Timedelta("366D")).to_pytimedelta()
    if (dates := dates[_chosen(np.asarray(dates), period)]).empty:
        return False, False
    beyond = np.asarray((dates[:1] - step).append(dates[-1:] + step))
    return (
        start is None or not _chosen(beyond, {"start": start})[0],
        stop is None or not _chosen(beyond, {"stop": stop})[1],
    )


def check_covered(period: Any, reached: tuple[bool, bool]) -> None:
    """Refuse a base period that would be cut to the data."""
    if not all(reached):
        ends = period.values() if isinstance(period, dict) else np.ravel(period)
        fault = "ends before the end" if reached[0] else "begins after the start"
        raise DataError(
            f"The data {fault if any(reached) else 'reaches neither end'} of "
            f"base_period {'..'.join(str(end or '') for end in ends)}, so the seasonal means would "
            "be those of other years. Give a base_period that the data covers."
        )


def dates_of(matrix: Matrix) -> xr.DataArray:
    """The samples' dates, as their own calendar and clocks show them."""
    if (dates := date_coordinate(matrix)) is None:
        along = ", ".join(matrix.sample_dims) or "the samples"
        raise DataError(
            f"anomalies need dates, as does a base_period, but no coordinate along {along} holds "
            "any. Add a time coordinate, or check sample_dims."
        )
    return wall_clock(dates)


def date_coordinate(matrix: Matrix) -> xr.DataArray | None:
    """The coordinate that dates the samples, if there is one. No date may be missing."""
    coords = {} if matrix.sample_coords is None else matrix.sample_coords.coords
    dates: dict[object, xr.DataArray] = {name: c for name, c in coords.items() if is_time(c)}
    name = next((name for name in ("time", *matrix.sample_dims, *dates) if name in dates), None)
    if name is not None and dates[name].isnull().any():
        raise DataError(f"The coordinate {name!r} has missing dates. Fill or drop them.")
    return dates.get(name)


def _chosen(dates: Array, period: object) -> Array:
    period = period if isinstance(period, dict | list) else {"start": period, "stop": period}
    return chosen(xr.DataArray(dates, dims="sample", name="base_period"), period)


def _has_360_days(dates: xr.DataArray) -> bool:
    return bool(dates.dt.calendar == "360_day")
