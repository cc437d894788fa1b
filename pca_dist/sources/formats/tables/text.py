"""CSV and TSV files. They are parsed once, on several threads, into a temporary folder."""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import BinaryIO

import fsspec.compression
import fsspec.utils
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.file_access import open_binary, read_unchanged
from pca_dist.sources.formats.tables import pieces, source
from pca_dist.sources.formats.tables.cells import Notation, typed
from pca_dist.sources.formats.tables.header import Header, ragged_row, read_header
from pca_dist.sources.formats.tables.pieces import Piece, RowError
from pca_dist.sources.formats.tables.roles import current_roles
from pca_dist.sources.formats.tables.shards import Shard, TemporaryFolder
from pca_dist.sources.formats.tables.source import Column, Table
from pca_dist.sources.identifiers import is_id
from pca_dist.sources.label_memory import free_bytes
from pca_dist.sources.readers import SPARE_VALUES, Region
from pca_dist.sources.source import Field

_BYTES_PER_THREAD = 2**27
_NOT_PARSED = Column("label", pd.Series, sys.maxsize)  # is too large ever to be read
_DATE_NAME = re.compile(r"(.*[_. ])?(date|datum|day|datetime|time|timestamp)", re.IGNORECASE)
_SERIAL_DATES = (25_569, 73_051)  # a spreadsheet's numbers for the years 1970 and 2100
_SUMMARY_ROW = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)


def read_table(
    shards: Sequence[Shard], name: str, variables: Sequence[str] | None
) -> tuple[Table, list[int]]:
    """Parse some files as one table, and count the rows of each."""
    parsed = _Parsed(TemporaryFolder(), variables)
    for shard in shards:
        attempt = partial(parsed.add_file, shard.path, len(parsed.files))
        read_unchanged(shard.path, shard.stamp, attempt)
    return parsed.table(name), [file.rows for file in parsed.files]


@dataclass
class _File:
    """What a file came to, besides its values."""

    path: str
    header: Header
    rows: int = 0
    balance: Array = 0  # as in `Piece`
    unread: dict[str, tuple[int, str]] = field(default_factory=dict)
    nbytes: Array = 0  # of each column of text


@dataclass
class _Parsed:
    """Parsed files. One file in the folder has the values of all, row by row. For each there is
    also one with its text, and one with the numbers of its rows."""

    folder: TemporaryFolder
    variables: Sequence[str] | None
    files: list[_File] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)  # the columns that may be features
    labels: list[str] = field(default_factory=list)  # those that are kept as text

    def add_file(self, path: str, number: int) -> None:
        """Parse one file. After a failure this can be repeated."""
        with ExitStack() as stack:
            texts, first_row = pieces.whole_rows(_decompressed(path, stack), path), 1
            try:
                pieces.check_utf8(start := b"".join(islice(texts, 2)))
                file = _File(path, header := read_header(start, path, self.folder.path))
                self._choose_columns(file)
                schema = pa.schema((name, pa.string()) for name in self.labels)
                values = stack.enter_context(open(self._path("values"), "ab"))
                values.truncate(8 * len(self.numbers) * sum(f.rows for f in self.files))
                rows = stack.enter_context(open(self._path(f"{number}.rows"), "wb"))
                text = stack.enter_context(pa.ipc.new_file(self._path(f"{number}.text"), schema))
                parse = partial(
                    pieces.parse, header=header, numbers=self.numbers, labels=self.labels
                )
                first_row, last = header.rows + 1, None
                for piece in _in_order(parse, chain([memoryview(start)[header.size :]], texts)):
                    values.write(piece.values.data)
                    rows.write((first_row + piece.rows).data)
                    text.write_batch(piece.text)
                    _count(file, piece, first_row)
                    last = (piece, first_row) if len(piece.rows) else last
                    first_row += piece.length
            except RowError as error:
                if error.fields is None:
                    raise DataError(
                        f"Row {first_row + error.row:,} of {path} is not UTF-8 text. Save the "
                        "file as UTF-8, which Excel calls 'CSV UTF-8'."
                    ) from None
                row, width = first_row + error.row, len(header.names)
                raise ragged_row(path, row, error.fields, width) from None
        if last:
            _check_no_total(path, *last)
        self.files.append(file)

    def _choose_columns(self, file: _File) -> None:
        """Choose by the first file what to parse as numbers, and what to keep as text."""
        header, roles = file.header, current_roles()
        if self.files:
            first = self.files[0]
            return source.check_same_columns(
                header.names, file.path, first.header.names, first.path
            )
        wanted = set(roles.model_features).intersection(header.names) or self.variables
        if wanted is None:
            fractional = header.fractional
            wanted = [
                n for n in header.names if source.may_be_feature(n, roles, n not in fractional)
            ]
        wanted = set(wanted)
        # Those that begin with numbers come first, and are mostly all the features.
        ranked = sorted(header.names, key=lambda name: name not in header.numeric)
        self.numbers = [name for name in ranked if name in wanted]
        plain = wanted & header.numeric
        needed = {*roles.needed, *(n for n in header.names if is_id(n) and n not in plain)}
        others = [name for name in header.names if name not in plain and name not in needed]
        self.labels = [n for n in header.names if n in needed] + others[: source.MAX_KEPT_COLUMNS]
        return None

    def table(self, name: str) -> Table:
        files, rows = self.files, sum(file.rows for file in self.files)
        columns = dict.fromkeys(files[0].header.names, _NOT_PARSED)
        nbytes = np.zeros(len(self.labels), int) + sum(file.nbytes for file in files)
        for label, size in zip(self.labels, nbytes.tolist(), strict=True):
            columns[label] = Column("label", partial(self._label, label), 3 * size)
        balance = np.zeros(len(self.numbers), int) + sum(file.balance for file in files)
        for column, more_numbers in zip(self.numbers, balance, strict=True):
            if more_numbers >= 0 or column not in self.labels:
                for file in (file for file in files if column in file.unread):
                    row, cell = file.unread[column]
                    raise source.not_a_number(column, f"row {row:,} of {file.path}", cell)
                columns[column] = Column("number", columns[column].read, 8 * rows)
        for label in set(self.labels) - files[0].header.numeric:  # a last separator adds a blank
            if label.startswith("Unnamed: ") and self._label(label).isin([""]).all():
                del columns[label]
        return Table(name, rows, columns, self._field, describe_row=self._describe_row)

    def _field(self, features: list[str]) -> Field:
        places = pd.Index(self.numbers).get_indexer(features)
        reader = _ValuesReader(self._path("values"), len(self.numbers), places, self.folder)
        shape, edges = (
            (sum(file.rows for file in self.files), len(places)),
            np.array([0, len(places)]),
        )
        if self.variables is None and not current_roles().model_features:
            _check_no_serial_dates(
                features, reader[slice(0, 1), slice(None)][0], self.files[0].path
            )
        return Field(None, source.DIMS, shape, np.dtype(float), (None, edges), reader, streams=True)

    def _label(self, name: str) -> pd.Series:
        options, chunks = pa.ipc.IpcReadOptions(included_fields=[self.labels.index(name)]), []
        for number in range(len(self.files)):
            with pa.OSFile(self._path(f"{number}.text")) as file:
                chunks += pa.ipc.open_file(file, options=options).read_all()[0].chunks
        cells = pa.chunked_array(chunks, pa.string()).cast(pa.large_string()).combine_chunks()
        notations = {file.header.notation.point for file in self.files}
        notation = self.files[0].header.notation if len(notations) == 1 else Notation()
        return typed(cells, notation, self._describe_row)

    def _describe_row(self, sample: int) -> str:
        """Name a sample by its file and its row there, as a spreadsheet counts them."""
        ends = np.cumsum([0, *(file.rows for file in self.files)])
        number = int(np.searchsorted(ends, sample, "right")) - 1
        offset = 8 * int(sample - ends[number])
        row = np.fromfile(self._path(f"{number}.rows"), np.int64, 1, offset=offset)[0]
        return f"row {row:,} of {self.files[number].path}"

    def _path(self, name: str) -> str:
        return os.path.join(self.folder.path, name)


