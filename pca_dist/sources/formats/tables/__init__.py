"""Tables: rows are samples, and one rule says which columns are features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pca_dist.errors import DataError, require
from pca_dist.sources.file_access import stamp_at
from pca_dist.sources.formats.listing import format_by_suffix
from pca_dist.sources.formats.overlap import JoinedFiles, check_no_overlap, check_no_repeated_append
from pca_dist.sources.formats.tables.roles import current_roles
from pca_dist.sources.formats.tables.shards import Shard, partition_columns
from pca_dist.sources.formats.tables.source import DIMS, TableSource
from pca_dist.sources.identifiers import is_revision, is_row_number
from pca_dist.sources.requests import concurrently
from pca_dist.sources.stamps import Stamps


def open_files(paths: Sequence[str], variables: Sequence[str] | None) -> TableSource:
    """Open Parquet files, or text files, as one table. Text is parsed now, and only now."""
    formats = [format_by_suffix(path) or "Parquet" for path in paths]
    for path in (path for path, kind in zip(paths, formats, strict=True) if kind != formats[0]):
        raise DataError(f"{path} is no {formats[0]} file, as {paths[0]} is. Give one format.")
    arrow = require("pyarrow", "tables", f"Reading {formats[0]}")
    from pca_dist.sources.formats.tables import parquet, text

    shards = list(map(Shard, paths, concurrently(stamp_at, paths)))
    name = paths[0] if len(paths) == 1 else f"{paths[0]} and the {len(paths) - 1:,} files after it"
    is_text = formats[0] == "CSV"
    if is_text:
        table, rows = text.read_table(shards, name, variables)
    else:
        table, rows = parquet.read_table(shards, name)
    if not table.rows:
        raise DataError(f"There are no rows in {name}. Check the export that wrote it.")
    added = partition_columns(shards, rows)
    columns = {**table.columns, **{n: added[n] for n in added if n not in table.columns}}
    source = replace(table, columns=columns).source(variables)
    _check_no_repeats(source, paths, rows, table.own_index)
    arrow.default_memory_pool().release_unused()  # what reading the labels took
    field = source.fields[0]
    stamps = [shard.stamp for shard, count in zip(shards, rows, strict=True) if count]
    edges = np.unique(np.cumsum([0, *rows])), np.array([0, field.shape[1]])
    field = replace(field, stamps=Stamps(edges, np.array(stamps, np.uint64)[:, None]))
    files = {shard.path: shard.stamp for shard in shards}
    return replace(source, fields=(field,), files=files, local=is_text)


def _check_no_repeats(
    source: TableSource, paths: Sequence[str], rows: Sequence[int], own_index: Sequence[str]
) -> None:
    """Refuse rows that would count twice, whether they are in two files or in one."""
    assert source.labels is not None
    roles, field, dim = current_roles(), source.fields[0], source.fields[0].dims[0]
    names_nothing = dim == DIMS[0] or is_row_number(dim) or is_revision(dim)
    index = None if names_nothing and dim != roles.index else dim
    if index not in (None, roles.index, roles.model_index, *own_index):
        return  # it became the index because none of its labels repeats
    remedy = (
        "If each file is another station or run, add a column that says which, or put them in "
        "folders such as station=a/"
    )
    if roles.model_index is None:  # a fitted model has its index already
        remedy += ", or label the samples by their files with index='file' (--index file)"
    files = JoinedFiles(paths, np.cumsum([0, *rows]), field, source.labels, dim)
    check_no_overlap(files, index, f"{remedy}.")
    check_no_repeated_append(files, index)
