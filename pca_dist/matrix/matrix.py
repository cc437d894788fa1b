"""Matrix: a source seen as samples by features."""

import math
from collections.abc import Mapping, Sequence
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
    order: Array | None = None  # the feature in each column of the source or -1, if not in turn
    per_sample: Mapping[str, Array] = field(default_factory=dict)  # vectors that go with the rows
    skipped: Array = field(default_factory=lambda: NO_RUNS)  # runs of samples in absent chunks
    absent_chunks: int = 0  # others, which read as the fill value
    base_period_rows: "Matrix | None" = (
        None  # samples of the base period that are not among its own
    )
    steps: tuple[Step, ...] = ()  # made as each block is read
    steps_are_fitted: bool = True
    step_passes: int = 0  # that fitting them took
    takes_gaps: bool = False  # whether samples are scored by least squares on the values they have
    notes: Mapping[str, str] = field(default_factory=dict)  # what its preparation did, in words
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
            skipped=runs_of(in_runs(skipped, rows)) if len(skipped) else skipped,
            per_sample={name: vector[rows] for name, vector in self.per_sample.items()},
        )

    def measured(self) -> "Matrix":
        """With its steps fitted, if it is the first data of a model. That may take a pass, and
        may drop features. Time means that are small are then kept in memory."""
        from pca_dist.matrix.learning import with_fitted_steps  # which makes passes over a Matrix
        from pca_dist.matrix.time_means import kept_if_small

        if self.steps_are_fitted:
            return self
        return with_fitted_steps(kept_if_small(self)) if self.steps else kept_if_small(self)

    def with_steps(self, steps: Sequence[Step]) -> "Matrix":
        """With these steps to make, once each has seen the source."""
        takes_gaps = self.takes_gaps or any(step.fills_gaps for step in steps)
        matrix = replace(self, steps=(), takes_gaps=takes_gaps)
        for step in steps:
            opened = step.opened(
                replace(self.unprepared(), steps=matrix.steps, takes_gaps=matrix.takes_gaps)
            )
            matrix = replace(matrix, steps=(*matrix.steps, opened))
        return matrix

    def narrowed(self, features: Array) -> "Matrix":
        """With only the features of these ascending numbers."""
        if len(features) == self.shape[1]:
            return self
        renumbered = np.full(self.shape[1] + 1, -1)  # the last is for -1
        renumbered[features] = np.arange(len(features))
        layout, recipe = self.layout.keeping(features), self.recipe
        unweighted = renumbered[list(recipe.unweighted)]
        recipe = replace(
            recipe.for_columns(features),
            balanced=recipe.balanced and layout.ranges,
            unweighted=unweighted[unweighted >= 0],
        )
        return replace(
            self,
            layout=layout,
            recipe=recipe,
            order=renumbered[:-1] if self.order is None else renumbered[self.order],
            steps=tuple(step.narrowed(features) for step in self.steps),
            base_period_rows=self.base_period_rows and self.base_period_rows.narrowed(features),
        )

    def prepared_like(self, layout: Layout, steps: tuple[Step, ...]) -> "Matrix":
        """With the fitted steps of a model, and only the features that its layout keeps."""
        matrix, rows = replace(self, steps=()), self.base_period_rows
        if (kept := layout.kept) is not None:
            ours = self.layout.kept
            matrix = matrix.narrowed(kept if ours is None else np.searchsorted(ours, kept))
        recipe = matrix.recipe
        for step in steps:
            recipe = step.fixing(recipe)
        rows = rows and rows.prepared_like(layout, steps)
        return replace(
            matrix, recipe=recipe, steps=steps, steps_are_fitted=True, base_period_rows=rows
        )

    def unprepared(self) -> "Matrix":
        """All the columns of the source, as they are stored."""
        if self.order is None:
            return replace(self, steps=())
        layout = Layout.of(self.source, self.sample_dims, ())
        recipe = Recipe(np.broadcast_to(1.0, layout.size))
        return replace(self, layout=layout, recipe=recipe, order=None, steps=())

    def with_gaps(self) -> "Matrix":
        """Without the step that fills them."""
        return replace(self, steps=tuple(step for step in self.steps if not step.fills_gaps))

    def noted(self, **notes: str) -> "Matrix":
        return replace(self, notes={**self.notes, **notes})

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
        noun = self.layout.nouns.sample.one
        return describe_position(sample, self.sample_sizes, self.sample_coords, noun)

    def rereads(self, grid: Grid) -> float:
        """How many times the store is read, in effect, by one pass over these blocks."""
        factor = partition.rereads(self.sample_edges, grid.rows)
        if grid.columns:
            factor *= max(map(partition.rereads, self.feature_edges, grid.columns))
        return factor

    @property
    def preliminary_passes(self) -> int:
        """Those that come before a fit's own: for time means, the base period and the steps."""
        return self.source.staged + (self.base_period_rows is not None) + self.step_passes

    @property
    def unmeasured(self) -> list[Step]:
        """The steps that have yet to measure the samples."""
        return [step for step in self.steps if step.measures and step.name not in self.per_sample]

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.source.fields

    @cached_property
    def shape(self) -> tuple[int, int]:
        return math.prod(
            self.sample_shape
        ), self.source_width if self.order is None else self.layout.size

    @cached_property
    def source_width(self) -> int:
        """How many columns the source has, whether or not they are features."""
        return sum(map(math.prod, self.feature_shapes))

    @cached_property
    def lacks_features(self) -> int:
        """How many features the source does not hold. They read as NaN."""
        return 0 if self.order is None else self.shape[1] - int((self.order >= 0).sum())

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
        streams = first.streams and not first.stored_chunk  # a selection makes copies
        return alone and as_stored and (isinstance(first.values, ZarrReader) or streams)

    @cached_property
    def bytes_per_value(self) -> float:
        """What a value takes in memory as it is read; for sparse data, on average."""
        if not self.is_sparse:
            stored = np.result_type(*(field.dtype for field in self.fields))
            return float((self.dtype if self.steps else stored).itemsize)
        density = max(1.0 if field.density is None else field.density for field in self.fields)
        entries = max(density, 1 / self.source_width) * (self.dtype.itemsize + 4)
        densifies = any(step.densifies for step in self.steps)
        return max(entries, densifies * 8 * self.shape[1] / self.source_width)

    @property
    def nbytes(self) -> int:
        """What all the values would take in memory."""
        return math.ceil(self.shape[0] * self.source_width * self.bytes_per_value)

    @cached_property
    def chunk_bytes(self) -> int:
        """The most that is decoded at once."""
        return max(
            int(field.chunk_values * field.dtype.itemsize * min(1, 3 * (field.density or 1)))
            for field in self.fields
        )
