"""Values for each sample, in the kind of object that the user passed and on its labels."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Rows
from pca_dist.preprocess.opening import resources_for
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.sources.dimensions import time_dims
from pca_dist.sources.formats import open_source
from pca_dist.sources.formats.frames import FrameSource
from pca_dist.variables import MODE


def as_data(values: Rows, matrix: Matrix, layout: Layout) -> Any:
    """(*samples, features) values on the layout's features, with the matrix's sample labels."""
    if not matrix.source.xarray_out:
        return in_feature_shape(values, layout)
    coords = None if matrix.sample_coords is None else matrix.sample_coords.coords
    return on_features(values, layout, matrix.sample_dims, coords)


def in_feature_shape(values: Rows, layout: Layout) -> Rows:
    """(*samples, features) values as a plain array, in the shape of the only variable."""
    shape = layout.variables[0].shape if len(layout.variables) == 1 else (layout.whole.size,)
    shaped: Rows = layout.spread(values).reshape(*values.shape[:-1], *shape)
    return shaped


def on_features(
    values: Rows, layout: Layout, sample_dims: tuple[str, ...], coords: xr.Coordinates | None = None
) -> xr.DataArray | xr.Dataset:
    """(*samples, features) values as the layout's variable, or as a dataset of them."""
    pairs = zip(layout.unflatten(values, sample_dims), layout.variables, strict=True)
    parts = [part.assign_coords(coords).assign_attrs(variable.attrs) for part, variable in pairs]
    return parts[0] if len(parts) == 1 else xr.Dataset({part.name: part for part in parts})


def like_input(values: Rows, matrix: Matrix) -> Any:
    """(*samples, features) values of matched data, arranged and labelled as that data is."""
    source, fields = matrix.source, matrix.fields
    if matrix.order is not None:
        values = np.where(matrix.order >= 0, values[..., matrix.order.clip(0)], np.nan)
    if isinstance(source, FrameSource):
        return source.frame_of(values)
    if source.labels is None:
        return as_data(values, matrix, matrix.layout.whole)
    arranged = as_data(values, matrix, Layout.of(source, matrix.sample_dims, ()))
    if isinstance(arranged, xr.Dataset):
        return arranged.assign({f.name: arranged[f.name].transpose(*f.dims) for f in fields})
    return arranged.transpose(*fields[0].dims) if source.xarray_out else arranged


def checked_modes(labels: xr.DataArray, count: int) -> Array:
    """The modes that label some scores, which must be distinct and among the model's."""
    given = np.ravel(labels).tolist()
    if len(set(given) & set(range(1, count + 1))) < len(given):
        raise DataError(f"The scores have modes {given}, and the model 1 to {count}.")
    return np.array(given, int)


def open_scores(scores: object, count: int, parameters: CommonParameters) -> tuple[Matrix, Array]:
    """Scores as a matrix, and the mode (from 0) that each of its columns holds."""
    holds_variables = isinstance(scores, xr.Dataset | str) or hasattr(scores, "__fspath__")
    source = open_source(scores, ["scores"] if holds_variables else None)
    field, labels, modes = source.fields[0], source.labels, np.arange(count)
    if labels is not None and MODE in labels.coords and labels[MODE].dims in ((), (MODE,)):
        if MODE not in field.dims:  # one mode was selected
            field = field.with_leading(MODE)
            source = replace(source, fields=(field,), labels=labels.drop_vars(MODE))
        modes = checked_modes(labels[MODE], count) - 1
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
    layout = Layout.of(replace(source, labels=None), [dim for dim in field.dims if dim != mode], ())
    resources = resources_for(source, parameters).on_device("cpu")
    return Matrix.of(source, layout, resources, unwritten=parameters.unwritten), modes
