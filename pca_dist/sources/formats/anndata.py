"""AnnData. On disk, Zarr and HDF5 groups hold the same layout, so one reader serves both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array, dense
from pca_dist.sources.formats.arrays import array_field, density_of, protected, type_names
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.compressed import Compressed
from pca_dist.sources.label_memory import OBJECT_BYTES, admit_labels
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.source import Field, Source

DIMS = ("obs", "var")
# The names of the cells or genes, and their columns: None unless flags or categorical.
Frame: TypeAlias = tuple[Array, dict[str, Array | None]]
_COLLECTIONS = {("anndata", "AnnCollection"), ("anndata", "AnnCollectionView")}
# Of a collection, to learn its type and density.
_PROBED_CELLS = 256


def is_anndata(group: Any) -> bool:
    # Versions before 0.8 do not mark the root.
    unmarked = all(name in group for name in ("X", "obs", "var", "uns"))
    return unmarked or bool(group.attrs.get("encoding-type") == "anndata")


def open_anndata(
    root: Any,
    variables: Sequence[str] | None,
    dense_field: Callable[[Any, str], Field],
    vector_reader: Callable[[Any], Reader],
) -> Source:
    """Open stored AnnData. Its variables are `X` (the default), `raw` and the layers."""
    raw = "raw." if "raw.X" in root else "raw/"
    main = {name: path for name, path in (("X", "X"), ("raw", f"{raw}X")) if path in root}
    chosen = _chosen(variables, list(main), list(root.get("layers", ())))

    def field(name: str, node: Any) -> Field:
        encoding = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
        if encoding not in ("csr_matrix", "csc_matrix"):
            return replace(dense_field(node, name), dims=DIMS, attrs={})
        height, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
        pointers = vector_reader(node["indptr"])[(slice(0, node["indptr"].shape[0]),)]
        entries = vector_reader(node["data"]), vector_reader(node["indices"])
        reader = Compressed(*entries, pointers, (height, width), by_rows=encoding == "csr_matrix")
        return reader.field(name, DIMS, node["data"].dtype)

    fields = tuple(field(name, root[main.get(key, key)]) for name, key in chosen.items())
    admit_labels("obs", fields[0].shape[0], OBJECT_BYTES)
    frames = _frame(root["obs"]), _frame(root[f"{raw}var" if "raw" in chosen.values() else "var"])
    return Source(fields, labels(frames))


def is_collection(cells: object) -> bool:
    """Whether this is an `AnnCollection`, or a part of one."""
    return not type_names(cells).isdisjoint(_COLLECTIONS)


def from_memory(cells: Any, variables: Sequence[str] | None) -> Source:
    """Open an `AnnData` object, which may be backed or lazy, or a collection of them."""
    if is_collection(cells):
        return _from_collection(cells, variables)
    main = {"X": cells.X, "raw": None if cells.raw is None else cells.raw.X}
    main = {name: matrix for name, matrix in main.items() if matrix is not None}
    chosen = _chosen(variables, list(main), [name for name in cells.layers if name])
    fields = tuple(
        replace(array_field(main[key] if key in main else _layer(cells, key)), name=name, dims=DIMS)
        for name, key in chosen.items()
    )
    genes = cells.raw.var if "raw" in chosen.values() else cells.var
    frames = [_columns_of(frame) for frame in (cells.obs, genes)]
    return Source(fields, labels(frames), lazy=any(f.is_dask for f in fields), xarray_out=True)


def _layer(cells: Any, key: str) -> Any:
    return cells.layers[key.removeprefix("layers/")]


def _from_collection(cells: Any, variables: Sequence[str] | None) -> Source:
    chosen = _chosen(variables, ["X"], cells.attrs_keys.get("layers", []))
    fields = []
    for name, key in chosen.items():
        probe = _CollectionReader(cells, key, False).rows(slice(0, _PROBED_CELLS))
        density, edges = density_of(probe), (None, np.array([0, cells.shape[1]]))
        reader = _CollectionReader(cells, key, sparse=density is not None)
        fields.append(Field(name, DIMS, cells.shape, probe.dtype, edges, reader, {}, density))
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
        part = self.cells[rows]
        return protected(part.X if self.key == "X" else _layer(part, self.key))

    def __getitem__(self, region: Region) -> Array:
        values = self.rows(region[0])
        return (scipy.sparse.csr_array(values) if self.sparse else dense(values))[:, region[1]]


def _chosen(variables: Sequence[str] | None, main: list[str], layers: list[str]) -> dict[str, str]:
    """For each variable to analyse, its key: "X", "raw" or "layers/<name>".

    `main` is which of the first two exist. Where a layer is called like one of them, only
    "adata.X" and "layers.X" say which is meant.
    """
    keys = {name: name for name in main} | {name: f"layers/{name}" for name in layers}
    clashes = set(main) & set(layers)
    if variables is None and "X" in main:
        variables = ["adata.X" if "X" in clashes else "X"]
    if unclear := sorted(clashes.intersection(variables or ())):
        raise ParameterError(
            f"{unclear[0]!r} could mean adata.{unclear[0]} or the layer of that name. Write "
            f"'adata.{unclear[0]}' or 'layers.{unclear[0]}'."
        )
    spelt_out = {f"adata.{n}": n for n in main} | {f"layers.{n}": f"layers/{n}" for n in layers}
    names = choose(variables, list(keys), [*keys, *spelt_out])
    chosen = {name: (spelt_out | keys)[name] for name in names}
    if "raw" in chosen.values() and len(chosen) > 1:
        raise ParameterError("The layer 'raw' has its own genes. Analyse it on its main.")
    return chosen


def labels(frames: Sequence[Frame]) -> xr.Dataset:
    """Make the labels. Columns are no coordinates: `select` can use them, and results omit them.

    A name that both frames have gets "obs." or "var." in front.
    """
    names = {dim: index for dim, (index, _) in zip(DIMS, frames, strict=True)}
    shared = frames[0][1].keys() & frames[1][1].keys()
    columns = {
        f"{dim}.{name}" if name in shared else str(name): (dim, np.asarray(values))
        for dim, (_, table) in zip(DIMS, frames, strict=True)
        for name, values in table.items()
        if name not in DIMS and values is not None
    }
    return xr.Dataset(columns, names)


def _columns_of(frame: Any) -> Frame:
    """Read a data frame that is in memory, or a lazy one."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_memory()
    columns = dict.fromkeys(frame.columns)
    for name, column in frame.select_dtypes(["bool", "category"]).items():
        is_flag = column.dtype.kind == "b"
        columns[name] = _flags(column.fillna(False), column.isna()) if is_flag else column
    return frame.index.to_numpy(object), columns


