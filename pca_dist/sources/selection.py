"""Choose a time range, a region or a set of labels, so that only their chunks are read."""

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import AbsentLabelsError, NothingSelectedError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.choices import chosen, moving_choices, with_fixed_ends
from pca_dist.sources.columns import labelled_column, named_column
from pca_dist.sources.source import Source

POSITIONS = {"long_name": "position in the source"}


def select(source: Source, choices: Mapping[str, Any]) -> Source:
    """The chosen part of a source. Of a box on a curved grid, all its rows and columns."""
    return at_positions(*chosen_positions(source, choices))


def chosen_positions(source: Source, choices: Mapping[str, Any]) -> tuple[Source, dict[str, Array]]:
    """The whole source, with labels on each dimension that is cut, and the positions there."""
    if not choices:
        return source, {}
    labels = xr.Dataset() if source.labels is None else source.labels
    masks: dict[tuple[Hashable, ...], xr.Variable] = {}
    for name, choice in choices.items():
        column = named_column(source, name)
        mask = _marked(column, with_fixed_ends(column, choice))
        dims = tuple(sorted(mask.dims, key=str))
        masks[dims] = masks[dims] & mask if dims in masks else mask
        if not masks[dims].any():
            values = pd.Series(column.to_numpy().ravel()).dropna()
            span = f" It runs from {values.min()} to {values.max()}." if len(values) else ""
            raise NothingSelectedError(f"select: {name}={_as_typed(choice)} keeps nothing.{span}")
    kept: dict[str, Array] = {}
    for mask in masks.values():
        for dim in map(str, mask.dims):
            others = [other for other in mask.dims if other != dim]
            kept[dim] = kept.get(dim, True) & mask.any(others).to_numpy()
    if empty := [dim for dim in kept if not kept[dim].any()]:
        raise NothingSelectedError(f"select: nothing along {empty[0]!r} meets all of {choices}.")
    # Positions become the labels of a dimension without any, so that the choice can be repeated.
    numbered = {
        dim: (dim, np.arange(len(kept[dim])), POSITIONS) for dim in kept if dim not in labels.coords
    }
    if numbered:
        source = replace(source, labels=labels.assign_coords(numbered))
    return source, {dim: np.flatnonzero(mask) for dim, mask in kept.items()}


def _as_typed(choice: Any) -> str:
    """A choice as the command takes it, so that a range reads 200.. and not as a dictionary."""
    if isinstance(choice, dict) and "labels" not in choice:
        return "..".join("" if choice.get(e) is None else str(choice[e]) for e in ("start", "stop"))
    return str(choice["labels"] if isinstance(choice, dict) else choice)


def chosen_cells(source: Source, choices: Mapping[str, Any]) -> xr.DataArray | None:
    """Mark the cells that the choices on two-dimensional coordinates cover, if there are any."""
    if source.labels is None or all(v.ndim != 2 for v in source.labels.variables.values()):
        return None
    columns = {name: labelled_column(source, name) for name in choices}
    masks = [_marked(c, choices[n]) for n, c in columns.items() if c is not None and c.ndim == 2]
    return xr.DataArray(functools.reduce(operator.and_, masks)) if masks else None


def _marked(column: xr.DataArray, choice: Any) -> xr.Variable:
    """`chosen`, for a coordinate of any shape."""
    flat = column
    if column.ndim > 1:
        flat = xr.DataArray(column.to_numpy().ravel(), name=column.name, attrs=column.attrs)
    return xr.Variable(column.dims, chosen(flat, choice).reshape(column.shape))


def with_present_labels(
    source: Source, choices: Mapping[str, Any], dims: Sequence[str]
) -> dict[str, Any]:
    """The choices without those labels along `dims` that the source lacks, as one batch may."""
    if moving := moving_choices(choices):
        raise ParameterError(
            f"select: the range of {moving[0]!r} counts back from the last date, which no one "
            "batch knows. Give dates, or use fit or update."
        )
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
