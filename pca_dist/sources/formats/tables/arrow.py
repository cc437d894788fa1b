"""Arrow's columns as numbers and as labels, whether they come from memory or from Parquet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.tables.source import (
    DIMS,
    Column,
    Kind,
    Table,
    check_distinct_columns,
    first_length,
    ragged_list,
)
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field

# A batch of this many values stays in the processor's cache while it is decoded and copied.
BATCH_VALUES = 2**17
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_NULLABLE = {
    pa.large_string(): pd.ArrowDtype(pa.large_string()),
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


def kind_of(dtype: pa.DataType) -> Kind:
    dtype, types = _storage(dtype), pa.types
    if types.is_integer(dtype):
        return "integer"
    if types.is_floating(dtype) or types.is_decimal(dtype) or dtype in (pa.bool_(), pa.null()):
        return "number"
    is_list = isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if is_list and not types.is_map(dtype) and kind_of(dtype.value_type) in ("integer", "number"):
        return "list"
    return "nested" if types.is_nested(dtype) else "label"


def float_for(dtypes: Iterable[pa.DataType]) -> np.dtype[Any]:
    """Float32 if it holds these columns, or the items of their lists, and else float64."""
    items = (getattr(dtype, "value_type", dtype) for dtype in map(_storage, dtypes))
    narrow = (pa.float32(), pa.float16(), pa.int8(), pa.uint8())
    return np.dtype(np.float32 if all(item in narrow for item in items) else np.float64)


def own_index(schema: pa.Schema) -> list[str]:
    """The columns that hold the index of the pandas frame that a table came from."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str) and name in schema.names]


def with_categories(columns: dict[str, Column], schema: pa.Schema) -> dict[str, Column]:
    """Make labels of what pandas held as categories. Parquet stores batches 1, 2, 3 as numbers."""
    for stored in (schema.pandas_metadata or {}).get("columns", []):
        if stored["pandas_type"] == "categorical" and (name := stored["field_name"]) in columns:
            read = partial(_as_categories, columns[name].read)
            columns = columns | {name: Column("label", read, columns[name].nbytes)}
    return columns


def _as_categories(read: Callable[[], pd.Series]) -> pd.Series:
    return read().astype("category")


def as_series(column: pa.ChunkedArray) -> pd.Series:
    """A column for pandas, with no Python object for its text and no rounding of its ids."""
    if column.type in _TEXT:
        column = column.cast(pa.large_string())
    elif pa.types.is_decimal(column.type) and column.type.scale:
        column = column.cast(pa.float64())
    return column.to_pandas(date_as_object=False, types_mapper=_NULLABLE.get)


def list_length(batches: Iterable[pa.RecordBatch]) -> int | None:
    """The length of the first list in batches of one column, if there is any."""
    for batch in batches:
        if len(lengths := pc.list_value_length(_unwrapped(batch.column(0))).drop_null()):
            return int(lengths[0].as_py())
    return None


def copy_numbers(batch: pa.RecordBatch, out: Array, describe_row: Callable[[int], str]) -> None:
    """Copy numeric columns, or one column of lists, to the rows of `out`. Nulls become NaN."""
    if kind_of(batch.schema.types[0]) != "list":
        batch = pa.record_batch(list(map(_plain_numbers, batch.columns)), batch.schema.names)
        out[:] = batch.to_tensor(null_to_nan=True).to_numpy()
        return
    lists, width = _unwrapped(batch.column(0)), out.shape[1]
    lengths = pc.list_value_length(lists).to_numpy(zero_copy_only=False)
    present = ~np.isnan(lengths)
    for row in np.flatnonzero(present & (lengths != width))[:1]:
        raise ragged_list(batch.schema.names[0], describe_row(row), int(lengths[row]), width)
    items = _plain_numbers(lists.flatten()).to_numpy(zero_copy_only=False).reshape(-1, width)
    if lists.null_count:
        out[present], out[~present] = items, np.nan
    else:
        out[:] = items


def from_arrow(table: pa.Table) -> Table:
    """Describe a table in memory."""
    names = table.column_names
    check_distinct_columns(names, "the table")
    columns = {
        name: Column(kind_of(column.type), partial(as_series, column))
        for name, column in zip(names, table.columns, strict=True)
    }
    columns = with_categories(columns, table.schema)
    return Table("the table", len(table), columns, partial(_field, table), own_index(table.schema))


def _field(table: pa.Table, features: Sequence[str]) -> Field:
    table, name, width = table.select(features), None, len(features)
    if features and kind_of(table.schema.types[0]) == "list":
        name = features[0]
        width = first_length([list_length(table.to_batches())], name, "the table")
    dtype = float_for(table.schema.types)
    edges = None, None if name is None else np.array([0, width])
    reader = _TableReader(table, dtype, None if name is None else width)
    return Field(name, DIMS, (len(table), width), dtype, edges, reader)


@dataclass(frozen=True)
class _TableReader:
    table: pa.Table
    dtype: np.dtype[Any]
    list_length: int | None

    def __getitem__(self, region: Region) -> Array:
        rows, columns = region
        part, done = self.table[rows], 0
        if self.list_length is None:
            part, columns = part.select(range(part.num_columns)[columns]), slice(None)
        out = np.empty((len(part), self.list_length or part.num_columns), self.dtype)
        for batch in part.to_batches(max(1024, BATCH_VALUES // out.shape[1])):
            place = partial(describe_row, "the table", rows.start + done)
            copy_numbers(batch, out[done : (done := done + len(batch))], place)
        return out[:, columns]


def describe_row(table: str, first: int, later: int) -> str:
    return f"row {first + later:,} (counted from 0) of {table}"


def _plain_numbers(values: pa.Array) -> pa.Array:
    """Numbers in a type that Arrow's tensors take. Flags, decimals and halves are not."""
    is_plain = pa.types.is_integer(values.type) or values.type in (pa.float32(), pa.float64())
    return values if is_plain else values.cast(pa.from_numpy_dtype(float_for([values.type])))


def _storage(dtype: pa.DataType) -> pa.DataType:
    """The type behind an extension type, such as that of tensors."""
    return getattr(dtype, "storage_type", dtype)


def _unwrapped(values: pa.Array) -> pa.Array:
    return getattr(values, "storage", values)
