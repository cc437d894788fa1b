"""The TSQR solver: merge triangular factors along a tree, and take the SVD of the last."""

from dataclasses import replace
from functools import partial

from pca_dist.linalg.factor import SLAB_BYTES, Factor
from pca_dist.matrix.sizing import Needs
from pca_dist.solvers.solver import CentredBlocks, Solver
from pca_dist.solvers.spectrum import Spectrum, leading, spectrum_from, with_completion


class TsqrSolver(Solver):
    """The solver that is as exact as an SVD of the whole matrix."""

    name = "tsqr"

    def solve(self, side: CentredBlocks) -> Spectrum:
        factor = side.scatter(partial(Factor.of, tol=self.goal.tol))
        eigenpairs = partial(Factor.eigenpairs, longest_side=side.statistics.longest_side)
        pairs = leading(partial(eigenpairs, factor), side.statistics, self.goal)
        spectrum = spectrum_from(pairs, side.statistics, self.goal, side.directions)
        factor = factor.on_host()  # a model must be usable without the GPU
        return with_completion(spectrum, partial(eigenpairs, factor), factor.rows, self.by_rows)

    @property
    def factor_rows(self) -> float:
        """The most that the factor has. Merging two blocks adds a row for each group."""
        return min(1.25 * self.spanned, self.split * (1 + min(1, self.groups / 8)))

    def needs(self) -> Needs:
        common, size, rows = super().needs(), self.spanned, self.factor_rows
        short, summary = min(size, rows), common.summary + 8 * rows * size
        forming = summary + common.algebra * self.solved_count / self.count
        return replace(
            common,
            per_slab_line=32 * size,
            longest_slab=max(4 * size, SLAB_BYTES // (8 * size)),
            per_task=32 * size * rows,
            summary=summary,
            algebra=max(8 * short * (5 * size + 5 * short), forming),
            ample_lines=min(8 * size, 2**15),
            prefers_one_block=True,  # on every BLAS thread, that beats merging factors
        )

    def arithmetic_seconds(self, blocks: int) -> tuple[float, float]:
        short = min(self.spanned, self.factor_rows)
        merging = blocks * short**2 * self.spanned * 2e-10
        return self.scatter_seconds(short) + merging, 2 * self.eigen_seconds(short)
