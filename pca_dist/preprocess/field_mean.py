"""`remove_field_mean`: subtract each sample's area-weighted mean over the whole field."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array, safe_divide, slabs, to_host
from pca_dist.linalg.design import PerSample
from pca_dist.linalg.scaling import Recipe, group_codes, seasons_in, seasons_of
from pca_dist.matrix.block import Block
from pca_dist.matrix.first_pass import moments_pass
from pca_dist.matrix.layout import feature_side
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import PerFeature, Step
from pca_dist.preprocess.cell_areas import cell_areas
from pca_dist.preprocess.seasons import MONTHS
from pca_dist.sources.coordinates import degrees_per_unit, flattened, positions
from pca_dist.sources.units import in_other_units

_SLAB_VALUES = 2**17


@dataclass(frozen=True)
class RemoveFieldMean(Step):
    """The mean is over the cells that hold a value. Without a latitude, they count alike.

    With `anomalies` it is the mean of theirs, plus that of the whole field's seasonal cycle. That
    is the plain mean of a complete sample, and does not jump when cold cells come and go.
    """

    name: ClassVar[str] = "field_mean"
    learned: ClassVar[tuple[str, ...]] = ("n_cells", "grid", "n_seasons", "cycle", "areas")
    transient: ClassVar[tuple[str, ...]] = ("weights", "cells")
    measures: ClassVar[bool] = True

    of_anomalies: bool = False
    n_seasons: int = 0  # of those anomalies
    cycle: Any = field(default=None, repr=False)  # (months, n_cells), NaN without values
    areas: PerFeature = field(default=None, repr=False)  # if each cell is a feature
    # The field of the fit, selected or not: its size, and its latitudes and longitudes by name.
    n_cells: int = 0
    grid: tuple[tuple[str, tuple[float, ...]], ...] = field(default=(), repr=False)
    weights: Any = field(default=None, compare=False, repr=False)  # for each column of the source
    cells: Any = field(default=None, compare=False, repr=False)  # likewise: its place in `cycle`

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls(bool(parameters.anomalies)) if parameters.remove_field_mean else None

    def opened(self, data: Matrix) -> Self:
        if data.is_sparse or any(
            in_other_units(f.attrs, data.fields[0].attrs) for f in data.fields
        ):
            raise ParameterError(
                "remove_field_mean needs dense values in one unit, and these are "
                f"{'sparse' if data.is_sparse else 'in several'}. Leave it out."
            )
        labels, weights, numbers, count = data.source.labels, [], [], 0
        grid = self.grid if self.n_cells else _grid_of(data)
        places = {} if labels is None else {d: _places(labels[d], values) for d, values in grid}
        for variable in data.fields:
            sizes = feature_side(variable, data.sample_dims).sizes
            areas = cell_areas(variable, list(sizes), labels)
            weights.append(flattened(xr.DataArray(1.0) if areas is None else areas, sizes))
            numbers.append(count + _cell_numbers(sizes, places))
            count += int(np.isfinite(numbers[-1]).sum())
        if self.n_cells not in (0, count):
            raise DataError(
                f"remove_field_mean averages over the {self.n_cells:,} cells of the field that was "
                f"fitted, selected or not, and the new data has {count:,}. Pass the whole field."
            )
        cells = np.nan_to_num(np.concatenate(numbers), nan=-1).astype(int)
        areas = np.nan_to_num(np.concatenate(weights)).clip(0) * (cells >= 0)
        return replace(self, n_cells=count, grid=grid, weights=areas, cells=cells)

    @property
    def own_passes(self) -> int:
        return int(self.of_anomalies)

    def fit(self, data: Matrix, moments: object) -> Self:
        if not self.of_anomalies:
            return replace(self, areas=self.weights if data.order is None else None)
        step, whole = replace(self, n_seasons=data.recipe.n_seasons), data.unprepared()
        groups = group_codes(step._months(data.per_sample) + 1, data.per_sample["group"] % 2 == 0)
        recipe = Recipe(whole.recipe.weights, n_seasons=MONTHS, has_base_period=True)
        weights = data.per_sample.get("weight", np.ones(len(groups)))
        per_sample = {"group": groups, "weight": weights}
        whole = replace(whole, recipe=recipe, steps=data.steps, per_sample=per_sample)
        moments = moments_pass(whole, "the field's seasonal cycle", gaps=True).moments
        cycle = np.full((MONTHS, self.n_cells), np.nan)
        assert moments.counts is not None
        means = np.where(moments.counts, moments.origin + moments.means, np.nan)
        # A month's base period comes last, so that it overwrites the other years.
        for group, mean in zip(moments.groups[::-1], means[::-1], strict=True):
            cycle[seasons_of(group) - 1, self.cells] = mean
        return replace(step, cycle=cycle)

    def _months(self, per_sample: PerSample) -> Array:
        """From 0. Days go by twelfths of the year, so that the cycle stays small."""
        return ((seasons_in(per_sample) - 1) * MONTHS // self.n_seasons).clip(max=MONTHS - 1)

    def measure(self, block: Block) -> Array:
        """The weighted sum of each sample's anomalies and the sum of their weights, and then the
        same of its month's cycle. A month that the fit did not see has a cycle of 0."""
        weights, (height, width) = self.weights[block.columns], block.values.shape
        tallies, normals = np.zeros((height, 4)), None
        if self.cycle is not None:
            months, unseen = self._months(block.per_sample), np.isnan(self.cycle).all(axis=1)
            normals = np.where(unseen[:, None], 0, self.cycle[:, self.cells[block.columns]])
            tallies[:, 2:] = _weighted_sums(normals, weights)[months]
        for rows in slabs(height, max(1, _SLAB_VALUES // width)):
            values = to_host(block.values[rows, :])
            values = values if normals is None else values - normals[months[rows]]
            tallies[rows, :2] = _weighted_sums(values, weights)
        return tallies

    def conclude(self, tallies: Array, samples: Array) -> Array:
        return safe_divide(tallies[:, 0], tallies[:, 1], np.nan) + safe_divide(*tallies[:, 2:].T)

    def apply(self, block: Block) -> Array:
        # In float32 the difference would be rounded, and so would the mean.
        return to_host(block.values) - block.per_sample[self.name][:, None]

    def folded_into(self, matrix: Array, valid: Array) -> Array | None:
        if self.areas is None or len(self.areas) < self.n_cells:  # it averages other cells too
            return None
        areas = self.areas * valid
        return matrix - np.outer(areas / areas.sum(), matrix.sum(axis=0))

    @property
    def note(self) -> str:
        return f"removed, over {self.n_cells:,} cells"


def _weighted_sums(values: Array, weights: Array) -> Array:
    """For each row: the weighted sum of the values that it has, and the sum of their weights."""
    present = ~np.isnan(values) & (weights > 0)
    return np.column_stack([np.where(present, values, 0) @ weights, present @ weights])


def _grid_of(data: Matrix) -> tuple[tuple[str, tuple[float, ...]], ...]:
    labels = data.source.labels
    if labels is None:
        return ()
    dims = dict.fromkeys(d for f in data.fields for d in f.dims if d not in data.sample_dims)
    return tuple(
        (dim, tuple(labels[dim].to_numpy().astype(float).tolist()))
        for dim in dims
        if dim in labels.indexes
        and any(degrees_per_unit(labels[dim], axis) for axis in ("latitude", "longitude"))
    )


def _places(offered: xr.DataArray, fitted: tuple[float, ...]) -> Array:
    """Where the fit had each of some latitudes or longitudes, or NaN."""
    dim, places = offered.name, np.full(offered.size, np.nan)
    wanted = xr.Dataset(coords={dim: (dim, list(fitted), offered.attrs)})[dim]
    found = positions(wanted, offered, "the new data", partly=True)
    places[found[found >= 0]] = np.flatnonzero(found >= 0)
    return places


def _cell_numbers(sizes: dict[str, int], places: Mapping[str, Array]) -> Array:
    """Number a variable's cells as the fit did, however they are stored. NaN for any others."""
    numbers = xr.DataArray(0.0)
    for dim in sorted(sizes):
        along = places.get(dim, np.arange(sizes[dim]))
        numbers = numbers * np.isfinite(along).sum() + xr.DataArray(along, dims=dim)
    return flattened(numbers, sizes)
