"""Likelihood: an estimator that can say how likely a sample is."""

from typing import Any

import numpy as np

from pca_dist.errors import DataError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.outputs import split_outputs
from pca_dist.linalg.arrays import safe_divide
from pca_dist.linalg.relatives.gaussian import LOG_2PI, Gaussian, GaussianTerms
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix import scoring
from pca_dist.matrix.lazy import computed
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.model import Model
from pca_dist.model.variables import on_samples

LOG_LIKELIHOOD = "log_likelihood"


def gaussian_scorer(
    gaussian: Gaussian, scaling: Scaling, takes_gaps: bool = False
) -> scoring.Scorer:
    """Scores each sample's posterior and likelihood, on the values that it has. The Gaussian lies
    along all the features, with a noise of 0 at those that take no part."""
    counts = gaussian.noise > 0
    normaliser = np.zeros(len(counts))
    normaliser[counts] = (
        LOG_2PI + np.log(gaussian.noise[counts]) - 2 * np.log(scaling.factor[counts])
    )
    terms = GaussianTerms(gaussian.loadings, safe_divide(1, gaussian.noise), normaliser, takes_gaps)
    outputs = {"scores": len(gaussian.loadings), LOG_LIKELIHOOD: 1, "q": 1}
    return scoring.MarginalScorer(scaling, terms, outputs, terms.finish())


class Likelihood(Decomposition):
    """The likelihood is that of the data in its own units, whatever the scaling."""

    def _likelihood_scorer(self, model: Model[Any]) -> scoring.Scorer:
        """A scorer that has `log_likelihood` among its outputs."""
        return self._scorer(model)

    def score_samples(self, X: object) -> Any:
        """Measure how likely each sample is under the model.

        Parameters
        ----------
        X : source
            Raw data, as for `transform`.

        Returns
        -------
        array or xarray.DataArray of shape (*samples,)
            The log-likelihoods; NaN for a sample that holds no value.
        """
        values = self._likelihoods(data := self._for_scoring(X))
        if data.source.xarray_out:
            return on_samples({LOG_LIKELIHOOD: values}, data)[LOG_LIKELIHOOD]
        return values.copy()

    def score(self, X: object, y: object = None) -> float:
        """The mean of `score_samples(X)`. `y` is ignored."""
        total, samples = self._total_likelihood(X)
        return total / samples

    def _likelihoods(self, data: Matrix) -> scoring.Rows:
        scorer = self._likelihood_scorer(self.model_)
        return split_outputs(scoring.score(data, scorer), scorer.outputs)[LOG_LIKELIHOOD]

    def _total_likelihood(self, X: object) -> tuple[float, int]:
        data = self._for_scoring(X)
        values = computed(self._likelihoods(data), self.scoring_resources(data), "Scoring")
        if not (samples := int(np.count_nonzero(~np.isnan(values)))):
            raise DataError("No sample holds a value, so there is no likelihood. Check the data.")
        return float(np.nansum(values, dtype=np.float64)), samples
