"""What the estimators with a likelihood share."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators import inputs, mapping
from pca_dist.estimators.relatives.base import Relative, RowMap, times
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.gaussian import Gaussian


@dataclass(kw_only=True, eq=False, repr=False)
class Density(Relative):
    """Likelihoods are of the data in its own units, whatever the scaling and the weights."""

    def _gaussian(self) -> Gaussian:
        raise NotImplementedError

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        kernel = partial(_posterior_columns, model=self._gaussian(), stretch=self._stretch)
        return kernel, {"scores": self.n_components_, "log_likelihood": 1, "q": 1}

    def _decoder(self) -> RowMap:
        return partial(times, matrix=self._gaussian().loadings)

    @property
    def _stretch(self) -> Array:
        return np.log(np.abs(self._found.frame.factor))

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each sample; NaN for one that holds no value."""
        return self._output(X, "log_likelihood")

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood."""
        total, samples = self._total(X)
        return total / samples

    def aic(self, X: Any) -> float:
        """Akaike's information criterion. Lower is better."""
        return float(2 * self._saved("n_parameters") - 2 * self._total(X)[0])

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, samples = self._total(X)
        return float(np.log(samples) * self._saved("n_parameters") - 2 * total)

    def _total(self, X: Any) -> tuple[float, int]:
        table = self._table(X)
        values = self.score_dataset(table)["log_likelihood"].data
        values = mapping.computed(values, self.runner(table)).astype(np.float64)
        if not (samples := int(np.isfinite(values).sum())):
            raise DataError("No sample holds a value, so there is no likelihood. Check the data.")
        return float(np.nansum(values)), samples

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draws from the model, in memory. With anomalies they have no seasonal cycle."""
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise ParameterError(f"n_samples={n_samples!r} is not valid: give a count above 0.")
        seed = self.settings().random_state if random_state is None else random_state
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise ParameterError(
                f"random_state={seed!r} is not valid: give a whole number from 0, or a Generator."
            ) from error
        drawn = self._draw(int(n_samples), rng)
        frame, layout = self._found.frame, self.model_.layout
        table, _ = inputs.open_for_fit(np.empty((n_samples, 1)), type(self)().settings())
        return mapping.as_data(frame.restore(drawn, None), table, layout, layout.coords is not None)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._gaussian().draw(count, rng)


def _posterior_columns(values: Array, model: Gaussian, stretch: Array) -> Array:
    found = model.posterior(values)
    likelihood = found.log_likelihood + (~np.isnan(values) @ stretch if stretch.any() else 0)
    errors = np.einsum("ij,ij->i", found.residuals, found.residuals)
    return np.column_stack([found.scores, likelihood, errors])


def loading_parameters(size: int, count: int) -> int:
    """The free parameters of a mean and of loadings, which are fixed only up to a rotation."""
    return size * (count + 1) - count * (count - 1) // 2


def check_room_for_noise(count: int, size: int, samples: int) -> None:
    if count >= min(size, samples):
        raise ParameterError(
            f"n_components={count} leaves no room for noise: the data has {samples} samples and "
            f"{size} feature(s) that count. Ask for fewer than {min(size, samples)}."
        )
