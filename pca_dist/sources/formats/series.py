"""How the files of one variable continue each other, and the variable that they make together."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import as_text, positions
from pca_dist.sources.dimensions import ROW_DIMS, holds_members, time_dims
from pca_dist.sources.formats import genotypes
from pca_dist.sources.formats.agreement import (
    Part,
    are_same,
    check_same,
    check_units,
    is_date,
    places,
)
from pca_dist.sources.formats.listing import short_names
from pca_dist.sources.formats.overlap import JoinedFiles, check_no_overlap
from pca_dist.sources.joining import concatenated, reordered
from pca_dist.sources.units import in_other_units

VARIANTS = genotypes.DIMS[1]  # the only features that come in several files, one to a chromosome
_MEMBER_ATTRIBUTES = ("variant_label", "realization")  # of the files of CMIP6 and CMIP5


def joined(parts: Sequence[Part]) -> Part:
    """Join the files of a variable. All that they are not joined along must agree."""
    parts = [part for part in parts if 0 not in part.field.shape] or parts[:1]
    first = parts[0]
    for other in parts[1:]:
        _check_alike(first, other)
    if len(parts) == 1:
        return first
    if first.field.dims[0] in ROW_DIMS:
        return _joined_rows(parts)
    parts = _dated(parts)
    if not (dim := _member_dim(parts)):
        return _joined_fields(parts)
    members: dict[Hashable, list[Part]] = {}
    for part in (_with_member(part, dim) for part in parts):
        members.setdefault(tuple(part.labels[dim].to_numpy().flat), []).append(part)
    runs = [_joined_fields(files) if len(files) > 1 else files[0] for files in members.values()]
    return _along(dim, runs, f"Each {dim!r} of an ensemble needs the same dates and grid.")


def _check_alike(first: Part, other: Part) -> None:
    ours, theirs = first.field, other.field
    if theirs.dims != ours.dims or in_other_units(ours.attrs, theirs.attrs):
        raise DataError(
            f"{'The data' if ours.name is None else repr(ours.name)} has other dimensions or units "
            f"in {other.path} than in {first.path}. Convert one of them, or leave it out."
        )


def _joined_rows(parts: Sequence[Part]) -> Part:
    """Join tables, cells or tensors in the order of their files."""
    first, dim = parts[0], parts[0].field.dims[0]
    if VARIANTS in first.field.dims and _differing(first, parts[1]) == [VARIANTS]:
        return _continued(VARIANTS, parts, "Each chromosome's file needs the same people.")
    remedy = "Every file needs the same features, in any order."
    if VARIANTS in first.field.dims:
        return _continued(dim, parts, remedy)
    whole = _along(dim, parts, remedy)
    other_runs = "If each file is another run, store a label for each sample that says which."
    check_no_overlap(_files(parts, whole, dim), remedy=other_runs)
    if dim not in whole.labels.indexes or whole.labels.indexes[dim].is_unique:
        return whole
    # Barcodes and row names recur from one file to the next, so the file tells such rows apart.
    files = np.array(_names(parts), object).repeat([part.field.shape[0] for part in parts])
    names = {} if "file" in whole.labels else {"file": (dim, files)}
    return replace(whole, labels=whole.labels.assign_coords(names))


def _joined_fields(parts: Sequence[Part]) -> Part:
    """Join fields along the one coordinate in which they differ, in its order."""
    first, labels = parts[0], parts[0].labels
    varying = {dim: other.path for other in parts[1:] for dim in _differing(first, other)}
    times = time_dims(first.field.dims, labels)
    if len(varying) > 1:
        dim = next((dim for dim in reversed(varying) if dim not in times), list(varying)[-1])
        raise DataError(
            f"The coordinate {dim!r} of {varying[dim]} differs from the others'. Regrid it."
        )
    # Samples without labels follow the order of the files. A map's rows are no samples.
    grid = {dim for at in labels.coords.values() if at.ndim > 1 for dim in at.dims}
    unlabelled = [d for d in times or first.field.dims[:1] if d not in {*labels.coords, *grid}]
    dim = next(iter([*varying, *_own_dates(parts), *unlabelled]), "")
    if not dim:
        return _as_members(parts, times)
    if all(dim in part.labels.coords for part in parts):
        for other in parts[1:]:
            check_units(dim, first, other)
        parts = sorted(parts, key=lambda part: part.labels[dim].to_numpy().flat[0])
    elif dim not in unlabelled:
        raise _unordered(parts[0], parts[1])
    return _continued(dim, parts, "Put the files on one grid.")


def _dated(parts: Sequence[Part]) -> Sequence[Part]:
    """Label time by the dates beside it where its own labels start anew in each file, as NEMO's
    do. A forecast's lead times do too, but its files have dates of their own."""
    labels = parts[0].labels
    for dim in () if _own_dates(parts) else time_dims(parts[0].field.dims, labels):
        dates = [name for name, at in labels.coords.items() if at.dims == (dim,) and is_date(at)]
        if not dates or dim in dates or any(dates[0] not in part.labels for part in parts):
            continue
        if len({part.labels[dim].to_numpy()[0] for part in parts}) < len(parts):
            dated = (p.labels.assign_coords({dim: p.labels.variables[dates[0]]}) for p in parts)
            parts = [replace(part, labels=new) for part, new in zip(parts, dated, strict=True)]
    return parts


