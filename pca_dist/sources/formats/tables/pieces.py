"""Cut a text file into pieces of whole rows, and parse one piece."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.tables.cells import NO_VALUE
from pca_dist.sources.formats.tables.header import MAX_LINE_BYTES, NO_ROW, Header, single_spaced

PIECE_BYTES = 2**22
# A quote opens a field only at its start. The group is empty if the field is not closed.
_QUOTED = re.compile(rb'"(?<![^,;\t|\r\n]")(?:[^"]++|"")*+("?)')


class RowError(Exception):
    """A fault in a piece, whose place in the file only the caller knows."""

    def __init__(self, row: int, fields: int | None = None) -> None:
        self.row, self.fields = row, fields  # from 0; None if the row is not UTF-8


def whole_rows(file: BinaryIO, path: str) -> Iterator[memoryview]:
    """Read a file in pieces that end where a row does."""
    rest = b""
    while more := file.read(PIECE_BYTES):
        text = rest + more
        end = _end_of_rows(text)
        if end:
            yield memoryview(text)[:end]
        if len(rest := text[end:]) > MAX_LINE_BYTES:
            raise DataError(
                f"{path} has a row of over {MAX_LINE_BYTES // 2**20} MiB, which is the limit, "
                f"or a quote that is never closed. It begins {rest[:40]!r}."
            )
    if _open_quote(rest, len(rest)) is not None:
        raise DataError(
            f"{path} ends within quotes, in the row that begins {rest[:40]!r}. It may be cut "
            "short. Close the quote, or copy the file again."
        )
    if rest:
        yield memoryview(rest + b"\n")


def _end_of_rows(text: bytes) -> int:
    """Where the last whole row ends. A last carriage return may be half of a line's end."""
    end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    while (quote := _open_quote(text, end)) is not None:
        end = max(text.rfind(b"\n", 0, quote), text.rfind(b"\r", 0, quote)) + 1
    return end


def _open_quote(text: bytes, end: int) -> int | None:
    """Where a quoted field begins that is still open at `end`."""
    if b'"' not in text or not np.count_nonzero(np.frombuffer(text, np.uint8, end) == ord('"')) % 2:
        return None
    return next((field.start() for field in _QUOTED.finditer(text, 0, end) if not field[1]), None)


@dataclass(frozen=True)
class Piece:
    """Some rows, parsed. Empty ones are left out."""

    values: Array  # (rows, columns that may be features), with NaN for anything but a number
    text: pa.RecordBatch  # the columns that may be labels
    rows: Array  # the number of each within the piece, from 0
    length: int  # how many there were, with the empty ones
    balance: Array  # for each column of values: how many more numbers it has than other values
    unread: dict[str, tuple[int, str]]  # the row and the text of a column's first other value


def parse(
    piece: memoryview, header: Header, numbers: Sequence[str], labels: Sequence[str]
) -> Piece:
    """Parse the columns that may be features as `numbers`, and the `labels` as text."""
    if header.separator == " ":
        piece = memoryview(single_spaced(bytes(piece)))
    plain = header.numeric.intersection(numbers).difference(labels)
    try:
        batch, rows, length = _split(piece, header, [*numbers, *labels], plain)
    except pa.ArrowInvalid:  # some number is not plainly written, so all are looked at closely
        check_utf8(bytes(piece))
        batch, rows, length = _split(piece, header, [*numbers, *labels], set())
    columns, unread, empty = batch.columns[: len(numbers)], {}, np.ones(len(batch), bool)
    balance = np.array([len(column) - column.null_count for column in columns], int)
    for place in (place for place, column in enumerate(columns) if column.type == pa.string()):
        read = header.notation.numbers(columns[place])
        balance[place] = read.like_numbers.sum() - (read.unread & ~read.like_numbers).sum()
        for row in np.flatnonzero(read.unread)[:1]:
            unread[numbers[place]] = int(rows[row]), columns[place][row].as_py()
        columns[place], empty = pa.array(read.values), empty & ~read.unread
    values = np.empty((len(batch), 0))
    if columns and len(batch):
        values = pa.record_batch(columns, list(numbers)).to_tensor(null_to_nan=True).to_numpy()
    values, text = values.reshape(len(batch), len(numbers)), batch.select(labels)
    suspects = np.flatnonzero(empty & np.isnan(values[:, :1]).all(axis=1))
    suspects = suspects[np.isnan(values[suspects]).all(axis=1)]
    for column in text.columns:
        suspects = suspects[
            np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(suspects)), ""))
        ]
    if len(suspects):
        kept = np.delete(np.arange(len(batch)), suspects)
        values, text, rows = values[kept], text.take(kept), rows[kept]
    return Piece(values, text, rows, length, balance, unread)


def _split(
    piece: memoryview, header: Header, names: Sequence[str], plain: set[str]
) -> tuple[pa.RecordBatch, Array, int]:
    """Split rows into fields: numbers in the `plain` columns, and text in the others. Also gives
    the number of each row, and how many there were with those that are no rows of the table."""
    skipped, ragged = list[pyarrow.csv.InvalidRow](), list[pyarrow.csv.InvalidRow]()

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        is_row = not NO_ROW.fullmatch(row.text)
        (ragged if is_row else skipped).append(row)
        return "error" if is_row else "skip"

    types = {name: pa.float64() if name in plain else pa.string() for name in names}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(piece),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(piece) + 1, column_names=header.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=NO_VALUE,
                decimal_point=header.notation.point,
            ),
        )
    except pa.ArrowInvalid:
        if ragged:
            raise RowError(ragged[0].number - 1, ragged[0].actual_columns) from None
        raise
    length = len(table) + len(skipped)
    rows = np.delete(np.arange(length), [row.number - 1 for row in skipped])
    batches = table.combine_chunks().to_batches()
    return batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema), rows, length


def check_utf8(piece: bytes) -> None:
    try:
        piece.decode()
    except UnicodeDecodeError as error:
        raise RowError(piece.count(b"\n", 0, error.start)) from None
