"""`orient`: choose the sign of each mode by a point, a region, a series or another model."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, ParameterError, StoreError
from pca_dist.estimators.estimator import Estimator
from pca_dist.estimators.regression import correlations_at_common_dates
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.model import Model
from pca_dist.model.signs import as_oriented, flipped, flips_towards
from pca_dist.preprocess.labelling import checked_modes
from pca_dist.preprocess.places import features_at, on_grid_of
from pca_dist.sources.coordinates import from_series
from pca_dist.sources.formats import open_source
from pca_dist.variables import MODE

# Among the coordinates of a place, this names one of several variables.
_VARIABLE = "variable"
# In a config, this asks each of several fits to follow the one before.
PREVIOUS = "previous"
# Data in memory is remembered up to this size, so as not to keep a large array alive.
_REMEMBERED_BYTES = 2**27


class RemembersData(Estimator):
    """An estimator that can score its samples again, even if they came with no path."""

    _small_fitted_data: Matrix | None = None  # never saved or pickled

    def _fitted_to(self, data: Matrix) -> Self:
        super()._fitted_to(data)
        is_small = data.source.lazy or data.nbytes <= _REMEMBERED_BYTES
        self._small_fitted_data = data if is_small and not data.source.location else None
        return self

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), _small_fitted_data=None)


class Orientable(RemembersData):
    """An estimator whose modes have arbitrary signs."""

    if TYPE_CHECKING:

        def score_dataset(self, X: object) -> xr.Dataset: ...

    def orient(
        self, reference: object, X: object = None, *, modes: int | Sequence[int] | None = None
    ) -> Self:
        """Fix the sign of each mode. The signs are saved, and kept by updates.

        Parameters
        ----------
        reference : dict, series, map, estimator or path
            A point such as `{"lat": 0, "lon": 240}`, a region such as `{"lat": "-5..5", "lon":
            "190..240"}` or a feature's name, where the patterns are to be positive. Or a series
            for the scores to rise with, or a map or a fitted model for the patterns to resemble.
        X : source, optional
            The samples to compare with a series. By default, those of the fit.
        modes : int or list of int, optional
            The numbers of those to orient, from 1. By default, all.

        Returns
        -------
        self
        """
        flips, count = flips_towards(self._similarities(reference, X)), self.model_.n_components
        if modes is not None:
            chosen = checked_modes(xr.DataArray(modes), count)
            flips = np.where(np.isin(np.arange(1, count + 1), chosen), flips, 1)
        self._model = as_oriented(self._flipped(flips))
        return self

    def fitted_source(self) -> str:
        """The path or URL that was fitted. Raises if the data was in memory."""
        if not (source := self.model_.provenance["source"]):
            raise ParameterError(
                "This model was fitted on data in memory, and keeps no copy of it. Pass the "
                "samples as X, as in plot.scores(X) or orient(series, X)."
            )
        return source

    def _flipped(self, flips: Array) -> Model[Any]:
        """The model with each mode times its flip, 1 or -1."""
        return flipped(self.model_, flips)

    def _similarities(self, reference: object, X: object) -> Array:
        """(modes, references), positive where a mode points along a reference."""
        model, reference = self.model_, resolved(reference, self.model_.layout)
        if isinstance(reference, dict):
            return _means_at(model, reference)[:, None]
        if isinstance(reference, Estimator):
            return _cosines(model, _patterns(reference.model_))
        if isinstance(reference, xr.DataArray) and not is_series(reference, model):
            return _cosines(model, [reference])
        parameters = self.validated()._common_parameters()
        X = self._small_fitted_data if X is None else X
        data = self.match(self.fitted_source(), select=parameters.select) if X is None else X
        scores, limit = self.score_dataset(data)["scores"], parameters.memory_limit
        if isinstance(reference, xr.DataArray) and MODE in reference.dims:  # another's scores
            reference = reference.rename({MODE: "reference"})
        correlations = correlations_at_common_dates(scores, reference, limit)
        if np.isnan(correlations).all():
            raise DataError("The reference series is constant, so it fixes no sign. Use another.")
        return np.nan_to_num(correlations.reshape(model.n_components, -1))


def check_reference(reference: object, layout: Layout, for_each: str | None = None) -> None:
    """Refuse what metadata shows to be no reference, before a long fit."""
    if reference == PREVIOUS and for_each:
        return
    reference = resolved(reference, layout)
    if isinstance(reference, dict):
        _located(layout, {name: reference[name] for name in reference if name != for_each})
    elif isinstance(reference, str):
        open_source(reference)


def resolved(reference: object, layout: Layout) -> object:
    """What text stands for: a feature by its name, `lat=0,lon=240`, or the model at a path. A
    Series that is labelled by features is a map."""
    from pca_dist.estimators.loading import load  # which imports every estimator

    indexes = {} if layout.coords is None else dict(layout.coords.indexes)
    for dim in (dim for dim, index in indexes.items() if index.inferred_type == "string"):
        if isinstance(reference, str) and reference in indexes[dim]:
            return {dim: {"labels": [reference]}}
        if isinstance(reference, pd.Series) and reference.index.isin(indexes[dim]).all():
            return from_series(reference, dim)
    if isinstance(reference, str) and "=" in reference and "/" not in reference:
        pairs = (part.partition("=") for part in reference.split(","))
        return {name.strip(): choice.strip() for name, _, choice in pairs}
    if isinstance(reference, str | os.PathLike):
        with suppress(StoreError):  # it is no result, and so holds a series
            return load(reference)
    return reference


def is_series(reference: object, model: Model[Any]) -> bool:
    """Whether a resolved reference lies along the samples."""
    if not isinstance(reference, xr.DataArray):
        return not isinstance(reference, dict | Estimator)
    dims, features = {*reference.dims}, {d for each in model.layout.variables for d in each.dims}
    return bool(dims & {*model.layout.sample_dims}) or not (len(dims) > 1 or dims & features)


def _patterns(model: Model[Any]) -> list[xr.DataArray]:
    """For each variable, the modes in the data's units, or else as components."""
    name = next((name for name in ("pattern", "components") if name in model.arrays), None)
    if name is None:
        raise ParameterError(
            f"A model of the method {model.method!r} has no one pattern for each mode, which a "
            "place or a map would be compared with. Orient by a series."
        )
    return model.layout.unflatten(model.public_array(name), (MODE,))