def _own_dates(parts: Sequence[Part]) -> list[str]:
    """The scalar dates in which the files differ, with `time` in front."""
    dates = [str(n) for n, at in parts[0].labels.coords.items() if not at.ndim and is_date(at)]
    return sorted((n for n in dates if not _all_same(n, parts)), key=lambda name: name != "time")


def _member_dim(parts: Sequence[Part]) -> str | None:
    """The coordinate that tells the members of an ensemble apart, if the files hold several."""
    labels = parts[0].labels
    for name in map(str, labels.coords):
        scalar = labels[[name]].expand_dims(name) if not labels[name].ndim else labels
        if name in scalar.dims and holds_members(name, scalar) and not _all_same(name, parts):
            return name
    runs = {_run_of(part) for part in parts}
    return "member" if len(runs) > 1 and None not in runs and "member" not in labels else None


def _run_of(part: Part) -> str | None:
    attrs = part.labels.attrs
    return next((str(attrs[key]) for key in _MEMBER_ATTRIBUTES if key in attrs), None)


def _with_member(part: Part, dim: str, name: str | None = None) -> Part:
    if dim in part.labels.coords:
        return part
    return replace(part, labels=part.labels.assign_coords({dim: name or _run_of(part)}))


def _as_members(parts: Sequence[Part], times: Sequence[str]) -> Part:
    """Take files with the same times and the same grid for the members of an ensemble."""
    if not times or "member" in parts[0].labels:
        raise _unordered(parts[0], parts[1])
    # No label can tell a member from a copy, so the files are compared as if they had none.
    parts = [parts[0], *(_aligned(parts[0], other, times[0], "") for other in parts[1:])]
    unlabelled = Part("", concatenated([part.field for part in parts], times[0]), xr.Dataset())
    check_no_overlap(_files(parts, unlabelled, times[0]))
    named = zip(parts, _names(parts), strict=True)
    return _along("member", [_with_member(part, "member", name) for part, name in named], "")


def _unordered(first: Part, other: Part) -> DataError:
    return DataError(
        f"{first.path} and {other.path} have no coordinate that puts them in order, or hold the "
        f"same samples of {first.field.name!r}. Leave one out, or join them with xarray and pass "
        "the outcome in Python."
    )


def _names(parts: Sequence[Part]) -> list[str]:
    return short_names([part.path for part in parts])


def _all_same(name: str, parts: Sequence[Part]) -> bool:
    return all(name not in part.labels or are_same(name, parts[0], part) for part in parts[1:])


