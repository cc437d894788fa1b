"""Score the values of a dimension one by one, since each fit's steps have learned their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from pca_dist.estimators.decomposition import Decomposition
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import in_runs, runs_of
from pca_dist.model.variables import on_samples
from pca_dist.sources.slices import at_value, naming, values_of
from pca_dist.variables import MODE


def at_position(data: Matrix, position: int, fit: Decomposition) -> Matrix:
    """The samples at one value of the first dimension, which that value's fit takes as `X`."""
    dims, length = data.sample_dims[1:], data.shape[0] // data.sample_shape[0]
    source = at_value(data.source, data.sample_dims[0], position)
    rows = np.arange(position * length, (position + 1) * length)
    matrix = replace(
        data,
        source=source,
        sample_dims=dims,
        layout=Layout.of(source, dims, ()),
        order=None,
        skipped=runs_of(in_runs(data.skipped, rows)) if len(data.skipped) else data.skipped,
        per_sample={name: vector[rows] for name, vector in data.per_sample.items()},
    )
    return matrix.with_steps(fit.model_.preprocessor.steps)


def scored_apart(data: Matrix, fits: Sequence[Decomposition], modes: int) -> xr.Dataset:
    """The outputs of the fit of each value, with NaN up to so many modes. Lazy if the data is."""
    dim, parts = data.sample_dims[0], []
    for position, label in enumerate(values_of(data.source, dim).indexes[dim]):
        with naming(dim, label):
            part = fits[position].score_dataset(at_position(data, position, fits[position]))
        parts.append(part.reindex({MODE: np.arange(1, modes + 1)}))
    stacked = {str(name): np.stack([part[name].data for part in parts]) for name in parts[0]}
    return on_samples(stacked, data)
