"""AnnData. On disk, Zarr and HDF5 groups hold the same layout, so one reader serves both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.compressed import Compressed
from pca_dist.sources.label_memory import OBJECT_BYTES, admit_labels
from pca_dist.sources.lazy_labels import lazy_values
from pca_dist.sources.readers import Reader
from pca_dist.sources.source import Field, Source

DIMS = ("obs", "var")
# The names of the cells or genes, and their columns: None for those of no use.
Frame: TypeAlias = tuple[Array, dict[str, Array | None]]


def is_anndata(group: Any) -> bool:
    # Versions before 0.8 do not mark the root.
    unmarked = all(name in group for name in ("X", "obs", "var", "uns"))
    return unmarked or bool(group.attrs.get("encoding-type") == "anndata")


class Storage(Protocol):
    """How the arrays of a Zarr store, or of an HDF5 file, are read."""

    def dense(self, node: Any) -> Field:
        """A dense matrix."""

    def vector(self, node: Any) -> Reader:
        """One of the three arrays of a sparse matrix."""

    def column(self, node: Any) -> Reader:
        """A numeric column of the cells or the genes."""


def open_anndata(root: Any, variables: Sequence[str] | None, storage: Storage) -> Source:
    """Open stored AnnData. Its variables are `X` (the default), `raw` and the layers."""
    raw = "raw." if "raw.X" in root else "raw/"
    main = {name: path for name, path in (("X", "X"), ("raw", f"{raw}X")) if path in root}
    chosen = chosen_keys(variables, list(main), list(root.get("layers", ())))
    matrices = {name: matrix_field(root[main.get(k, k)], storage) for name, k in chosen.items()}
    fields = tuple(replace(field, name=name) for name, field in matrices.items())
    admit_labels("obs", fields[0].shape[0], OBJECT_BYTES)
    genes = f"{raw}var" if "raw" in chosen.values() else "var"
    return Source(fields, labels([_frame(root[key], storage) for key in ("obs", genes)]))


def matrix_field(node: Any, storage: Storage) -> Field:
    """Open one stored matrix, dense or sparse."""
    encoding = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if encoding not in ("csr_matrix", "csc_matrix"):
        return replace(storage.dense(node), dims=DIMS, attrs={})
    height, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    pointers = storage.vector(node["indptr"])[(slice(0, node["indptr"].shape[0]),)]
    entries = storage.vector(node["data"]), storage.vector(node["indices"])
    reader = Compressed(*entries, pointers, (height, width), by_rows=encoding == "csr_matrix")
    return reader.field(None, DIMS, node["data"].dtype)


def chosen_keys(
    variables: Sequence[str] | None, main: list[str], layers: list[str]
) -> dict[str, str]:
    """For each variable to analyse, its key: "X", "raw" or "layers/<name>".

    `main` is which of the first two exist. Where a layer is called like one of them, only
    "adata.X" and "layers.X" say which is meant.
    """
    layers = [name for name in layers if name]  # later versions list X as the layer None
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
        raise ParameterError("The layer 'raw' has its own genes. Analyse it on its own.")
    return chosen


def labels(frames: Sequence[Frame]) -> xr.Dataset:
    """Make the labels. Columns are no coordinates: `select` can use them, and results omit them.

    A name that both frames have gets "obs." or "var." in front.
    """
    names = {dim: index for dim, (index, _) in zip(DIMS, frames, strict=True)}
    shared = frames[0][1].keys() & frames[1][1].keys()
    columns = {
        f"{dim}.{name}" if name in shared else str(name): (dim, values)
        for dim, (_, table) in zip(DIMS, frames, strict=True)
        for name, values in table.items()
        if name not in DIMS and values is not None
    }
    return xr.Dataset(columns, names)


def flags(values: Array, missing: Array) -> Array:
    """Make a column of flags. If some are missing, and so neither true nor false, it is text."""
    values = np.asarray(values, bool)
    return np.where(missing, "", np.where(values, "true", "false")) if missing.any() else values


def _frame(frame: Any, storage: Storage) -> Frame:
    """Read a stored data frame."""
    if hasattr(frame, "dtype"):  # before version 0.7, an array of records
        frame = frame[:]
        index, names = frame[frame.dtype.names[0]], frame.dtype.names[1:]
    else:
        index, names = frame[frame.attrs["_index"]], frame.attrs.get("column-order", ())
    return text(index), {str(name): _column(frame[name], storage) for name in names}


def _column(node: Any, storage: Storage) -> Array | None:
    """A column of flags, numbers or categories. Numbers are only read once they are used."""
    if hasattr(node, "dtype"):
        if node.dtype.kind in "iuf" and node.ndim == 1 and not isinstance(node, np.ndarray):
            return lazy_values(storage.column(node), node.shape, node.dtype)
        return node[:] if node.dtype.kind in "biuf" and node.ndim == 1 else None
    encoding = node.attrs.get("encoding-type")
    if encoding == "nullable-boolean":
        return flags(node["values"][:], node["mask"][:])
    if encoding == "nullable-integer":
        return np.where(node["mask"][:], np.nan, node["values"][:])
    return text(node) if encoding == "categorical" else None


def text(node: Any) -> Array:
    """The labels in an array of strings, which may be nullable or categorical."""
    if not hasattr(node, "dtype") and "categories" in node:
        # The code -1, for a missing value, takes the last entry.
        return np.append(text(node["categories"]), "")[node["codes"][:]]
    if not hasattr(node, "dtype"):  # values and a mask
        node = node["values"]
    return np.array([v.decode() if isinstance(v, bytes) else v for v in node[:].tolist()], object)
