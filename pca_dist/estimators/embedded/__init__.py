"""PCA of a matrix that is made from the data and never formed: lagged, analytic or complex."""

from pca_dist.estimators.embedded.complex import ComplexPCA
from pca_dist.estimators.embedded.extended import ExtendedPCA
from pca_dist.estimators.embedded.hilbert import HilbertPCA

__all__ = ["ComplexPCA", "ExtendedPCA", "HilbertPCA"]
