"""Score every value with its own model, in one read however the chunks lie."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.slices import naming, values_of
from pca_dist.data.table import Block, Table
from pca_dist.estimators import encoding, inputs
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.model import Model
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers import scoring
from pca_dist.variables import MODE

Steps = Sequence[Callable[[Any], Any]]


def score_dataset(table: Table, models: Sequence[Model], modes: int, settings: Any) -> xr.Dataset:
    """The table's first sample dimension has one value for each of `models`. Lazy if it is."""
    dim, width = table.sample_dims[0], modes + 2
    table = inputs.with_seasons(table, models[0].settings.anomalies, _common_seasons(models))
    tiles = scoring.tiles(table, resources_for(table, settings), width, settings.device)
    steps, finishes = [], []
    for model, label in zip(models, values_of(table.source, dim).indexes[dim], strict=True):
        found, turned = model.spectrum, model.modes.turn is not None
        finish = partial(
            _padded_row,
            unmixing=model.modes.unmixing if turned else None,
            whitening=model.whitening,
            precision=quotient(1, found.variances),
            modes=modes,
        )
        own, check = scoring.projected(tiles, model.layout, found.scaling, found.components, finish)
        steps.append(own.steps[-1])
        finishes.append(partial(_named, check=check, dim=dim, label=label))
    single = all(field.dtype == np.float32 for field in table.fields)
    dtype = np.float32 if single else np.float64
    blocks = tiles.map(partial(_by_value, steps=steps, samples=table.shape[0] // len(models)))
    join = partial(_joined, finishes=finishes, dtype=dtype)
    if table.source.lazy:
        values = blocks.to_array(join, width, dtype)
    else:
        values = blocks.to_numpy(join, width, dtype, "Scoring")
    return encoding.described(
        {
            "scores": inputs.labelled(values[..., :-2], table, (MODE,)),
            "t2": inputs.labelled(values[..., -2], table, ()),
            "q": inputs.labelled(values[..., -1], table, ()),
        }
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
    rows = np.r_[block.rows]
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


def _named(part: Any, check: Callable[[Any], Array], dim: str, label: Any) -> Array:
    with naming(dim, label):
        return check(part)


def _joined(parts: _Parts, finishes: Steps, dtype: Any) -> Array:
    return np.concatenate([finishes[value](part) for value, part in parts.items()], dtype=dtype)


def _padded_row(
    scores: Array,
    residuals: Array,
    unmixing: Array | None,
    whitening: Array,
    precision: Array,
    modes: int,
) -> Array:
    shown = (scores if unmixing is None else scores @ unmixing) * whitening
    padding = np.full((len(scores), modes - len(precision)), np.nan)
    return np.column_stack([shown, padding, np.square(scores) @ precision, residuals])
