"""Find the dates that a regular record lacks, as when one file of a glob has not arrived."""

import numpy as np
import pandas as pd

from pca_dist.jobs.update.seen import are_dates, label_text, step_labels
from pca_dist.matrix.matrix import Matrix

_LATEST_STEPS = 100_000
_LONG_WEEKEND_DAYS = 6
_SEASON_DAYS = 100
_MOST_NAMED = 4


def describe_holes(matrix: Matrix, start: int) -> str:
    """Name the holes before the steps from `start` on, or return "" if there are none."""
    if (labels := step_labels(matrix)) is None or not are_dates(labels):
        return ""
    dates = labels[-_LATEST_STEPS:].dropna().sort_values()  # some may have been appended late
    holes = [at for at in _holes(dates) if len(labels) - len(dates) + at + 1 >= start]
    named = (" and ".join(map(label_text, dates[at : at + 2])) for at in holes[:_MOST_NAMED])
    more = f", and in {len(holes) - _MOST_NAMED:,} more places" * (len(holes) > _MOST_NAMED)
    return f"the dates between {', between '.join(named)}{more}" if holes else ""


def _holes(dates: pd.Index) -> list[int]:
    """The positions that a hole follows. Nights, weekends and seasons that the record always
    leaves out are no holes, and an irregular record has none."""
    if len(dates) < 3:
        return []
    days = (dates[1:] - dates[:-1]).total_seconds().to_numpy() / 86_400
    usual = np.quantile(days, 0.5, method="lower")
    if np.isclose(days, usual, rtol=0.15, atol=0).mean() < 0.5:
        return []
    gaps = np.flatnonzero(days > 1.5 * usual)
    short, long = gaps[days[gaps] <= _LONG_WEEKEND_DAYS], gaps[days[gaps] > _LONG_WEEKEND_DAYS]
    # One in every other week of the record's own days is a habit.
    holes = [] if 14 * len(short) >= max(14, days.sum() - days[long].sum()) else short.tolist()
    sampled = set(dates.month) if len(long) else set()
    middles = [(dates[at] + (dates[at + 1] - dates[at]) / 2).month for at in long]
    for at, month in zip(long, middles, strict=True):
        is_like_a_season = days[at] > _SEASON_DAYS or middles.count(month) > 1
        if month in sampled or not is_like_a_season:
            holes.append(int(at))
    return sorted(holes)