def _flags(values: Array, missing: Array) -> Array:
    """Make a column of flags. If some are missing, and so neither true nor false, it is text."""
    values = np.asarray(values, bool)
    return np.where(missing, "", np.where(values, "true", "false")) if missing.any() else values


def _frame(frame: Any) -> Frame:
    """Read a stored data frame."""
    if hasattr(frame, "dtype"):  # before version 0.7, an array of records
        frame = frame[:]
        index, names = frame[frame.dtype.names[0]], frame.dtype.names[1:]
    else:
        index, names = frame[frame.attrs["_index"]], frame.attrs.get("column-order", ())
    return text(index), {str(name): _column(frame[name]) for name in names}


def _column(node: Any) -> Array | None:
    if hasattr(node, "dtype"):
        return node[:] if node.dtype == np.bool_ else None
    encoding = node.attrs.get("encoding-type")
    if encoding == "nullable-boolean":
        return _flags(node["values"][:], node["mask"][:])
    return text(node) if encoding == "categorical" else None


def text(node: Any) -> Array:
    """The labels in an array of strings, which may be nullable or categorical."""
    if not hasattr(node, "dtype") and "categories" in node:
        # The code -1, for a missing value, takes the last entry.
        return np.append(text(node["categories"]), "")[node["codes"][:]]
    if not hasattr(node, "dtype"):  # values and a mask
        node = node["values"]
    return np.array([v.decode() if isinstance(v, bytes) else v for v in node[:].tolist()], object)
