"""The methods by the names that configs and results give them."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import cast

from pca_dist.estimators.decomposition import Decomposition

_REGISTERED = {
    "pca": "pca:PCA",
    "ppca": "probabilistic_pca:ProbabilisticPCA",
    "mixture-ppca": "mixture_ppca:MixturePPCA",
    "factor-analysis": "factor_analysis:FactorAnalysis",
    "sparse-pca": "sparse_pca:SparsePCA",
    "robust-pca": "robust_pca:RobustPCA",
    "kernel-pca": "kernel_pca:KernelPCA",
    "mca": "coupled:MCA",
    "cca": "coupled:CCA",
    "rda": "coupled:RDA",
    "extended-pca": "embedded:ExtendedPCA",
    "hilbert-pca": "embedded:HilbertPCA",
    "complex-pca": "embedded:ComplexPCA",
}


class _Methods(Mapping[str, type[Decomposition]]):
    """Imports a method when it is looked up, so that a job waits only for its own."""

    def __getitem__(self, name: str) -> type[Decomposition]:
        return cast(type[Decomposition], pkgutil.resolve_name(f"{__package__}.{_REGISTERED[name]}"))

    def __iter__(self) -> Iterator[str]:
        return iter(_REGISTERED)

    def __len__(self) -> int:
        return len(_REGISTERED)


METHODS = _Methods()
