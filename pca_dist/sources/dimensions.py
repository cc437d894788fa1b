"""Which dimension is time, which holds an ensemble's members, and so which counts samples."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import cftime
import pandas as pd
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.sources.units import counts_from_a_date

Labels = xr.DataArray | xr.Dataset | None

_TIME_NAMES = ("time", "valid_time", "time_counter", "ocean_time", "xtime", "date", "datetime")
_MEMBER_NAME = re.compile(
    r"((ens|ensemble)_?)?(members?|reali[sz]ations?)(_id)?|number|ens|ensemble", re.IGNORECASE
)
# The rows of a table, of a plain array and of AnnData. Their columns are never time.
ROW_DIMS, COLUMN_DIMS = ("sample", "obs"), ("feature", "var")


def time_dims(dims: Iterable[Hashable], labels: Labels) -> list[str]:
    """The dimensions that are time, with one that is called `time` in front."""

    def is_time_dim(dim: str) -> bool:
        # Other dates along a dimension may be facts about it, such as when each station opened.
        return dim.lower() in _TIME_NAMES or any(
            _is_marked_as_time(coordinate)
            or (name.lower() in (dim.lower(), *_TIME_NAMES) and _holds_dates(coordinate))
            for name, coordinate in _along(dim, labels).items()
        )

    times = [dim for dim in map(str, dims) if dim not in COLUMN_DIMS and is_time_dim(dim)]
    return sorted(times, key=lambda dim: dim.lower() != "time")


def ordered_dim(sample_dims: Sequence[str], labels: Labels) -> str:
    """The dimension along which a store grows: time, or else the first."""
    return (time_dims(sample_dims, labels) or sample_dims)[0]


def default_sample_dim(sizes: Mapping[str, int], labels: Labels) -> str:
    """Choose time, or else the first dimension. Raises if the labels leave that in doubt."""
    if not sizes:
        raise ParameterError("The data is a single number. Pass samples by features.")
    first, times = next(iter(sizes)), time_dims(sizes, labels)
    series = [dim for dim in times if sizes[dim] > 1]
    if series and (len(series) == 1 or series[0].lower() == "time"):
        return series[0]
    if series:
        raise _doubt(f"Both {series[0]!r} and {series[1]!r} hold dates", series[:1], series)
    names_samples = first in ROW_DIMS or holds_members(first, labels)
    if times and (times[0].lower() == "time" or not names_samples):
        return times[0]
    dated = [dim for dim in sizes if any(map(_holds_dates, _along(dim, labels).values()))]
    if dated and first not in dated and not names_samples:
        raise _doubt(f"{dated[0]!r} has dates, but {first!r} comes first", dated[:1], [first])
    return first


def check_no_members(features: Mapping[str, int], sample_dim: str, labels: Labels) -> None:
    """Refuse an ensemble's members among the features: they may be meant as further samples."""
    for dim, size in features.items():
        if size > 1 and holds_members(dim, labels):
            raise ParameterError(
                f"{dim!r} holds the {size} members of an ensemble, which could be samples or "
                f"features. Give sample_dims={[dim, sample_dim]} (--sample-dim {dim},{sample_dim}) "
                f"to pool them, or sample_dims={[sample_dim]} to set them side by side. Or select "
                "one member, or fit each with ForEach (--for-each)."
            )


def _doubt(cause: str, one: Sequence[str], other: Sequence[str]) -> ParameterError:
    return ParameterError(
        f"{cause}, so it is not clear what counts samples. Give sample_dims (--sample-dim), such "
        f"as {list(one)} or {list(other)}."
    )


def _along(dim: str, labels: Labels) -> dict[str, xr.Variable]:
    """The coordinates that lie along this dimension alone."""
    coords = {} if labels is None else labels.coords.variables
    return {str(name): coord for name, coord in coords.items() if coord.dims == (dim,)}


def _holds_dates(coordinate: xr.Variable) -> bool:
    if coordinate.dtype.kind != "O" or not coordinate.size:
        return bool(coordinate.dtype.kind == "M")
    first = coordinate[:1].to_numpy()
    kind = pd.api.types.infer_dtype(first)
    return kind in ("date", "datetime", "period") or isinstance(first[0], cftime.datetime)


def _is_marked_as_time(coordinate: xr.Variable) -> bool:
    """Whether CF attributes mark this as time, as they also do for dates left as numbers."""
    attrs = {key: str(value) for key, value in coordinate.attrs.items()}
    if coordinate.dtype.kind == "m":  # a forecast's lead time
        return False
    undecoded = isinstance(coordinate, xr.IndexVariable) and counts_from_a_date(attrs)
    return undecoded or attrs.get("axis") == "T" or attrs.get("standard_name") == "time"


def holds_members(dim: str, labels: Labels) -> bool:
    marks = {("standard_name", "realization"), ("axis", "e"), ("_CoordinateAxisType", "ensemble")}
    if labels is not None and isinstance(labels.indexes.get(dim), pd.MultiIndex):
        return False  # stacked by the user, who has thus said where they belong
    return bool(_MEMBER_NAME.fullmatch(dim)) or any(
        (key, str(value).lower()) in marks
        for coordinate in _along(dim, labels).values()
        for key, value in coordinate.attrs.items()
    )
