"""Data frames as Sources, and values as frames again: pandas, Dask, polars and Arrow."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from pca_dist.errors import require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import zoned_index
from pca_dist.sources.formats.arrays import type_names
from pca_dist.sources.formats.tables.labels import as_labels, is_dates
from pca_dist.sources.formats.tables.pandas_like import (
    flat_names,
    from_dask,
    from_pandas,
    places_of,
)
from pca_dist.sources.formats.tables.roles import current_roles
from pca_dist.sources.formats.tables.shards import Shard, TemporaryFolder
from pca_dist.sources.formats.tables.source import TableSource
from pca_dist.sources.selection import POSITIONS
from pca_dist.sources.stamps import file_stamp

_ARROW = {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
_POLARS, _LAZY_POLARS = ("polars", "DataFrame"), ("polars", "LazyFrame")


@dataclass(frozen=True)
class FrameSource(TableSource):
    """A source that remembers the kind of frame that it was, to answer in that kind."""

    library: str = "pandas"
    columns: pd.Index = field(default_factory=lambda: pd.Index([]))  # all, in the frame's order
    index: pd.Index = field(default_factory=lambda: pd.Index([]))  # of a pandas frame

    def frame_of(self, values: Array) -> Any:
        """(samples, features) values, in this source's order, under the frame's own labels."""
        assert self.labels is not None
        if "feature" not in self.labels.indexes:  # the features were one column of lists
            return values
        names, given = pd.Index(flat_names(self.columns)), self.labels.indexes["feature"]
        places = np.flatnonzero(names.isin(given))
        if not names[places].equals(given):  # `variables` listed them in another order
            values = values[:, given.get_indexer(names[places])]
        columns = self.columns[places]
        if self.library == "dask":
            import dask.dataframe as dd

            return dd.from_dask_array(values, columns=columns)
        if self.library != "pandas":
            import narwhals.stable.v2 as nw

            table = nw.from_numpy(values, list(columns), backend=self.library)  # type: ignore[arg-type]
            return table.to_native()
        index = self.index
        if len(index) > len(values):  # some rows were selected
            rows = zoned_index(self.labels, dim := self.fields[0].dims[0])
            by_position = self.labels[dim].attrs == POSITIONS
            index = (
                index[rows] if by_position else rows.rename(index.name if dim == "sample" else dim)
            )
        return pd.DataFrame(values, index, columns)


def is_frame(data: object) -> bool:
    """Whether this is a table of named columns that `from_frame` takes."""
    return (
        isinstance(data, pd.DataFrame)
        or bool(type_names(data) & {*_ARROW, _POLARS, _LAZY_POLARS})
        or _is_dask(data)
    )


def _is_dask(data: object) -> bool:
    # Importing dask.dataframe needs pyarrow.
    return hasattr(data, "to_dask_array") and hasattr(data, "columns")


def from_frame(frame: Any, variables: Sequence[str] | None) -> TableSource:
    """Open a table. Rows are samples, and `variables` chooses among the columns."""
    kinds = type_names(frame)
    if isinstance(frame, pd.DataFrame) or _is_dask(frame):
        return _from_pandas_like(frame, variables)
    if _LAZY_POLARS in kinds:
        return _from_query(frame, variables)
    library = "polars" if _POLARS in kinds else "pyarrow"
    if library == "polars" and not find_spec("pyarrow"):
        columns = pd.DataFrame({column.name: column.to_numpy() for column in frame})
        return replace(_from_pandas_like(columns, variables), library=library)
    import pyarrow as pa

    from pca_dist.sources.formats.tables.arrow import from_arrow

    table = frame.to_arrow() if library == "polars" else pa.table(frame)
    source = from_arrow(table).source(variables)
    return FrameSource(
        source.fields, source.labels, library=library, columns=pd.Index(table.column_names)
    )


def _from_pandas_like(frame: Any, variables: Sequence[str] | None) -> FrameSource:
    """Open a pandas or Dask frame, whose columns may have labels of any type."""
    roles, is_dask = current_roles(), _is_dask(frame)
    index = pd.Index([]) if is_dask else frame.index
    has_own = index.nlevels == 1 and not index.equals(pd.RangeIndex(len(index)))
    # Levels of the index are columns too, if there are several or the job names one.
    levels = [n for n in index.names if n is not None and n not in frame.columns]
    levels = [n for n in levels if index.nlevels > 1 or n in roles.needed]
    flat, repeats = frame.reset_index(levels) if levels else frame, variables is None
    table = from_dask(flat, repeats) if is_dask else from_pandas(flat, repeats)
    table = replace(table, own_index=list(map(str, levels)))
    source = table.source(variables, find_index=not has_own)
    labels, (dim, _) = source.labels, source.fields[0].dims
    assert labels is not None
    if "feature" in labels.coords:
        places = places_of(flat.columns, list(labels.indexes["feature"]), repeats)
        labels = labels.assign_coords(feature=flat_names(flat.columns)[places])
    if has_own and dim not in labels.coords:
        own = pd.Series(index)
        labels = labels.assign_coords(
            {dim: as_labels(own, dim) if is_dates(own) else index.to_numpy()}
        )
    library = "dask" if is_dask else "pandas"
    return FrameSource(
        source.fields, labels, lazy=is_dask, library=library, columns=frame.columns, index=index
    )


def _from_query(query: Any, variables: Sequence[str] | None) -> TableSource:
    """Open a lazy polars frame. It runs once, and streams its rows to a temporary file."""
    require("pyarrow", "tables", "Reading a polars LazyFrame")
    from pca_dist.sources.formats.tables.parquet import read_table

    folder = TemporaryFolder()
    query.sink_parquet(
        path := os.path.join(folder.path, "rows.parquet"), compression="lz4", row_group_size=2**14
    )
    table, _ = read_table([Shard(path, file_stamp(path), folder)], "the table")
    return replace(table.source(variables), lazy=True, xarray_out=True, local=True)
