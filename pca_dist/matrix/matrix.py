"""Matrix: a source seen as samples by features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Recipe
from pca_dist.matrix import partition
from pca_dist.matrix.layout import Layout, describe_position
from pca_dist.matrix.partition import Grid, Shape
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.step import Step
from pca_dist.matrix.unwritten import NO_RUNS, find_unwritten, in_runs, runs_of
from pca_dist.sources.coordinates import coords_along
from pca_dist.sources.dimensions import ordered_dim, time_dims
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.sources.locations import is_remote
from pca_dist.sources.readers import Edges
from pca_dist.sources.selection import at_positions
from pca_dist.sources.source import Field, Source


@dataclass(frozen=True)
class Matrix:
    """Opened data, and where to work on it. Nothing is read until a pass is made over its blocks.

    A *time step* is one position along the dimension in which the samples follow one another: one
    sample, or all the members of an ensemble at one time.
    """

    source: Source
    sample_dims: tuple[str, ...]
    layout: Layout  # the features that its columns are
    resources: Resources
    recipe: Recipe  # how a fit is to centre and scale it
    order: Array | None = None  # the feature that each column of the source holds, if not in turn
    per_sample: Mapping[str, Array] = field(default_factory=dict)  # vectors that go with the rows
    skipped: Array = field(default_factory=lambda: NO_RUNS)  # runs of samples in absent chunks
    absent_chunks: int = 0  # others, which read as the fill value
    base_period_rows: "Matrix | None" = (
        None  # samples of the base period that are not among its own
    )
    base_ends_reached: tuple[bool, bool] = (True, True)  # whether the dates span the base period
    steps: tuple[Step, ...] = ()  # made as each block is read
    steps_are_fitted: bool = True
    all_features: Source | None = None  # the same samples before features were chosen, for steps
    made_with: object = None  # the parameters of the estimator that opened it for a fit

    @classmethod
    def of(
        cls,
        source: Source,
        layout: Layout,
        resources: Resources,
        sample_dims: tuple[str, ...] | None = None,
        unwritten: str = "error",
        order: Array | None = None,
    ) -> "Matrix":
        """A source whose features are the layout's. `unwritten` is the policy for absent chunks."""
        sample_dims = layout.sample_dims if sample_dims is None else sample_dims
        sizes = [{dim: field.sizes[dim] for dim in sample_dims} for field in source.fields]
        if any(other != sizes[0] for other in sizes):
            raise DataError(f"The variables have different numbers of samples: {sizes}.")
        skipped, absent = find_unwritten(source.fields, sizes[0], unwritten)
        recipe = Recipe(np.broadcast_to(1.0, layout.size))
        matrix = cls(source, sample_dims, layout, resources, recipe, order, {}, skipped, absent)
        for size, what in zip(matrix.shape, ("sample", "feature"), strict=True):
            if not size:
                raise DataError(
                    f"The data has no {what}s: 0 {what}(s) (shape={matrix.shape}) while a minimum "
                    "of 1 is required. Check the source and any selection."
                )
        return matrix

    def take(self, steps: Array) -> "Matrix":
        """The matrix at these ascending steps. Reads nothing."""
        if len(steps) == self.n_time_steps:
            return self
        rows, skipped = self.rows_at(steps), self.skipped
        positions = {self.series_dim: steps}
        return replace(
            self,
            source=at_positions(self.source, positions),
            all_features=self.all_features and at_positions(self.all_features, positions),
            skipped=runs_of(in_runs(skipped, rows)) if len(skipped) else skipped,
            per_sample={name: vector[rows] for name, vector in self.per_sample.items()},
        )

    def measured(self) -> "Matrix":
        """With its steps ready to be made: each has measured the samples and, for a first fit,
        learned from what the steps before it give. Either may take a pass."""
        if not self.steps:
            return self
        matrix = replace(self, steps=(), steps_are_fitted=True)
        for step in self.steps:
            if step.measures and step.name not in matrix.per_sample:
                whole = matrix
                if self.all_features is not None:
                    whole = replace(matrix, source=self.all_features, order=None, all_features=None)
                matrix = matrix.with_per_sample(**{step.name: step.measure(whole)})
            ready = step if self.steps_are_fitted else step.fit(matrix)
            matrix = replace(matrix, steps=(*matrix.steps, ready))
        return matrix

    def with_per_sample(self, **vectors: Array) -> "Matrix":
        return replace(self, per_sample={**self.per_sample, **vectors})

    def rows_at(self, steps: Array) -> Array:
        """The numbers of the samples at these ascending steps."""
        sizes = self.sample_sizes
        if len(sizes) < 2:
            return steps
        picks = [steps if dim == self.series_dim else np.arange(sizes[dim]) for dim in sizes]
        return np.ravel_multi_index(np.ix_(*picks), self.sample_shape).reshape(-1)

    def describe(self, sample: int) -> str:
        """A sample by its positions and labels, for a message."""
        return describe_position(sample, self.sample_sizes, self.sample_coords)

    def rereads(self, grid: Grid) -> float:
        """How many times the store is read, in effect, by one pass over these blocks."""
        factor = partition.rereads(self.sample_edges, grid.rows)
        if grid.columns:
            factor *= max(map(partition.rereads, self.feature_edges, grid.columns))
        return factor

    @property
    def preliminary_passes(self) -> int:
        """Those that come before a fit's own: for the base period, and for a step's numbers."""
        return (self.base_period_rows is not None) + sum(step.measures for step in self.steps)

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.source.fields

    @cached_property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.sample_shape), sum(map(math.prod, self.feature_shapes))

    @cached_property
    def sample_sizes(self) -> dict[str, int]:
        return {dim: self.fields[0].sizes[dim] for dim in self.sample_dims}

    @property
    def sample_shape(self) -> Shape:
        return tuple(self.sample_sizes.values())

    @cached_property
    def sample_coords(self) -> xr.Dataset | None:
        """The samples' labels; the scalar ones if there is no sample dimension."""
        labels, dims = self.source.labels, self.sample_dims
        return None if labels is None else coords_along(labels, dims, scalars=not dims)

    @cached_property
    def time_dim(self) -> str | None:
        """The sample dimension that is time, if there is one."""
        return next(iter(time_dims(self.sample_dims, self.source.labels)), None)

    @cached_property
    def series_dim(self) -> str:
        """The dimension along which a store grows: time, or else the first."""
        return ordered_dim(self.sample_dims, self.source.labels)

    @property
    def n_time_steps(self) -> int:
        return self.sample_sizes[self.series_dim] if self.sample_dims else 1

    @cached_property
    def sample_edges(self) -> tuple[Edges, ...]:
        """The chunks of the variable that has the longest, so that none of them is split."""

        def coarsest(dim: str) -> Edges:
            edges = (field.edges[field.dims.index(dim)] for field in self.fields)
            return min((along for along in edges if along is not None), key=len, default=None)

        return tuple(map(coarsest, self.sample_dims))

    @cached_property
    def feature_axes(self) -> tuple[Shape, ...]:
        """For each variable, the axes that hold its features."""
        return tuple(
            tuple(axis for axis, dim in enumerate(field.dims) if dim not in self.sample_dims)
            for field in self.fields
        )

    @cached_property
    def feature_shapes(self) -> tuple[Shape, ...]:
        pairs = zip(self.fields, self.feature_axes, strict=True)
        return tuple(tuple(field.shape[axis] for axis in axes) for field, axes in pairs)

    @cached_property
    def feature_edges(self) -> tuple[tuple[Edges, ...], ...]:
        pairs = zip(self.fields, self.feature_axes, strict=True)
        return tuple(tuple(field.edges[axis] for axis in axes) for field, axes in pairs)

    @cached_property
    def dtype(self) -> np.dtype[np.floating]:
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
    def is_read_in_place(self) -> bool:
        """Whether a block is decoded straight into the memory that kernels then work in."""
        first = self.fields[0]
        as_stored = first.dims[: len(self.sample_dims)] == self.sample_dims and self.order is None
        alone = len(self.fields) == 1 and not (len(self.skipped) or self.steps)
        return alone and as_stored and isinstance(first.values, ZarrReader)

    @cached_property
    def bytes_per_value(self) -> float:
        """What a value takes in memory as it is read; for sparse data, on average."""
        if not self.is_sparse:
            return float(np.result_type(*(field.dtype for field in self.fields)).itemsize)
        density = max(1.0 if field.density is None else field.density for field in self.fields)
        return max(density, 1 / self.shape[1]) * (self.dtype.itemsize + 4)

    @property
    def nbytes(self) -> int:
        """What all the values would take in memory."""
        return math.ceil(math.prod(self.shape) * self.bytes_per_value)

    @cached_property
    def chunk_bytes(self) -> int:
        """The most that is decoded at once."""
        return max(
            int(field.chunk_values * field.dtype.itemsize * min(1, 3 * (field.density or 1)))
            for field in self.fields
        )
