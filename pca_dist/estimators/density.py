"""What the estimators that are fitted by their likelihood share."""

from typing import Any

import numpy as np

from pca_dist.errors import ParameterError
from pca_dist.estimators.likelihood import Likelihood, gaussian_scorer
from pca_dist.estimators.relative import Relative
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model
from pca_dist.preprocess.labelling import in_feature_shape, on_features


class Density(Likelihood, Relative):
    """A method that is fitted by its likelihood."""

    def _gaussian(self, model: Model[Any]) -> Gaussian:
        """The model's Gaussian along all the features, with a noise of 0 at inactive ones."""
        raise NotImplementedError

    def _scorer(self, model: Model[Any]) -> Scorer:
        return gaussian_scorer(self._gaussian(model), model.scaling, self.takes_gaps)

    def aic(self, X: object) -> float:
        """Akaike's information criterion of `score_samples(X)`. Lower is better."""
        return float(2 * self.model_.facts["n_parameters"] - 2 * self._total_likelihood(X)[0])

    def bic(self, X: object) -> float:
        """The Bayesian information criterion of `score_samples(X)`. Lower is better."""
        total, samples = self._total_likelihood(X)
        return float(np.log(samples) * self.model_.facts["n_parameters"] - 2 * total)

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.Generator | None = None
    ) -> Any:
        """Draw samples from the model.

        Parameters
        ----------
        n_samples : int, default 1
            How many to draw.
        random_state : int or numpy.random.Generator, optional
            By default, the estimator's.

        Returns
        -------
        array or xarray object of shape (n_samples, *features)
            In memory. With anomalies they have no seasonal cycle.
        """
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise ParameterError(f"n_samples={n_samples!r} is not valid: give a count above 0.")
        seed = self.validated().random_state if random_state is None else random_state
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise ParameterError(
                f"random_state={seed!r} is not valid: give a whole number from 0, or a Generator."
            ) from error
        layout = self.model_.layout
        drawn = self.model_.scaling.restored(self._draw(int(n_samples), rng), None)
        if layout.coords is None:
            return in_feature_shape(drawn, layout)
        return on_features(drawn, layout, ("sample",))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """Prepared samples, along all the features."""
        return self._gaussian(self.model_).draw(count, rng)


def loading_parameters(size: int, count: int) -> int:
    """The free parameters of a mean and of loadings, which are fixed only up to a rotation."""
    return size * (count + 1) - count * (count - 1) // 2


def check_room_for_noise(count: int, size: int, samples: int) -> None:
    if count >= min(size, samples):
        raise ParameterError(
            f"n_components={count} leaves no room for noise: the data has {samples} samples and "
            f"{size} feature(s) that count. Ask for fewer than {min(size, samples)}."
        )
