"""The methods by the names that configs and results give them."""

import pkgutil

from pca_dist.estimators.decomposition import Decomposition

_REGISTERED = [
    "pca:PCA",
    "probabilistic_pca:ProbabilisticPCA",
    "mixture_ppca:MixturePPCA",
    "factor_analysis:FactorAnalysis",
    "sparse_pca:SparsePCA",
    "robust_pca:RobustPCA",
    "kernel_pca:KernelPCA",
    "coupled:MCA",
    "coupled:CCA",
    "coupled:RDA",
    "embedded:ExtendedPCA",
    "embedded:HilbertPCA",
    "embedded:ComplexPCA",
]
_CLASSES = [pkgutil.resolve_name(f"{__package__}.{name}") for name in _REGISTERED]
METHODS: dict[str, type[Decomposition]] = {kind.method: kind for kind in _CLASSES}
