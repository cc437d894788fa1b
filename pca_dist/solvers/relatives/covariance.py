"""The covariance of the analysed matrix: whole after one pass, or one product for each pass."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.errors import MemoryLimitError
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.gram import Gram
from pca_dist.linalg.product import scatter_times
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs, plan_for
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.gram import GramSolver
from pca_dist.solvers.incremental import EXACT_FEATURES
from pca_dist.solvers.relatives.prepared import PreparedRows, check_varies, needs_in_floats
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.solve import solve

_WHOLE = "covariance"


def covariance_needs(data: Matrix, count: int, whole: bool = False) -> Needs:
    """Unless it must be `whole`, the matrix is formed only if it is the smaller and fits."""
    samples, size = data.shape
    matrix = replace(_gram_solver(data).needs(), name=_WHOLE, algebra=64 * size**2)
    if whole:
        return matrix
    if size <= min(EXACT_FEATURES, max(4 * samples, 256)):
        with suppress(MemoryLimitError):
            return plan_for(data, matrix).needs
    summary, resident = (2 * count + 8) * size, 50 * (count + 2) * size
    return needs_in_floats("products", 4 * size, summary, resident, sweeps=50)


def _gram_solver(data: Matrix) -> GramSolver:
    return GramSolver(data, Goal(1), count=1, by_rows=True)


class Covariance:
    """The covariance of the active features, with divisor n - 1, and its principal `axes`."""

    def __init__(self, data: Matrix, needs: Needs, goal: Goal) -> None:
        self.matrix: Array = None
        self._rows: PreparedRows | None = None
        if needs.name == _WHOLE:
            self._summarise(with_base_period(data), needs)
            self.axes = eigen.of_symmetric(self.matrix, goal.count or 1).vectors
            return
        # First, so that its memory is free again before blocks are kept.
        start = solve(data := with_base_period(data), goal)
        self._rows = rows = PreparedRows(data, needs, goal.seed)
        self.scaling, self.variances, self.n_samples = rows.scaling, rows.variances, rows.n_samples
        self.axes, self._passes = start.components[:, rows.scaling.active], start.passes

    def _summarise(self, data: Matrix, needs: Needs) -> None:
        blocks, solver = Blocks.of(data, needs), _gram_solver(data)
        side = RowBlocks(blocks, solver.goal, solver.dtype)
        gram = side.scatter(partial(Gram.of, tol=solver.goal.tol))
        self.scaling, self.n_samples = side.statistics.scaling, side.statistics.n_samples
        varying = side.active[self.scaling.active]
        self.matrix = np.zeros((len(varying), len(varying)))
        self.matrix[np.ix_(varying, varying)] = gram.matrix / side.statistics.divisor
        self.variances, self._passes = self.matrix.diagonal(), blocks.passes
        check_varies(self.variances)

    @property
    def passes(self) -> int:
        return self._passes + (self._rows.passes if self._rows else 0)

    def times(self, vectors: Array, stage: str) -> Array:
        if self._rows is None:
            return vectors @ self.matrix
        return self._rows.total(partial(_product, vectors), stage)[0] / (self.n_samples - 1)


def _product(vectors: Array, values: Array) -> tuple[Array]:
    return (scatter_times(vectors, values),)
