"""Find samples and batches that do not look like a reference."""

from pca_dist.estimators.monitor.estimator import Monitor

__all__ = ["Monitor"]
