"""Table: a source seen as a matrix of samples by features."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import xarray as xr

from pca_dist.data import gpu
from pca_dist.data.fields import Field, Source
from pca_dist.data.layout import Layout, coords_along, describe_position
from pca_dist.data.locations import is_remote, storage_errors
from pca_dist.data.partition import Axes, Box, Cuts, Grid
from pca_dist.data.readers import Edges, join
from pca_dist.data.sources.compressed import as_float
from pca_dist.data.sources.objects import is_sparse, read_only
from pca_dist.data.sources.zarr_reader import ZarrReader
from pca_dist.data.unwritten import Unwritten, find_unwritten
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, dense, namespace
from pca_dist.linalg.scaling import seasons_of


@dataclass(frozen=True)
class Block:
    """What a kernel is given. Dense values may be overwritten unless they are read-only."""

    values: Any  # (rows, columns): a dense array or SciPy CSR, in the source's dtype
    rows: slice | Array  # which samples
    columns: slice | Array  # which features
    per_sample: dict[str, Array]  # the table's, for these rows

    @property
    def seasons(self) -> Array | None:
        """Of each sample, if there are anomalies. A fit knows them by their groups."""
        if "season" not in self.per_sample and "group" in self.per_sample:
            return seasons_of(self.per_sample["group"])
        return self.per_sample.get("season")


@dataclass(frozen=True)
class Table:
    source: Source
    sample_dims: tuple[str, ...]
    unwritten: Unwritten
    order: Array | None = None  # the feature that each column of the source holds
    per_sample: dict[str, Array] = field(default_factory=dict)  # vectors that go with the rows
    layout: Layout | None = None  # the one whose features its columns are known to be

    @classmethod
    def of(
        cls,
        source: Source,
        sample_dims: tuple[str, ...],
        unwritten: str,
        order: Array | None = None,
        layout: Layout | None = None,
    ) -> "Table":
        sizes = [{dim: field.sizes[dim] for dim in sample_dims} for field in source.fields]
        if any(other != sizes[0] for other in sizes):
            raise DataError(f"The variables have different numbers of samples: {sizes}.")
        absent = find_unwritten(source.fields, sizes[0], unwritten)
        table = cls(source, sample_dims, absent, order, layout=layout)
        for size, what in zip(table.shape, ("sample", "feature"), strict=True):
            if not size:
                raise DataError(
                    f"The data has no {what}s: 0 {what}(s) (shape={table.shape}) while a minimum "
                    "of 1 is required. Check the source and any selection."
                )
        return table

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.source.fields

    @cached_property
    def sample_sizes(self) -> dict[str, int]:
        return {dim: self.fields[0].sizes[dim] for dim in self.sample_dims}

    @cached_property
    def sample_coords(self) -> xr.Dataset | None:
        """With the scalar ones too if there is no sample dimension, as for one time step."""
        labels = self.source.labels
        return (
            None if labels is None else coords_along(labels, self.sample_dims, not self.sample_dims)
        )

    @cached_property
    def sample_axes(self) -> Axes:
        """Chunked like the variable with the longest chunks, so that none of them is split."""

        def coarsest(dim: str) -> Edges:
            chunked = [e for f in self.fields if (e := f.edges[f.dims.index(dim)]) is not None]
            return min(chunked, key=len, default=None)

        return Axes(tuple(self.sample_sizes.values()), tuple(map(coarsest, self.sample_dims)))

    @cached_property
    def feature_axes(self) -> tuple[Axes, ...]:
        def axes(field: Field) -> Axes:
            kept = [axis for axis, dim in enumerate(field.dims) if dim not in self.sample_dims]
            return Axes(tuple(field.shape[a] for a in kept), tuple(field.edges[a] for a in kept))

        return tuple(map(axes, self.fields))

    @cached_property
    def shape(self) -> tuple[int, int]:
        features = sum(math.prod(axes.shape) for axes in self.feature_axes)
        return math.prod(self.sample_sizes.values()), features

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest float that holds every value exactly."""
        return np.result_type(np.float32, *(field.dtype for field in self.fields))

    @cached_property
    def has_dask(self) -> bool:
        return any(field.is_dask for field in self.fields)

    @cached_property
    def is_on_gpu(self) -> bool:
        return any(field.on_gpu for field in self.fields)

    @cached_property
    def is_remote(self) -> bool:
        """Whether reading it means waiting for a network."""
        source = self.source
        return source.lazy and not source.staged and is_remote(source.location or "")

    @cached_property
    def is_sparse(self) -> bool:
        return any(field.density is not None for field in self.fields)

    @cached_property
    def bytes_per_value(self) -> float:
        """In memory, as read."""
        if not self.is_sparse:
            return float(np.result_type(*(field.dtype for field in self.fields)).itemsize)
        density = max(1.0 if field.density is None else field.density for field in self.fields)
        return max(density, 1 / self.shape[1]) * (self.dtype.itemsize + 4)

    @cached_property
    def is_read_in_place(self) -> bool:
        """Whether a block is decoded straight into the memory that kernels then work in."""
        first = self.fields[0]
        as_stored = first.dims[: len(self.sample_dims)] == self.sample_dims and self.order is None
        alone = len(self.fields) == 1 and not len(self.unwritten.skipped)
        return alone and as_stored and isinstance(first.values, ZarrReader)

    @cached_property
    def chunk_bytes(self) -> int:
        """The most that is decoded at once."""
        sizes = (
            f.chunk_values * f.dtype.itemsize * min(1, 3 * (f.density or 1)) for f in self.fields
        )
        return int(max(sizes))

    def rereads(self, grid: Grid) -> float:
        """How many times the store is read, in effect, by one pass over these blocks."""
        factor = self.sample_axes.rereads(grid.rows)
        if grid.columns:
            factor *= max(map(Axes.rereads, self.feature_axes, grid.columns))
        return factor

    def with_per_sample(self, **vectors: Array) -> "Table":
        return replace(self, per_sample=self.per_sample | vectors)

    def describe(self, sample: int) -> str:
        return describe_position(sample, self.sample_sizes, self.sample_coords)

    def loader(self, grid: Grid, device: str) -> "Loader":
        axes = [
            [*map(f.dims.index, self.sample_dims)]
            + [axis for axis, dim in enumerate(f.dims) if dim not in self.sample_dims]
            for f in self.fields
        ]
        blank = None
        if len(self.unwritten.skipped):
            blank = np.zeros(self.shape[0], bool)
            blank[self.unwritten.skipped] = True
        readers = [None if field.is_dask else field.values for field in self.fields]
        whole, location = tuple(map(Axes.whole, self.feature_axes)), self.source.location
        return Loader(
            grid, whole, readers, axes, self.order, blank, self.per_sample, device, location
        )


