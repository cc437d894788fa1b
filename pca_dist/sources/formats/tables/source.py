"""The one rule for every table: which columns are features, and which label the samples."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, DataTypeError, ParameterError, PCADistWarning
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.tables.labels import as_labels, is_dates, is_text
from pca_dist.sources.formats.tables.roles import Roles, current_roles
from pca_dist.sources.identifiers import is_id, is_unique, is_unnamed
from pca_dist.sources.label_memory import admit_labels, has_room
from pca_dist.sources.source import Field, Source
from pca_dist.variables import RESERVED_NAMES

MAX_COLUMNS = 100_000
MAX_KEPT_COLUMNS = 500
DIMS = ("sample", "feature")
_LIST_AS_TEXT = re.compile(r"\[ *-?\d+\.\d*(e[-+]?\d+)?[, ]")
_PROBED_ROWS = 1000

# "integer" and "number" can be features; a "list" holds numbers, and "nested" is any other list
# or record, which cannot label a sample.
Kind = Literal["integer", "number", "list", "label", "nested"]


@dataclass(frozen=True)
class Column:
    """A column whose values have not been read."""

    kind: Kind
    read: Callable[[], pd.Series]
    nbytes: int = 0  # what reading it adds to the memory, roughly


@dataclass(frozen=True)
class TableSource(Source):
    """A source of one field, whose rows are the samples and whose `variables` were columns."""


@dataclass(frozen=True)
class Table:
    """A table of any library or format, as the rule sees it."""

    name: str  # for messages
    rows: int
    columns: Mapping[str, Column]
    # Makes the field of these columns, or of this one column of lists, on the dimensions `DIMS`.
    field_of: Callable[[list[str]], Field]
    own_index: Sequence[str] = ()  # the columns that pandas stored its index in
    describe_row: Callable[[int], str] = "row {:,} (counted from 0) of the table".format

    def source(self, variables: Sequence[str] | None, find_index: bool = True) -> TableSource:
        """Apply the rule. This reads the columns that are no features. Without `find_index`, only
        a column that the job names becomes the index."""
        roles = current_roles()
        if roles.index is not None and roles.index not in self.columns:
            raise ParameterError(
                f"{self.name} has no column {roles.index!r} to use as the index. It has "
                f"{_listed(list(self.columns))}."
            )
        features = self._features(variables, roles)
        analysed = set(features)
        others = [name for name in self.columns if name not in analysed]
        kept = self._read([*others, *(name for name in features if name in roles.needed)], roles)
        are_columns = not features or self.columns[features[0]].kind != "list"
        by_default = are_columns and variables is None and not roles.model_features
        for name, values in kept.items():
            if name in roles.covariates or (by_default and may_be_feature(name, roles)):
                self._refuse_numbers_as_text(name, values)
        if others and not features:
            raise DataTypeError(
                f"{self.name} has no column of numbers: {_listed(others)} hold text, dates or ids. "
                "Convert them, or name the features in variables= or --variable."
            )
        is_sole = find_index and len(self.own_index) == 1
        own = [name for name in self.own_index if is_sole and not is_unnamed(name)]
        given = (name for name in (roles.index, roles.model_index, *own) if name in kept)
        index = next(given, None) or (_default_index(kept) if find_index else None)
        labels, dim = _labels(kept, index)
        if are_columns:
            labels = labels.assign_coords(feature=np.array(features, object))
        attrs = {"other_columns": _listed(others)} if others else {}
        field = replace(self.field_of(features), dims=(dim, DIMS[1]), attrs=attrs)
        return TableSource((field,), labels, lazy=field.is_dask)

    def _features(self, variables: Sequence[str] | None, roles: Roles) -> list[str]:
        kinds = {name: column.kind for name, column in self.columns.items()}
        if known := set(roles.model_features).intersection(kinds):
            chosen = [name for name in kinds if name in known]
        elif variables is not None:
            chosen = choose(variables, [], list(kinds))
        elif lists := [name for name in kinds if kinds[name] == "list"]:
            chosen = lists
        else:
            chosen = [
                name
                for name, kind in kinds.items()
                if kind in ("integer", "number")
                and name not in self.own_index
                and may_be_feature(name, roles, kind == "integer")
            ]
        if len(chosen) > 1 and (lists := [name for name in chosen if kinds[name] == "list"]):
            raise ParameterError(
                f"A column of lists is analysed on its own, and {self.name} has {_listed(lists)}. "
                "Choose one with variables= or --variable."
            )
        for name in (name for name in chosen if kinds[name] in ("label", "nested")):
            if kinds[name] == "label":
                self._refuse_numbers_as_text(name, self.columns[name].read())
            raise DataTypeError(
                f"The column {name!r} of {self.name} holds text, categories or dates, not numbers. "
                "Convert it, or leave it out of the variables."
            )
        return chosen

    def _read(self, names: Sequence[str], roles: Roles) -> dict[str, pd.Series]:
        """Read the columns that stay with the samples: those that are needed, and all that fit."""
        needed, kept, left = {*roles.needed, *self.own_index}, dict[str, pd.Series](), []
        for name in (name for name in names if self.columns[name].kind not in ("list", "nested")):
            column = self.columns[name]
            fits = len(kept) < MAX_KEPT_COLUMNS and has_room(column.nbytes)
            if fits or name in needed or is_id(name):
                admit_labels(name, self.rows, -(-column.nbytes // max(1, self.rows)))
                kept[name] = column.read()
            else:
                left.append(name)
        if left:
            warnings.warn(
                f"The scores will lack the columns {_listed(left)}: at most {MAX_KEPT_COLUMNS} "
                "that are no features stay with the samples, in a third of memory_limit.",
                PCADistWarning,
                stacklevel=2,
            )
        return kept

    def _refuse_numbers_as_text(self, name: str, values: pd.Series) -> None:
        """Refuse text that is mostly numbers, unless all are whole, as codes are."""
        if not is_text(values) and values.dtype != object:
            return
        probe = values.iloc[:: max(1, len(values) // _PROBED_ROWS)]
        if any(_LIST_AS_TEXT.match(str(cell)) for cell in probe.iloc[:10]):
            raise DataTypeError(
                f"The column {name!r} of {self.name} holds lists of numbers as text. Store them as "
                "lists in Parquet, or name other features in variables= or --variable."
            )
        numbers, wrong = _as_numbers(probe)
        if numbers.count() <= wrong.sum():
            return
        numbers, wrong = _as_numbers(values)
        if wrong.any():
            row = int(np.argmax(wrong))
            raise not_a_number(name, self.describe_row(row), values.iloc[row])
        if (numbers.dropna() % 1).any():
            raise DataTypeError(
                f"The column {name!r} of {self.name} holds numbers as text. Convert it, or name "
                "the features in variables= or --variable."
            )


def may_be_feature(name: str, roles: Roles, may_be_id: bool = True) -> bool:
    """Whether a column of numbers is a feature unless `variables` says otherwise."""
    has_role = name in (roles.index, roles.model_index) or name in roles.covariates
    return not has_role and not (may_be_id and is_id(name))


def not_a_number(column: str, place: str, value: object) -> DataError:
    return DataTypeError(
        f"The column {column!r} is mostly numbers, but {place} has the text {str(value)[:60]!r} "
        "there. Make that a plain number or leave it empty, or name the other columns in "
        "variables= or --variable."
    )


def first_length(lengths: Iterable[int | None], column: str, table: str) -> int:
    """The first of the lengths that were found for a column's lists. All must have it."""
    if not (length := next((length for length in lengths if length is not None), 0)):
        raise DataError(f"The column {column!r} of {table} has no list, or its first is empty.")
    return length


