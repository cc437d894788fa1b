"""`months` and `time_mean`: which time steps are kept, and the periods that they make up.

Months are numbered from the year 0, as 12 · year + month - 1, in any calendar.
"""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, NothingSelectedError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.matrix.time_means import TimeMeans
from pca_dist.matrix.unwritten import NO_RUNS, in_runs
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.coordinates import is_time, time_bounds, wall_clock
from pca_dist.sources.source import Source

_SHORTEST_MONTH_DAYS = 27.5
_ALL_MONTHS = list(range(1, 13))
_SEASONS = [{12, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}]


def by_calendar(matrix: Matrix, parameters: CommonParameters) -> Matrix:
    """The matrix in the chosen months, as means over its complete periods. Reads no values."""
    if not (parameters.months or parameters.time_mean):
        return matrix
    name, dates = _dates(matrix)
    months, wanted = _month_numbers(dates), parameters.months or _ALL_MONTHS
    kept = np.isin(months % 12 + 1, wanted)
    if not kept.any():
        raise NothingSelectedError(f"No date of {name!r} lies in the months {wanted}.")
    assert matrix.source.labels is not None
    of_months = f" of the months {wanted}" * bool(parameters.months)
    # The means carry this mark, so that those which a model restores can be scored again.
    mark = {"time_mean": f"{parameters.time_mean}{of_months}"}
    if not parameters.time_mean or mark.items() <= matrix.source.labels[name].attrs.items():
        return matrix.take(np.flatnonzero(kept))
    if parameters.anomalies == "dayofyear":
        raise ParameterError("time_mean leaves no days for anomalies='dayofyear'. Use 'month'.")
    periods, length = _periods(months, parameters.time_mean, wanted)
    whole = _in_complete_periods(matrix, dates, periods, length, name)
    if not whole.any():
        raise NothingSelectedError(
            f"time_mean: the dates from {dates.min()} to {dates.max()} hold no complete "
            f"{mark['time_mean']}. Pass all the steps of at least one."
        )
    incomplete = len(np.setdiff1d(periods[kept], periods[whole]))
    stored, periods = matrix.take(np.flatnonzero(whole)), periods[whole]
    bounds = np.append(np.flatnonzero(np.diff(periods, prepend=-1)), len(periods))
    stamps = xr.Variable(matrix.series_dim, _first_days(periods[bounds[:-1]], dates), mark)
    labels = _mean_labels(stored, bounds).assign_coords({name: stamps})
    if name != (dim := matrix.series_dim) and dim in matrix.source.labels.indexes:
        labels = labels.assign_coords({dim: stamps})
    means = TimeMeans.of(stored, bounds, labels)
    matrix = replace(stored, source=means, skipped=NO_RUNS, per_sample={})
    left_out = f"; {incomplete:,} incomplete left out" * bool(incomplete)
    return matrix.noted(periods=f"each a {mark['time_mean']}{left_out}")


def record_by_calendar(record: Source, like: Matrix, parameters: CommonParameters) -> Source:
    """`by_calendar`, for a matrix's source at more dates."""
    if not (parameters.months or parameters.time_mean):
        return record
    dims, policy = like.sample_dims, parameters.unwritten
    matrix = Matrix.of(record, like.layout, like.resources, dims, policy, like.order)
    return by_calendar(matrix, parameters).source


def unfinished_steps(matrix: Matrix, parameters: CommonParameters) -> Array:
    """The steps of the period in which the dates end, unless that is complete."""
    assert parameters.time_mean is not None
    (name, dates), wanted = _dates(matrix), parameters.months or _ALL_MONTHS
    periods, length = _periods(_month_numbers(dates), parameters.time_mean, wanted)
    whole = _in_complete_periods(matrix, dates, periods, length, name)
    return np.flatnonzero((periods == periods[-1]) & (periods >= 0) & ~whole)


def begins_within_a_period(matrix: Matrix, parameters: CommonParameters) -> bool:
    """Whether the step before the first would lie in the same period."""
    assert parameters.time_mean is not None
    dates, wanted = _dates(matrix)[1].sort_values(), parameters.months or _ALL_MONTHS
    if len(dates) < 2:  # nothing tells how long the step is
        return False
    step = dates[1] - dates[0]
    months = _month_numbers(dates[:2])
    is_short = step.total_seconds() / 86_400 < _SHORTEST_MONTH_DAYS
    before = _month_numbers(dates[:1] - step)[0] if is_short else 2 * months[0] - months[1]
    earlier, first = _periods(np.array([before, months[0]]), parameters.time_mean, wanted)[0]
    return bool(earlier == first >= 0)


def steps_before(labels: xr.Dataset, matrix: Matrix) -> Array:
    """The steps with these labels that lie before all the dates of a matrix."""
    dates = _dates_along(matrix.series_dim, labels)[1]
    return np.flatnonzero(dates < _dates(matrix)[1].min())


def _dates(matrix: Matrix) -> tuple[str, pd.Index]:
    return _dates_along(matrix.series_dim if matrix.sample_dims else None, matrix.source.labels)


