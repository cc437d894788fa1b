"""Robust PCA: low rank plus sparse (Candès, Li, Ma and Wright, 2011)."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from pca_dist.errors import MemoryLimitError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import (
    Count,
    MaxIter,
    Positive,
    Relative,
    RowMap,
    explained,
    saved,
)
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import EPS32, Array
from pca_dist.linalg.relatives.ascent import unconverged
from pca_dist.linalg.relatives.separation import find_subspace
from pca_dist.linalg.relatives.subspace import Subspace
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.footprint import Footprint, sample_rows
from pca_dist.solvers.relatives.prepared import Prepared
from pca_dist.solvers.relatives.slabs import Frame, Slab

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

    n_components: Annotated[Count | None, p.described("The rank. By default it is found.")] = None
    _: KW_ONLY
    penalty: Annotated[
        Positive, p.described("The sparse part's weight, over the usual 1/√(longer side).")
    ] = 1.0
    tol: Annotated[Positive, p.described("Stop at this relative change in the low rank.")] = 1e-7
    max_iter: MaxIter = 200

    noise_variance_ = saved("noise_variance", "The same for every prepared feature.")

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        size, rank = problem.layout.size, settings.n_components or 4
        wanted = max(2048, _ROWS_PER_RANK * rank, min(4 * size, 4096))
        least = _ROWS_PER_RANK * rank
        sample = sample_rows(problem.table, problem.resources, wanted, _SAMPLE_COPIES // 2, least)
        short = min(sample, size)
        own, summary = sample * size, size * max(rank, short // 8)
        algebra = _SAMPLE_COPIES * own + 4 * short**2
        return Footprint("pursuit", 8 * size, summary, own, 4, sample, algebra=algebra)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        rows = Prepared(problem, self._footprint(problem, settings), robust=True)
        center = settings.center
        problem.goal.check(rows.n_samples, rows.frame.size)
        model = find_subspace(rows.sample, settings.n_components, center, settings.penalty)
        if len(rows.sample) < min(rows.n_samples, _ROWS_PER_RANK * len(model.axes)):
            raise MemoryLimitError(
                f"The rank is at least {len(model.axes)}, which the {len(rows.sample)} samples "
                "that fit in memory cannot establish. Raise memory_limit, or give n_components."
            )
        # Rounding to float32 is lost in noise that is this much larger.
        rough = model.noise > 1e3 * EPS32 * np.sqrt(rows.variances.mean())
        changes: list[float] = []
        for iteration in range(1, settings.max_iter + 1):
            dtype = problem.table.dtype if rough else np.float64
            sums = rows.total(model.expectations, f"Iteration {iteration}", dtype)
            model, squares, moved = model.improved(sums, center)
            changes.append(moved)
            size = np.sqrt(squares.sum() / rows.frame.size)
            if moved <= settings.tol * size + _NOISE_SHARE * model.noise:
                break
        else:
            raise unconverged("Robust PCA", settings.max_iter, settings.tol)
        variances = squares * rows.n_samples / (rows.n_samples - 1)
        # A gross error hides a residual of the usual size.
        dense_count, dense_squares = sums[-1]
        left = dense_squares / max(1, dense_count) * rows.frame.size
        total = variances.sum() + left * rows.n_samples / (rows.n_samples - 1)
        # As in kernel PCA, components beyond the rank are there, and score 0.
        padding = (0, (settings.n_components or len(variances)) - len(variances))
        arrays = explained(np.pad(variances, padding), total) | {
            "components": np.pad(model.axes, (padding, (0, 0))),
            "noise_variance": np.array(model.noise**2),
            "convergence": np.array(changes),
        }
        frame, facts = rows.frame.centred_on(model.offset), {"iterations": len(changes)}
        return Found(frame, arrays, facts, "pursuit", rows.passes, rows.n_samples)

    def _subspace(self) -> Subspace:
        axes = self._found.arrays["components"]
        return Subspace(np.zeros(axes.shape[1]), axes, float(np.sqrt(self.noise_variance_)))

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        return self._subspace().scores, {"scores": self.n_components_}

    def decompose(self, X: Any) -> tuple[Any, Any]:
        """`(low_rank, sparse)`, each like the data, and lazy if it is. The mean is part of
        `low_rank`, and what the two leave is dense noise."""
        split = self._guarded(self._subspace().split)
        kernel = partial(_parts, split=split, frame=self._found.frame)
        low_rank, sparse = self._as_data(self._table(X), kernel, 2)
        return low_rank, sparse


def _parts(slab: Slab, split: Any, frame: Frame) -> Array:
    low, sparse = np.hsplit(split(slab), 2)
    return np.hstack([frame.restore(low, slab), frame.restore(sparse, slab, centre=False)])
