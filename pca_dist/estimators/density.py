"""What the estimators with a likelihood share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.relative import Relative
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.relatives.gaussian import LOG_2PI, Gaussian, GaussianTerms
from pca_dist.matrix.lazy import computed
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model
from pca_dist.preprocess.labelling import in_feature_shape, on_features


@dataclass(kw_only=True, eq=False, repr=False)
class Density(Relative):
    """Likelihoods are of the data in its own units, whatever the scaling and the weights."""

    def _gaussian(self, model: Model[Any]) -> Gaussian:
        """Along all the features, with a noise of 0 at those that take no part."""
        raise NotImplementedError

    def _scorer(self, model: Model[Any]) -> Scorer:
        gaussian, scaling = self._gaussian(model), model.scaling
        counts = gaussian.noise > 0
        normaliser = np.zeros(len(counts))
        normaliser[counts] = (
            LOG_2PI + np.log(gaussian.noise[counts]) - 2 * np.log(scaling.factor[counts])
        )
        precision = safe_divide(1, gaussian.noise)
        terms = GaussianTerms(gaussian.loadings, precision, normaliser, self.takes_gaps)
        outputs = {"scores": model.n_components, "log_likelihood": 1, "q": 1}
        return Scorer(scaling, terms, outputs, terms.finish())

    def score_samples(self, X: object) -> Any:
        """The log-likelihood of each sample; NaN for one that holds no value."""
        return self._output(self._for_scoring(X), "log_likelihood")

    def score(self, X: object, y: object = None) -> float:
        """The mean log-likelihood."""
        total, samples = self._total(X)
        return total / samples

    def aic(self, X: object) -> float:
        """Akaike's information criterion. Lower is better."""
        return float(2 * self.model_.facts["n_parameters"] - 2 * self._total(X)[0])

    def bic(self, X: object) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, samples = self._total(X)
        return float(np.log(samples) * self.model_.facts["n_parameters"] - 2 * total)

    def _total(self, X: object) -> tuple[float, int]:
        data = self._for_scoring(X)
        values = computed(
            self._outputs(data)["log_likelihood"], self.scoring_resources(data), "Scoring"
        )
        values = values.astype(np.float64)
        if not (samples := int(np.isfinite(values).sum())):
            raise DataError("No sample holds a value, so there is no likelihood. Check the data.")
        return float(np.nansum(values)), samples

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.Generator | None = None
    ) -> Any:
        """Draws from the model, in memory. With anomalies they have no seasonal cycle."""
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise ParameterError(f"n_samples={n_samples!r} is not valid: give a count above 0.")
        seed = self.validated().random_state if random_state is None else random_state
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise ParameterError(
                f"random_state={seed!r} is not valid: give a whole number from 0, or a Generator."
            ) from error
        layout, drawn = (
            self.model_.layout,
            self.model_.scaling.restored(self._draw(int(n_samples), rng), None),
        )
        return (
            in_feature_shape(drawn, layout)
            if layout.coords is None
            else on_features(drawn, layout, ("sample",))
        )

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
