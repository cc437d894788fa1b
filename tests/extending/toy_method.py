"""Take the features that vary most for the components."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.outputs import explained
from pca_dist.estimators.relative import Components
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.solvers.relatives.prepared import PreparedRows


@dataclass(eq=False, repr=False)
class TopFeatures(Decomposition):
    method: ClassVar[str] = "top-features"

    n_components: Components = 1

    def _needs(self, data: Matrix) -> Needs:
        return Needs("variances", per_slab_line=32 * data.shape[1])

    def _fit(self, data: Matrix) -> Model[Self]:
        rows = PreparedRows(data, self._needs(data), self.random_state)
        top = np.argsort(-rows.variances)[: self.n_components]
        arrays = explained(rows.variances[top], rows.variances.sum())
        arrays["components"] = 1.0 * (top[:, None] == np.arange(rows.size))
        facts = {"n_samples": rows.n_samples}
        return self._model_of(data, rows.scaling, arrays, facts, ["variances"], rows.passes)
