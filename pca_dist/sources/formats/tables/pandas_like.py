"""pandas and Dask frames as tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.arrays import array_field
from pca_dist.sources.formats.tables.source import (
    DIMS,
    Column,
    Kind,
    Table,
    first_length,
    ragged_list,
)
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field

_LISTS = (list, tuple, np.ndarray)
_PROBED_ROWS = 1000


def flat_names(columns: pd.Index) -> Array:
    """The labels of some columns, with the levels of each joined."""
    if isinstance(columns, pd.MultiIndex):
        return np.array(["_".join(map(str, levels)) for levels in columns], object)
    return columns.to_numpy()


def places_of(columns: pd.Index, names: Sequence[str], repeats: bool) -> Array:
    """Where the columns of these names are. If names may repeat, they are in the frame's order."""
    given = pd.Index(list(map(str, flat_names(columns))), object)
    if given.is_unique:
        return given.get_indexer(names)
    if not repeats and len(repeated := given[given.duplicated()].intersection(names)):
        raise ParameterError(f"Several columns are called {repeated[0]!r}. Rename them.")
    return np.flatnonzero(given.isin(names)) if repeats else given.get_indexer_for(names)


def from_pandas(frame: pd.DataFrame, repeats: bool) -> Table:
    """Describe a frame, without its index. `repeats` allows features of the same name."""

    def field_of(features: list[str]) -> Field:
        places = places_of(frame.columns, features, repeats)
        part = frame if np.array_equal(places, range(frame.shape[1])) else frame.iloc[:, places]
        if features and columns[features[0]].kind == "list":
            return _list_field(part.iloc[:, 0], features[0])
        if {dtype.kind for dtype in part.dtypes} <= set("biufc"):
            values = part.to_numpy()
            if values.dtype != object:
                return array_field(values)
        return array_field(part.to_numpy(np.float64, na_value=np.nan))

    columns = _columns(frame, frame, lambda place: frame.iloc[:, place])
    return Table("the table", len(frame), columns, field_of)


def from_dask(frame: Any, repeats: bool) -> Table:
    """Describe a Dask frame. Its partitions are computed for their lengths, and its index never."""

    def field_of(features: list[str]) -> Field:
        part = frame.iloc[:, list(places_of(frame.columns, features, repeats))]
        if features and columns[features[0]].kind == "list":
            like = _list_field(head[part.columns[0]], features[0])
            stack = partial(_stacked_partition, features[0], like.shape[1], like.dtype)
            part = part.map_partitions(
                stack, meta=pd.DataFrame(np.empty((0, like.shape[1]), like.dtype))
            )
            return replace(array_field(part.to_dask_array()), name=features[0])
        single = all(dtype == np.float32 for dtype in part.dtypes)
        return array_field(part.astype(np.float32 if single else np.float64).to_dask_array())

    # Only the values of objects say what they are, and how much memory they will take.
    head, rows = frame._meta, 0
    if any(dtype.kind == "O" for dtype in frame.dtypes):
        head, rows = frame.partitions[0].compute().head(_PROBED_ROWS), len(frame)
    row_bytes = head.memory_usage(index=False, deep=True).to_numpy() / max(1, len(head))
    nbytes = (row_bytes * rows).astype(int).tolist()
    columns = _columns(frame, head, lambda at: frame.iloc[:, [at]].compute().iloc[:, 0], nbytes)
    return Table("the table", rows, columns, field_of)


def _columns(
    frame: Any, head: pd.DataFrame, read: Callable[[int], pd.Series], nbytes: Sequence[int] = ()
) -> dict[str, Column]:
    pairs = enumerate(zip(flat_names(frame.columns), frame.dtypes, strict=True))
    return {
        str(name): Column(_kind(dtype, head, at), partial(read, at), nbytes[at] if nbytes else 0)
        for at, (name, dtype) in pairs
    }


def _kind(dtype: Any, head: pd.DataFrame, place: int) -> Kind:
    if dtype.kind in "biufc":
        return "integer" if dtype.kind in "iu" else "number"
    if dtype.kind != "O" or isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        return "label"
    values = head.iloc[:, place].dropna()
    if len(values) and isinstance(first := values.iloc[0], (*_LISTS, dict)):
        is_flat = isinstance(first, _LISTS) and all(np.ndim(item) == 0 for item in first[:1])
        return (
            "list" if is_flat and len(first) and pd.Series(first).dtype.kind in "biuf" else "nested"
        )
    holds = pd.api.types.infer_dtype(values.to_numpy(object))
    numbers = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
    return "number" if holds in numbers else "label"


def _list_field(lists: pd.Series, name: str) -> Field:
    first = np.asarray(lists.dropna().iloc[0])
    dtype = np.result_type(np.float32, first.dtype if first.dtype != object else float)
    width = first_length([len(first)], name, "the table")
    reader = _ListReader(lists, name, width, dtype)
    return Field(name, DIMS, (len(lists), width), dtype, (None, np.array([0, width])), reader)


@dataclass(frozen=True)
class _ListReader:
    lists: pd.Series
    name: str
    width: int
    dtype: np.dtype[Any]

    def __getitem__(self, region: Region) -> Array:
        lists = self.lists.iloc[region[0]]
        out = np.full((len(lists), self.width), np.nan, self.dtype)
        for row, (label, items) in enumerate(lists.items()):
            if not isinstance(items, _LISTS) and pd.isna(items):
                continue
            if (length := np.size(items)) != self.width:
                raise ragged_list(self.name, f"the row {label!r}", length, self.width)
            out[row] = items
        return out[:, region[1]]


def _stacked_partition(
    name: str, width: int, dtype: np.dtype[Any], part: pd.DataFrame
) -> pd.DataFrame:
    values = _ListReader(part.iloc[:, 0], name, width, dtype)[slice(None), slice(None)]
    return pd.DataFrame(values, part.index)
