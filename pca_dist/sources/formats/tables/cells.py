"""What the text in a table's cells means: a number, a flag, a date, or no value."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.tables.arrow import as_series

_NO_VALUE = ["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"]
_NO_VALUE += ["n.a.", "missing", "-", "--", "---", "\u2013", "\u2014", ".", "..", "?"]
NO_VALUE = sorted({*_NO_VALUE, *map(str.upper, _NO_VALUE), "NaN", "None"})
_FLAGS = ("false", "true")
_GROUPING = " \u00a0\u202f'\u2019"  # between thousands, whatever the decimal mark
_MINUS = "\u2212"
_PROBED_ROWS = 50


def _number_pattern(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    return rf"[-+{_MINUS}]?(({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?|inf(inity)?)"


_WITH_POINT, _WITH_COMMA = (_number_pattern(a, b + _GROUPING) for a, b in (".,", ",."))
# Also numbers that cannot be read as they are, such as (12), 12% and <0.5.
_LIKE_A_NUMBER = rf"[($€£<>~ ]*({_WITH_POINT}|{_WITH_COMMA})[ %)$€£-]*"


def is_absent(cell: str) -> bool:
    return cell.lower() in _NO_VALUE


def is_like_a_number(cell: str) -> bool:
    return bool(re.fullmatch(_LIKE_A_NUMBER, cell.lower()))


@dataclass(frozen=True)
class Numbers:
    """Cells that were read as numbers. Each array has an entry for each cell."""

    values: Array  # NaN where there is no number
    unread: Array  # the cell has a value, but no number
    like_numbers: Array  # it is a number, or was meant as one


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers."""

    point: str = "."
    grouping: str = _GROUPING

    @classmethod
    def of(cls, cells: Iterable[tuple[str, int]], separator: str, path: str) -> "Notation":
        """Tell the decimal mark from some cells and their rows. Raises if it could be either."""
        with_point, with_comma = (
            re.compile(_WITH_POINT).fullmatch,
            re.compile(_WITH_COMMA).fullmatch,
        )
        doubt = None
        for cell, row in (pair for pair in cells if "." in pair[0] or "," in pair[0]):
            if with_point(cell) and with_comma(cell):
                # Commas as separators, and a point between tabs, speak for the usual reading.
                if separator == ";" or (separator != "," and "," in cell):
                    doubt = doubt or (cell, row)
            elif with_point(cell):
                return cls(".", "," + _GROUPING)
            elif with_comma(cell):
                return cls(",", "." + _GROUPING)
        if doubt:
            raise DataError(
                f"Row {doubt[1]:,} of {path} has {doubt[0]!r}, in which the mark may be a decimal "
                "one or part thousands. Save the file with commas between its fields, decimal "
                "points and no marks between thousands."
            )
        return {",": cls(".", "," + _GROUPING), ";": cls(",")}.get(separator, cls())

    def numbers(self, cells: pa.Array) -> Numbers:
        """Read cells as numbers. If all are true or false, those are 1 and 0."""
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        present = ~_mask(pc.is_in(cells, pa.array(_NO_VALUE)))
        if (_mask(pc.is_in(cells, pa.array(_FLAGS))) == present).all():
            values = np.where(present, _mask(pc.equal(cells, "true")), np.nan)
            return Numbers(values, np.zeros_like(present), present)
        like_numbers = _matching(cells, _LIKE_A_NUMBER)
        values, valid = np.full(len(cells), np.nan), like_numbers
        if like_numbers.any():
            valid = _matching(cells, _number_pattern(self.point, self.grouping))
            plain = pc.replace_substring_regex(cells.filter(valid), f"^\\+|[{self.grouping}]", "")
            plain = pc.replace_substring(pc.replace_substring(plain, self.point, "."), _MINUS, "-")
            values[valid] = plain.cast(pa.float64()).to_numpy()
        return Numbers(values, present & ~valid, like_numbers)


