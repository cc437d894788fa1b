"""`ForEach`: fit and apply one PCA for each value of a dimension."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.base import clone

from pca_dist.data.coordinates import positions
from pca_dist.data.fields import Source
from pca_dist.data.runner import Runner
from pca_dist.data.slices import may_hold, positions_among
from pca_dist.data.sources import open_source
from pca_dist.data.table import Table
from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators import encoding, inputs
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import check_variables
from pca_dist.estimators.fitted import Fitted
from pca_dist.estimators.for_each.problems import Problems
from pca_dist.estimators.for_each.scores import score_dataset
from pca_dist.estimators.pca import PCA
from pca_dist.linalg.arrays import Array
from pca_dist.solvers.plan import Plan
from pca_dist.store.stacking import FOR_EACH, choice_of, length_of, padded, unstacked
from pca_dist.variables import MODE

if TYPE_CHECKING:
    from pca_dist.plots.for_each import PlotsForEach


@dataclass(frozen=True)
class _Fits:
    """The fitted state: the result itself."""

    dataset: xr.Dataset

    @property
    def dim(self) -> str:
        return str(self.dataset.attrs[FOR_EACH])

    @cached_property
    def estimators(self) -> list[PCA]:
        return [PCA.from_datasets({"": fit}) for fit in unstacked(self.dataset)]

    def matching(self, source: Source) -> list[PCA]:
        """The PCA for each value of new data."""
        return [self.estimators[at] for at in positions_among(self.dataset[self.dim], source)]


@dataclass(frozen=True, eq=False)
class _ByLabel(Mapping[Any, PCA]):
    """Looks labels up as new data is matched, so 0.1 finds the float32 label nearest to it."""

    labels: xr.DataArray
    estimators: list[PCA]

    def __getitem__(self, label: Any) -> PCA:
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

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.labels.to_index()))

    def __len__(self) -> int:
        return len(self.estimators)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(eq=False, repr=False)
class ForEach(Fitted):
    """One PCA for each value of a dimension, such as each layer of a network, in one result.

    That dimension leads every variable. Where the fits keep different numbers of components, the
    modes that one lacks are NaN. Answers are always labelled, and are lazy if the data is.

    Examples
    --------
    >>> layers = ForEach(PCA(0.9), "layer").fit("activations.zarr")  # doctest: +SKIP
    >>> layers.n_components_.plot()  # doctest: +SKIP
    """

    method: ClassVar[str] = FOR_EACH

    estimator: Annotated[Any, p.described("The PCA to fit to each value.")]
    dim: Annotated[str, p.described("The dimension whose values are fitted one by one.")]

    def prepare(self, X: Any, sample_weight: Any = None) -> Problems:
        """Open and check the input without reading its values. `plan`, `fit` and the methods that
        score samples all accept the outcome in place of `X`."""
        if isinstance(X, Problems):
            return X
        if not isinstance(self.estimator, PCA):
            raise ParameterError(
                f"A fit for each value needs a PCA, not {self.estimator!r:.60}. Fit that to one "
                "value at a time, with select."
            )
        if self.estimator.settings().whiten == "zca":
            raise ParameterError(
                "A fit for each value gives scores, and whiten='zca' does not. Use whiten=True."
            )
        return Problems.of(self.estimator, self.settings().dim, X, sample_weight)

    def plan(self, X: Any) -> Plan:
        """The solver of one fit, and the passes and memory of them all, from metadata alone."""
        return self.prepare(X).plan()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every value. A `sample_weight` that differs between them is a variable's name."""
        self._model = _Fits(self.prepare(X, sample_weight).fit())
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> xr.DataArray:
        """`fit`, and the scores of the same samples."""
        problems = self.prepare(X, sample_weight)
        return self.fit(problems).transform(problems)

    def transform(self, X: Any) -> xr.DataArray:
        """Scores of shape (dim, *samples, mode). `X` may hold any of the values, in any order."""
        return self.score_dataset(X)["scores"]

    def score_dataset(self, X: Any) -> xr.Dataset:
        """`scores`, Hotelling's `t2` and the squared reconstruction error `q`, in one read."""
        fits, table = self._fits, self.match(X)
        models = [pca.model_ for pca in fits.matching(table.source)]
        scores = score_dataset(table, models, fits.dataset.sizes[MODE], self.estimator.settings())
        if fits.dim not in scores.indexes:
            scores = scores.assign_coords({fits.dim: fits.dataset[fits.dim]})
        return scores.assign_attrs({FOR_EACH: fits.dim})

    def inverse_transform(self, X: xr.DataArray) -> Any:
        """Data from labelled scores. Modes that a fit lacks are ignored."""
        dim = self._fits.dim
        if isinstance(X, xr.DataArray) and dim in X.coords and dim not in X.dims:
            return self.inverse_transform(X.expand_dims(dim)).squeeze(dim)
        parts = [
            pca.inverse_transform(own.reindex({MODE: _modes(pca)}, fill_value=0))
            for pca, own in self._paired(X)
        ]
        return padded(parts, dim).assign_coords(X[dim].drop_vars(MODE, errors="ignore").coords)

    def measure_effective_samples(self, scores: xr.DataArray) -> xr.Dataset:
        """As `PCA.measure_effective_samples`, given the scores of every value."""
        dim, dataset = self._fits.dim, self._fits.dataset
        parts = [
            pca.measure_effective_samples(own.sel({MODE: own[MODE].isin(_modes(pca))}))
            for pca, own in self._paired(scores.sel({dim: dataset[dim]}))
        ]
        errors: xr.Dataset = padded(parts, dim)
        self._model = _Fits(dataset.assign(errors.data_vars.variables))
        return errors

    def _paired(self, scores: xr.DataArray) -> list[tuple[PCA, xr.DataArray]]:
        dim, count = self._fits.dim, self._fits.dataset.sizes[MODE]
        if not isinstance(scores, xr.DataArray) or not {dim, MODE} <= set(scores.coords):
            raise DataError(f"The scores need the coordinates {dim!r} and 'mode' from transform.")
        given = np.ravel(scores[MODE]).tolist()
        if len(set(given) & set(range(1, count + 1))) < len(given):
            raise DataError(f"The scores have modes {given}, and the model 1 to {count}.")
        own = scores.drop_vars([name for name in scores.coords if scores[name].dims == (dim,)])
        own = own if MODE in own.dims else own.expand_dims(MODE, -1)
        matched = self._fits.matching(open_source(scores))
        return [(pca, own.isel({dim: at})) for at, pca in enumerate(matched)]

    def match(self, X: Any, variables: p.Names = None, select: p.Selection = None) -> Table:
        """Open new data and match it to the model by label, without reading its values."""
        X = X.table if isinstance(X, Problems) else X
        fits, settings = self._fits, self.estimator.settings()
        layout = encoding.layout_from(fits.dataset)
        layout = replace(layout, sample_dims=(fits.dim, *layout.sample_dims))
        chosen = p.settings_from(PCA, {"variables": variables, "select": select})
        opened = partial(
            inputs.open_for_model, X, layout, settings, type(self).__name__, chosen.variables
        )
        table = opened(chosen.select)
        check_variables(chosen.variables, table)
        try:
            fits.matching(table.source)
        except DataError:
            # Not at first, since the choice may name values that this data does without.
            choice = choice_of(fits.dataset)
            if not (choice and may_hold(table.source, fits.dim, length_of(fits.dataset))):
                raise
            table = opened(choice | (chosen.select or {}))
            fits.matching(table.source)
        dims = (fits.dim, *(dim for dim in table.sample_dims if dim != fits.dim))
        if dims == table.sample_dims:
            return table
        return Table.of(table.source, dims, settings.unwritten, table.order)

    def to_dataset(self) -> xr.Dataset:
        """What each PCA's `to_dataset` gives, along the dimension."""
        return self._fits.dataset.copy(deep=True)

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        fits = _Fits(groups[""])
        pca = clone(fits.estimators[0])
        select = (pca.select or {}) | choice_of(fits.dataset)
        each = cls(pca.set_params(select=select or None), fits.dim)
        each._model = fits
        return each

    def runner(self, table: Table | None) -> Runner:
        runner: Runner = self.estimator.runner(table)
        return runner

    @property
    def estimators_(self) -> Mapping[Any, PCA]:
        """The fitted PCA of each value, by its label."""
        fits = self._fits
        return _ByLabel(fits.dataset[fits.dim], list(map(copy.copy, fits.estimators)))

    @property
    def n_components_(self) -> xr.DataArray:
        """How many components each value keeps."""
        return self._fits.dataset["n_components"].copy()

    @property
    def plot(self) -> "PlotsForEach":
        """`dimension()` and `scree()`, as Matplotlib axes."""
        from pca_dist.plots.for_each import PlotsForEach

        return PlotsForEach(self._fits.dataset, self._fits.dim)

    @property
    def _fits(self) -> _Fits:
        fits: _Fits = self.model_
        return fits


def _modes(pca: PCA) -> Array:
    return np.arange(1, pca.n_components_ + 1)
