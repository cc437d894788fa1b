"""The covariance of the analysed matrix: whole after one pass, or one product for each pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from pca_dist.data.blocks import Blocks
from pca_dist.data.runner import Runner
from pca_dist.errors import MemoryLimitError
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.gram import Gram, slab_rows
from pca_dist.linalg.product import scatter_times
from pca_dist.solvers.plan import EXACT_FEATURES, whole_passes
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.footprint import Footprint, plan_rows
from pca_dist.solvers.relatives.prepared import Prepared, check_varies
from pca_dist.solvers.relatives.slabs import Frame
from pca_dist.solvers.rows import RowBlocks
from pca_dist.solvers.solve import solve

_WHOLE = "covariance"


def footprint(problem: Problem, count: int, whole: bool | None) -> Footprint:
    """With `whole` as None, the matrix is formed if it is the smaller and fits in memory."""
    samples, size = problem.table.shape
    slab = min(samples, slab_rows(size))
    matrix = Footprint(_WHOLE, size, size * (size + slab // 2), copies=2, algebra=8 * size**2)
    if whole is None and size <= min(EXACT_FEATURES, max(4 * samples, 256)):
        try:
            plan_rows(problem.table, problem.resources, matrix)
        except MemoryLimitError:
            whole = False
        else:
            whole = True
    products = Footprint("products", 4 * size, (2 * count + 8) * size, 50 * (count + 2) * size, 50)
    return matrix if whole else products


class Covariance:
    """With divisor n - 1, on the frame's features."""

    def __init__(self, problem: Problem, needs: Footprint, count: int) -> None:
        self.matrix: Array = None
        self._rows: Prepared | None = None
        if needs.solver == _WHOLE:
            self._summarise(problem, needs)
            self.axes = eigen.of_symmetric(self.matrix, count).vectors
            return
        # First, so that its memory is free again before blocks are kept.
        start = solve(replace(problem, goal=replace(problem.goal, n_components=count)))
        assert start.spectrum is not None
        self._rows = rows = Prepared(problem, needs)
        self.frame, self.variances, self.n_samples = rows.frame, rows.variances, rows.n_samples
        self.axes, self._passes = start.spectrum.components[:, rows.frame.active], start.passes

    def _summarise(self, problem: Problem, needs: Footprint) -> None:
        plan = plan_rows(problem.table, problem.resources, needs)
        runner, (samples, size) = Runner(problem.resources, plan.threads), problem.table.shape
        dtype = problem.table.dtype if samples * size**2 > 2e9 else np.float64
        side = RowBlocks(Blocks(problem.table, plan.grid, runner), problem, dtype, 0)
        totals, gram = side.scatter(partial(Gram.of, tol=1e-6))
        self.frame = Frame(problem.layout, totals.statistics.scaling)
        varying = totals.active[self.frame.active]
        self.matrix = np.zeros((self.frame.size, self.frame.size))
        self.matrix[np.ix_(varying, varying)] = gram.matrix / totals.statistics.divisor
        self.variances, self.n_samples = self.matrix.diagonal(), totals.n_samples
        self._passes = whole_passes(runner.reads)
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
