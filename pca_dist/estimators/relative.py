"""What PCA's relatives share beyond any `Decomposition`: they iterate, and most always centre."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pca_dist.estimators.decomposition import Decomposition, fitted
from pca_dist.validation import Count, Positive, described

Components = Annotated[Count, described("How many components.")]
MaxIter = Annotated[Count, described("A fit that needs more iterations is an error.")]
Gain = Annotated[Positive, described("Stop at this gain in log-likelihood per sample.")]


@dataclass(kw_only=True, eq=False, repr=False)
class Relative(Decomposition):
    always_centres: ClassVar[bool] = True

    convergence_ = fitted("convergence")
    n_iter_ = fitted("iterations", "How many iterations the fit took.")
