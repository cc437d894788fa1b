"""`AnnData` objects: in memory, backed by a file, lazy, or a collection of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import zarr
from dask.blockwise import Blockwise

from pca_dist.linalg.arrays import Array, dense
from pca_dist.sources.formats import hdf5, opened, zarr_stores
from pca_dist.sources.formats.anndata import DIMS, Frame, chosen_keys, flags, labels
from pca_dist.sources.formats.arrays import array_field, density_of, protected, type_names
from pca_dist.sources.joining import reordered
from pca_dist.sources.lost import Suspects
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field, Source

_COLLECTIONS = {("anndata", "AnnCollection"), ("anndata", "AnnCollectionView")}
_SPARSE_DATASET = ("anndata", "BaseCompressedSparseDataset")
# Of a collection, to learn its type and density.
_PROBED_CELLS = 256


def is_cells(data: object) -> bool:
    """Whether this is an `AnnData` object, an `AnnCollection`, or a part of one."""
    return _is_collection(data) or (hasattr(data, "obs_names") and hasattr(data, "layers"))


def _is_collection(cells: object) -> bool:
    return not type_names(cells).isdisjoint(_COLLECTIONS)


def open_cells(cells: Any, variables: Sequence[str] | None) -> Source:
    if _is_collection(cells):
        return _from_collection(cells, variables)
    # Asked for its matrix, a view would load it.
    whole = cells._adata_ref if cells.is_view else cells
    main = ["X"] * (not whole.isbacked or "X" in whole.file) + ["raw"] * (whole.raw is not None)
    main = [name for name in main if _matrix(whole, name) is not None]
    chosen = chosen_keys(variables, main, list(whole.layers))
    fields = []
    for name, key in chosen.items():
        field = _stored_field(_matrix(whole, key))
        if field is None:
            field = _plain_field(_matrix(cells, key))
        elif cells.is_view:
            field = _part(field, cells._oidx, slice(None) if key == "raw" else cells._vidx)
        fields.append(replace(field, name=name, dims=DIMS))
    genes = whole.raw.var if "raw" in chosen.values() else cells.var
    frames = [_columns_of(frame) for frame in (cells.obs, genes)]
    lazy = any(isinstance(_matrix(whole, key), da.Array) for key in chosen.values())
    return Source(tuple(fields), labels(frames), lazy=lazy, xarray_out=True)


def _matrix(cells: Any, key: str) -> Any:
    if key in ("X", "raw"):
        return (cells if key == "X" else cells.raw).X
    return cells.layers[key.removeprefix("layers/")]


def _stored_field(matrix: Any) -> Field | None:
    """A matrix that is wholly in a file or a store, read as it would be by its path."""
    if isinstance(matrix, da.Array):
        stored = list(_sparse_datasets(matrix)) if len(matrix.dask.layers) == 1 else []
        return _stored_field(stored[0]) if stored else None
    node = matrix.group if _SPARSE_DATASET in type_names(matrix) else matrix
    if isinstance(node, zarr.Array | zarr.Group):
        return zarr_stores.matrix_field(node)
    if type_names(node) & {("h5py", "Dataset"), ("h5py", "Group")}:
        # What was written to a file that is still open need not have reached the disk.
        is_settled = node.file.mode == "r" and node.file.driver == "sec2"
        return hdf5.matrix_field(node) if is_settled else replace(array_field(matrix), dims=DIMS)
    return None


def _plain_field(matrix: Any) -> Field:
    """A matrix in memory, or one that Dask computes."""
    field = opened.with_absences(Source((array_field(matrix),)), matrix).fields[0]
    stored = _sparse_datasets(matrix) if isinstance(matrix, da.Array) else ()
    return replace(field, upstream=(*field.upstream, *(partial(_check_whole, m) for m in stored)))


def _sparse_datasets(array: da.Array) -> Iterator[Any]:
    """The sparse matrices in Zarr behind an array, each bound to the function that reads it."""
    for layer in array.dask.layers.values():
        for argument, _ in layer.indices if isinstance(layer, Blockwise) else ():
            bound: tuple[Any, ...] = argument.args if isinstance(argument, partial) else ()
            yield from (matrix for matrix in bound if _SPARSE_DATASET in type_names(matrix))


def _check_whole(matrix: Any, sample_dims: list[str]) -> None:
    """Refuse a stored matrix that has lost a chunk, before another library reads it."""
    field = _stored_field(matrix)
    if field is not None and isinstance(field.suspects, Suspects):
        field.suspects.watch([0])
        field.suspects.guard.refuse_lost()


def _part(field: Field, *indexes: Any) -> Field:
    """The cells and the genes of a view, which may be in any order."""
    picks = [
        np.arange(size)[index].reshape(-1) for size, index in zip(field.shape, indexes, strict=True)
    ]
    ascending = dict(zip(DIMS, map(np.unique, picks), strict=True))
    orders = {
        dim: np.searchsorted(ascending[dim], pick)
        for dim, pick in zip(DIMS, picks, strict=True)
        if not np.array_equal(pick, ascending[dim])
    }
    return reordered(field.selected(ascending), orders)


def _from_collection(cells: Any, variables: Sequence[str] | None) -> Source:
    chosen = chosen_keys(variables, ["X"], cells.attrs_keys.get("layers", []))
    fields = []
    for name, key in chosen.items():
        probe = _CollectionReader(cells, key, False).rows(slice(0, _PROBED_CELLS))
        density, edges = density_of(probe), (None, np.array([0, cells.shape[1]]))
        reader = _CollectionReader(cells, key, sparse=density is not None)
        field = Field(name, DIMS, cells.shape, probe.dtype, edges, reader, {}, density)
        checks = (partial(_check_whole, _matrix(member, key)) for member in cells.adatas)
        fields.append(replace(field, upstream=tuple(checks)))
    obs = getattr(cells.obs, "df", cells.obs)
    frames = pd.DataFrame(obs, cells.obs_names), pd.DataFrame(index=cells.var_names)
    return Source(tuple(fields), labels([_columns_of(frame) for frame in frames]), xarray_out=True)


@dataclass(frozen=True)
class _CollectionReader:
    """Reads through the collection, which lines up the genes and applies its converters."""

    cells: Any
    key: str
    sparse: bool  # its members may differ in that

    def rows(self, rows: slice) -> Array:
        return protected(_matrix(self.cells[rows], self.key))

    def __getitem__(self, region: Region) -> Array:
        values = self.rows(region[0])
        return (scipy.sparse.csr_array(values) if self.sparse else dense(values))[:, region[1]]


def _columns_of(frame: Any) -> Frame:
    """Read a data frame that is in memory, or a lazy one."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_memory()
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "b":
            columns[name] = flags(column.fillna(False), column.isna())
        elif column.dtype.kind in "iuf" and not isinstance(column.dtype, np.dtype):
            columns[name] = column.to_numpy(np.float64, na_value=np.nan)
        elif isinstance(column.dtype, pd.CategoricalDtype):  # batches 0, 1, 2 are no quantity
            columns[name] = np.append(column.cat.categories.to_numpy(object), "")[column.cat.codes]
        else:
            columns[name] = np.asarray(column)
    return frame.index.to_numpy(object), columns