def _located(layout: Layout, place: Mapping[str, Any]) -> tuple[int, Array]:
    """The number of the variable that a place is in, and which of its features lie there."""
    fields, place = layout.unflatten(np.zeros(layout.size), ()), dict(place)
    names, number = [str(field.name) for field in fields], 0
    if _VARIABLE in place and _VARIABLE not in fields[0].coords:
        if (name := place.pop(_VARIABLE)) not in names:
            raise ParameterError(f"The model has no variable {name!r}. Use: {', '.join(names)}.")
        number = names.index(name)
    if not (inside := features_at(fields[number], place)).any():
        raise ParameterError(f"The reference {place} is off the grid. Choose a place within it.")
    return number, inside


def _means_at(model: Model[Any], place: Mapping[str, Any]) -> Array:
    """Each pattern's mean over a place, by area if the features are weighted by that."""
    number, inside = _located(model.layout, place)
    values = _patterns(model)[number].to_numpy().reshape(model.n_components, -1)
    if not (inside := inside & ~np.isnan(values).any(axis=0)).any():
        raise ParameterError(
            f"The reference {place} is masked, as land is in an ocean field. Choose a place that "
            "has values."
        )
    areas = model.layout.unflatten(model.scaling.weights**2, ())[number].to_numpy().ravel()[inside]
    return np.average(values[:, inside], axis=1, weights=areas if areas.any() else None)


def _cosines(model: Model[Any], others: Sequence[xr.DataArray]) -> Array:
    """(modes, others' modes), over the features that both have, scaled and weighted as ours."""
    patterns = _patterns(model)
    factor = model.scaling.factor if "pattern" in model.arrays else np.ones(model.layout.size)
    by_name = {other.name: other for other in others}
    if len(patterns) == 1 == len(others) or not by_name.keys() & {p.name for p in patterns}:
        by_name = {patterns[0].name: others[0]}
    products, lengths = 0, 0
    for pattern, weight in zip(patterns, model.layout.unflatten(factor, ()), strict=True):
        if pattern.name not in by_name:
            continue
        other = on_grid_of(weight, by_name[pattern.name]).transpose(..., *weight.dims)
        ours, theirs = (
            np.nan_to_num((part.to_numpy() * weight.to_numpy()).reshape(-1, weight.size))
            for part in (pattern, other)
        )
        products, lengths = products + ours @ theirs.T, lengths + np.square(theirs).sum(axis=1)
    if not np.any(lengths):
        raise DataError("The reference has no values at the model's features. Check its labels.")
    return safe_divide(products, np.sqrt(lengths))