@dataclass(frozen=True)
class Loader:
    """The part of a Table that travels to workers."""

    grid: Grid
    whole: tuple[Cuts, ...]  # each variable's features, uncut
    readers: list[Any]  # None for a Dask array, whose chunks come through the graph
    axes: list[list[int]]  # for each variable: the sample axes, then the others
    order: Array | None
    blank: Array | None
    per_sample: dict[str, Array]
    device: str
    location: str | None

    def __call__(self, block: int, *chunks: Any) -> Block:
        """Read the block of that number."""
        given, (rows, columns) = iter(chunks), self.grid.boxes(block, self.whole)
        parts = [
            self._matrix(number, rows, box, next(given) if self.readers[number] is None else None)
            for number, box in columns.items()
        ]
        values, samples = join(parts, axis=1), rows.index()
        features = (
            next(iter(columns.values())).index() if len(parts) == 1 else slice(0, values.shape[1])
        )
        if self.order is not None and values.shape[1] == len(self.order):
            values = values[:, np.argsort(self.order)]
        elif self.order is not None:
            features = self.order[features]
        if self.blank is not None and self.blank[samples].any():
            values = np.where(self.blank[samples, None], np.float32(np.nan), dense(values))
        if self.device == "cuda" and not scipy.sparse.issparse(values):
            values = gpu.upload(values)
        return Block(values, samples, features, {k: v[samples] for k, v in self.per_sample.items()})

    def _matrix(self, number: int, rows: Box, columns: Box, chunk: Any) -> Any:
        """Flatten the box where it lies: nothing is shuffled between blocks."""
        axes = self.axes[number]
        if chunk is None:
            region = dict(zip(axes, rows.region + columns.region, strict=True))
            with storage_errors(f"read {self.location}") if self.location else nullcontext():
                values = self.readers[number][tuple(region[axis] for axis in range(len(axes)))]
        else:
            values = read_only(chunk)
        shape = math.prod(rows.extent), math.prod(columns.extent)
        if not is_sparse(values):
            values = values.transpose(axes).reshape(shape)
            wider = namespace(values) is np and values.dtype.itemsize > 8
            return values.astype(np.float64) if wider else values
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
