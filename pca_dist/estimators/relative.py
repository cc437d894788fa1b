"""What PCA's relatives share beyond any `Decomposition`: they iterate, and most always centre."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.outputs import fitted
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.block import Block
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.scoring import RowMap, Scorer, map_rows
from pca_dist.preprocess.labelling import like_input
from pca_dist.validation import Count, Positive, described

Components = Annotated[Count, described("How many components.")]
MaxIter = Annotated[Count, described("A fit that needs more iterations is an error.")]
Gain = Annotated[Positive, described("Stop at this gain in log-likelihood per sample.")]


class Relative(Decomposition):
    """A method other than PCA itself."""

    always_centres: ClassVar[bool] = True

    convergence_ = fitted("convergence")
    n_iter_ = fitted("iterations", "How many iterations the fit took.")

    def _like_data(self, X: object, kernel: Callable[[Block], Array], parts: int) -> list[Any]:
        """Map slabs of raw samples to so many arrays like them, which `kernel` puts side by side.
        Each is returned in the input's own kind of object, with its features in its own order."""
        data, model = self._for_scoring(X), self.model_
        data = data.with_gaps() if self.takes_gaps else data
        size, count = model.layout.size, model.n_components
        scratch = (6 + 3 * parts) * size + 4 * count**2 * self.takes_gaps
        values = map_rows(data, kernel, parts * size, scratch, "Scoring")
        spans = (slice(part * size, (part + 1) * size) for part in range(parts))
        return [like_input(values[..., span], data) for span in spans]

    def _split(self, X: object, kernel: RowMap, parts: int) -> list[Any]:
        """`_like_data` for a `kernel` of prepared samples. The first part gets the mean back."""
        scaling, layout = self.model_.scaling, self.model_.layout
        scorer = Scorer.of_rows(scaling, kernel, {"parts": parts * scaling.n_active})
        return self._like_data(X, partial(_in_data_units, scorer, layout, parts), parts)


def _in_data_units(scorer: Scorer, layout: Layout, parts: int, slab: Block) -> Array:
    first, *others = np.hsplit(scorer.finished(scorer.project(slab), slab.rows, layout), parts)
    restored = partial(scorer.scaling.restored_active, per_sample=slab.per_sample)
    return np.hstack([restored(first), *(restored(part, centre=False) for part in others)])
