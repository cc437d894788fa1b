"""Single-cell HDF5 files: AnnData's .h5ad, and the count matrices of 10x Genomics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.errors import StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats import anndata
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.compressed import Compressed
from pca_dist.sources.readers import Region
from pca_dist.sources.selection import at_positions
from pca_dist.sources.source import Field, Source

SUFFIXES = (".h5ad", ".h5")
_10X_LABELS = ("barcodes", "features/name")


@dataclass(frozen=True)
class _Reader:
    """Opens the file for each read, because a handle cannot travel to a worker."""

    path: str
    key: str

    def __getitem__(self, region: Region) -> Array:
        with _file(self.path) as file:
            return file[self.key][region]


def _file(path: str) -> Any:
    return require("h5py", "h5ad", "Reading .h5ad and .h5 files").File(path, "r")


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    """Open a file of cells. None for another kind of .h5 file, which may be NetCDF."""
    if not path.lower().endswith(SUFFIXES):
        return None
    with _file(path) as file:
        if anndata.is_anndata(file):
            return anndata.open_anndata(file, variables, _dense_field, _vector_reader)
        if "matrix/features" in file:
            return _from_10x(file["matrix"], variables)
    if path.lower().endswith(".h5ad"):
        raise StoreError(f"{path} is an HDF5 file, but not AnnData. Check the path.")
    return None


def _dense_field(node: Any, name: str) -> Field:
    field = Field.of(node, name, anndata.DIMS, _Reader(node.file.filename, node.name), node.chunks)
    if not node.chunks or not (absent := _absent_chunks(node)).any():
        return field
    subject = f"{node.name} in {node.file.filename}"
    return field.with_absent_chunks(absent, node.fillvalue, subject)


def _absent_chunks(node: Any) -> Array:
    """Mark the chunks that were never written. HDF5, like Zarr, reads them as the fill value."""
    counts = -(-np.array(node.shape) // node.chunks)
    absent = np.full(counts, node.id.get_num_chunks() < counts.prod())

    def note(chunk: Any) -> None:
        absent[tuple(np.array(chunk.chunk_offset) // node.chunks)] = False

    if absent.any():
        node.id.chunk_iter(note)
    return absent


def _vector_reader(node: Any) -> _Reader:
    """Open an array of a sparse matrix. HDF5 stores chunks of zeros, so none may be absent."""
    if node.chunks and (absent := _absent_chunks(node)).any():
        raise StoreError(
            f"Chunk {absent.argmax()} of {node.name} in {node.file.filename} was never written. "
            "Finish writing the file."
        )
    return _Reader(node.file.filename, node.name)


def _from_10x(matrix: Any, variables: Sequence[str] | None) -> Source:
    """Open a 10x matrix: genes by cells, compressed by column, is cells by genes, by row.

    Only the genes are read, since the antibody and guide counts beside them have other scales.
    """
    (name,) = choose(variables, ["X"], ["X"])
    genes, cells = map(int, matrix["shape"][:])
    data, indices = _vector_reader(matrix["data"]), _vector_reader(matrix["indices"])
    reader = Compressed(data, indices, matrix["indptr"][:], (cells, genes), by_rows=True)
    frames: list[anndata.Frame] = [(anndata.text(matrix[key]), {}) for key in _10X_LABELS]
    field = reader.field(name, anndata.DIMS, matrix["data"].dtype)
    source = Source((field,), anndata.labels(frames))
    is_gene = anndata.text(matrix["features/feature_type"]) == "Gene Expression"
    mixed = is_gene.any() and not is_gene.all()
    return at_positions(source, {anndata.DIMS[1]: np.flatnonzero(is_gene)} if mixed else {})