def typed(cells: pa.Array, notation: Notation, place: Callable[[int], str]) -> pd.Series:
    """Read a column that is no feature: as flags, numbers or dates if it all is, else as text.

    `place` names the row of a cell, for a message.
    """
    cells = pc.utf8_trim_whitespace(cells)
    known = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_NO_VALUE)), None, cells)
    present = known.drop_null()
    probe = present[:_PROBED_ROWS].to_pylist()
    if all(cell.lower() in _FLAGS for cell in probe):
        with suppress(pa.ArrowInvalid):
            return as_series(known.cast(pa.bool_()) if probe else cells)
    elif all(map(is_like_a_number, probe)):
        if _matching(present, r"0|-?[1-9]\d{0,17}").all():
            return as_series(known.cast(pa.int64()))
        # Codes such as 00123 would lose their zeros, and long ones their last digits.
        is_code = _matching(present, r"0\d+|\d{16,}").any()
        if not is_code and not (numbers := notation.numbers(cells)).unread.any():
            return pd.Series(numbers.values)
    elif (dates := _dates(known, probe, place)) is not None:
        return dates
    return as_series(cells)


def _dates(cells: pa.Array, probe: list[str], place: Callable[[int], str]) -> pd.Series | None:
    """Read dates in ISO's spelling, or in the one spelling that suits them all."""
    if not (forms := _date_forms(probe)):
        return None
    zone = _zone(cells.drop_null()) if "%z" in forms[0] else None
    with suppress(pa.ArrowInvalid):
        return as_series(cells.cast(pa.timestamp("ns", zone)))
    text, present = cells.to_pandas(), _mask(cells.is_valid())
    readings = [pd.to_datetime(text, format=f, errors="coerce", utc=bool(zone)) for f in forms]
    best = max(readings, key=pd.Series.count)
    if 2 * best.count() <= present.sum():
        return None
    for row in np.flatnonzero(present & best.isna())[:1]:
        raise DataError(
            f"A column is mostly dates, but {place(row)} has {text[row][:60]!r} there. Spell all "
            "its dates alike, as in 2024-01-31."
        )
    for other in (other for other in readings if other.count() == best.count()):
        for row in np.flatnonzero(present & (other != best))[:1]:
            raise DataError(
                f"The date {text[row]!r} in {place(row)} could have the day or the month first, "
                "and no other date settles that. Spell dates as in 2024-01-31."
            )
    return best.dt.tz_convert(zone) if zone else best


def _date_forms(probe: Iterable[str]) -> list[str]:
    """The formats that some cells may have, if they are dates with at least a year and a month."""
    forms: dict[str, None] = {}
    for cell in (cell for cell in probe if len(cell) < 50 and not is_like_a_number(cell)):
        # pandas guesses only years of four digits.
        full = re.sub(r"^(\d\d?[./-](?:\d\d?|[A-Za-z]{3})[./-])(\d\d)\b", r"\g<1>20\2", cell)
        # With points the day always comes first, and after a year the month does.
        orders = [True] if re.match(r"\d\d?\.", cell) else [False, not re.match(r"\d{4}", cell)]
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            guesses = [guess_datetime_format(full, dayfirst=order) or "" for order in orders]
        for form in (form for form in guesses if "%Y" in form and re.search("%[mbB]", form)):
            forms[form if full == cell else form.replace("%Y", "%y")] = None
    return [*forms, *(["ISO8601"] if any(f.startswith("%Y-%m-%d") for f in forms) else [])]


def _zone(cells: pa.Array) -> str:
    """The offset that all these dates end with, or else UTC."""
    offset = re.search(r"([+-]\d\d):?(\d\d)$", cells[0].as_py())
    if offset and _mask(pc.ends_with(cells, offset[0])).all():
        return f"{offset[1]}:{offset[2]}"
    return "UTC"


def _matching(cells: pa.Array, pattern: str) -> Array:
    return _mask(pc.match_substring_regex(cells, f"^({pattern})$"))


def _mask(flags: pa.Array) -> Array:
    return np.asarray(flags.fill_null(False))
