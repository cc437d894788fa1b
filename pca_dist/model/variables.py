"""Flat arrays as registered variables on the input's own dimensions, and back."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import Layout, Variable
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Rows
from pca_dist.sources.cells import with_bounds
from pca_dist.variables import COUNTED_DIMS, FEATURES, OUTPUTS, RESERVED_NAMES
from pca_dist.variables.output import Output


def to_variables(
    arrays: Mapping[str, Array], layout: Layout, outputs: Mapping[str, Output] = OUTPUTS
) -> xr.Dataset:
    """Arrays as a dataset, split by input variable if they lie along the features. One that is not
    registered holds the labels of a dimension."""
    variables, labels = {}, {name: arrays[name] for name in arrays if name not in outputs}
    for name in (name for name in arrays if name in outputs):
        output, values = outputs[name], arrays[name]
        if FEATURES not in output.dims:
            variables[name] = xr.Variable(output.dims, values, output.attrs)
        else:
            variables |= along_layout(output.stored_as or name, values, output, layout)
    has_cells = layout.coords is not None and layout.cells is not None
    return _dataset(variables, layout.cells if has_cells else layout.coords, labels)


def from_variables(dataset: xr.Dataset, name: str, layout: Layout) -> Array | None:
    """The inverse of `to_variables` for one variable; None if the dataset lacks it."""
    dims = OUTPUTS[name].dims
    if FEATURES not in dims:
        return dataset[name].to_numpy() if name in dataset.data_vars else None
    return flattened(dataset, OUTPUTS[name].stored_as or name, dims[:-1], layout)


def flattened(
    dataset: xr.Dataset, name: str, leading: Sequence[str], layout: Layout
) -> Array | None:
    """What `along_layout` stored under this name, of shape (*leading, features), if it is there."""
    parts = []
    for variable in layout.variables:
        stored = dataset.data_vars.get(_stored_name(name, variable, layout))
        if stored is None or set(stored.dims) != {*leading, *variable.dims}:
            return None
        values = stored.transpose(*leading, *variable.dims).to_numpy()
        parts.append(values.reshape(*values.shape[: len(leading)], -1))
    return layout.narrowed(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1))


def along_layout(
    name: str, values: Array, output: Output, layout: Layout
) -> dict[str, xr.Variable]:
    """An array along the features as a variable for each of the input's."""
    variables = {}
    for variable, part in zip(
        layout.variables, layout.unflatten(values, output.dims[:-1]), strict=True
    ):
        has_units = output.in_data_units and "units" in variable.attrs
        attrs = output.attrs | ({"units": variable.attrs["units"]} if has_units else {})
        variables[_stored_name(name, variable, layout)] = xr.Variable(part.dims, part.data, attrs)
    return variables


def on_samples(arrays: Mapping[str, Rows], matrix: Matrix) -> xr.Dataset:
    """Variables whose leading axes are the matrix's samples, on its sample coordinates."""
    variables = {}
    for name, values in arrays.items():
        dims = (*matrix.sample_dims, *OUTPUTS[name].dims[1:])
        variables[name] = xr.Variable(dims, values, OUTPUTS[name].attrs)
    coords, labels = matrix.sample_coords, matrix.source.labels
    if coords is not None and labels is not None:
        coords = with_bounds(coords, labels)
    return _dataset(variables, coords, {})


def _dataset(
    variables: Mapping[str, xr.Variable], coords: xr.Dataset | None, labels: Mapping[str, Array]
) -> xr.Dataset:
    """The variables on the input's coordinates and these labels, with modes numbered from 1."""
    if coords is not None:
        coords = coords.drop_vars([*variables, *RESERVED_NAMES], errors="ignore")
    dataset = xr.Dataset(variables, None if coords is None else coords.coords).assign_coords(labels)
    counted = [dim for dim in COUNTED_DIMS if dim in dataset.dims]
    return dataset.assign_coords({dim: np.arange(1, dataset.sizes[dim] + 1) for dim in counted})


def _stored_name(name: str, variable: Variable, layout: Layout) -> str:
    """A name that is not reserved gives way to a dimension of the input, as `pattern_`."""
    if len(layout.variables) > 1:
        return f"{name}_{variable.name}"
    return name + "_" * (name in variable.dims)
