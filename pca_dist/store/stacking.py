"""The results of several fits as one dataset, and back. This is that result's format."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from pca_dist.sources.coordinates import coords_along
from pca_dist.variables import LATEST_FORMAT_VERSION, MODE, OUTPUTS, RESERVED_NAMES
from pca_dist.variables.pca import OTHER_MODE, SCREE_MODE
from pca_dist.variables.relatives import ITERATION, LANDMARK

# The method in a result, and the attribute that names its dimension.
FOR_EACH = "for_each"
_CHOICE, _LENGTH, _METHOD = "for_each_select", "for_each_length", "for_each_method"
# The fits may differ in the lengths of these.
_UNLABELLED = (ITERATION, LANDMARK)
_RAGGED = (MODE, OTHER_MODE, SCREE_MODE, *_UNLABELLED)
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


def facts(dim: str, choice: Mapping[str, Any], length: int) -> dict[str, Any]:
    """The attributes that say which values were fitted: those that `choice` took from so many."""
    return {FOR_EACH: dim, _CHOICE: json.dumps(choice), _LENGTH: length}


def stacked(fits: Sequence[xr.Dataset], values: xr.Dataset, facts: Mapping[str, Any]) -> xr.Dataset:
    """Join the fits' datasets along a new dimension, whose coordinates are `values`."""
    dim, first = facts[FOR_EACH], fits[0].attrs
    shared = {name: v for name, v in first.items() if all(f.attrs.get(name) == v for f in fits)}
    if shared.pop("method") != "pca":
        # The first release takes every fit for a PCA, so it must refuse these.
        shared |= {_METHOD: first["method"], "format_version": LATEST_FORMAT_VERSION}
    records = [
        {
            "sizes": {name: fit.sizes[name] for name in _RAGGED if name in fit.dims},
            "attrs": {n: v for n, v in fit.attrs.items() if n not in shared and n != "method"},
        }
        | ({"lacks": lacks} if (lacks := _lacking(fit, fits)) else {})
        for fit in fits
    ]
    counts = (dim, [fit.sizes[MODE] for fit in fits], OUTPUTS["n_components"].attrs)
    numbered = [
        fit.assign_coords({n: range(fit.sizes[n]) for n in _UNLABELLED if n in fit.dims})
        for fit in fits
    ]
    dataset: xr.Dataset = padded(numbered, dim).drop_vars(_UNLABELLED, errors="ignore")
    dataset = dataset.assign(n_components=counts)
    dataset.attrs = shared | {"method": FOR_EACH, **facts, "fits": json.dumps(records)}
    return dataset.assign_coords(values.drop_vars(RESERVED_NAMES, errors="ignore").coords)


def _lacking(fit: xr.Dataset, fits: Sequence[xr.Dataset]) -> list[str]:
    return sorted({str(name) for other in fits for name in other.data_vars if name not in fit})


def is_stacked(dataset: xr.Dataset) -> bool:
    return bool(dataset.attrs.get("method") == FOR_EACH)


def facts_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The `facts` of a stacked result."""
    return {name: attrs[name] for name in (FOR_EACH, _CHOICE, _LENGTH) if name in attrs}


def method_of(attrs: Mapping[str, Any]) -> str:
    """The method that each fit used."""
    return str(attrs.get(_METHOD, "pca"))


def choice_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `select` that chose the values. Each fit's parameters hold the rest."""
    return dict(json.loads(attrs[_CHOICE]))


def length_of(attrs: Mapping[str, Any]) -> int | None:
    """How many values that choice was made from."""
    return attrs.get(_LENGTH)


def values_of(dataset: xr.Dataset) -> xr.Dataset:
    """The coordinates along the dimension of the fits."""
    return coords_along(dataset, [dataset.attrs[FOR_EACH]], scalars=False)


def unstacked(dataset: xr.Dataset) -> list[xr.Dataset]:
    """Split a stacked result into each fit's dataset. They are views."""
    attrs = dataset.attrs
    dim, records = attrs[FOR_EACH], json.loads(attrs["fits"])
    shared = {
        name: attrs[name] for name in attrs if name not in (*facts_of(attrs), _METHOD, "fits")
    }
    bare = dataset.drop_vars([*values_of(dataset).coords, "n_components"]).drop_attrs(deep=False)
    return [
        bare.isel({dim: position} | {name: slice(size) for name, size in record["sizes"].items()})
        .drop_vars(record.get("lacks", []))
        .assign_attrs(shared | {"method": method_of(attrs)} | record["attrs"])
        for position, record in enumerate(records)
    ]
