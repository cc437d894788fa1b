"""AnnData. On disk, Zarr and HDF5 groups hold the same layout, so one reader serves both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.fields import Field, Source
from pca_dist.data.sources.choice import choose
from pca_dist.data.sources.compressed import Compressed
from pca_dist.data.sources.objects import from_array
from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array

DIMS = ("obs", "var")


def is_anndata(group: Any) -> bool:
    # Versions before 0.8 do not mark the root.
    unmarked = all(name in group for name in ("X", "obs", "var", "uns"))
    return unmarked or bool(group.attrs.get("encoding-type") == "anndata")


def open_anndata(
    root: Any,
    variables: Sequence[str] | None,
    dense_field: Callable[[Any, str], Field],
    vector_reader: Callable[[Any], Any],
) -> Source:
    """The variables are `X` (the default), `raw` and the names of the layers."""
    raw = "raw." if "raw.X" in root else "raw/"
    paths = {"X": "X", "raw": f"{raw}X"}
    paths |= {name: f"layers/{name}" for name in root.get("layers", ())}
    present = [name for name, path in paths.items() if path in root]
    names = _chosen(variables, present)
    fields = tuple(_matrix(root[paths[name]], name, dense_field, vector_reader) for name in names)
    frames = _frame(root["obs"]), _frame(root[f"{raw}var" if "raw" in names else "var"])
    return Source(fields, labels(frames))


def from_memory(cells: Any, variables: Sequence[str] | None) -> Source:
    """An `anndata.AnnData` object."""
    present = ["X"] * (cells.X is not None) + ["raw"] * (cells.raw is not None)
    names = _chosen(variables, present + [name for name in cells.layers if name])
    owner = cells.raw if "raw" in names else cells
    sources = [from_array(cells.layers.get(name, owner.X), None) for name in names]
    fields = [replace(s.fields[0], name=n, dims=DIMS) for s, n in zip(sources, names, strict=True)]
    frames = [
        (frame.index.to_numpy(object), dict(frame.select_dtypes(["bool", "category"]).items()))
        for frame in (cells.obs, owner.var)
    ]
    return Source(tuple(fields), labels(frames), lazy=any(s.lazy for s in sources), xarray_out=True)


def _chosen(variables: Sequence[str] | None, present: list[str]) -> list[str]:
    names = choose(["X"] if variables is None and "X" in present else variables, present, present)
    if "raw" in names and len(names) > 1:
        raise ParameterError("The layer 'raw' has its own genes. Analyse it on its own.")
    return names


def labels(frames: Sequence[tuple[Array, dict[str, Any]]]) -> xr.Dataset:
    """Columns are variables and not coordinates: `select` can use them, and results omit them."""
    names = {dim: index for dim, (index, _) in zip(DIMS, frames, strict=True)}
    columns = {
        str(name): (dim, np.asarray(values))
        for dim, (_, own) in zip(DIMS, frames, strict=True)
        for name, values in own.items()
        if name not in DIMS
    }
    return xr.Dataset(columns, names)


def _matrix(
    node: Any,
    name: str,
    dense_field: Callable[[Any, str], Field],
    vector_reader: Callable[[Any], Any],
) -> Field:
    encoding = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if encoding not in ("csr_matrix", "csc_matrix"):
        return replace(dense_field(node, name), dims=DIMS, attrs={})
    height, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    pointers = vector_reader(node["indptr"])[(slice(0, node["indptr"].shape[0]),)]
    reader = Compressed(
        vector_reader(node["data"]),
        vector_reader(node["indices"]),
        pointers,
        (height, width),
        by_rows=encoding == "csr_matrix",
    )
    return reader.field(name, DIMS, node["data"].dtype)


def _frame(frame: Any) -> tuple[Array, dict[str, Array]]:
    """The names of the cells or genes, and their true-or-false and categorical columns."""
    if hasattr(frame, "dtype"):  # before version 0.7, an array of records
        frame = frame[:]
        index, columns = frame[frame.dtype.names[0]], frame.dtype.names[1:]
    else:
        index, columns = frame[frame.attrs["_index"]], frame.attrs.get("column-order", ())
    found = {}
    for name, column in ((str(name), frame[name]) for name in columns):
        if getattr(column, "dtype", None) == np.bool_:
            found[name] = column[:]
        elif not hasattr(column, "dtype") and column.attrs.get("encoding-type") == "categorical":
            # The code -1, for a missing value, takes the last entry.
            found[name] = np.append(text(column["categories"]), "")[column["codes"][:]]
    return text(index), found


def text(node: Any) -> Array:
    if not hasattr(node, "dtype"):  # a nullable string array: values and a mask
        node = node["values"]
    return np.array([v.decode() if isinstance(v, bytes) else v for v in node[:].tolist()], object)
