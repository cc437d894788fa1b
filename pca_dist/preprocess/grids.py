"""Keep some cells of a grid, and recognise a model's grid under other names or in a larger one."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import scipy.spatial
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.areas import angles, is_rotated
from pca_dist.sources.coordinates import flattened
from pca_dist.sources.source import Source

_AXES = ("latitude", "longitude")


def within_cells(matrix: Matrix, cells: xr.DataArray | None) -> Matrix:
    """The matrix with only the marked cells of its grid, such as those of a box on a curved one."""
    if cells is None:
        return matrix
    marks = []
    for variable in matrix.layout.variables:
        if samples := [dim for dim in cells.dims if dim in matrix.sample_dims]:
            raise ParameterError(
                f"select: a choice on two dimensions must be of features, and {samples[0]!r} "
                "counts samples. Choose by a coordinate along one dimension."
            )
        is_on_grid = {*cells.dims} <= {*variable.dims}
        marks.append(flattened(cells if is_on_grid else xr.DataArray(True), variable.sizes))
    return matrix.narrowed(np.flatnonzero(np.concatenate(marks)))


def with_model_names(coords: xr.Dataset, source: Source) -> Source:
    """The source with the model's names for its latitude and longitude, and their dimensions."""
    labels, dims = source.labels, [dim for field in source.fields for dim in field.dims]
    if labels is None or all(name in labels.coords for name in coords.coords):
        return source
    names: dict[Hashable, Hashable] = {}
    for axis in _AXES:
        offered = angles(axis, dims, labels)
        for ours in angles(axis, list(map(str, coords.dims)), coords):
            alike = [a for a in offered if (a.ndim, is_rotated(a)) == (ours.ndim, is_rotated(ours))]
            if len(alike) == 1:
                names |= zip((alike[0].name, *alike[0].dims), (ours.name, *ours.dims), strict=True)
    taken = {*labels.variables, *labels.dims, *dims}
    names = {old: new for old, new in names.items() if new not in taken}
    if not names or len(set(names.values())) < len(names):
        return source
    fields = (replace(f, dims=tuple(str(names.get(d, d)) for d in f.dims)) for f in source.fields)
    return replace(source, fields=tuple(fields), labels=labels.rename(names))


def places_within(coords: xr.Dataset, labels: xr.Dataset) -> dict[str, Array]:
    """Where the rows and columns of the model's curved grid lie in a larger one, if both are such.

    Each goes where most of its cells find their nearest neighbours, since an ocean's grid repeats
    cells along its seams. The caller must check that the coordinates then agree.
    """
    dims = list(map(str, coords.dims))
    names = [[a.name for a in angles(axis, dims, coords) if a.ndim == 2][:1] for axis in _AXES]
    if not all(found and found[0] in labels.coords for found in names):
        return {}
    ours, theirs = ([side[found[0]] for found in names] for side in (coords, labels))
    dims = list(map(str, ours[0].dims))
    if any({*angle.dims} != {*dims} for angle in ours + theirs) or theirs[0].size <= ours[0].size:
        return {}
    tree = scipy.spatial.KDTree(_points(theirs, dims).reshape(-1, 3))
    nearest = tree.query(_points(ours, dims))[1]
    rows, columns = np.unravel_index(nearest, [labels.sizes[dim] for dim in dims])
    places = [np.quantile(at, 0.5, axis, method="lower") for at, axis in ((rows, 1), (columns, 0))]
    is_distinct = all(len(np.unique(at)) == len(at) for at in places)
    return dict(zip(dims, places, strict=True)) if is_distinct else {}


def _points(latitude_and_longitude: Iterable[xr.DataArray], dims: list[str]) -> Array:
    """The cells on the unit sphere, and at its centre those that have no place."""
    lat, lon = (np.deg2rad(angle.transpose(*dims).to_numpy()) for angle in latitude_and_longitude)
    points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
    return np.nan_to_num(points)
