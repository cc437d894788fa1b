"""Choose a time range, a region or a set of labels, so that only their chunks are read."""

import datetime
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.errors import AbsentLabelsError, NothingSelectedError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import degrees_per_unit, full_turn, is_time, rounding
from pca_dist.sources.dimensions import COLUMN_DIMS
from pca_dist.sources.source import Source

POSITIONS = {"long_name": "position in the source"}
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


def select(source: Source, choices: Mapping[str, Any]) -> Source:
    """The chosen part of a source."""
    return at_positions(*chosen_positions(source, choices))


def chosen_positions(source: Source, choices: Mapping[str, Any]) -> tuple[Source, dict[str, Array]]:
    """The whole source, with labels on each dimension that is cut, and the positions there."""
    if not choices:
        return source, {}
    sizes = {dim: size for field in source.fields for dim, size in field.sizes.items()}
    labels = xr.Dataset() if source.labels is None else source.labels
    masks: dict[str, Array] = {}
    for name, choice in choices.items():
        if name in labels.variables and labels[name].ndim == 1 and labels[name].dims[0] in sizes:
            coordinate = labels[name]
        elif name in sizes:
            coordinate = xr.DataArray(np.arange(sizes[name]), dims=name, name=name)
        elif meanings := [str(n) for n in labels if str(n).partition(".")[2] == name]:
            raise ParameterError(
                f"select: {name!r} names a column of the samples and one of the features. Write "
                f"{' or '.join(map(repr, meanings))}."
            )
        else:
            raise ParameterError(
                f"select: {name!r} is not a dimension, nor a coordinate along one. "
                f"The dimensions are {', '.join(sizes)}."
            )
        dim = str(coordinate.dims[0])
        masks[dim] = masks.get(dim, True) & chosen(coordinate, choice)
        if not masks[dim].any():
            raise NothingSelectedError(
                f"select: nothing of {name!r} lies in {choice}. It runs from "
                f"{coordinate.to_numpy()[0]} to {coordinate.to_numpy()[-1]}."
            )
    # Positions become the labels of a dimension without any, so that the choice can be repeated.
    numbered = {
        dim: (dim, np.arange(sizes[dim]), POSITIONS) for dim in masks if dim not in labels.coords
    }
    if numbered:
        source = replace(source, labels=labels.assign_coords(numbered))
    return source, {dim: np.flatnonzero(mask) for dim, mask in masks.items()}


def with_present_labels(
    source: Source, choices: Mapping[str, Any], dims: Sequence[str]
) -> dict[str, Any]:
    """The choices without those labels along `dims` that the source lacks, as one batch may."""
    trimmed, labels = dict(choices), xr.Dataset() if source.labels is None else source.labels
    for name, choice in choices.items():
        if name in labels.variables and labels[name].dims in [(dim,) for dim in dims]:
            with suppress(AbsentLabelsError):
                chosen(labels[name], choice)
                continue
            wanted = np.ravel(choice["labels"] if isinstance(choice, dict) else choice).tolist()
            trimmed[name] = {"labels": [label for label in wanted if _has(labels[name], label)]}
            if not trimmed[name]["labels"]:
                raise NothingSelectedError(f"select: {name!r} has none of {wanted}.")
    return trimmed


def _has(coordinate: xr.DataArray, label: object) -> bool:
    with suppress(AbsentLabelsError):
        return bool(chosen(coordinate, {"labels": [label]}).any())
    return False


def at_positions(source: Source, positions: dict[str, Array]) -> Source:
    """The part of a source at these ascending positions along the named dimensions."""
    if not positions:
        return source
    fields = tuple(field.selected(positions) for field in source.fields)
    labels = source.labels
    kept = None if labels is None else labels.isel(positions, missing_dims="ignore")
    return replace(source, fields=fields, labels=kept)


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
    values, mask = coordinate.to_numpy(), np.zeros(coordinate.size, bool)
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
