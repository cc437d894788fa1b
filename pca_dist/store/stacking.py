"""The results of several fits as one dataset, and back. This is that result's format."""

import json
from collections.abc import Sequence
from typing import Any

import xarray as xr

from pca_dist.variables import MODE, OUTPUTS, RESERVED_NAMES
from pca_dist.variables.pca import OTHER_MODE, SCREE_MODE

# The method in a result, and the attribute that names its dimension.
FOR_EACH = "for_each"
_CHOICE, _LENGTH = "for_each_select", "for_each_length"
_RAGGED = (MODE, OTHER_MODE, SCREE_MODE)
# For variables that cannot hold NaN. A rule that one fit could not use is undecided there.
_FILL = {"degenerate": False, "suggested_components": 0, "suggestion_is_minimum": True}


def padded(parts: Sequence[Any], dim: str) -> Any:
    """Datasets or arrays along a new leading dimension, with NaN for the modes that one lacks."""
    return xr.concat(
        parts,
        dim,
        data_vars="all",
        coords="different",
        compat="equals",
        join="outer",
        fill_value=_FILL,
    )


def stacked(
    fits: Sequence[xr.Dataset], values: xr.Dataset, choice: dict[str, Any], length: int
) -> xr.Dataset:
    """`values` holds the coordinates of the new dimension, which `choice` selected from so many."""
    dim, first = str(next(iter(values.dims))), fits[0].attrs
    shared = {name: own for name, own in first.items() if all(f.attrs[name] == own for f in fits)}
    records = [
        {
            "sizes": {name: fit.sizes[name] for name in _RAGGED if name in fit.dims},
            "attrs": {name: own for name, own in fit.attrs.items() if name not in shared},
        }
        for fit in fits
    ]
    counts = (dim, [fit.sizes[MODE] for fit in fits], OUTPUTS["n_components"].attrs)
    dataset: xr.Dataset = padded(fits, dim).assign(n_components=counts)
    own = {FOR_EACH: dim, _CHOICE: json.dumps(choice), _LENGTH: length, "fits": json.dumps(records)}
    dataset.attrs = shared | {"method": FOR_EACH} | own
    return dataset.assign_coords(values.drop_vars(RESERVED_NAMES, errors="ignore").coords)


def is_stacked(dataset: xr.Dataset) -> bool:
    return bool(dataset.attrs.get("method") == FOR_EACH)


def choice_of(dataset: xr.Dataset) -> dict[str, Any]:
    """The part of `select` that chose the values. Each fit's parameters hold the rest."""
    return dict(json.loads(dataset.attrs[_CHOICE]))


def length_of(dataset: xr.Dataset) -> int | None:
    """How many values that choice was made from."""
    return dataset.attrs.get(_LENGTH)


def unstacked(dataset: xr.Dataset) -> list[xr.Dataset]:
    """Each fit as a PCA of its own would give it. They are views."""
    shared = dataset.attrs | {"method": "pca"}
    dim, records = shared.pop(FOR_EACH), json.loads(shared.pop("fits"))
    shared = {name: own for name, own in shared.items() if name not in (_CHOICE, _LENGTH)}
    own = [name for name, variable in dataset.variables.items() if variable.dims == (dim,)]
    bare = dataset.drop_vars(own).drop_attrs(deep=False)
    return [
        bare.isel(
            {dim: position} | {name: slice(size) for name, size in record["sizes"].items()}
        ).assign_attrs(shared | record["attrs"])
        for position, record in enumerate(records)
    ]
