"""Learn from the start of a text file how it is laid out: separator, header and notation."""

import csv
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pca_dist.errors import DataError, require
from pca_dist.sources.formats.tables.cells import Notation, is_absent, is_like_a_number
from pca_dist.sources.formats.tables.source import check_column_count, check_distinct_columns

MAX_LINE_BYTES = 2**24
# A line of nothing but separators, a comment, Excel's hint, or the fence around a pasted table.
NO_ROW = re.compile(r"[\s,;|\x1a]*|(#|sep=|```).*", re.DOTALL)
_PROBED_ROWS, _PROBED_CELLS = (8, 500), 30_000
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 30, 1000
# So many numbers that rise or fall in the first row, and not in the next, are names: wavelengths.
_LONG_SCALE = 8


@dataclass(frozen=True)
class Header:
    """All that a parser must know about a file."""

    separator: str
    names: list[str]
    notation: Notation
    numeric: set[str]  # the columns that begin with numbers
    fractional: set[str]  # those of them that are not all whole
    rows: int  # before the data
    size: int  # the bytes of those rows


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    number: int  # from 1
    lines: slice


def read_header(start: bytes, path: str, folder: str) -> Header:
    """Read the header from the first lines of a file. `folder` is for a temporary file."""
    raw = start.splitlines(keepends=True)[: 2 * _PROBED_ROWS[1]]
    lines = [line.decode("utf-8-sig") for line in raw]
    if not (filled := [line for line in lines if not NO_ROW.fullmatch(line)]):
        raise DataError(f"{path} is empty. Check the export that wrote it.")
    separator = _separator(filled, folder)
    if separator == " ":
        lines = [single_spaced(line.encode()).decode() for line in lines]
    check_column_count(width := filled[-1].count(separator) + 1, path)
    rows = _rows(lines, separator, int(np.clip(_PROBED_CELLS // width, *_PROBED_ROWS)))
    body = [row for row in rows if not NO_ROW.fullmatch(lines[row.lines.start])]
    width = Counter(len(row.cells) for row in body[len(body) // 2 :]).most_common(1)[0][0]
    full = [row for row in body if len(row.cells) == width]
    numeric = _numeric_places(full[len(full) // 2 :] if len(full) > 2 else full[1:])
    first = _first_row(full, numeric)
    above = [row for row in rows if row.number < first.number]
    is_named_above = bool(above) and 1 < len(above[-1].cells) == width - 1
    if not _is_data(first, numeric) or (
        not is_named_above and _is_scale(first, full, numeric, path)
    ):
        names, skipped, size = first.cells, first.number, first.lines.stop
    else:
        names = _names_above(above, first, path)
        skipped, size = first.number - 1, first.lines.start
    names = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    check_distinct_columns(names, path)
    data = [row for row in full if row.number > skipped]
    cells = ((row.cells[place].lower(), row.number) for row in data for place in numeric)
    fractional = (p for p in numeric if any(re.search(r"[.,]\d*[1-9]", r.cells[p]) for r in data))
    return Header(
        separator,
        names,
        Notation.of(cells, separator, path),
        {names[place] for place in numeric},
        {names[place] for place in fractional},
        skipped,
        sum(map(len, raw[:size])),
    )


def single_spaced(text: bytes) -> bytes:
    """Rows without the spaces that only line up their columns."""
    return re.sub(rb'(?m)("[^"]*")|^ +| +(?= |\r?$)', rb"\1", text)


def ragged_row(path: str, row: int, fields: int, expected: int) -> DataError:
    return DataError(
        f"Row {row:,} of {path} has {fields:,} fields, and the table {expected:,}. Mend that row: "
        "it may be cut short, or hold a separator that needs quotes around it."
    )


def _separator(lines: Sequence[str], folder: str) -> str:
    """Ask DuckDB's sniffer. It prefers whatever gives most columns, so it is not shown commas
    between digits if the rows have another separator: those are decimal commas."""
    lines = [line[:_SNIFFED_CHARACTERS].rstrip("\r\n") for line in lines[:_SNIFFED_LINES]]
    if all(re.search(r"[\d\"] *[;\t|]|[;\t|] *[-\d\"]", line) for line in lines[len(lines) // 2 :]):
        lines = [re.sub(r"(?<=\d),(?=\d)", ".", line) for line in lines]
    sample = os.path.join(folder, "sample.csv")
    with open(sample, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with require("duckdb", "tables", "Reading CSV").connect(config=settings) as database:
        options = "all_varchar = true, null_padding = true, strict_mode = false, parallel = false"
        query = database.execute(f"SELECT Delimiter FROM sniff_csv(?, {options})", [sample])
        separator = str(query.fetchone()[0])
    # It does not try spaces, which NumPy, R and Fortran write.
    half = lines[len(lines) // 2 :]
    return " " if all(separator not in line and " " in line.strip() for line in half) else separator


def _rows(lines: list[str], separator: str, count: int) -> list[_Row]:
    """The first rows that have any value, with as many after any comments as `count` says."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    comments = sum(bool(NO_ROW.fullmatch(line)) for line in lines)
    for number, cells in enumerate(islice(reader, count + comments), 1):
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(cells, number, slice(start, reader.line_num)))
        start = reader.line_num
    return rows


def _numeric_places(rows: Sequence[_Row]) -> list[int]:
    """The columns in which most values are numbers."""
    columns = zip(*(row.cells for row in rows), strict=True)
    values = ([cell for cell in cells if not is_absent(cell)] for cells in columns)
    return [
        p for p, cells in enumerate(values) if 2 * sum(map(is_like_a_number, cells)) > len(cells)
    ]


def _is_data(row: _Row, numeric: Sequence[int]) -> bool:
    cells = [row.cells[place] for place in numeric if not is_absent(row.cells[place])]
    return bool(cells) and all(map(is_like_a_number, cells))


def _first_row(rows: Sequence[_Row], numeric: Sequence[int]) -> _Row:
    """The header or the first sample: a title, or the names of groups of columns, fills less."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    for row, count in zip(rows, filled, strict=True):
        if (
            2 * count > max(filled)
            or (row.cells[1:] and all(row.cells[1:]))
            or _is_data(row, numeric)
        ):
            return row
    return rows[0]


def _is_scale(first: _Row, rows: Sequence[_Row], numeric: Sequence[int], path: str) -> bool:
    """Whether the numbers of the first row are the columns' names, as years or wavelengths are."""
    second = next((row for row in rows if row.number > first.number), first)
    steps, later = (np.diff(_numbers(row, numeric)) for row in (first, second))
    if first.cells[numeric[0] :] == list(map(str, range(len(numeric)))):
        return not np.array_equal(steps, later)  # as pandas numbers its columns
    if not _is_monotonic(steps) or np.allclose(steps, later):
        return False
    is_even = len(steps) > 2 and np.allclose(steps, steps[0])
    if is_even or (len(steps) >= _LONG_SCALE and not _is_monotonic(later)):
        return True
    # Text that is no date, and is not found again below, may be the name of its column.
    others = (place for place in range(len(first.cells)) if place not in numeric)
    for place in (place for place in others if not re.search(r"\d", first.cells[place])):
        if sum(row.cells[place] == first.cells[place] for row in rows) == 1:
            raise DataError(
                f"Row {first.number} of {path} could be a header or a sample: {first.cells[:6]}. "
                "Give the file a header in which the columns of numbers have names with letters."
            )
    return False


def _numbers(row: _Row, numeric: Sequence[int]) -> list[float]:
    cells = (row.cells[place].replace(",", ".") for place in numeric)
    return [float(cell) if re.fullmatch(r"-?\d+\.?\d*", cell) else np.nan for cell in cells]


def _is_monotonic(steps: np.ndarray) -> bool:
    return bool(len(steps) and ((steps > 0).all() or (steps < 0).all()))


def _names_above(above: Sequence[_Row], first: _Row, path: str) -> list[str]:
    """The names for a table that begins with a sample: those of an unusual header, or numbers."""
    width, cells = len(first.cells), above[-1].cells if above else []
    is_comment = bool(cells) and bool(NO_ROW.fullmatch(cells[0]))
    if is_comment and len(cells) == width > 1:  # as NumPy writes a header
        return [cells[0].lstrip("# "), *cells[1:]]
    if is_comment or sum(map(bool, cells)) < 2:
        return list(map(str, range(width)))
    if len(cells) == width - 1 and not all(map(is_like_a_number, cells)):
        # Each sample ends with a separator, or begins with a name, as R writes them.
        return ["", *cells] if first.cells[-1] else [*cells, ""]
    raise ragged_row(path, above[-1].number, len(cells), width)
