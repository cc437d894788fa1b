"""The files of one table, and the columns that their folders add, as `year=2024/` does."""

import re
import shutil
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, dense, slabs
from pca_dist.sources import owners
from pca_dist.sources.formats.tables.labels import is_unique
from pca_dist.sources.formats.tables.roles import current_roles
from pca_dist.sources.formats.tables.source import Column, TableSource
from pca_dist.sources.scratch import private_folder

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = r"-?\d{1,18}"
_DAY = r"\d{4}-\d\d-\d\d"
_PROBED_ROWS = 1000
_HASHED_ROWS = 2**16
_COMPARED_ROWS = 4


class TemporaryFolder:
    """A folder that only this user can read. It is removed when its last reader goes or, if the
    process is killed, when the next one is made."""

    def __init__(self) -> None:
        scratch = private_folder(current_roles().scratch)
        for left in scratch.glob("table-*"):
            if owners.is_alive(left.name) is False:
                shutil.rmtree(left, ignore_errors=True)
        (path := scratch / f"table-{owners.new_tag()}").mkdir()
        self.path = str(path)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.path,)  # a worker's copy must not remove it


@dataclass(frozen=True)
class Shard:
    """A file as it was when the table was opened."""

    path: str
    stamp: int
    folder: TemporaryFolder | None = field(default=None, compare=False)  # if it lies in one


def partition_columns(shards: Sequence[Shard], rows: Sequence[int]) -> dict[str, Column]:
    """The columns that Hive's `name=value` folders stand for. They are labels, never features."""
    values = pd.DataFrame([_partitions(shard.path) for shard in shards])
    return {
        name: Column("label", partial(_repeated, values[name], rows), 8 * sum(rows))
        for name in values
    }


def check_no_overlap(source: TableSource, shards: Sequence[Shard], rows: Sequence[int]) -> None:
    """Refuse files that share rows. Equal labels alone are no proof, since each file may be a
    station with the same dates, so the values of a few such rows are compared."""
    assert source.labels is not None
    table, dim = source.fields[0], source.fields[0].dims[0]
    labels = {name: at for name, at in source.labels.coords.items() if at.dims == (dim,)}
    if len(shards) < 2 or not labels:
        return
    if dim in labels and is_unique(pd.Series(source.labels.indexes[dim], copy=False)):
        return

    def keys_of(part: slice) -> Array:
        frame = pd.DataFrame({name: at.variable[part].values for name, at in labels.items()})
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()

    if not pd.Index(keys_of(slice(min(max(rows[0], 1), _PROBED_ROWS)))).is_unique:
        return  # the labels are classes, which identify no row
    # In slabs, since text is hashed as Python objects.
    keys = np.concatenate([keys_of(part) for part in slabs(sum(rows), _HASHED_ROWS)])
    ranked = np.sort(keys)
    if not len(repeats := ranked[1:][ranked[1:] == ranked[:-1]]):
        return
    repeats = np.unique(repeats[np.linspace(0, len(repeats) - 1, _COMPARED_ROWS, dtype=int)])
    pairs = [np.flatnonzero(keys == key)[:2].tolist() for key in repeats]
    has_values = False
    for pair in pairs:
        first, second = np.searchsorted(np.cumsum(rows), pair, side="right")
        if first == second:
            return
        one, other = (dense(table.values[row : row + 1, :]) for row in pair)
        if not np.array_equal(one, other, equal_nan=True):
            return
        has_values |= bool(np.nan_to_num(one).any())
    if has_values:
        raise DataError(
            f"The files overlap: {shards[second].path} repeats rows of {shards[first].path}, which "
            "would count twice. Leave one out, or drop the repeats."
        )


def _partitions(path: str) -> dict[str, str | None]:
    folders = map(_PARTITION.fullmatch, reversed(re.split(r"[/\\]", path)[:-1]))
    pairs = [match.groups() for match in takewhile(bool, folders) if match]
    return {unquote(k): None if v == _NULL else unquote(v) for k, v in reversed(pairs)}


def _repeated(values: pd.Series, rows: Sequence[int]) -> pd.Series:
    known = values.dropna().astype(str)
    if known.str.fullmatch(_WHOLE_NUMBER).all():
        values = values.astype("Int64")
    elif known.str.fullmatch(_DAY).all():
        values = pd.to_datetime(values)
    else:
        values = values.astype("category")
    return values.repeat(np.array(rows)).reset_index(drop=True)
