"""`remove_field_mean`: subtract each sample's area-weighted mean over the whole field."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array, safe_divide, slabs, to_host
from pca_dist.matrix.block import Block
from pca_dist.matrix.layout import feature_side
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Step
from pca_dist.preprocess.cell_areas import cell_areas
from pca_dist.sources.coordinates import degrees_per_unit, flattened, positions
from pca_dist.sources.units import in_other_units

_SLAB_VALUES = 2**17


@dataclass(frozen=True)
class RemoveFieldMean(Step):
    """The mean is over the cells that hold a value. Without a latitude, they count alike."""

    name: ClassVar[str] = "field_mean"
    learned: ClassVar[tuple[str, ...]] = ("n_cells", "grid")
    transient: ClassVar[tuple[str, ...]] = ("weights",)
    measures: ClassVar[bool] = True

    # The field of the fit, selected or not: its size, and its latitudes and longitudes by name.
    n_cells: int = 0
    grid: tuple[tuple[str, tuple[float, ...]], ...] = field(default=(), repr=False)
    weights: Any = field(default=None, compare=False, repr=False)  # for each column of the source

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls() if parameters.remove_field_mean else None

    def opened(self, data: Matrix) -> Self:
        if data.is_sparse or any(
            in_other_units(f.attrs, data.fields[0].attrs) for f in data.fields
        ):
            raise ParameterError(
                "remove_field_mean needs dense values in one unit, and these are "
                f"{'sparse' if data.is_sparse else 'in several'}. Leave it out."
            )
        labels, weights, inside = data.source.labels, [], []
        grid, within = self.grid if self.n_cells else _grid_of(data), xr.DataArray(True)
        for dim, values in grid if labels is not None else ():
            assert labels is not None
            within = within & _among(labels[dim], values)
        for variable in data.fields:
            sizes = feature_side(variable, data.sample_dims).sizes
            areas = cell_areas(variable, list(sizes), labels)
            weights.append(flattened(xr.DataArray(1.0) if areas is None else areas, sizes))
            inside.append(flattened(within.any([d for d in within.dims if d not in sizes]), sizes))
        counted = np.concatenate(inside)
        if self.n_cells not in (0, count := int(counted.sum())):
            raise DataError(
                f"remove_field_mean averages over the {self.n_cells:,} cells of the field that was "
                f"fitted, selected or not, and the new data has {count:,}. Pass the whole field."
            )
        areas = np.nan_to_num(np.concatenate(weights)).clip(0) * counted
        return replace(self, n_cells=count, grid=grid, weights=areas)

    def measure(self, block: Block) -> Array:
        """The weighted sum of each sample's values, and the sum of their weights."""
        weights, (height, width) = self.weights[block.columns], block.values.shape
        tallies = np.empty((height, 2))
        for rows in slabs(height, max(1, _SLAB_VALUES // width)):
            values = to_host(block.values[rows, :])
            present = ~np.isnan(values) & (weights > 0)
            tallies[rows, 0] = np.where(present, values, 0) @ weights
            tallies[rows, 1] = present @ weights
        return tallies

    def conclude(self, tallies: Array, samples: Array) -> Array:
        return safe_divide(tallies[:, 0], tallies[:, 1], np.nan)

    def apply(self, block: Block) -> Array:
        # In float32 the difference would be rounded, and so would the mean.
        return to_host(block.values) - block.per_sample[self.name][:, None]

    @property
    def note(self) -> str:
        return f"removed, over {self.n_cells:,} cells"


def _grid_of(data: Matrix) -> tuple[tuple[str, tuple[float, ...]], ...]:
    labels = data.source.labels
    if labels is None:
        return ()
    dims = dict.fromkeys(d for f in data.fields for d in f.dims if d not in data.sample_dims)
    return tuple(
        (dim, tuple(labels[dim].to_numpy().astype(float).tolist()))
        for dim in dims
        if any(degrees_per_unit(labels[dim], axis) for axis in ("latitude", "longitude"))
        and dim in labels.indexes
    )


def _among(offered: xr.DataArray, fitted: tuple[float, ...]) -> xr.DataArray:
    """Mark those of some latitudes or longitudes that the fit had."""
    dim = offered.name
    wanted = xr.Dataset(coords={dim: (dim, list(fitted), offered.attrs)})[dim]
    places = positions(wanted, offered, "the new data", partly=True)
    return xr.DataArray(np.isin(np.arange(offered.size), places), dims=offered.dims)
