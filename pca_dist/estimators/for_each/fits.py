"""The fits of a `ForEach`: found by label, and with their signs aligned."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.orientation import PREVIOUS, is_series, resolved
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.model import Model
from pca_dist.preprocess.opening import opened
from pca_dist.sources.choices import chosen, plain_form
from pca_dist.sources.coordinates import positions
from pca_dist.sources.selection import select
from pca_dist.sources.slices import at_value, naming
from pca_dist.validation import as_names


@dataclass(frozen=True, eq=False)
class FitsByLabel(Mapping[Hashable, Decomposition]):
    """The fits by label, matched as in new data: 0.1 finds the float32 label nearest to it."""

    labels: xr.DataArray
    estimators: list[Decomposition]

    def __getitem__(self, label: Hashable) -> Decomposition:
        index, dim = self.labels.to_index(), self.labels.name
        if label in index and isinstance(place := index.get_loc(label), int | np.integer):
            return self.estimators[place]
        if not isinstance(label, Real):
            raise KeyError(label)
        wanted = xr.DataArray([label], {dim: [label]}, [dim])[dim]
        try:
            return self.estimators[int(positions(wanted, self.labels, "the model")[0])]
        except DataError:
            raise KeyError(label) from None

    def __iter__(self) -> Iterator[Hashable]:
        yield from self.labels.to_index()

    def __len__(self) -> int:
        return len(self.estimators)

    def __repr__(self) -> str:
        return repr(dict(self))


def aligned(fits: FitsByLabel, dim: str, reference: object, X: object) -> tuple[Model[Any], ...]:
    """The fits' models, oriented as `ForEach.orient` describes."""
    estimators = fits.estimators
    if reference is None or (isinstance(reference, str) and reference == PREVIOUS):
        for before, fit in itertools.pairwise(estimators):
            fit.orient(before)
        return tuple(fit.model_ for fit in estimators)
    reference = resolved(reference, estimators[0].model_.layout)
    if isinstance(reference, dict) and dim in reference:
        place = dict(reference)
        matches = np.flatnonzero(chosen(fits.labels, plain_form(place.pop(dim))))
        if len(matches) != 1:
            raise ParameterError(f"{reference} names several values of {dim!r}. Name one.")
        reference = estimators[matches[0]].orient(place) if place else estimators[matches[0]]
    others = getattr(reference, "estimators_", None)  # each fit follows its like in another ForEach
    for label, fit in zip(fits, estimators, strict=True):
        with naming(dim, label):
            samples = _samples_of(fit, X, dim, label) if is_series(reference, fit.model_) else None
            if others is not None and label not in others:
                raise DataError("The reference has no such fit. Orient by one of its estimators_.")
            fit.orient(reference if others is None else others[label], samples)
    return tuple(fit.model_ for fit in estimators)


def _samples_of(fit: Decomposition, X: object, dim: str, label: Hashable) -> object:
    """The samples of one value, matched to its fit."""
    parameters, X = fit.validated(), X.source if isinstance(X, Matrix) else X
    given = opened(
        fit.fitted_source() if X is None else X, as_names(parameters.variables), parameters
    )
    source = at_value(select(given.source, {dim: plain_form({"labels": [label]})}), dim, 0)
    return fit.match(source, select=parameters.select)
