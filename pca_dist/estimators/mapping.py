"""Samples to scores and back, in the kind of object that the user passed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data import blocks as graphs
from pca_dist.data.blocks import Blocks
from pca_dist.data.dimensions import time_dims
from pca_dist.data.layout import Layout
from pca_dist.data.partition import Grid
from pca_dist.data.runner import Runner
from pca_dist.data.sources import open_source
from pca_dist.data.sources.frames import FrameSource
from pca_dist.data.table import Table
from pca_dist.errors import DataError
from pca_dist.estimators import inputs
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.model import Model
from pca_dist.linalg.arrays import Array
from pca_dist.solvers import scoring
from pca_dist.solvers.plan import block_lines
from pca_dist.variables import MODE


def project(
    table: Table, model: Model, finish: Callable[[Array, Array], Array], width: int, settings: Any
) -> Any:
    """(*samples, width) values of `finish(scores, squared_residuals)`. Lazy if the table is."""
    tiles = scoring.tiles(table, resources_for(table, settings), width, settings.device)
    found = model.spectrum
    finish = partial(_as_dtype, finish=finish, dtype=float_for(table))
    projector = scoring.projector(model.layout, found.scaling, found.components, finish)
    return evaluated(tiles.map(projector.of), projector.finished, width, "Scoring")


def computed(values: Any, runner: Runner) -> Array:
    """A small lazy array in memory, on no more threads than the runner has."""
    return values if isinstance(values, np.ndarray) else graphs.computed(runner, values, "Scoring")


def open_scores(scores: Any, count: int, settings: Any) -> tuple[Table, Array]:
    """Scores as a table, and the mode (from 0) that each of its columns holds."""
    source = open_source(scores, ["scores"] if _holds_variables(scores) else None)
    field, labels, modes = source.fields[0], source.labels, np.arange(count)
    if labels is not None and MODE in labels.coords and labels[MODE].dims in ((), (MODE,)):
        if MODE not in field.dims:  # one mode was selected
            field = field.with_leading(MODE)
            source = replace(source, fields=(field,), labels=labels.drop_vars(MODE))
        given = np.ravel(labels[MODE]).tolist()
        if len(set(given) & set(modes + 1)) < len(given):
            raise DataError(f"The scores have modes {given}, and the model 1 to {count}.")
        modes = np.array(given, int) - 1
    mode = MODE if MODE in field.dims else next(reversed(field.dims), None)
    if mode is None or mode in time_dims(field.dims, labels):
        raise DataError(
            f"The scores have the dimensions {field.dims}, and no `mode` to say which components "
            "they belong to. Keep that coordinate when selecting from them."
        )
    if field.sizes[mode] != len(modes):
        raise DataError(
            f"The scores have {field.sizes[mode]} columns, but the model has {count} "
            "components. Pass one column for each, or label them with a `mode` coordinate."
        )
    return Table.of(source, tuple(d for d in field.dims if d != mode), settings.unwritten), modes


def reconstruct(scores: Any, model: Model, axes: Array, settings: Any) -> Any:
    """`scores @ axes`, with the model's preparation undone."""
    layout, scaling = model.layout, model.spectrum.scaling
    table, modes = open_scores(scores, len(axes), settings)
    table, axes = inputs.with_seasons(table, model.settings.anomalies, scaling.cycle), axes[modes]
    resources = resources_for(table, settings)
    # Scores are small enough to cut anywhere, and Zarr takes only equal chunks.
    grid = Grid(table.sample_axes.unchunked().cut(block_lines(8 * layout.size)))
    kernel = partial(scoring.reconstructed, scaling=scaling, axes=axes.astype(float_for(table)))
    blocks = Blocks(table, grid, Runner(resources, resources.threads))
    return as_data(evaluated(blocks, kernel, layout.size, "Reconstructing"), table, layout)


def as_data(values: Any, table: Table, layout: Layout, labelled: bool = False) -> Any:
    """(*samples, features) values on the layout's features, with the table's sample labels."""
    if not (table.source.xarray_out or labelled):
        shape = layout.variables[0].shape if len(layout.variables) == 1 else (layout.size,)
        return values.reshape(*values.shape[:-1], *shape)
    coords = {} if table.sample_coords is None else table.sample_coords.coords
    parts = [
        part.assign_coords(coords).assign_attrs(variable.attrs)
        for part, variable in zip(
            layout.unflatten(values, table.sample_dims), layout.variables, strict=True
        )
    ]
    return parts[0] if len(parts) == 1 else xr.Dataset({part.name: part for part in parts})


def like_input(values: Any, table: Table, layout: Layout) -> Any:
    """(*samples, features) values of matched data, arranged and labelled as that data is."""
    source = table.source
    if table.order is not None:
        values = values[..., table.order]
    if isinstance(source, FrameSource):
        return source.frame_of(values)
    if source.labels is None:
        return as_data(values, table, layout)
    arranged = as_data(values, table, Layout.of(source, table.sample_dims, ()))
    if isinstance(arranged, xr.Dataset):
        return arranged.assign({f.name: arranged[f.name].transpose(*f.dims) for f in table.fields})
    return arranged.transpose(*table.fields[0].dims) if source.xarray_out else arranged


def _holds_variables(scores: Any) -> bool:
    return isinstance(scores, xr.Dataset | str) or hasattr(scores, "__fspath__")


def evaluated(blocks: Blocks, finish: Callable[[Any], Array], width: int, stage: str) -> Any:
    dtype = float_for(blocks.table)
    if blocks.table.source.lazy:
        return blocks.to_array(finish, width, dtype)
    return blocks.to_numpy(finish, width, dtype, stage)


def float_for(table: Table) -> Any:
    """Float32 stays float32, as in scikit-learn. Everything else gives float64."""
    single = all(field.dtype.kind == "f" and field.dtype.itemsize == 4 for field in table.fields)
    return np.float32 if single else np.float64


def _as_dtype(scores: Array, residuals: Array, finish: Callable[..., Array], dtype: Any) -> Array:
    return finish(scores, residuals).astype(dtype, copy=False)
