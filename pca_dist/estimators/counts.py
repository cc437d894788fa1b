"""Log-normalise counts as they are read, so that sparse data stays sparse and on disk."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import scipy.sparse

from pca_dist.data.fields import Source
from pca_dist.data.readers import Region
from pca_dist.data.resources import Resources
from pca_dist.data.sources import open_input
from pca_dist.data.sources.objects import is_sparse
from pca_dist.data.table import Block, Table
from pca_dist.errors import DataError, PCADistWarning
from pca_dist.estimators import parameters as p
from pca_dist.linalg.arrays import Array, quotient, to_host
from pca_dist.solvers import scoring


@dataclass
class _Parameters:
    total: Annotated[float, p.described("What each row adds up to.", gt=0, lt=np.inf)] = 1e4
    variables: p.Variables = None
    memory_limit: p.MemoryLimit = None


def log_normalized(
    counts: Any,
    total: float = 1e4,
    *,
    variables: str | None = None,
    memory_limit: int | str | None = None,
) -> Source:
    """log(1 + `total` · count / the sum of its row), to pass as `X` to any estimator.

    `counts` is any source of cells by genes, and `variables` names its layer. This call reads it
    once, for the sums. A model does not remember the step, so put new cells through it too.
    """
    given = {"total": total, "variables": variables, "memory_limit": memory_limit}
    settings = p.settings_from(_Parameters, given)
    source = open_input(counts, settings.variables)
    field = source.fields[0]
    if len(source.fields) > 1 or len(field.dims) != 2:
        shapes = " and ".join(str(own.shape) for own in source.fields)
        raise DataError(f"Counts must be one matrix, not of shape {shapes}. Pass cells by genes.")
    table = Table.of(source, field.dims[:1], "error")
    sums = _row_sums(table, Resources.detect(settings.memory_limit, not source.lazy))
    factors = quotient(settings.total, sums).astype(table.dtype)
    if field.is_dask:
        meta = field.values._meta.astype(table.dtype)
        values = field.values.map_blocks(_of_chunk, factors, meta=meta)
    else:
        values = _Reader(field.values, factors)
    # Without a location, nothing takes the raw counts that lie there for the model's samples.
    field = replace(field, values=values, dtype=table.dtype, attrs={})
    return replace(source, fields=(field,), location=None)


def _row_sums(table: Table, resources: Resources) -> Array:
    tiles, totals = scoring.tiles(table, resources, 3, "cpu"), np.zeros((table.shape[0], 3))
    for rows, own in tiles.reduce(_tally, "Adding counts", list.__add__):
        totals[rows] += own
    sums, negative, fractional = totals.T
    if negative.any():
        raise DataError(
            f"Counts cannot be negative, and {table.describe(int(np.flatnonzero(negative)[0]))} "
            "has some that are. Name the layer of raw counts in variables=, or fit these values "
            "as they are."
        )
    if fractional.any():
        warnings.warn(
            f"{fractional.sum():,.0f} counts are not whole numbers. If the data is already "
            "normalised, fit it as it is.",
            PCADistWarning,
            stacklevel=3,
        )
    return sums


def _tally(block: Block) -> list[tuple[Any, Array]]:
    """For each row: its sum, and how many of its values are negative, and fractional.
    Gaps count for nothing here, and are the estimator's to mask or refuse."""
    sparse = scipy.sparse.issparse(block.values)
    values = block.values.data if sparse else to_host(block.values)
    values = np.where(np.isfinite(values), values, 0)

    def by_row(entries: Array) -> Array:
        if sparse:
            pattern = block.values.indices, block.values.indptr
            entries = scipy.sparse.csr_array((entries, *pattern), block.values.shape)
            return entries @ np.ones(entries.shape[1])
        return entries.sum(axis=1, dtype=np.float64)

    return [(block.rows, np.column_stack([*map(by_row, (values, values < 0, values % 1 != 0))]))]


@dataclass(frozen=True)
class _Reader:
    counts: Any
    factors: Array

    def __getitem__(self, region: Region) -> Any:
        return _normalized(self.counts[region], self.factors[region[0]])


def _of_chunk(counts: Any, factors: Array, block_info: Any = None) -> Any:
    return _normalized(counts, factors[slice(*block_info[0]["array-location"][0])])


def _normalized(counts: Any, factors: Array) -> Any:
    if not is_sparse(counts):
        return np.log1p(to_host(counts) * factors[:, None], dtype=factors.dtype)
    rows = scipy.sparse.csr_array(counts.tocsr(), dtype=factors.dtype, copy=True)
    rows.sum_duplicates()
    rows.data = np.log1p(rows.data * factors.repeat(np.diff(rows.indptr)))
    return rows