def _differing(first: Part, other: Part) -> list[str]:
    """The dimensions whose labels differ in more than their order."""
    dims = list(first.field.dims)
    for dim in first.field.dims:
        check_units(dim, first, other)
        with suppress(DataError):
            _order(dim, first, other)
            dims.remove(dim)
    return dims


def _order(dim: str, first: Part, other: Part) -> Array | None:
    """Where the other file has each label of the first, or None if in the same place."""
    size, their_size = first.field.sizes[dim], other.field.sizes[dim]
    labelled = [dim in part.labels.coords for part in (first, other)]
    if all(labelled):
        order = positions(first.labels[dim], other.labels[dim], other.path)
        if size < their_size:
            extra = as_text(np.delete(other.labels[dim].to_numpy(), order))[0]
            raise DataError(f"{other.path} has the {dim} {extra}, which {first.path} lacks.")
        return None if np.array_equal(order, np.arange(size)) else order
    if size != their_size:
        raise DataError(f"{other.path} has {their_size} along {dim!r}, and {first.path} {size}.")
    if any(labelled):
        raise DataError(f"Only one of {first.path} and {other.path} has labels for {dim!r}.")
    return None


def _aligned(first: Part, other: Part, dim: str, remedy: str) -> Part:
    """The other file with all its dimensions but one in the first one's order."""
    orders = {}
    for name in (name for name in first.field.dims if name != dim):
        check_units(name, first, other)
        try:
            if (order := _order(name, first, other)) is not None:
                orders[name] = order
        except DataError as error:
            raise DataError(f"{str(error).partition(' Put it')[0]} {remedy}") from None
    aligned = Part(other.path, reordered(other.field, orders), other.labels.isel(orders))
    fixed = [n for n in places(first) if n != dim and dim not in first.labels[n].dims]
    check_same([name for name in fixed if name not in first.field.dims], first, aligned)
    return aligned


def _along(dim: str, parts: Sequence[Part], remedy: str) -> Part:
    """Join along a dimension, which may still be a scalar coordinate."""
    first, labels = parts[0], parts[0].labels
    parts = [first, *(_aligned(first, other, dim, remedy) for other in parts[1:])]
    fields = [p.field if dim in p.field.dims else p.field.with_leading(dim) for p in parts]
    bounds = [v.attrs.get("bounds") for v in labels.variables.values() if v.dims == (dim,)]
    kept = {}
    for name, variable in labels.variables.items():
        pieces = [part.labels.variables[name] for part in parts if name in part.labels]
        if name == dim or variable.dims == (dim,) or name in bounds:
            if len(pieces) == len(parts):
                kept[name] = xr.Variable.concat([p.to_base_variable() for p in pieces], dim)
        elif dim not in variable.dims and not _is_per_file(str(name), parts):
            kept[name] = variable
    whole = xr.Dataset(kept, attrs=labels.attrs).set_coords([n for n in labels.coords if n in kept])
    return Part(first.path, concatenated(fields, dim), whole)


def _is_per_file(name: str, parts: Sequence[Part]) -> bool:
    """Whether a column of the features, such as which genes vary, differs from file to file."""
    first = parts[0]
    is_column = first.field.dims[0] in ROW_DIMS and name not in first.labels.coords
    return is_column and not _all_same(name, parts)


def _continued(dim: str, parts: Sequence[Part], remedy: str) -> Part:
    """Join along a dimension whose own labels, if it has any, must be new in each file."""
    whole = _along(dim, parts, remedy)
    own = xr.Dataset(coords={dim: whole.labels.variables[dim]} if dim in whole.labels else {})
    check_no_overlap(_files(parts, replace(whole, labels=own), dim), index=dim)
    return whole


def _files(parts: Sequence[Part], whole: Part, dim: str) -> JoinedFiles:
    ends = np.cumsum([0, *(part.field.sizes.get(dim, 1) for part in parts)])
    return JoinedFiles([part.path for part in parts], ends, whole.field, whole.labels, dim)
