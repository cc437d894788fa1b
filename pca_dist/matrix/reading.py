"""Read one block of a matrix. This is the part of a pass that travels to the workers."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TypedDict

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array, dense, namespace, numbers
from pca_dist.matrix import gpu
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid, Shape, box_region, extent, flat_positions, uncut
from pca_dist.matrix.step import Step
from pca_dist.matrix.unwritten import in_runs
from pca_dist.sources.formats.arrays import is_sparse, protected
from pca_dist.sources.formats.compressed import as_float
from pca_dist.sources.locations import storage_errors
from pca_dist.sources.readers import Reader, Region, join


class Readers(TypedDict):
    """What a worker needs to read any block. It leaves out the labels, which may be large."""

    grid: Grid
    sample_shape: Shape
    feature_shapes: tuple[Shape, ...]
    variables: list[Reader | None]  # None for a Dask array, whose chunks come through the graph
    axes: list[list[int]]  # for each variable: the sample axes, then the others
    order: Array | None
    skipped: Array
    per_sample: dict[str, Array]
    steps: tuple[Step, ...]
    device: str
    location: str | None


def readers_for(matrix: Matrix, grid: Grid) -> Readers:
    pairs = zip(matrix.fields, matrix.feature_axes, strict=True)
    return Readers(
        grid=grid,
        sample_shape=matrix.sample_shape,
        feature_shapes=matrix.feature_shapes,
        variables=[None if field.is_dask else field.values for field in matrix.fields],
        axes=[[*map(field.dims.index, matrix.sample_dims), *axes] for field, axes in pairs],
        order=matrix.order,
        skipped=matrix.skipped,
        per_sample=dict(matrix.per_sample),
        steps=matrix.steps,
        device=matrix.resources.device,
        location=matrix.source.location,
    )


def read_block(readers: Readers, number: int, *chunks: Array) -> Block:
    """The block of that number. `chunks` are its parts of the variables that are Dask arrays."""
    grid, shapes, order = readers["grid"], readers["feature_shapes"], readers["order"]
    row_box, column_boxes = grid.boxes(number, shapes)
    rows, given, parts = box_region(grid.rows, row_box), iter(chunks), []
    for variable, box in column_boxes.items():
        cuts = grid.columns[variable] if grid.columns else uncut(shapes[variable])
        columns = box_region(cuts, box)
        parts.append(_read_box(readers, variable, rows, columns, given))
    values, samples = join(parts, axis=1), flat_positions(rows, readers["sample_shape"])
    features = flat_positions(columns, shapes[variable], sum(map(math.prod, shapes[:variable])))
    if len(parts) > 1:
        features = slice(0, values.shape[1])
    del parts
    if order is not None and values.shape[1] == len(order):
        values = values[:, np.argsort(order)]
    elif order is not None:
        features = order[features]
    if len(runs := readers["skipped"]) and (blank := in_runs(runs, numbers(samples))).any():
        values = np.where(blank[:, None], np.float32(np.nan), dense(values))
    vectors = {name: vector[samples] for name, vector in readers["per_sample"].items()}
    for step in readers["steps"]:
        values = step.apply(Block(values, samples, features, vectors))
    if readers["device"] == "cuda" and not scipy.sparse.issparse(values):
        values = gpu.upload(values)
    return Block(values, samples, features, vectors)


def _read_box(
    readers: Readers, variable: int, rows: Region, columns: Region, chunks: Iterator[Array]
) -> Array:
    """One variable's part of a block, flattened where it lies: nothing moves between blocks."""
    axes, reader = readers["axes"][variable], readers["variables"][variable]
    if reader is None:
        values = protected(next(chunks))
    else:
        region, location = dict(zip(axes, rows + columns, strict=True)), readers["location"]
        with storage_errors(f"read {location}") if location else nullcontext():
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