@dataclass(frozen=True)
class _ValuesReader:
    path: str
    width: int
    places: Array  # of the features, among the columns of the file
    folder: TemporaryFolder  # lasts as long as its readers

    def __getitem__(self, region: Region) -> Array:
        rows, places = region[0], self.places[region[1]]
        if np.array_equal(places, np.arange(self.width)):
            return self._rows(rows.start, rows.stop - rows.start)
        out = np.empty((rows.stop - rows.start, len(places)))
        for few in slabs(len(out), max(1, SPARE_VALUES // 8 // self.width)):
            self._rows(rows.start + few.start, len(out[few])).take(places, 1, out[few], "clip")
        return out

    def _rows(self, first: int, count: int) -> Array:
        values = np.fromfile(self.path, float, count * self.width, offset=8 * first * self.width)
        return values.reshape(count, self.width)


def _decompressed(path: str, stack: ExitStack) -> BinaryIO:
    file = stack.enter_context(open_binary(path))
    if path.lower().endswith(".zst"):  # for which fsspec would need another library
        file = pa.CompressedInputStream(file, "zstd")
    elif compression := fsspec.utils.infer_compression(path):
        file = fsspec.compression.compr[compression](file, mode="rb")
    return stack.enter_context(file)


def _in_order(parse: Callable[[memoryview], Piece], texts: Iterable[memoryview]) -> Iterator[Piece]:
    """Parse on threads, with no more pieces in memory than keep them busy."""
    threads = int(np.clip(free_bytes() / _BYTES_PER_THREAD, 1, CPU_COUNT))
    waiting: deque[Future[Piece]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for text in filter(None, texts):
            waiting.append(pool.submit(parse, text))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _count(file: _File, piece: Piece, first_row: int) -> None:
    file.rows += len(piece.rows)
    file.balance = file.balance + piece.balance
    file.nbytes = file.nbytes + np.array([column.nbytes for column in piece.text.columns], int)
    for column, (row, cell) in piece.unread.items():
        file.unread.setdefault(column, (first_row + row, cell))


def _check_no_serial_dates(features: Sequence[str], first_row: Array, path: str) -> None:
    for name, value in zip(features, first_row, strict=True):
        if _SERIAL_DATES[0] <= value < _SERIAL_DATES[1] and _DATE_NAME.fullmatch(name):
            raise DataError(
                f"The column {name!r} of {path} begins with {value:g}, which may be a "
                "spreadsheet's number for a date. Save it as dates, make it the index, or name the "
                "features in variables= or --variable."
            )


def _check_no_total(path: str, last: Piece, first_row: int) -> None:
    """Refuse a last row that sums up the others, unless such rows are all through the table."""
    for column in last.text.columns:
        cell = column[-1].as_py()
        if (
            _SUMMARY_ROW.fullmatch(cell.strip(" :"))
            and column.index(cell).as_py() == len(column) - 1
        ):
            raise DataError(
                f"Row {first_row + last.rows[-1]:,} of {path} is called {cell!r}, so it seems to "
                "sum up the others. Remove it, or rename it if it is a sample."
            )
