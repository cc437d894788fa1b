"""Whether the files of a glob continue each other, and along which dimension."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import xarray as xr

from pca_dist.errors import DataError
from pca_dist.sources.coordinates import agree, is_axis, is_time
from pca_dist.sources.units import counts_from_a_date, in_other_units

_MONTHS_SINCE = re.compile(
    r"\s*(month|year)s? since (\d+)(?:-(\d+))?(?:-(\d+))?(.*)", re.IGNORECASE
)
_DURATIONS = ("second", "minute", "hour", "day", "month", "year")


@dataclass(frozen=True)
class File:
    """The lazy variables of one file, as they are stored and as they are decoded."""

    path: str
    raw: xr.Dataset
    dataset: xr.Dataset


def on_one_epoch(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """Count "months since" and "years since" from one date in all the files, the earliest.

    No calendar defines these units, so they stay numbers, which are comparable only then.
    """
    datasets = list(datasets)
    for name in {name for dataset in datasets for name in dataset.coords}:
        holders = [number for number, dataset in enumerate(datasets) if name in dataset.coords]
        units = [str(datasets[number][name].attrs.get("units")) for number in holders]
        epochs = [epoch for epoch in map(_epoch, units) if epoch]
        if len(epochs) < len(units) or len({kind for kind, _ in epochs}) > 1:
            continue
        starts = [start for _, start in epochs]
        earliest = min(starts)
        common = {"units": units[starts.index(earliest)]}
        for number, start in zip(holders, starts, strict=True):
            counts = datasets[number].variables[name].to_base_variable()
            if start != earliest:
                counts = counts.copy(data=counts.to_numpy().astype(float) + (start - earliest))
            counts.attrs = counts.attrs | common
            datasets[number] = datasets[number].assign_coords({name: counts})
    return datasets


def _epoch(units: str) -> tuple[tuple[str, int, str], float] | None:
    """The unit with the day and the time of its epoch, and the epoch counted in that unit."""
    if not (match := _MONTHS_SINCE.fullmatch(units)):
        return None
    unit, year, month, day, clock = match.groups()
    months = 12 * int(year) + int(month or 1) - 1
    kind = unit.lower(), int(day or 1), clock.strip(" TZ0:.")
    return kind, months if unit.lower() == "month" else months / 12


def joining_dim(files: Sequence[File], name: str) -> str:
    """The one coordinate in which the files of a variable differ. Everything else must agree."""
    dataset, varying = files[0].dataset, {}
    first = dataset[name]
    for file in files[1:]:
        other = file.dataset[name]
        if other.dims != first.dims or in_other_units(first.attrs, other.attrs):
            raise DataError(
                f"{name!r} has other dimensions or units in {file.path} than in {files[0].path}. "
                "Convert one of them, or open the files with xarray."
            )
        for dim in map(str, first.dims):
            _check_units(dim, files[0], file)
            if other.sizes[dim] != first.sizes[dim] or not agree(first[dim], other[dim]):
                varying[dim] = file.path
    dates = [str(n) for n, c in dataset.coords.items() if not c.ndim and _is_date(c)]
    dims = list(varying) or [n for n in ("time", *dates) if n in dates][:1]
    if len(dims) > 1:
        dim = next((dim for dim in reversed(dims) if not _is_date(first[dim])), dims[-1])
        raise DataError(
            f"The coordinate {dim!r} of {varying[dim]} differs from the others'. Regrid it."
        )
    if not dims or any(dims[0] not in file.dataset.coords for file in files):
        raise DataError(
            f"The files have no coordinate that puts them in order, or hold the same samples of "
            f"{name!r}. Join them with xarray, and pass the outcome in Python."
        )
    fixed = [label for label in _places(dataset, name) if dims[0] not in dataset[label].dims]
    for file in files[1:]:
        _check_units(dims[0], files[0], file)
        _check_same(fixed, files[0], file)
    return dims[0]


def check_shared_grid(files: Mapping[str, File]) -> None:
    """Refuse variables from different files whose labels, which they will share, disagree.

    Scalar ones may: temperature is measured at 2 m, and wind at 10 m.
    """
    (name, first), *others = files.items()
    dataset, dims = first.dataset, set(map(str, first.dataset[name].dims))
    grid = [n for n in _places(dataset, name) if dataset[n].ndim and n not in dims]
    for other_name, other in (item for item in others if item[1].path != first.path):
        shared = dims & set(map(str, other.dataset[other_name].dims))
        for dim in sorted(shared):
            _check_units(dim, first, other)
        # What varies along dates is compared once the files are joined.
        steady = {dim for dim in shared if not _is_date(dataset[dim])}
        _check_same([n for n in grid if set(dataset[n].dims) <= steady], first, other)


def _places(dataset: xr.Dataset, name: str) -> Iterator[str]:
    """The labels that say where or what a variable is, as opposed to when."""
    for label in map(str, dataset.variables):
        values = dataset[label]
        is_place = label in dataset.coords or any(
            is_axis(values, axis) for axis in ("latitude", "longitude")
        )
        is_when = _is_date(values) or str(values.attrs.get("units")).startswith(_DURATIONS)
        if is_place and not is_when and set(values.dims) <= set(dataset[name].dims):
            yield label


def _is_date(values: xr.DataArray) -> bool:
    return is_time(values) or counts_from_a_date(values.attrs)


def _check_same(labels: Sequence[str], first: File, other: File) -> None:
    for label in (label for label in labels if label in other.dataset.variables):
        _check_units(label, first, other)
        ours, theirs = first.dataset[label], other.dataset[label]
        if dict(ours.sizes) != dict(theirs.sizes) or not agree(ours, theirs):
            values = "" if ours.ndim or theirs.ndim else f" ({theirs.item()} for {ours.item()})"
            raise DataError(
                f"The coordinate {label!r} of {other.path} differs from that of {first.path}"
                f"{values}, so the files are not one series. Narrow the glob, or put them on one "
                "grid."
            )


def _check_units(label: str, first: File, other: File) -> None:
    """Refuse labels whose numbers, or dates, mean different things in two files."""
    if label not in first.dataset.variables or label not in other.dataset.variables:
        return
    ours, theirs = first.dataset[label], other.dataset[label]
    if counts_from_a_date(ours.attrs) and counts_from_a_date(theirs.attrs):
        differ = ours.attrs["units"].lower().split() != theirs.attrs["units"].lower().split()
    else:
        differ = _calendar(ours) != _calendar(theirs) or in_other_units(ours.attrs, theirs.attrs)
    if differ:
        raise DataError(
            f"The coordinate {label!r} is in {_describe_units(theirs)} in {other.path}, and in "
            f"{_describe_units(ours)} in {first.path}, so the files cannot be joined. Give them "
            "the same units and calendar."
        )


def _calendar(values: xr.DataArray) -> str | None:
    return str(values.dt.calendar) if is_time(values) else None


def _describe_units(values: xr.DataArray) -> str:
    calendar = _calendar(values)
    return f"the {calendar} calendar" if calendar else repr(values.attrs.get("units", "no units"))
