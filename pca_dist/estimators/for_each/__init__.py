"""One fit for each value of a dimension, as one model."""

from pca_dist.estimators.for_each.estimator import ForEach

__all__ = ["ForEach"]
