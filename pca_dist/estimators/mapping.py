"""Samples to scores and back, in the kind of object that the user passed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.blocks import Blocks
from pca_dist.data.runner import Runner
from pca_dist.data.sources import open_source
from pca_dist.data.table import Grid, Table
from pca_dist.errors import DataError
from pca_dist.estimators import inputs
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.model import Model
from pca_dist.linalg.arrays import Array
from pca_dist.solvers import scoring
from pca_dist.solvers.plan import BLOCK_BYTES
from pca_dist.variables import MODE


def project(
    table: Table, model: Model, finish: Callable[[Array, Array], Array], width: int, settings: Any
) -> Any:
    """(*samples, width) values of `finish(scores, squared_residuals)`. Lazy if the table is."""
    tiles = scoring.tiles(table, resources_for(table, settings), width, settings.device)
    found = model.spectrum
    finish = partial(_as_dtype, finish=finish, dtype=_float_for(table))
    blocks, check = scoring.projected(tiles, model.layout, found.scaling, found.components, finish)
    return _evaluated(blocks, check, width, "Scoring")


def reconstruct(scores: Any, model: Model, axes: Array, settings: Any) -> Any:
    """`scores @ axes`, with the model's preparation undone."""
    layout, scaling = model.layout, model.spectrum.scaling
    source = open_source(scores, ["scores"] if _holds_variables(scores) else None)
    field = source.fields[0]
    mode = MODE if MODE in field.dims else field.dims[-1]
    if mode == MODE and source.labels is not None and MODE in source.labels.indexes:
        modes = source.labels.indexes[MODE]
        if not modes.isin(range(1, len(axes) + 1)).all():
            raise DataError(f"The scores have modes {list(modes)}, and the model 1 to {len(axes)}.")
        axes = axes[modes.to_numpy().astype(int) - 1]
    elif (
        source.labels is not None and MODE in source.labels.coords and not source.labels[MODE].ndim
    ):
        return reconstruct(scores.expand_dims(MODE), model, axes, settings)
    if field.sizes[mode] != len(axes):
        raise DataError(
            f"The scores have {field.sizes[mode]} columns, but the model has {len(axes)} "
            "components. Pass one column for each, or label them with a `mode` coordinate."
        )
    table = Table.of(source, tuple(dim for dim in field.dims if dim != mode), settings.unwritten)
    table = inputs.with_seasons(table, model.settings.anomalies, scaling.cycle)
    resources = resources_for(table, settings)
    grid = Grid(table.sample_axes.cut(max(1, BLOCK_BYTES // (8 * layout.size))))
    kernel = partial(scoring.reconstructed, scaling=scaling, axes=axes, dtype=_float_for(table))
    blocks = Blocks(table, grid, Runner(resources, resources.threads))
    values = _evaluated(blocks, kernel, layout.size, "Reconstructing")
    if not source.xarray_out:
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


def _holds_variables(scores: Any) -> bool:
    return isinstance(scores, xr.Dataset | str) or hasattr(scores, "__fspath__")


def _evaluated(blocks: Blocks, finish: Callable[[Any], Array], width: int, stage: str) -> Any:
    dtype = _float_for(blocks.table)
    if blocks.table.source.lazy:
        return blocks.to_array(finish, width, dtype)
    return blocks.to_numpy(finish, width, dtype, stage)


def _float_for(table: Table) -> Any:
    """Float32 stays float32, as in scikit-learn. Everything else gives float64."""
    single = all(field.dtype.kind == "f" and field.dtype.itemsize == 4 for field in table.fields)
    return np.float32 if single else np.float64


def _as_dtype(scores: Array, residuals: Array, finish: Callable[..., Array], dtype: Any) -> Array:
    return finish(scores, residuals).astype(dtype, copy=False)
