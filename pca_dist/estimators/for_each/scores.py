"""Score every value with its own model, in one read however the chunks lie."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.slices import naming, values_of
from pca_dist.data.table import Block, Table
from pca_dist.estimators import inputs, mapping
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.model import Model
from pca_dist.estimators.scores import Scorer, as_dataset
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.solvers import scoring

Steps = Sequence[Callable[[Any], Any]]


def score_dataset(table: Table, models: Sequence[Model], modes: int, settings: Any) -> xr.Dataset:
    """The table's first sample dimension has one value for each of `models`. Lazy if it is."""
    dim, width = table.sample_dims[0], modes + 2
    table = inputs.with_seasons(table, models[0].settings.anomalies, _common_seasons(models))
    tiles = scoring.tiles(table, resources_for(table, settings), width, settings.device)
    steps, finishes = zip(*(_projector(model, modes, settings) for model in models), strict=True)
    labels, samples = values_of(table.source, dim).indexes[dim], table.shape[0] // len(models)
    blocks = tiles.map(partial(_by_value, steps=steps, samples=samples))
    dtype = mapping.float_for(table)
    join = partial(_joined, finishes=finishes, dim=dim, labels=labels, dtype=dtype)
    return as_dataset(mapping.evaluated(blocks, join, width, "Scoring"), table)


def _projector(model: Model, modes: int, settings: Any) -> scoring.Projector:
    finish = partial(_padded, row=Scorer(model, settings).with_distances, modes=modes)
    return scoring.projector(
        model.layout, model.spectrum.scaling, model.spectrum.components, finish
    )


def _common_seasons(models: Sequence[Model]) -> Array | None:
    """A cycle of one feature, which is NaN in each season that some model has not seen."""
    cycles = [own for model in models if (own := model.spectrum.scaling.cycle) is not None]
    unseen = np.any([np.isnan(cycle).all(axis=1) for cycle in cycles], axis=0)
    return np.where(unseen, np.nan, 0)[:, None] if cycles else None


class _Parts(dict[int, Any]):
    """What a block gives for each of its values."""

    def merge(self, other: "_Parts") -> "_Parts":
        return _Parts({value: part.merge(other[value]) for value, part in self.items()})


def _by_value(block: Block, steps: Steps, samples: int) -> _Parts:
    """A block is a box, so each of its values has one run of rows, all of the same length."""
    rows = numbers(block.rows)
    length, parts = np.count_nonzero(rows // samples == rows[0] // samples), _Parts()
    for start in range(0, len(rows), length):
        run, value = slice(start, start + length), int(rows[start] // samples)
        per_sample = {name: own[run] for name, own in block.per_sample.items()}
        parts[value] = steps[value](
            replace(
                block, values=block.values[run], rows=rows[run] % samples, per_sample=per_sample
            )
        )
    return parts


def _joined(parts: _Parts, finishes: Steps, dim: str, labels: Any, dtype: Any) -> Array:
    finished = []
    for value, part in parts.items():
        with naming(dim, labels[value]):
            finished.append(finishes[value](part))
    return np.concatenate(finished, dtype=dtype)


def _padded(scores: Array, residuals: Array, row: Callable[..., Array], modes: int) -> Array:
    """With NaN for the scores on modes that this value does not have."""
    count = scores.shape[1]
    return np.insert(row(scores, residuals), [count] * (modes - count), np.nan, axis=1)
