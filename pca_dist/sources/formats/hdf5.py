"""Single-cell HDF5 files: AnnData's .h5ad, and the count matrices of 10x Genomics."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.errors import StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import FileReader, stamp_at
from pca_dist.sources.formats import anndata
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.compressed import Compressed
from pca_dist.sources.formats.hdf5_reader import LibraryReader, hdf5_file, reader_of
from pca_dist.sources.formats.listing import format_by_suffix
from pca_dist.sources.readers import Reader
from pca_dist.sources.selection import at_positions
from pca_dist.sources.source import Field, Source

_10X_LABELS = ("barcodes", "features/name")


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    """Open a file of cells. None for another kind of .h5 file, which may be NetCDF."""
    if format_by_suffix(path) != "HDF5":
        return None
    require("h5py", "h5ad", "Reading .h5ad and .h5 files")
    with hdf5_file(path) as file:
        if anndata.is_anndata(file):
            return anndata.open_anndata(file, variables, _Storage(path))
        if "matrix/features" in file:
            return _from_10x(file["matrix"], variables, _Storage(path))
    if path.lower().endswith(".h5ad"):
        raise StoreError(f"{path} is an HDF5 file, but not AnnData. Check the path.")
    return None


def matrix_field(node: Any) -> Field:
    """Open a matrix of a local file that someone else has opened."""
    path = os.path.abspath(node.file.filename)
    field = anndata.matrix_field(node, _Storage(path))
    return replace(field, values=FileReader(field.values, path, stamp_at(path)))


@dataclass(frozen=True)
class _Storage:
    path: str

    def dense(self, node: Any) -> Field:
        field = Field.of(node, None, anndata.DIMS, reader_of(node, self.path), node.chunks)
        if not node.chunks or not (absent := _absent_chunks(node)).any():
            return field
        return field.with_absent_chunks(absent, node.fillvalue, f"{node.name} in {self.path}")

    def vector(self, node: Any) -> Reader:
        """HDF5 stores chunks of zeros too, so none of a sparse matrix may be absent."""
        if node.chunks and (absent := _absent_chunks(node)).any():
            raise StoreError(
                f"Chunk {absent.argmax()} of {node.name} in {self.path} was never written. "
                "Finish writing the file."
            )
        return reader_of(node, self.path)

    def column(self, node: Any) -> Reader:
        return LibraryReader(self.path, node.name)


def _absent_chunks(node: Any) -> Array:
    """Mark the chunks that were never written. HDF5, like Zarr, reads them as the fill value."""
    counts = -(-np.array(node.shape) // node.chunks)
    absent = np.full(counts, node.id.get_num_chunks() < counts.prod())

    def note(chunk: Any) -> None:
        absent[tuple(np.array(chunk.chunk_offset) // node.chunks)] = False

    if absent.any():
        node.id.chunk_iter(note)
    return absent


def _from_10x(matrix: Any, variables: Sequence[str] | None, storage: _Storage) -> Source:
    """Open a 10x matrix: genes by cells, compressed by column, is cells by genes, by row.

    Only the genes are read, since the antibody and guide counts beside them have other scales.
    """
    (name,) = choose(variables, ["X"], ["X"])
    genes, cells = map(int, matrix["shape"][:])
    data, indices = storage.vector(matrix["data"]), storage.vector(matrix["indices"])
    reader = Compressed(data, indices, matrix["indptr"][:], (cells, genes), by_rows=True)
    frames: list[anndata.Frame] = [(anndata.text(matrix[key]), {}) for key in _10X_LABELS]
    field = reader.field(name, anndata.DIMS, matrix["data"].dtype)
    source = Source((field,), anndata.labels(frames))
    is_gene = anndata.text(matrix["features/feature_type"]) == "Gene Expression"
    mixed = is_gene.any() and not is_gene.all()
    return at_positions(source, {anndata.DIMS[1]: np.flatnonzero(is_gene)} if mixed else {})