def ragged_list(column: str, place: str, length: int, usual: int) -> DataError:
    return DataError(
        f"The column {column!r} has a list of {length:,} numbers in {place}, and its first has "
        f"{usual:,}. Give all the same length, and make those that are missing null."
    )


def check_column_count(count: int, path: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{path} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Store the features "
            "as one column of lists in Parquet, or as an array."
        )


def check_distinct_columns(names: Sequence[str], path: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Several columns of {path} are called {repeated[0]!r}. Rename them.")


def check_same_columns(names: Sequence[str], path: str, first: Sequence[str], other: str) -> None:
    """Refuse a shard whose columns are not those of the first, in any order."""
    if difference := set(names) ^ set(first):
        name = min(difference)
        has, lacks = (path, other) if name in names else (other, path)
        raise DataError(
            f"{lacks} lacks the column {name!r}, which {has} has. Give every file the same "
            "columns, or leave one out."
        )


def _as_numbers(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The numbers among some text, and where there is something else."""
    text = text.astype(object)
    numbers = pd.to_numeric(text, errors="coerce")
    return numbers, numbers.isna() & text.notna() & (text != "")


def _default_index(kept: Mapping[str, pd.Series]) -> str | None:
    """The only column of dates, else the only one of text, else one of ids, if none repeats."""

    def unique(names: Sequence[str]) -> list[str]:
        return [n for n in names if kept[n].iloc[:_PROBED_ROWS].is_unique and is_unique(kept[n])]

    dates = [name for name in kept if is_dates(kept[name])]
    if len(dates) == 1 and unique(dates):
        return dates[0]
    texts = unique([name for name in kept if is_text(kept[name]) and name not in dates])
    if len(texts) == 1:
        return texts[0]
    ids = unique([name for name in kept if is_id(name)])
    return min(ids, key=is_unnamed, default=None)


def _labels(kept: Mapping[str, pd.Series], index: str | None) -> tuple[xr.Dataset, str]:
    """The columns as coordinates, and their dimension, which is named after the index."""
    dim = DIMS[0] if index is None or is_unnamed(index) else index
    dim = f"input_{dim}" if dim == DIMS[1] else dim
    coords, for_select = {}, dict[str, xr.Variable]()
    for name, values in kept.items():
        labels = as_labels(values, dim, is_index=name == index)
        if name == index or (name == dim and index is None):
            coords[dim] = labels
        elif name in RESERVED_NAMES or name in (dim, DIMS[1]):  # names that results need
            coords[f"input_{name}"] = labels
            for_select |= {name: labels} if name in RESERVED_NAMES else {}
        else:
            coords[name] = labels
    dates = [labels for labels in coords.values() if labels.dtype.kind == "M"]
    if len(dates) == 1 and dates[0] is not coords.get(dim):
        dates[0].attrs["axis"] = "T"  # they repeat, as for several stations, but are the time
    return xr.Dataset(for_select, coords), dim


def _listed(names: Sequence[str], most: int = 20) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
