"""AnnData on disk. Zarr and HDF5 groups hold the same layout, so one reader serves both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.fields import Field, Source
from pca_dist.data.sources.choice import choose
from pca_dist.data.sources.compressed import Compressed
from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array

_DIMS = ("obs", "var")


def is_anndata(group: Any) -> bool:
    return bool(group.attrs.get("encoding-type") == "anndata")


def open_anndata(
    root: Any,
    variables: Sequence[str] | None,
    dense_field: Callable[[Any, str], Field],
    vector_reader: Callable[[Any], Any],
) -> Source:
    """The variables are `X` (the default), `raw` and the names of the layers."""
    paths = {"X": "X", "raw": "raw/X"}
    paths |= {name: f"layers/{name}" for name in (root["layers"] if "layers" in root else ())}
    present = [name for name, path in paths.items() if path in root]
    names = choose(["X"] if variables is None and "X" in present else variables, present, present)
    if "raw" in names and len(names) > 1:
        raise ParameterError("The layer 'raw' has its own genes. Analyse it on its own.")
    fields = tuple(_matrix(root[paths[name]], name, dense_field, vector_reader) for name in names)
    genes = root["raw/var" if "raw" in names else "var"]
    labels = xr.Dataset(coords={"obs": _names(root["obs"]), "var": _names(genes)})
    flags = {
        name: (dim, np.asarray(frame[name][:]))
        for dim, frame in zip(_DIMS, (root["obs"], genes), strict=True)
        for name in map(str, frame.attrs.get("column-order", ()))
        if getattr(frame[name], "dtype", None) == np.bool_ and name not in _DIMS
    }
    return Source(fields, labels.assign(flags))


def _matrix(
    node: Any,
    name: str,
    dense_field: Callable[[Any, str], Field],
    vector_reader: Callable[[Any], Any],
) -> Field:
    encoding = node.attrs.get("encoding-type")
    if encoding not in ("csr_matrix", "csc_matrix"):
        return replace(dense_field(node, name), dims=_DIMS, attrs={})
    height, width = map(int, node.attrs["shape"])
    pointers = vector_reader(node["indptr"])[(slice(0, node["indptr"].shape[0]),)]
    reader = Compressed(
        vector_reader(node["data"]),
        vector_reader(node["indices"]),
        pointers,
        (height, width),
        by_rows=encoding == "csr_matrix",
    )
    return reader.field(name, _DIMS, node["data"].dtype)


def _names(frame: Any) -> Array:
    index = frame[frame.attrs["_index"]]
    if not hasattr(index, "dtype"):  # a nullable string array: values and a mask
        index = index["values"]
    names = index.asstr()[:] if hasattr(index, "asstr") else index[:]
    return np.asarray(names).astype(object)
