"""MCA, CCA and RDA: the modes that couple two fields."""

from pca_dist.estimators.coupled.estimator import CCA, MCA, RDA, Coupled
from pca_dist.estimators.coupled.pair import TwoFields

__all__ = ["CCA", "MCA", "RDA", "Coupled", "TwoFields"]
