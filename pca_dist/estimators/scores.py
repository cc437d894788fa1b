"""A PCA's scores, rotated and whitened as it asks, and the way back from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.table import Table
from pca_dist.estimators import encoding, inputs, mapping
from pca_dist.estimators.model import Model
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.linalg.scaling import Scaling
from pca_dist.variables import MODE


@dataclass(frozen=True)
class Scorer:
    model: Model
    settings: Any  # the present ones, for the memory limit and the device

    def scores(self, table: Table) -> Any:
        return _labelled(self._project(table, self._finish, self._count), table, "scores")

    def dataset(self, table: Table) -> xr.Dataset:
        return as_dataset(self._project(table, self.with_distances, self._count + 2), table)

    def errors(self, table: Table) -> Any:
        return _labelled(self._project(table, _residuals, 1)[..., 0], table, "q")

    def reconstruct(self, scores: Any) -> Any:
        axes = self.model.shown.components
        if self.model.settings.whiten:
            axes = quotient(1, self.model.whitening)[:, None] * axes
        return mapping.reconstruct(scores, self.model, axes, self.settings)

    @property
    def is_zca(self) -> bool:
        return bool(self.model.settings.whiten == "zca")

    def zca(self, table: Table) -> Any:
        """Whitened scores times the components: two thin products, and no d x d matrix."""
        axes = self.model.spectrum.components
        white = mapping.reconstruct(self.scores(table), self._bare, axes, self.settings)
        if isinstance(white, xr.DataArray | xr.Dataset):
            for part in white.data_vars.values() if isinstance(white, xr.Dataset) else [white]:
                part.attrs.pop("units", None)
        return white

    def undo_zca(self, white: Table) -> Any:
        finish = partial(_scores, unmixing=None, whitening=1.0)
        scores = mapping.project(white, self._bare, finish, self._count, self.settings)
        return self.reconstruct(_labelled(scores, white, "scores"))

    @property
    def with_distances(self) -> Callable[[Array, Array], Array]:
        """From scores and squared residuals to the columns that `as_dataset` takes."""
        precision = quotient(1, self.model.spectrum.variances)
        return partial(_with_distances, finish=self._finish, precision=precision)

    @property
    def _bare(self) -> Model:
        """The model of data that needs no centring or scaling."""
        found, ones = self.model.spectrum, np.ones(self.model.layout.size)
        scaling = Scaling(0 * ones, ones, ones, found.scaling.valid)
        return replace(self.model, solved=replace(found, scaling=scaling))

    @property
    def _count(self) -> int:
        return len(self.model.spectrum.variances)

    @property
    def _finish(self) -> Callable[[Array, Array], Array]:
        modes = self.model.modes
        unmixing = None if modes.turn is None else modes.unmixing
        return partial(_scores, unmixing=unmixing, whitening=self.model.whitening)

    def _project(self, table: Table, finish: Callable[[Array, Array], Array], width: int) -> Any:
        model = self.model
        table = inputs.with_seasons(table, model.settings.anomalies, model.spectrum.scaling.cycle)
        return mapping.project(table, model, finish, width, self.settings)


def as_dataset(values: Any, table: Table) -> xr.Dataset:
    return encoding.described(
        {
            "scores": inputs.labelled(values[..., :-2], table, (MODE,)),
            "t2": inputs.labelled(values[..., -2], table, ()),
            "q": inputs.labelled(values[..., -1], table, ()),
        }
    )


def _labelled(values: Any, table: Table, name: str) -> Any:
    if not table.source.xarray_out:
        return values
    dims = (MODE,) if name == "scores" else ()
    return encoding.described({name: inputs.labelled(values, table, dims)})[name]


def _scores(scores: Array, residuals: Array, unmixing: Array | None, whitening: Array) -> Array:
    return (scores if unmixing is None else scores @ unmixing) * whitening


def _residuals(scores: Array, residuals: Array) -> Array:
    return residuals[:, None]


def _with_distances(
    scores: Array, residuals: Array, finish: Callable[[Array, Array], Array], precision: Array
) -> Array:
    return np.column_stack([finish(scores, residuals), np.square(scores) @ precision, residuals])
