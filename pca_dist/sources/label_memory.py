"""The memory of a source's labels, which unlike its values are loaded whole."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar

import xarray as xr
from dask.utils import format_bytes

from pca_dist.context import setting
from pca_dist.errors import MemoryLimitError
from pca_dist.sources.source import Source
from pca_dist.sources.units import counts_from_a_date

# The peak for each label while it is read and decoded. Text and dates of unusual calendars become
# Python objects.
_NUMBER_BYTES, _DATE_BYTES, OBJECT_BYTES = 20, 44, 200
_USUAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
# The key in a loaded coordinate's encoding that says what each of its labels takes.
BYTES_EACH = "bytes_each"
# So much is part of the slack that any process has.
_UNCOUNTED_BYTES = 2**24

# The limit, and the labels that have been let in so far, as from the earlier files of a glob.
_account: ContextVar[tuple[Callable[[], int], dict[str, int]] | None] = ContextVar(
    "labels", default=None
)


def limiting_labels(limit_bytes: Callable[[], int]) -> AbstractContextManager[None]:
    """Within this, labels that need more than `limit_bytes()` are refused before loading."""
    return setting(_account, (functools.cache(limit_bytes), {}))


def admit_labels(dim: str, count: int, bytes_each: int) -> None:
    """Raise unless so many labels fit."""
    if (account := _account.get()) is None:
        return
    free, admitted = max(0, account[0]()), account[1]
    admitted[dim] = admitted.get(dim, 0) + count * bytes_each
    if (needed := sum(admitted.values())) > free + _UNCOUNTED_BYTES:
        raise MemoryLimitError(
            f"The {count:,} labels of {dim!r} need {format_bytes(needed)} of memory, and only "
            f"{format_bytes(free)} is free within the limit. Raise memory_limit by "
            f"{format_bytes(needed - free)}, or store the data without that coordinate."
        )


def free_bytes() -> float:
    """What is left of the limit, after the labels that have been let in."""
    account = _account.get()
    return math.inf if account is None else account[0]() - sum(account[1].values())


def has_room(size: int) -> bool:
    """Whether labels that a job can do without would leave it most of its memory."""
    if (account := _account.get()) is None:
        return True
    return sum(account[1].values()) + size <= max(0, account[0]()) / 3 + _UNCOUNTED_BYTES


def admit_coordinates(variables: Mapping[Hashable, xr.Variable]) -> None:
    """Raise unless those of some lazy, undecoded variables that label a dimension fit."""
    for dim, variable in variables.items():
        if variable.dims != (dim,):
            continue
        count, kind, attrs = variable.size, variable.dtype.kind, variable.attrs
        size = _NUMBER_BYTES if kind in "biufmM" else OBJECT_BYTES
        if counts_from_a_date(attrs):
            usual = str(attrs.get("calendar", "standard")).lower() in _USUAL_CALENDARS
            size = _DATE_BYTES if usual else OBJECT_BYTES
        admit_labels(str(dim), count, size)


def label_bytes(source: Source) -> int:
    """What the labels that were loaded from a file or store go on to take."""
    if source.location is None or source.labels is None:
        return 0
    labels, total = source.labels, 0
    for name, coordinate in labels.coords.variables.items():
        if BYTES_EACH in coordinate.encoding:
            total += coordinate.size * coordinate.encoding[BYTES_EACH]
        elif name in labels.indexes:
            total += coordinate.size * (
                8 if coordinate.dtype.kind in "biufmM" else OBJECT_BYTES // 2
            )
    return max(0, total - _UNCOUNTED_BYTES)
