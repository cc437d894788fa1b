"""Which samples lie in the base period, and whether they reach its ends."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.moments import AT_END, AT_START
from pca_dist.matrix.first_pass import check_covered
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.seasons import dates_of
from pca_dist.sources.choices import chosen
from pca_dist.sources.coordinates import flattened, is_time
from pca_dist.sources.selection import select
from pca_dist.sources.source import Source

# The longest step of a record, and the longest hole that an end of the period may fall in.
_YEAR = datetime.timedelta(366)


def at_all_dates(source: Source, choices: Mapping[str, object]) -> Source:
    """The selection without its filters on dates, which a base period reaches beyond. Any other
    filter, such as a quality flag, holds for that too."""
    labels = {} if source.labels is None else source.labels.variables
    dated = [name for name in choices if name in labels and is_time(xr.DataArray(labels[name]))]
    return select(source, {name: choices[name] for name in choices if name not in dated})


def in_period(period: object, matrix: Matrix) -> Array:
    """Whether each sample lies in the period."""
    return _chosen(flattened(dates_of(matrix), matrix.sample_sizes), period)


def period_ends(period: Any, matrix: Matrix, record: Matrix) -> Array:
    """For each sample, the bits of `Moments.period_ends` that it sets if it holds values.

    A sample is at an end of the period if one more step of the `record` would leave that. Failing
    that, two samples set a bit each: one within a year of the end, and one beyond it.
    """
    if isinstance(period, dict):
        bounds = {side: period.get(side) for side in ("start", "stop")}
    else:
        start, stop = (period[0], period[-1]) if isinstance(period, list) else (period, period)
        bounds = {"start": start, "stop": stop}
    steps = np.diff(np.unique(dates_of(record)))
    step = min(pd.Timedelta(steps.max() if len(steps) else "31D").to_pytimedelta(), _YEAR)
    distinct, places = np.unique(flattened(dates_of(matrix), matrix.sample_sizes), False, True)
    dates = xr.DataArray(distinct, {"date": distinct}).get_index("date")
    inside, ends = _chosen(distinct, period), np.zeros(len(dates), np.uint8)
    for side, bits, sign in (("start", AT_START, -1), ("stop", AT_END, 1)):
        if bounds[side] is None:
            ends[inside] |= bits
            continue
        is_beyond, is_next, is_near = (
            ~_chosen(np.asarray(dates + sign * shift), {side: bounds[side]})
            for shift in (0 * step, step, _YEAR)
        )
        ends[is_beyond] |= bits & 0b1010
        ends[inside & is_near] |= bits & 0b0101
        ends[inside & is_next] |= bits
    return ends[places]


def check_dates_cover(matrix: Matrix) -> None:
    """Refuse a base period that the dates do not cover, before any values are read."""
    parts = [part for part in (matrix, matrix.base_period_rows) if part is not None]
    ends = np.concatenate([part.per_sample.get("period_ends", [0]) for part in parts])
    check_covered(matrix.recipe.period_to_cover, int(np.bitwise_or.reduce(ends)))


def describe_period(period: Any) -> str:
    ends = period.values() if isinstance(period, dict) else np.ravel(period)
    return "..".join(str(end or "") for end in ends)


def _chosen(dates: Array, period: object) -> Array:
    period = period if isinstance(period, dict | list) else {"start": period, "stop": period}
    return chosen(xr.DataArray(dates, dims="sample", name="base_period"), period)
