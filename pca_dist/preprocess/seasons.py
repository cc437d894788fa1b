"""The month or day of the year of each sample."""

import numpy as np
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.sources.coordinates import flattened, is_time, time_bounds, wall_clock

MONTHS, DAYS, DAYS_OF_360 = 12, 366, 360
# The note on data whose stamps do not date it.
DATES = "dates"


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


def with_leap_day(cycle: Array | None) -> Array | None:
    """The cycle, in which day 365 stands in for day 366 if the fit saw no leap year."""
    if cycle is None or len(cycle) != DAYS or not np.isnan(cycle[-1]).all():
        return cycle
    return np.vstack([cycle[:-1], cycle[-2]])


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


def dates_of(matrix: Matrix) -> xr.DataArray:
    """The samples' dates, as their own calendar and clocks show them.

    Some models stamp a month's mean with its end, in the next month. It is dated by its middle.
    """
    if (dates := date_coordinate(matrix)) is None:
        along = ", ".join(matrix.sample_dims) or "the samples"
        raise DataError(
            f"anomalies need dates, as does a base_period, but no coordinate along {along} holds "
            "any. Add a time coordinate, or check sample_dims."
        )
    middles = _middles_of_end_stamps(dates, matrix)
    return wall_clock(dates if middles is None else dates.copy(data=middles))


def is_stamped_at_ends(matrix: Matrix) -> bool:
    """Whether `dates_of` differs from the time stamps."""
    dates = date_coordinate(matrix)
    return dates is not None and _middles_of_end_stamps(dates, matrix) is not None


def _middles_of_end_stamps(stamps: xr.DataArray, matrix: Matrix) -> Array | None:
    bounds = time_bounds(stamps, matrix.source.labels)
    if matrix.recipe.ignores_time_bounds or not bounds or (stamps.to_numpy() != bounds[1]).any():
        return None
    starts, ends = bounds
    return starts + (ends - starts) / 2


def date_coordinate(matrix: Matrix) -> xr.DataArray | None:
    """The coordinate that dates the samples, if there is one. No date may be missing."""
    coords = {} if matrix.sample_coords is None else matrix.sample_coords.coords
    dates: dict[object, xr.DataArray] = {name: c for name, c in coords.items() if is_time(c)}
    name = next((name for name in ("time", *matrix.sample_dims, *dates) if name in dates), None)
    if name is not None and dates[name].isnull().any():
        raise DataError(f"The coordinate {name!r} has missing dates. Fill or drop them.")
    return dates.get(name)


def _has_360_days(dates: xr.DataArray) -> bool:
    return bool(dates.dt.calendar == "360_day")
