"""What a choice of labels covers: a range, a list, or the time before the last date."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import AbsentLabelsError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import degrees_per_unit, full_turn, is_time, rounding, wall_clock
from pca_dist.sources.dimensions import COLUMN_DIMS

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MONTHS = {"mo": 1, "y": 12}
_AGO = re.compile(rf"-(\d+) ?({'|'.join(_SECONDS | _MONTHS)})", re.IGNORECASE)
_FORMS = "Write a range as 'low..high' or {start: low, stop: high}, and labels as {labels: [...]}"


def plain_form(choice: object) -> Any:
    """A choice as JSON can hold it: a label, a list, {start, stop} or {labels}."""
    if isinstance(choice, str) and ".." in choice:
        start, _, stop = choice.partition("..")
        choice = slice(start.strip() or None, stop.strip() or None)
    elif isinstance(choice, tuple) and len(choice) == 2:
        choice = slice(*choice)
    if isinstance(choice, slice) and choice.step is None:
        choice = {"start": choice.start, "stop": choice.stop}
    if isinstance(choice, Mapping):
        if set(choice) != {"labels"} and not set(choice) <= {"start", "stop"}:
            raise ValueError(f"{dict(choice)} is neither a range nor labels. {_FORMS}")
        return {key: _json_value(value) for key, value in choice.items()}
    return _json_value(choice)


def _json_value(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, datetime.date) or hasattr(value, "calendar"):
        return value.isoformat()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if np.ndim(value) == 1:
        return list(map(_json_value, value if isinstance(value, list) else np.asarray(value)))
    raise ValueError(f"{value!r} is not a label, a list or a range. {_FORMS}")


def moving_choices(choices: Mapping[str, Any] | None) -> list[str]:
    """The names whose range is relative to the last date, and so moves as a source grows."""
    ranges = {name: c for name, c in (choices or {}).items() if isinstance(c, dict)}
    return [n for n, ends in ranges.items() if any(_AGO.fullmatch(str(e)) for e in ends.values())]


def as_span(value: object) -> int | str | None:
    """A count of samples, or a duration in the units of an end such as "-30d"."""
    text = str(value).strip().lower()
    if value is None or (text.isdecimal() and int(text) > 1):
        return None if value is None else int(text)
    if (ago := _AGO.fullmatch(f"-{text}")) and int(ago[1]):
        return f"{int(ago[1])}{ago[2]}"
    units = ", ".join(_SECONDS | _MONTHS)
    raise ValueError(f"give a count of 2 or more samples, or a duration such as 365d, in {units}")


def with_fixed_ends(column: xr.DataArray, choice: Any) -> Any:
    """A range with dates in place of ends such as "-30d", which count back from the last date."""
    if not (moving_choices({"": choice}) and is_time(column)):
        return choice
    dates = wall_clock(column).to_numpy().ravel()
    last = pd.Series(dates).max()

    def fixed(end: object) -> object:
        if not (ago := _AGO.fullmatch(str(end))):
            return end
        count, unit = int(ago[1]), ago[2].lower()
        if unit in _SECONDS:
            return (last - datetime.timedelta(seconds=count * _SECONDS[unit])).isoformat()
        year, month = divmod(12 * last.year + last.month - 1 - count * _MONTHS[unit], 12)
        first = last.replace(year=year, month=month + 1, day=1)
        return first.replace(day=min(last.day, first.daysinmonth)).isoformat()

    return {key: fixed(end) for key, end in choice.items()}


def chosen(coordinate: xr.DataArray, choice: Any) -> Array:
    """Which labels of a one-dimensional coordinate a choice, in plain form, covers."""
    try:
        if isinstance(choice, list) and len(choice) == 2 and coordinate.dtype.kind in "iufM":
            return _range_of_pair(coordinate, choice)
        if isinstance(choice, list) and len(choice) == 2 and is_time(coordinate):
            return _between(coordinate, *choice)
        if isinstance(choice, dict) and "labels" not in choice:
            return _between(coordinate, choice.get("start"), choice.get("stop"))
        labels = choice["labels"] if isinstance(choice, dict) else choice
        return _at_labels(coordinate, labels if isinstance(labels, list) else [labels])
    except ParameterError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise ParameterError(
            f"Cannot choose {choice} from {coordinate.name!r}: {error}. {_FORMS}."
        ) from error


def _range_of_pair(coordinate: xr.DataArray, pair: list[Any]) -> Array:
    """Take two values for a range. Raises if they could as well mean two labels."""
    span = _between(coordinate, *pair)
    continuous = is_time(coordinate) or any(
        degrees_per_unit(coordinate, a) for a in ("latitude", "longitude")
    )
    if not continuous and span.sum() > 2 and np.isin(np.array(pair, float), coordinate).all():
        raise ParameterError(
            f"{pair} for {coordinate.name!r} could be a range or two labels. {_FORMS}."
        )
    return span


def _between(coordinate: xr.DataArray, start: Any, stop: Any) -> Array:
    """Mark the labels in a range, with both ends. A year or a month stands for all of it."""
    values, mask = wall_clock(coordinate).to_numpy(), np.zeros(coordinate.size, bool)
    if coordinate.dtype.kind not in "iuf":
        order = np.argsort(values, kind="stable") if is_time(coordinate) else np.arange(len(mask))
        index = xr.Dataset(coords={"label": values[order]}).indexes["label"]
        mask[order[index.slice_indexer(*(end and str(end) for end in (start, stop)))]] = True
        return mask
    low, high = -np.inf if start is None else float(start), np.inf if stop is None else float(stop)
    slack = rounding(coordinate) if coordinate.dtype.kind == "f" else 0
    values = values.astype(np.float64)
    _check_radians(coordinate, low, high)
    if (turn := full_turn(coordinate)) and abs(high - low) < turn:
        return (values - low + slack) % turn <= (high - low) % turn + 2 * slack
    if low > high and not degrees_per_unit(coordinate, "latitude") and (np.diff(values) > 0).any():
        raise ValueError("the range runs backwards; to wrap around, list the labels")
    return (values >= min(low, high) - slack) & (values <= max(low, high) + slack)


def _check_radians(coordinate: xr.DataArray, *ends: float) -> None:
    """Refuse a range in degrees of a coordinate in radians, which would take all of it."""
    for axis, most in (("latitude", 1.6), ("longitude", 6.3)):
        in_radians = (degrees_per_unit(coordinate, axis) or 1) > 1
        if in_radians and any(most < abs(end) < np.inf for end in ends):
            raise ParameterError(
                f"select: {coordinate.name!r} is in radians, and {ends[0]:g}..{ends[1]:g} lies "
                "beyond any such angle. Give the range in radians."
            )


def _at_labels(coordinate: xr.DataArray, labels: list[Any]) -> Array:
    if coordinate.dtype.kind == "b":
        truth = {"true": True, "false": False}
        return np.isin(coordinate, [truth[str(label).lower()] for label in labels])
    if coordinate.dtype.kind in "iuf" or is_time(coordinate):
        masks = [_between(coordinate, label, label) for label in labels]
        absent = [label for label, mask in zip(labels, masks, strict=True) if not mask.any()]
        mask = np.any(masks, axis=0)
    else:
        index, names = coordinate.to_index().astype(str), list(map(str, labels))
        if index.isin(["true", "false", ""]).all():  # flags, of which some are missing
            names = [name.lower() for name in names]
        absent, mask = sorted(set(names) - set(index)), index.isin(names)
        repeated = index[mask & index.duplicated()]
        if coordinate.name in COLUMN_DIMS and len(repeated):
            raise ParameterError(
                f"select: several columns are called {repeated[0]!r}. Rename them."
            )
    if absent:
        raise AbsentLabelsError(
            f"select: {coordinate.name!r} has no label {absent[0]!r}. {_FORMS}."
        )
    return mask
