"""Whether the labels of several files mean the same things."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xarray as xr

from pca_dist.errors import DataError
from pca_dist.sources.coordinates import agree, is_axis, is_time
from pca_dist.sources.source import Field
from pca_dist.sources.units import counts_from_a_date, in_other_units

_MONTHS_SINCE = re.compile(
    r"\s*(month|year)s? since (\d+)(?:-(\d+))?(?:-(\d+))?(.*)", re.IGNORECASE
)
_DURATIONS = ("second", "minute", "hour", "day", "month", "year")


@dataclass(frozen=True)
class Part:
    """One variable as one file holds it, with that file's labels."""

    path: str
    field: Field
    labels: xr.Dataset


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


def check_shared_grid(parts: Sequence[Part]) -> None:
    """Refuse variables from different files whose labels, which they will share, disagree.

    Scalar ones may: temperature is measured at 2 m, and wind at 10 m.
    """
    first, labels = parts[0], parts[0].labels
    grid = [name for name in places(first) if labels[name].ndim and name not in first.field.dims]
    for other in (part for part in parts if part.path != first.path):
        shared = set(first.field.dims) & set(other.field.dims)
        for dim in sorted(shared):
            check_units(dim, first, other)
        # What varies along dates is compared once the files are joined.
        steady = {dim for dim in shared if dim not in labels.coords or not is_date(labels[dim])}
        check_same([name for name in grid if set(labels[name].dims) <= steady], first, other)


def places(part: Part) -> Iterator[str]:
    """The labels that say where or what a variable is, as opposed to when."""
    for name in map(str, part.labels.variables):
        values = part.labels[name]
        is_place = name in part.labels.coords or any(
            is_axis(values, axis) for axis in ("latitude", "longitude")
        )
        is_when = is_date(values) or str(values.attrs.get("units")).startswith(_DURATIONS)
        if is_place and not is_when and set(values.dims) <= set(part.field.dims):
            yield name


def is_date(values: xr.DataArray) -> bool:
    """Whether labels are dates, decoded or not."""
    return is_time(values) or counts_from_a_date(values.attrs)


def are_same(name: str, first: Part, other: Part) -> bool:
    """Whether a label that two files hold has the same values in both."""
    ours, theirs = first.labels[name], other.labels[name]
    return dict(ours.sizes) == dict(theirs.sizes) and agree(ours, theirs)


def check_same(names: Sequence[str], first: Part, other: Part) -> None:
    """Refuse these labels of the first file if the other has them with other values."""
    for name in (name for name in names if name in other.labels.variables):
        check_units(name, first, other)
        if not are_same(name, first, other):
            ours, theirs = first.labels[name], other.labels[name]
            values = "" if ours.ndim or theirs.ndim else f" ({theirs.item()} for {ours.item()})"
            raise DataError(
                f"The coordinate {name!r} of {other.path} differs from that of {first.path}"
                f"{values}, so the files are not one series. Narrow the glob, or put them on one "
                "grid."
            )


def check_units(name: str, first: Part, other: Part) -> None:
    """Refuse labels whose numbers, or dates, mean different things in two files."""
    if name not in first.labels.variables or name not in other.labels.variables:
        return
    ours, theirs = first.labels[name], other.labels[name]
    if counts_from_a_date(ours.attrs) and counts_from_a_date(theirs.attrs):
        differ = ours.attrs["units"].lower().split() != theirs.attrs["units"].lower().split()
    else:
        differ = _calendar(ours) != _calendar(theirs) or in_other_units(ours.attrs, theirs.attrs)
    if differ:
        raise DataError(
            f"The coordinate {name!r} is in {_describe_units(theirs)} in {other.path}, and in "
            f"{_describe_units(ours)} in {first.path}, so the files cannot be joined. Give them "
            "the same units and calendar."
        )


def _calendar(values: xr.DataArray) -> str | None:
    return str(values.dt.calendar) if is_time(values) else None


def _describe_units(values: xr.DataArray) -> str:
    calendar = _calendar(values)
    return f"the {calendar} calendar" if calendar else repr(values.attrs.get("units", "no units"))
