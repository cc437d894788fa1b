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

from pca_dist.sources import owners
from pca_dist.sources.formats.listing import short_names
from pca_dist.sources.formats.tables.roles import current_roles
from pca_dist.sources.formats.tables.source import Column
from pca_dist.sources.scratch import private_folder

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = r"-?\d{1,18}"
_DAY = r"\d{4}-\d\d-\d\d"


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
    """The columns that Hive's `name=value` folders stand for. They are labels, never features.
    A job may also ask for the column `file`, which holds the files' names."""
    values = pd.DataFrame([_partitions(shard.path) for shard in shards])
    if "file" in current_roles().needed and "file" not in values:
        values["file"] = short_names([shard.path for shard in shards])
    return {
        name: Column("label", partial(_repeated, values[name], rows), 8 * sum(rows))
        for name in values
    }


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
