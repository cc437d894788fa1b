"""Principal component analysis."""

from pca_dist.estimators.pca.estimator import PCA

__all__ = ["PCA"]
