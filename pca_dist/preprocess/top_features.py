"""Keep the most variable features: by variance, or for counts by normalised dispersion."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.entries import unchanged
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Elementwise, Step
from pca_dist.preprocess.counts import LogNormalize
from pca_dist.validation import Count

_BINS = 20
_TIE = 1e-9  # equal genes differ by the rounding of their merged moments


@dataclass(frozen=True)
class TopFeatures(Step):
    """The `count` most variable features. Of several that tie for the last place it keeps the
    first, but for counts all, as scanpy does."""

    name = "top_features"
    transient = ("of_counts",)
    changes_values = False

    count: Count = 2000
    of_counts: bool = False

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls(parameters.top_features) if parameters.top_features else None

    def opened(self, data: Matrix) -> Self:
        return type(self)(self.count, any(isinstance(s, LogNormalize) for s in data.steps))

    @property
    def surveys(self) -> Elementwise:
        return np.expm1 if self.of_counts else unchanged

    @property
    def most_features(self) -> int:
        return self.count

    def choose(self, moments: FeatureMoments) -> Array:
        spread = normalized_dispersions(moments) if self.of_counts else moments.variances
        spread = np.where(moments.counts > 0, spread, np.nan)
        chosen = np.zeros(len(spread), bool)
        chosen[np.argsort(-spread, kind="stable")[: self.count]] = True  # NaN sorts last
        chosen &= ~np.isnan(spread)
        is_tied = spread >= spread[chosen].min(initial=np.inf) - _TIE
        return is_tied if self.of_counts else chosen


def normalized_dispersions(moments: FeatureMoments) -> Array:
    """Each gene's log(variance / mean) as a z-score among the genes of a similar mean, as in
    Satija et al. (2015) and in scanpy's default. NaN for a gene that does not vary."""
    ratios = safe_divide(moments.variances, moments.means)
    dispersions = pd.Series(np.log(np.where(ratios > 0, ratios, np.nan)))
    bins = dispersions.groupby(pd.cut(np.log1p(moments.means), _BINS, labels=False))
    scores = (dispersions - bins.transform("mean")) / bins.transform("std")
    # A gene that is alone in its bin has none to be compared with.
    return scores.mask(dispersions.notna() & (bins.transform("count") == 1), 1).to_numpy()
