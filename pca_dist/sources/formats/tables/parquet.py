"""Parquet files, decoded a small batch at a time straight into the block that is being read."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pca_dist.errors import DataError, StoreError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.file_access import open_binary, read_unchanged
from pca_dist.sources.formats.tables import arrow
from pca_dist.sources.formats.tables.shards import Shard
from pca_dist.sources.formats.tables.source import (
    DIMS,
    Column,
    Table,
    check_column_count,
    check_distinct_columns,
    check_same_columns,
    first_length,
)
from pca_dist.sources.locations import is_remote
from pca_dist.sources.readers import Region, chunks_holding
from pca_dist.sources.requests import concurrently
from pca_dist.sources.source import Field

T = TypeVar("T")

# Each column that is being decoded holds a page and a dictionary, of about a megabyte each.
_COLUMNS_AT_ONCE = 16
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**18, 2**22
_MOST_PAUSED = 8


@dataclass(frozen=True)
class _Footer:
    """What a file says about itself."""

    schema: pa.Schema
    group_rows: list[int]
    nbytes: dict[str, int]  # of each column, decoded

    @classmethod
    def of(cls, shard: Shard) -> "_Footer":
        file = _decoded(shard, lambda: _opened(shard))
        schema, metadata = file.schema_arrow, file.metadata
        check_column_count(len(schema), shard.path)
        check_distinct_columns(schema.names, shard.path)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        nbytes = dict.fromkeys(schema.names, 8 * metadata.num_rows)
        for place, leaf in enumerate(file.schema):
            if leaf.physical_type == "BYTE_ARRAY" and leaf.path in nbytes:
                nbytes[leaf.path] += 2 * sum(
                    g.column(place).total_uncompressed_size for g in groups
                )
        return cls(schema, [group.num_rows for group in groups], nbytes)


def read_table(shards: Sequence[Shard], name: str) -> tuple[Table, list[int]]:
    """Describe some files as one table, and count the rows of each. Reads only their footers."""
    footers = concurrently(_Footer.of, shards)
    schema, rows = _common_schema(shards, footers), [sum(f.group_rows) for f in footers]
    columns = {
        column.name: Column(
            arrow.kind_of(column.type),
            partial(_read_column, shards, column),
            sum(footer.nbytes[column.name] for footer in footers),
        )
        for column in schema
    }
    columns = arrow.with_categories(columns, footers[0].schema)
    groups, lengths = [], [0]
    for shard, footer in zip(shards, footers, strict=True):
        firsts = np.cumsum([0, *footer.group_rows]).tolist()
        groups += [_Group(shard, n, firsts[n]) for n in np.flatnonzero(footer.group_rows).tolist()]
        lengths += filter(None, footer.group_rows)
    field_of = partial(_field, name, schema, groups, np.cumsum(lengths))
    return Table(name, sum(rows), columns, field_of, arrow.own_index(footers[0].schema)), rows


def _common_schema(shards: Sequence[Shard], footers: Sequence[_Footer]) -> pa.Schema:
    """The types that hold the columns of every file, as floats hold integers."""
    common = footers[0].schema
    for shard, footer in zip(shards, footers, strict=True):
        if not footer.schema.equals(common):
            check_same_columns(footer.schema.names, shard.path, common.names, shards[0].path)
            try:
                schemas = list(map(_without_encodings, (common, footer.schema)))
                common = pa.unify_schemas(schemas, promote_options="permissive")
            except pa.ArrowException as error:
                raise DataError(
                    f"{shard.path} has other types of columns than {shards[0].path} ({error}). "
                    "Write them alike."
                ) from error
    return common


def _without_encodings(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        (f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type) for f in schema
    )


def _read_column(shards: Sequence[Shard], column: pa.Field) -> pd.Series:
    def read(shard: Shard) -> list[pa.Array]:
        table = _decoded(shard, lambda: _opened(shard).read([column.name], use_threads=False))
        return list(table[column.name].cast(column.type).chunks)

    chunks = [chunk for part in concurrently(read, shards, 4) for chunk in part]
    return arrow.as_series(pa.chunked_array(chunks, column.type))


@dataclass(frozen=True)
class _Group:
    """A row group."""

    shard: Shard
    number: int
    first_row: int  # within its file

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        file = _opened(self.shard)
        for batch in file.iter_batches(rows, [self.number], columns, use_threads=False):
            yield batch.select(columns)  # to Parquet, "a" also asks for "a.b"


def _field(
    table: str, schema: pa.Schema, groups: list[_Group], ends: Array, features: list[str]
) -> Field:
    types, name, width = [schema.field(n).type for n in features], None, len(features)
    if types and arrow.kind_of(types[0]) == "list":
        name = features[0]
        width = first_length((_list_length(group, name) for group in groups), name, table)
    dtype = arrow.float_for(types)
    reader = _ParquetReader(groups, ends, features, dtype, None if name is None else width)
    edges = ends, None if name is None else np.array([0, width])
    return Field(name, DIMS, (int(ends[-1]), width), dtype, edges, reader, streams=True)


def _list_length(group: _Group, column: str) -> int | None:
    return _decoded(group.shard, lambda: arrow.list_length(group.batches([column], 64)))


@dataclass
class _Cursor:
    """A row group that has been decoded up to a row."""

    group: _Group
    batches: Iterator[pa.RecordBatch]
    row: int = 0
    rest: pa.RecordBatch | None = None  # decoded, from that row on

    def take(self, most: int) -> pa.RecordBatch:
        batch = self.rest or next(self.batches)
        taken, self.rest = batch[:most], batch[most:]
        self.row += len(taken)
        return taken


@dataclass
class _ParquetReader:
    """Reads numeric columns, or one column of lists, with no copy of a whole row group."""

    groups: list[_Group]
    ends: Array
    columns: list[str]
    dtype: np.dtype[Any]
    list_length: int | None
    # A row group can be decoded only from its start, and one of lists may hold many blocks. So
    # the next block goes on from where the last one stopped.
    paused: list[_Cursor] = field(default_factory=list, compare=False)
    lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ParquetReader, (self.groups, self.ends, self.columns, self.dtype, self.list_length)

    def __getitem__(self, region: Region) -> Array:
        rows, wanted = region
        columns = self.columns if self.list_length else self.columns[wanted]
        out = np.empty((rows.stop - rows.start, self.list_length or len(columns)), self.dtype)
        for number in range(len(self.groups))[chunks_holding(rows, self.ends)]:
            group, (first, end) = self.groups[number], self.ends[number : number + 2].tolist()
            start, stop = max(rows.start, first), min(rows.stop, end)
            part = out[start - rows.start : stop - rows.start]
            for few in slabs(len(columns), _COLUMNS_AT_ONCE):
                into = part if self.list_length else part[:, few]
                fill = partial(self._fill, into, group, columns[few], start - first)
                cursor = _decoded(group.shard, fill)
            if self.list_length and stop < end:
                with self.lock:
                    self.paused = [*self.paused[1 - _MOST_PAUSED :], cursor]
        return out[:, wanted] if self.list_length else out

    def _fill(self, out: Array, group: _Group, columns: list[str], start: int) -> _Cursor:
        """Decode the rows of a group from `start` on."""
        batches = group.batches(columns, max(1, arrow.BATCH_VALUES // out.shape[1]))
        cursor = self._resumed(group, start) or _Cursor(group, batches)
        while cursor.row < start:
            cursor.take(start - cursor.row)
        while (done := cursor.row - start) < len(out):
            place = partial(arrow.describe_row, group.shard.path, group.first_row + cursor.row)
            batch = cursor.take(len(out) - done)
            arrow.copy_numbers(batch, out[done : done + len(batch)], place)
        return cursor

    def _resumed(self, group: _Group, start: int) -> _Cursor | None:
        with self.lock:
            before = (c for c in self.paused if c.group is group and c.row <= start)
            nearest = max(before, key=lambda cursor: cursor.row, default=None)
            self.paused = [cursor for cursor in self.paused if cursor is not nearest]
        return nearest


def _decoded(shard: Shard, decode: Callable[[], T]) -> T:
    """Run `decode`, and name the file if it is damaged or has changed."""

    def read() -> T:
        try:
            return decode()
        except pa.ArrowInvalid as error:
            raise StoreError(
                f"{shard.path} is cut short or damaged, or is no Parquet file. Write or copy it "
                f"again. ({error})"
            ) from error

    return read_unchanged(shard.path, shard.stamp, read)


def _opened(shard: Shard) -> pq.ParquetFile:
    size = _REMOTE_BUFFER_BYTES if is_remote(shard.path) else _BUFFER_BYTES
    options = {"buffer_size": size, "pre_buffer": False, "page_checksum_verification": True}
    return pq.ParquetFile(_file(shard), metadata=_metadata(shard), **options)


@lru_cache(16)
def _metadata(shard: Shard) -> pq.FileMetaData:
    return pq.read_metadata(_file(shard))


def _file(shard: Shard) -> Any:
    """Open a file. Arrow reads a local one itself, without the GIL."""
    return open_binary(shard.path) if is_remote(shard.path) else pa.OSFile(shard.path)
