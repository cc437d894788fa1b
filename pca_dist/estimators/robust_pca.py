"""Robust PCA: low rank plus sparse (Candès, Li, Ma and Wright, 2011)."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from pca_dist.errors import MemoryLimitError
from pca_dist.estimators.outputs import explained, fitted
from pca_dist.estimators.relative import MaxIter, Relative
from pca_dist.linalg.arrays import EPS32
from pca_dist.linalg.relatives.ascent import unconverged
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.relatives.separation import find_subspace
from pca_dist.linalg.relatives.subspace import Subspace
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.solvers.relatives.prepared import PreparedRows, needs_in_floats, sample_rows
from pca_dist.validation import Count, Positive, described

_SAMPLE_COPIES = 12
# A sample shows a rank only if it has several times as many rows.
_ROWS_PER_RANK = 5
# Refining stops when the low-rank part moves by this share of the dense noise.
_NOISE_SHARE = 0.02


@dataclass(eq=False, repr=False)
class RobustPCA(Relative):
    """Separates a low-rank matrix from gross errors in a minority of its entries.

    Principal component pursuit on a random sample of the rows finds the rank, the noise and a
    subspace. Where it fails, as at a high rank or on a narrow table, trimmed PCA does. Each pass
    then refits the subspace to all the rows, less their gross errors. Only the subspace is kept,
    and a block's sparse part is worked out again whenever it is needed. More gross errors than can
    be told from the subspace, at most a third of the entries, are an error.
    """

    method: ClassVar[str] = "robust-pca"
    always_centres: ClassVar[bool] = False

    n_components: Annotated[Count | None, described("The rank. By default it is found.")] = None
    _: KW_ONLY
    penalty: Annotated[
        Positive, described("The sparse part's weight, over the usual 1/√(longer side).")
    ] = 1.0
    tol: Annotated[Positive, described("Stop at this relative change in the low rank.")] = 1e-7
    max_iter: MaxIter = 200

    noise_variance_ = fitted("noise_variance", "The same for every prepared feature.")

    def _needs(self, data: Matrix) -> Needs:
        size, rank = data.layout.size, self.n_components or 4
        wanted = max(2048, _ROWS_PER_RANK * rank, min(4 * size, 4096))
        least = _ROWS_PER_RANK * rank
        sample = sample_rows(data, wanted, _SAMPLE_COPIES // 2, least)
        short = min(sample, size)
        values, summary = sample * size, size * max(rank, short // 8)
        algebra = _SAMPLE_COPIES * values + 4 * short**2
        return needs_in_floats("pursuit", 8 * size, summary, values, 4, values, algebra)

    def _fit(self, data: Matrix) -> Model[Self]:
        rows = PreparedRows(data, self._needs(data), self.random_state, robust=True)
        center = self.center
        self._goal().check(rows.n_samples, rows.size)
        model = find_subspace(rows.sample, self.n_components, center, self.penalty)
        if len(rows.sample) < min(rows.n_samples, _ROWS_PER_RANK * len(model.axes)):
            raise MemoryLimitError(
                f"The rank is at least {len(model.axes)}, which the {len(rows.sample)} samples "
                "that fit in memory cannot establish. Raise memory_limit, or give n_components."
            )
        # Rounding to float32 is lost in noise that is this much larger.
        rough = model.noise > 1e3 * EPS32 * np.sqrt(rows.variances.mean())
        changes: list[float] = []
        for iteration in range(1, self.max_iter + 1):
            dtype = data.dtype if rough else np.float64
            sums = rows.total(model.expectations, f"Iteration {iteration}", dtype)
            model, squares, moved = model.improved(sums, center)
            changes.append(moved)
            size = np.sqrt(squares.sum() / rows.size)
            if moved <= self.tol * size + _NOISE_SHARE * model.noise:
                break
        else:
            raise unconverged("Robust PCA", self.max_iter, self.tol)
        variances = squares * rows.n_samples / (rows.n_samples - 1)
        # A gross error hides a residual of the usual size.
        dense_count, dense_squares = sums[-1]
        left = dense_squares / max(1, dense_count) * rows.size
        total = variances.sum() + left * rows.n_samples / (rows.n_samples - 1)
        # As in kernel PCA, components beyond the rank are there, and score 0.
        padding = (0, (self.n_components or len(variances)) - len(variances))
        arrays = explained(np.pad(variances, padding), total) | {
            "components": np.pad(model.axes, (padding, (0, 0))),
            "noise_variance": np.array(model.noise**2),
            "convergence": np.array(changes),
        }
        facts = {"iterations": len(changes), "n_samples": rows.n_samples}
        scaling = rows.scaling.moved(model.offset)
        return self._model_of(data, scaling, arrays, facts, ["pursuit"], rows.passes)

    def _scorer(self, model: Model["RobustPCA"]) -> Scorer:
        outputs = {"scores": model.n_components}
        return Scorer.of_rows(
            model.scaling, _subspace(model).scores, outputs, 0, partial(_density, model)
        )

    def decompose(self, X: object) -> tuple[Any, Any]:
        """Split data into its low-rank part and its gross errors. They leave only dense noise.

        Parameters
        ----------
        X : source
            Raw data, as for `transform`.

        Returns
        -------
        low_rank, sparse
            Each like the data, and lazy if it is. The mean is part of `low_rank`.
        """
        low_rank, sparse = self._split(X, _subspace(self.model_).split, parts=2)
        return low_rank, sparse


def _density(model: Model["RobustPCA"]) -> Gaussian:
    axes, variances = model.active("components"), model.arrays["explained_variance"]
    noise = np.maximum(model.arrays["noise_variance"], 1e-10 * variances.max(initial=1e-100))
    return Gaussian.of_axes(np.zeros(axes.shape[1]), axes, variances, noise)


def _subspace(model: Model["RobustPCA"]) -> Subspace:
    axes, noise = model.active("components"), float(np.sqrt(model.arrays["noise_variance"]))
    return Subspace(np.zeros(axes.shape[1]), axes, noise)
