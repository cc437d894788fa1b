"""Read one block of a matrix. This is the part of a pass that travels to the workers."""

import math
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, dense, namespace, numbers
from pca_dist.matrix import gpu
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid, Shape, box_region, extent, flat_positions, uncut
from pca_dist.matrix.unwritten import in_runs
from pca_dist.sources.formats.arrays import is_sparse, protected
from pca_dist.sources.formats.compressed import as_float
from pca_dist.sources.locations import storage_errors
from pca_dist.sources.readers import Region, join


class BlockReader:
    """What a worker needs to read any block. It leaves out the labels, which may be large."""

    def __init__(self, matrix: Matrix, grid: Grid) -> None:
        self.grid = grid
        self.sample_shape, self.feature_shapes = matrix.sample_shape, matrix.feature_shapes
        self.columns = grid.columns or tuple(map(uncut, matrix.feature_shapes))
        # None for a Dask array, whose chunks come through the graph.
        self.readers = [None if field.is_dask else field.values for field in matrix.fields]
        # For each variable: the sample axes, then the others.
        pairs = zip(matrix.fields, matrix.feature_axes, strict=True)
        self.axes = [[*map(field.dims.index, matrix.sample_dims), *axes] for field, axes in pairs]
        self.order, self.skipped = matrix.order, matrix.skipped
        self.per_sample, self.steps = dict(matrix.per_sample), matrix.steps
        self.device, self.location = matrix.resources.device, matrix.source.location

    def read(self, number: int, *chunks: Array) -> Block:
        """Read one block. `chunks` are its parts of the variables that are Dask arrays."""
        shapes, order = self.feature_shapes, self.order
        row_box, column_boxes = self.grid.boxes(number, shapes)
        rows, given, parts = box_region(self.grid.rows, row_box), iter(chunks), []
        for variable, box in column_boxes.items():
            columns = box_region(self.columns[variable], box)
            parts.append(self._read_box(variable, rows, columns, given))
        values, samples = join(parts, axis=1), flat_positions(rows, self.sample_shape)
        features = flat_positions(columns, shapes[variable], sum(map(math.prod, shapes[:variable])))
        if len(parts) > 1:
            features = slice(0, values.shape[1])
        del parts
        if order is not None and values.shape[1] == len(order):
            values = values[:, np.argsort(order)]
        elif order is not None:
            features = order[features]
        if len(self.skipped) and (blank := in_runs(self.skipped, numbers(samples))).any():
            values = np.where(blank[:, None], np.float32(np.nan), dense(values))
        vectors = {name: vector[samples] for name, vector in self.per_sample.items()}
        for step in self.steps:
            values = step.apply(Block(values, samples, features, vectors))
        if self.device == "cuda" and not scipy.sparse.issparse(values):
            values = gpu.upload(values)
        return Block(values, samples, features, vectors)

    def _read_box(
        self, variable: int, rows: Region, columns: Region, chunks: Iterator[Array]
    ) -> Array:
        """One variable's part of a block, flattened where it lies: nothing moves between blocks."""
        axes, reader = self.axes[variable], self.readers[variable]
        if reader is None:
            values = protected(next(chunks))
        else:
            region = dict(zip(axes, rows + columns, strict=True))
            with storage_errors(f"read {self.location}") if self.location else nullcontext():
                values = reader[tuple(region[axis] for axis in range(len(axes)))]
        shape = math.prod(extent(rows)), math.prod(extent(columns))
        if is_sparse(values):
            return _as_csr(values, axes, shape)
        values = values.transpose(axes).reshape(shape)
        is_extended = namespace(values) is np and values.dtype.itemsize > 8
        return values.astype(np.float64) if is_extended else values


def _as_csr(values: scipy.sparse.sparray, axes: list[int], shape: Shape) -> scipy.sparse.csr_array:
    if not scipy.sparse.issparse(values):
        values = values.transpose(axes).reshape(shape).tocsr()
    elif axes != [0, 1]:
        values = values.T
    values = scipy.sparse.csr_array(values)
    values.data = as_float(values.data)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values
