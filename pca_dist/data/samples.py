"""Parts of a table along the dimension in which its samples follow one another."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pca_dist.data.dimensions import Labels, time_dims
from pca_dist.data.selection import at_positions
from pca_dist.data.table import Table
from pca_dist.data.unwritten import Unwritten
from pca_dist.linalg.arrays import Array


def ordered_dim(sample_dims: Sequence[str], labels: Labels = None) -> str:
    """The dimension along which a store grows: time, or else the first."""
    return (time_dims(sample_dims, labels) or sample_dims)[0]


def step_dim(table: Table) -> str:
    """The ordered dimension of a table."""
    return ordered_dim(table.sample_dims, table.source.labels)


def step_count(table: Table) -> int:
    """A step is one position along the ordered dimension, such as all members at one time."""
    return table.sample_sizes[step_dim(table)] if table.sample_dims else 1


def rows_at(table: Table, steps: Array) -> Array:
    """The numbers of the samples at these ascending steps."""
    sizes = table.sample_sizes
    if len(sizes) < 2:
        return steps
    picks = [steps if dim == step_dim(table) else range(sizes[dim]) for dim in sizes]
    return np.ravel_multi_index(np.ix_(*picks), tuple(sizes.values())).reshape(-1)


def at_steps(table: Table, steps: Array) -> Table:
    """The table at these ascending steps. Reads nothing."""
    if len(steps) == step_count(table):
        return table
    source = at_positions(table.source, {step_dim(table): steps})
    rows, skipped = rows_at(table, steps), table.unwritten.skipped
    if len(skipped):
        skipped = np.flatnonzero(np.isin(rows, skipped))
    return replace(
        table,
        source=source,
        unwritten=Unwritten(skipped, table.unwritten.chunks),
        per_sample={name: values[rows] for name, values in table.per_sample.items()},
    )


def stretches(table: Table, most_rows: int) -> list[Array]:
    """All the steps, in runs of at most so many samples, or of one step."""
    count = step_count(table)
    length = max(1, most_rows // (table.shape[0] // count))
    return np.array_split(np.arange(count), math.ceil(count / length))


def as_series(table: Table, values: Array) -> Array:
    """One row of values for each sample, reordered so that neighbours in time are adjacent."""
    if len(table.sample_dims) < 2:
        return values
    axis = table.sample_dims.index(step_dim(table))
    shaped = values.reshape(*table.sample_sizes.values(), -1)
    return np.moveaxis(shaped, axis, -2).reshape(values.shape)


def by_step(table: Table, values: Array) -> Array:
    """One row of values for each sample, as (samples in a step, steps, columns)."""
    return as_series(table, values).reshape(-1, step_count(table), values.shape[-1])