def _dates_along(dim: str | None, labels: xr.Dataset | None) -> tuple[str, pd.Index]:
    """The coordinate that dates the steps, and its dates: the middle of their bounds, if any."""
    coords = {} if labels is None else labels.coords
    dated = [n for n in (dim, "time", *coords) if n in coords and coords[n].dims == (dim,)]
    if labels is None or not (dated := [name for name in dated if is_time(labels[name])]):
        raise DataError(
            f"months and time_mean need dates, but no coordinate along {dim or 'the samples'} "
            "holds any. Add a time coordinate, or check sample_dims."
        )
    name, stamps = str(dated[0]), labels[dated[0]]
    dates = wall_clock(stamps).to_numpy()
    # Some models stamp a month's mean with its end, which lies in the next month.
    if bounds := time_bounds(stamps, labels):
        starts, ends = bounds
        dates = starts + (ends - starts) / 2
    if pd.isna(dates).any():
        raise DataError(f"The coordinate {name!r} has missing dates. Fill or drop them.")
    return name, xr.CFTimeIndex(dates) if dates.dtype == object else pd.DatetimeIndex(dates)


def _month_numbers(dates: pd.Index) -> Array:
    return 12 * np.asarray(dates.year, int) + np.asarray(dates.month, int) - 1


def _periods(months: Array, kind: str, wanted: list[int]) -> tuple[Array, int]:
    """For each month, the month that labels its period, or -1; and the months in a period."""
    labels, length = months, 1
    if kind == "season":
        if any(season & set(wanted) not in (season, set()) for season in _SEASONS):
            raise ParameterError(
                f"The months {wanted} are not whole seasons (DJF, MAM, JJA, SON). To average each "
                "run of them, use time_mean='year'."
            )
        labels, length = (months + 1) // 3 * 3, 3
    elif kind == "year":
        beginnings = [month for month in wanted if (month - 2) % 12 + 1 not in wanted]
        first = (beginnings or wanted)[0] - 1
        starts, passes_new_year = (months - first) // 12 * 12 + first, min(wanted) <= first
        labels, length = starts + (12 - first) * passes_new_year, len(wanted)
    return np.where(np.isin(months % 12 + 1, wanted), labels, -1), length


def _in_complete_periods(
    matrix: Matrix, dates: pd.Index, periods: Array, length: int, name: str
) -> Array:
    """Mark the steps of those periods that have all their months. Period -1 is none."""
    if not (dates.is_unique and (dates.is_monotonic_increasing or dates.is_monotonic_decreasing)):
        raise DataError(
            f"time_mean needs each date once, and in order, but those of {name!r} "
            f"{'are not sorted' if dates.is_unique else 'repeat'}. Sort them, and drop any repeats."
        )
    months, dates = _month_numbers(dates), dates.sort_values()
    if len(dates) < 2:  # nothing tells how long the step is
        return np.zeros(1, bool)
    days = (dates[1:] - dates[:-1]).total_seconds().to_numpy() / 86_400
    if np.quantile(days, 0.5, method="lower") < _SHORTEST_MONTH_DAYS:
        months_in_step, short = 1, _short_months(dates, days)
    else:
        months_in_step, short = max(1, np.diff(np.sort(months)).min()), months[:0]
    if months_in_step > length:
        raise DataError(
            f"The steps of {name!r} are {months_in_step} months apart, which is more than a period "
            "of time_mean. Leave time_mean out, or pass finer data."
        )
    if len(matrix.skipped):
        skipped = in_runs(matrix.skipped, np.arange(matrix.shape[0]))
        short = np.append(short, months[by_step(matrix, skipped[:, None]).all(axis=(0, 2))])
    full = np.unique(months, return_index=True)[1]
    full = full[~np.isin(months[full], short) & (periods[full] >= 0)]
    labels, counts = np.unique(periods[full], return_counts=True)
    return np.isin(periods, labels[counts * months_in_step >= length])


def _short_months(dates: pd.Index, days: Array) -> Array:
    """The months that lack a step, of ascending dates with so many days between them.

    What a record leaves out as a rule, such as nights, weekends or 29 February, is not lacking.
    """
    step = datetime.timedelta(days=np.quantile(days, 0.5, method="lower"))
    usual = days[days < _SHORTEST_MONTH_DAYS]
    holes = np.flatnonzero(days > 1.5 * np.quantile(usual, 0.95, method="lower"))
    lacking = [dates[0] - step, dates[-1] + step]
    for hole in holes:
        ends = dates[hole] + step, dates[hole + 1] - step
        if any((end.month, end.day) != (2, 29) for end in ends):
            lacking += ends
    return np.array([12 * date.year + date.month - 1 for date in lacking])


def _first_days(months: Array, dates: pd.Index) -> Array:
    """The first day of each month, in the calendar of these dates."""
    if isinstance(dates, pd.DatetimeIndex):
        return (months - 12 * 1970).astype("datetime64[M]").astype(dates.dtype)
    return np.array([dates.date_type(month // 12, month % 12 + 1, 1) for month in months.tolist()])


def _mean_labels(matrix: Matrix, bounds: Array) -> xr.Dataset:
    """The labels of the periods. What is known of each step stays if it holds for whole periods,
    and is otherwise averaged if it is a number, as a covariate must be."""
    labels, dim = matrix.source.labels, matrix.series_dim
    assert labels is not None
    starts, lengths, kept = bounds[:-1], np.diff(bounds), {}
    for name, variable in labels.variables.items():
        if dim in variable.dims and name != dim and {*variable.dims} <= {*matrix.sample_dims}:
            variable = variable.to_base_variable().transpose(..., dim)
            values = variable.to_numpy()
            if (values == values[..., starts].repeat(lengths, -1)).all():
                kept[name] = xr.Variable(variable.dims, values[..., starts], variable.attrs)
            elif values.dtype.kind in "iuf":
                means = np.add.reduceat(values, starts, -1, np.float64) / lengths
                kept[name] = xr.Variable(variable.dims, means, variable.attrs)
    return labels.drop_dims(dim).assign(kept).set_coords([n for n in kept if n in labels.coords])
