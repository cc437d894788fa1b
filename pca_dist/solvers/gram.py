"""The Gram solver: form the whole scatter matrix in one pass, and decompose it."""

from dataclasses import replace
from functools import partial

from pca_dist.linalg.eigen import Eigenpairs
from pca_dist.linalg.gram import Gram, slab_rows
from pca_dist.linalg.krylov import leading_pairs, suits_iteration
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.matrix.sizing import Needs
from pca_dist.solvers.solver import SECONDS_PER_VALUE, CentredBlocks, Solver, Unconverged
from pca_dist.solvers.spectrum import Spectrum, leading, spectrum_from, with_completion, worst_error

# Once a large matrix is tridiagonal, this many eigenvalues cost next to nothing, and they let the
# rules for k see past the components that are kept.
_FREE_EIGENVALUES = 64


class GramSolver(Solver):
    """The quickest solver. It squares the condition number, and may therefore fall short."""

    name = "gram"

    def solve(self, side: CentredBlocks) -> Spectrum | Unconverged:
        gram = side.scatter(partial(Gram.of, tol=self.goal.tol))
        pairs = self._leading(gram, side.statistics)
        if not (error := worst_error(pairs, side.statistics, self.goal)) <= self.goal.tol:
            # Float64 gains nine digits, which is not enough for an answer that was all noise.
            return Unconverged(error, needs_float64=error < 1)
        spectrum = spectrum_from(pairs, side.statistics, self.goal, side.directions)
        gram = gram.on_host()  # a model must be usable without the GPU
        return with_completion(spectrum, gram.eigenpairs, gram.matrix, self.by_rows)

    def _leading(self, gram: Gram, statistics: ScaledMoments) -> Eigenpairs:
        size, count = len(gram.squares), self.goal.count or statistics.rank
        iterable = count < statistics.rank and suits_iteration(size, count)
        # A residual bounds its eigenvalue's error even where there is no gap.
        if iterable and (pairs := leading_pairs(gram.matrix, count, self.goal.tol / 4)):
            return gram.with_rounding(pairs.first(statistics.rank))
        least = max(_FREE_EIGENVALUES, count + 1) if size > 1024 else 0
        return leading(gram.eigenpairs, statistics, self.goal, least)

    @property
    def gains_by_float32(self) -> bool:
        if self.matrix.is_sparse:  # its centred zeros are all alike, so their errors pile up
            return False
        size = self.spanned
        return size > 128 and self.split * size**2 > 2e9 and self.count <= size / 4

    def needs(self) -> Needs:
        common, size = super().needs(), self.spanned
        matrix_bytes = 8 * size**2
        # A slab is copied if it is sparse, and if float32 proves too rough for it.
        copies = 2 if self.matrix.is_sparse else self.itemsize == 4
        solving = matrix_bytes * (3 if self.solved_count < size / 8 else 6)
        forming = matrix_bytes + common.algebra * self.solved_count / self.count
        return replace(
            common,
            per_slab_line=8 * size * copies,
            longest_slab=slab_rows(size),
            per_task=3 * matrix_bytes,
            summary=common.summary + matrix_bytes,
            algebra=max(solving, common.summary + forming),
            ample_lines=max(2 * size, slab_rows(size)),
        )

    def arithmetic_seconds(self, blocks: int) -> tuple[float, float]:
        size, serial = self.spanned, self.eigen_seconds(self.spanned)
        if suits_iteration(size, self.solved_count):
            serial = min(serial, size**2 * (self.solved_count + 24) * 4e-10)
        merging = blocks * size**2 * 4 * SECONDS_PER_VALUE
        return self.scatter_seconds(min(size, self.split)) + merging, serial
