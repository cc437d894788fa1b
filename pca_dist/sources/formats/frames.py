"""Data frames as Sources, and values as frames again: pandas, Dask, polars and Arrow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, DataTypeError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.arrays import array_field, type_names
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.selection import POSITIONS
from pca_dist.sources.source import Source

_COLUMNAR = {("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}


@dataclass(frozen=True)
class FrameSource(Source):
    """A source that remembers the kind of frame that it was, to answer in that kind."""

    library: str = "pandas"
    columns: pd.Index = field(default_factory=lambda: pd.Index([]))  # all, in the frame's order
    index: pd.Index = field(default_factory=lambda: pd.Index([]))  # of a pandas frame

    def frame_of(self, values: Array) -> Any:
        """(samples, features) values, in this source's order, under the frame's own labels."""
        assert self.labels is not None
        names, given = pd.Index(_flat_names(self.columns)), self.labels.indexes["feature"]
        places = np.flatnonzero(names.isin(given))
        if not names[places].equals(given):  # `variables` listed them in another order
            values = values[:, given.get_indexer(names[places])]
        columns = self.columns[places]
        if self.library == "dask":
            import dask.dataframe as dd

            return dd.from_dask_array(values, columns=columns)
        if self.library != "pandas":
            table = nw.from_numpy(values, list(columns), backend=self.library)  # type: ignore[arg-type]
            return table.to_native()
        index = self.index
        if len(index) > len(values):  # some rows were selected
            rows = self.labels.indexes["sample"]
            by_position = self.labels["sample"].attrs == POSITIONS
            index = index[rows] if by_position else rows.rename(index.name)
        return pd.DataFrame(values, index, columns)


def is_frame(data: object) -> bool:
    """Whether this is a table of named columns that `from_frame` takes."""
    return isinstance(data, pd.DataFrame) or bool(type_names(data) & _COLUMNAR) or _is_dask(data)


def _is_dask(data: object) -> bool:
    # Importing dask.dataframe needs pyarrow.
    return hasattr(data, "to_dask_array") and hasattr(data, "columns")


def from_frame(frame: Any, variables: Sequence[str] | None) -> FrameSource:
    """Open a table. Rows are samples, and `variables` chooses among the columns."""
    if isinstance(frame, pd.DataFrame):
        return _from_pandas(frame, variables)
    return _from_dask(frame, variables) if _is_dask(frame) else _from_columnar(frame, variables)


def _from_pandas(whole: pd.DataFrame, variables: Sequence[str] | None) -> FrameSource:
    frame = _with_columns(whole, variables).infer_objects()
    coords = {"feature": _numeric_names(frame)}
    values = frame.to_numpy()
    if values.dtype == object:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    if isinstance(frame.index, pd.DatetimeIndex):
        coords["sample"] = frame.index.tz_localize(None).to_numpy()
    elif frame.index.nlevels == 1 and not frame.index.equals(pd.RangeIndex(len(frame))):
        coords["sample"] = frame.index.to_numpy()
    labels = xr.Dataset(coords=coords)
    return FrameSource((array_field(values),), labels, columns=whole.columns, index=whole.index)


def _from_dask(whole: Any, variables: Sequence[str] | None) -> FrameSource:
    """Open a Dask frame. Its partitions are computed for their lengths, and its index never."""
    frame = _with_columns(whole, variables)
    labels = xr.Dataset(coords={"feature": _numeric_names(frame)})
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    fields = (array_field(frame.astype(np.float32 if single else np.float64).to_dask_array()),)
    return FrameSource(fields, labels, lazy=True, library="dask", columns=whole.columns)


def _from_columnar(native: Any, variables: Sequence[str] | None) -> FrameSource:
    """A polars or Arrow table, whose nulls become NaN."""
    if ("pyarrow", "RecordBatch") in type_names(native):
        native = nw.dependencies.get_pyarrow().table(native)
    try:
        table = nw.from_native(native, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The table's columns need names of their own. {error}") from error
    # A table that came from pandas holds that frame's index as further columns.
    indexes = (getattr(native.schema, "pandas_metadata", None) or {}).get("index_columns", [])
    names = [name for name in table.columns if name not in indexes]
    names = names if variables is None else choose(variables, [], table.columns)
    dtypes = table.schema
    _refuse_text([n for n in names if not _is_numeric(dtypes[n], table[n])])
    single = all(dtypes[name] == nw.Float32 for name in names)
    values = np.empty((len(table), len(names)), np.float32 if single else np.float64, order="F")
    for place, name in enumerate(names):
        values[:, place] = table[name].cast(nw.Float32 if single else nw.Float64).to_numpy()
    labels = xr.Dataset(coords={"feature": np.array(names, object)})
    library, columns = table.implementation.value, pd.Index(table.columns)
    return FrameSource((array_field(values),), labels, library=library, columns=columns)


def _is_numeric(dtype: nw.dtypes.DType, column: nw.Series[Any]) -> bool:
    untyped = dtype == nw.Unknown and column.null_count() == len(column)
    return bool(dtype.is_numeric() or dtype == nw.Boolean or untyped)


def _with_columns(frame: pd.DataFrame, variables: Sequence[str] | None) -> pd.DataFrame:
    if variables is None:
        return frame
    names = pd.Index(list(map(str, frame.columns)))
    chosen = choose(variables, [], list(names))
    if len(repeated := names[names.duplicated()].intersection(chosen)):
        raise ParameterError(f"Several columns are called {repeated[0]!r}. Rename them.")
    return frame.iloc[:, list(names.get_indexer_for(chosen))]


def _numeric_names(frame: pd.DataFrame) -> Array:
    """The labels of the columns, which must all hold numbers."""
    _refuse_text([name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufc"])
    return _flat_names(frame.columns)


def _flat_names(columns: pd.Index) -> Array:
    if isinstance(columns, pd.MultiIndex):
        return np.array(["_".join(map(str, levels)) for levels in columns], object)
    return columns.to_numpy()


def _refuse_text(columns: Sequence[object]) -> None:
    if columns:
        raise DataTypeError(
            f"The columns {columns[:10]} hold text, categories or dates, not numbers. Drop them, "
            "make them the index, or name the numeric ones in variables=."
        )
