"""Match the samples of two fields by their labels."""

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.timeline import DAY, Timeline, labels_along, shifted
from pca_dist.sources.coordinates import is_time, wall_clock

_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def paired_rows(first: Matrix, second: Matrix, lag: int = 0) -> tuple[Array, Array]:
    """The numbers of the samples that belong together, for each matrix as (samples in a step,
    common steps). Those of the `second` are `lag` time steps later."""
    members = [[dim for dim in m.sample_dims if dim != m.series_dim] for m in (first, second)]
    if len(members[0]) != len(members[1]) or not (first.sample_dims and second.sample_dims):
        raise DataError(
            f"One field counts samples along {first.sample_dims}, and the other along "
            f"{second.sample_dims}. Give both the same sample_dims."
        )
    if set(members[0]) == set(members[1]):
        pairs = [(dim, dim) for dim in members[0]]
    else:
        pairs = list(zip(*members, strict=True))
    pairs.append((first.series_dim, second.series_dim))
    lags = [0] * len(members[0]) + [lag]
    places = [_paired_along(first, second, *dims, by) for dims, by in zip(pairs, lags, strict=True)]
    rows = []
    for side, matrix in enumerate((first, second)):
        numbers = np.arange(matrix.shape[0]).reshape(matrix.sample_shape)
        numbers = numbers.transpose([matrix.sample_dims.index(dims[side]) for dims in pairs])
        numbers = numbers[np.ix_(*(along[side] for along in places))]
        rows.append(numbers.reshape(-1, numbers.shape[-1]))
    return rows[0], rows[1]


def check_same_periods(first: Matrix, second: Matrix) -> None:
    """Refuse to pair days, months or years with shorter steps. The former are mostly means, and
    each would meet only the one step that shares its stamp."""
    series = (labels_along(m, m.series_dim) for m in (first, second) if m.sample_dims)
    lengths = [Timeline.of(labels).period_seconds for labels in series if labels is not None]
    shorter, longer = min(lengths, default=0), max(lengths, default=0)
    if 0 < shorter < longer and (longer == DAY or longer >= 30 * DAY):
        raise DataError(
            f"One field has a sample every {longer / DAY:g} day(s) or so, and the other every "
            f"{shorter / DAY:.3g}. Average the finer one with time_mean, or keep just the dates "
            "that are to be paired, with months or select."
        )


def _paired_along(
    first: Matrix, second: Matrix, dim: str, other_dim: str, lag: int
) -> tuple[Array, Array]:
    ours, theirs = labels_along(first, dim), labels_along(second, other_dim)
    if ours is None or theirs is None:
        size, other_size = first.sample_sizes[dim], second.sample_sizes[other_dim]
        if size != other_size:
            raise DataError(
                f"The fields have {size:,} and {other_size:,} samples along {dim!r}, and no labels "
                "to match them by. Label both, or give them the same samples."
            )
        known = [labels for labels in (ours, theirs) if labels is not None and lag]
        ours = theirs = known[0] if known else xr.DataArray(np.arange(size), dims=dim, name=dim)
    return _paired_steps(ours, theirs, lag)


def _paired_steps(ours: xr.DataArray, theirs: xr.DataArray, lag: int = 0) -> tuple[Array, Array]:
    """The positions of the labels that two series have in common, where `theirs` are `lag` steps
    later. Yearly data is matched by year, monthly data by month and daily data by date, whatever
    their calendars and whichever moment they are stamped with."""
    wanted = ours
    if lag:
        if not (is_time(ours) or ours.dtype.kind in "iufm"):
            raise DataError(f"A lag needs dates or numbers along {ours.name!r}, not text.")
        timeline = Timeline.of(ours)
        wanted = shifted(ours, lag * timeline.step(), timeline.unit)
    keys, other_keys = _keys(wanted, theirs)
    if keys.equals(other_keys):
        return np.arange(len(keys)), np.arange(len(keys))
    if not (keys.is_unique and other_keys.is_unique):
        raise DataError(
            f"The labels of {ours.name!r} repeat, and differ between the fields, so the samples "
            "cannot be matched. Make the labels unique."
        )
    places = other_keys.get_indexer(keys)
    if not (common := places >= 0).any():
        raise DataError(
            f"The fields have no samples in common{f' at a lag of {lag}' * bool(lag)}: "
            f"{_extent(ours)} in one, and {_extent(theirs)} in the other. Check their labels, and "
            "any lag, months and time_mean."
        )
    return np.flatnonzero(common), places[common]


def _keys(*series: xr.DataArray) -> list[pd.Index]:
    if not all(map(is_time, series)):
        indexes = [labels.to_index() for labels in series]
        if all(labels.dtype.kind in "iuf" for labels in series) and series[0].size > 1:
            # Adding a lag to fractions leaves rounding in their last digits.
            step = np.median(np.abs(np.diff(indexes[0]))) or 1
            return [i if i.dtype.kind != "f" else pd.Index(_rounded(i, step)) for i in indexes]
        return indexes
    parts = _DATE_PARTS[: max(Timeline.of(labels).resolution for labels in series)]
    dates = series if "hour" in parts else map(wall_clock, series)
    return [
        pd.MultiIndex.from_arrays([getattr(each.dt, part).to_numpy() for part in parts])
        for each in dates
    ]


def _rounded(labels: pd.Index, step: float) -> Array:
    return np.round(labels.to_numpy(np.float64), max(0, 4 - int(np.log10(step))))


def _extent(labels: xr.DataArray) -> str:
    index = labels.to_index()
    return f"{labels.name!r} runs from {index[0]} to {index[-1]}"
