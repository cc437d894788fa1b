"""Exact PCA of arrays larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from pca_dist.errors import PCADistError, PCADistWarning

if TYPE_CHECKING:
    from pca_dist.estimators.coupled import CCA, MCA, RDA
    from pca_dist.estimators.embedded import ComplexPCA, ExtendedPCA, HilbertPCA
    from pca_dist.estimators.factor_analysis import FactorAnalysis
    from pca_dist.estimators.for_each import ForEach
    from pca_dist.estimators.kernel_pca import KernelPCA
    from pca_dist.estimators.loading import load
    from pca_dist.estimators.mixture_ppca import MixturePPCA
    from pca_dist.estimators.monitor import Monitor
    from pca_dist.estimators.pca import PCA
    from pca_dist.estimators.probabilistic_pca import ProbabilisticPCA
    from pca_dist.estimators.regression import regress
    from pca_dist.estimators.robust_pca import RobustPCA
    from pca_dist.estimators.sparse_pca import SparsePCA
    from pca_dist.preprocess.normalized import log_normalized

__version__ = "0.1.0"
__all__ = [
    "CCA",
    "MCA",
    "PCA",
    "RDA",
    "ComplexPCA",
    "ExtendedPCA",
    "FactorAnalysis",
    "ForEach",
    "HilbertPCA",
    "KernelPCA",
    "MixturePPCA",
    "Monitor",
    "PCADistError",
    "PCADistWarning",
    "ProbabilisticPCA",
    "RobustPCA",
    "SparsePCA",
    "load",
    "log_normalized",
    "regress",
]

# Imported on first use, so that `import pca_dist` and `pca-dist --help` stay instant.
_MODULES = {
    "PCA": "estimators.pca",
    "FactorAnalysis": "estimators.factor_analysis",
    "ForEach": "estimators.for_each",
    "KernelPCA": "estimators.kernel_pca",
    "MixturePPCA": "estimators.mixture_ppca",
    "Monitor": "estimators.monitor",
    "ProbabilisticPCA": "estimators.probabilistic_pca",
    "RobustPCA": "estimators.robust_pca",
    "SparsePCA": "estimators.sparse_pca",
    **dict.fromkeys(("MCA", "CCA", "RDA"), "estimators.coupled"),
    **dict.fromkeys(("ExtendedPCA", "HilbertPCA", "ComplexPCA"), "estimators.embedded"),
    "load": "estimators.loading",
    "log_normalized": "preprocess.normalized",
    "regress": "estimators.regression",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pca_dist' has no attribute {name!r}")
    return getattr(import_module(f"pca_dist.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
