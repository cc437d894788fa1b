"""Read one block of a matrix. This is the part of a pass that travels to the workers."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, DenseOrSparse, dense, namespace, numbers, to_host
from pca_dist.matrix import gpu
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid, Shape, box_region, extent, flat_positions, uncut
from pca_dist.matrix.rates import note_read, timed_name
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
        self.n_features = matrix.shape[1]
        self.per_sample, self.steps = dict(matrix.per_sample), matrix.steps
        self.device, self.location = matrix.resources.device, matrix.source.location
        self.timed_name, self.bytes_per_value = timed_name(matrix), matrix.bytes_per_value

    def read(self, number: int, *chunks: Array) -> Block:
        """Read one block. `chunks` are its parts of the variables that are Dask arrays."""
        shapes = self.feature_shapes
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
        vectors = {name: vector[samples] for name, vector in self.per_sample.items()}
        block, steps = Block(values, samples, features, vectors), list(self.steps)
        del values
        if len(self.skipped) and (blank := in_runs(self.skipped, numbers(samples))).any():
            blanked = np.where(blank[:, None], np.float32(np.nan), dense(block.values))
            block = replace(block, values=blanked)
        # Steps measure all the source's columns. Once none is left to do so, the rest can go.
        while any(step.measures and step.name not in vectors for step in steps):
            if steps[0].name in vectors:
                block = replace(block, values=steps.pop(0).apply(block))
            else:
                vectors[steps[0].name] = steps[0].conclude(
                    steps[0].measure(block), numbers(samples)
                )
        block = self._as_features(block)
        for step in steps:
            block = replace(block, values=step.apply(block))
        if self.device == "cuda" and not scipy.sparse.issparse(block.values):
            block = replace(block, values=gpu.upload(block.values))
        return block

    def _as_features(self, block: Block) -> Block:
        """From the source's columns to features. Whole rows get them all, in order."""
        if self.order is None:
            return block
        features = self.order[block.columns]
        picks = np.flatnonzero(features >= 0)
        if self.grid.cuts_rows:
            values = block.values if len(picks) == len(features) else _columns(block.values, picks)
            return replace(block, values=values, columns=features[picks])
        places = np.full(self.n_features, -1)
        places[features[picks]] = picks
        return replace(block, values=_columns(block.values, places), columns=slice(0, len(places)))

    def _read_box(
        self, variable: int, rows: Region, columns: Region, chunks: Iterator[Array]
    ) -> Array:
        """One variable's part of a block, flattened where it lies: nothing moves between blocks."""
        axes, reader = self.axes[variable], self.readers[variable]
        shape, start = (math.prod(extent(rows)), math.prod(extent(columns))), time.perf_counter()
        if reader is None:
            values = protected(next(chunks))
        else:
            region = dict(zip(axes, rows + columns, strict=True))
            with storage_errors(f"read {self.location}") if self.location else nullcontext():
                values = reader[tuple(region[axis] for axis in range(len(axes)))]
            if self.timed_name:
                note_read(self.timed_name, math.prod(shape) * self.bytes_per_value, start)
        if is_sparse(values):
            return _as_csr(values, axes, shape)
        values = values.transpose(axes).reshape(shape)
        is_extended = namespace(values) is np and values.dtype.itemsize > 8
        return values.astype(np.float64) if is_extended else values


def _columns(values: DenseOrSparse, places: Array) -> DenseOrSparse:
    """A copy of the columns at these places, with NaN for the place -1."""
    if (places < 0).any():
        values = values if scipy.sparse.issparse(values) else to_host(values)
        absent = np.full((values.shape[0], 1), np.nan, np.float32)
        values, places = join([values, absent], axis=1), places % (values.shape[1] + 1)
    if scipy.sparse.issparse(values):
        return values[:, places]
    xp = namespace(values)
    return xp.take(values, xp.asarray(places), axis=1)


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
