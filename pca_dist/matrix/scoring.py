"""Apply a fitted model to each sample of a matrix. Every method is scored through here."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from pca_dist.linalg.arrays import Array, Positions, numbers, to_host
from pca_dist.linalg.least_squares import GappyTerms, orthonormal_basis, solved, solved_rows
from pca_dist.linalg.projection import SLAB_BYTES, LinearTerms, Projection, RowTerms, Terms
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.scaling import Scaling, at_rows
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.gaps import gap_error
from pca_dist.matrix.layout import Layout
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.partition import Grid, cut
from pca_dist.matrix.sizing import Needs, Plan, block_lines, plan_for, plan_on
from pca_dist.sources.slices import naming, values_of

# From some rows to one row of values for each.
RowMap: TypeAlias = Callable[[Array], Array]
# From the summed terms of some samples, and their squared lengths, to their outputs.
Finish: TypeAlias = Callable[[Array, Array], Array]
# Makes the Gaussian that says what belongs in a gap.
Density: TypeAlias = Callable[[], Gaussian]
Rows: TypeAlias = Array | da.Array


def _unchanged(terms: Array, squares: Array) -> Array:
    return terms


@dataclass(frozen=True)
class Scorer:
    """How a model turns prepared samples into values.

    `terms` are taken of each tile of a sample, and summed. `finish(terms, squares)` then gives the
    columns of the `outputs`, where `squares` is the squared length of the prepared sample.
    """

    scaling: Scaling
    terms: Terms
    outputs: Mapping[str, int]  # the variables of a result, each with its number of columns
    finish: Finish = _unchanged
    density: Density | None = None

    @classmethod
    def linear(
        cls, scaling: Scaling, axes: Array, outputs: Mapping[str, int], finish: Finish = _unchanged
    ) -> "Scorer":
        """Project onto `axes`, of shape (count, features). That takes one read on any chunking."""
        return cls(scaling, LinearTerms(axes), outputs, finish)

    @classmethod
    def of_rows(
        cls,
        scaling: Scaling,
        kernel: RowMap,
        outputs: Mapping[str, int],
        scratch: int = 0,
        density: Density | None = None,
    ) -> "Scorer":
        """Apply a `kernel` that needs whole rows of the features that count, and `scratch` floats
        for each row besides a few copies of it."""
        terms = RowTerms(kernel, scaling.active, sum(outputs.values()), scratch)
        return cls(scaling, terms, outputs, density=density)

    def taking_gaps(self) -> "Scorer":
        """The scorer that works from the values that a sample has, if there is one. A linear one
        fits its axes to them, and any other is given what they imply for the gaps."""
        if isinstance(terms := self.terms, LinearTerms):
            return self.by_least_squares()
        if self.density is None or not isinstance(terms, RowTerms):
            return self
        gaussian = self.density()
        kernel = partial(_after_completing, gaussian.completed, terms.kernel)
        scratch = terms.scratch + 6 * self.scaling.n_active + 4 * len(gaussian.loadings) ** 2
        terms = replace(terms, kernel=kernel, scratch=scratch, takes_gaps=True)
        return replace(self, terms=terms, density=None)

    def by_least_squares(self) -> "Scorer":
        """A linear scorer that takes gaps, and fits the axes to the values that a sample has."""
        assert isinstance(self.terms, LinearTerms)
        basis, to_products = orthonormal_basis(self.terms.axes * self.scaling.active)
        terms, solve = GappyTerms(basis), partial(solved, to_products=to_products)
        if terms.width <= basis.shape[1]:
            return replace(self, terms=terms, finish=partial(_after_solving, solve, self.finish))
        # Whole rows are smaller than those terms, and can be solved as they are read.
        kernel = partial(solved_rows, basis[:, self.scaling.active].T.copy(), to_products)
        scratch = (
            6 * len(basis) + (basis.size + 4 * terms.width) // 32
        )  # a slab has 32 rows or more
        rows = RowTerms(kernel, self.scaling.active, self.terms.width + 1, scratch, takes_gaps=True)
        return replace(self, terms=rows, finish=partial(_after_solving, np.asarray, self.finish))

    def project(self, block: Block) -> Projection:
        return Projection.of(
            block.values, block.columns, block.per_sample, self.scaling, self.terms
        )

    def without_terms(self) -> "Scorer":
        """What finishing needs, so that a worker is sent the axes only once."""
        return replace(
            self, terms=LinearTerms(np.empty((0, 0)), self.terms.takes_gaps), density=None
        )

    def finished(self, projection: Projection, samples: Positions, layout: Layout) -> Array:
        """The outputs of whole samples: NaN for an empty one, and an error for any other gap."""
        empty = projection.gaps == self.scaling.n_active
        scattered = (projection.gaps > 0) & ~empty & (not self.terms.takes_gaps)
        for row in np.flatnonzero(scattered | projection.infinite)[:1]:
            subject, place = f"Sample {numbers(samples)[row]}", projection.first_gap[row]
            infinite = bool(projection.infinite[row])
            raise gap_error(subject, int(projection.gaps[row]), infinite, layout.describe(place))
        values = self.finish(projection.terms, projection.squares)
        values[empty] = np.nan
        return values


class MarginalScorer(Scorer):
    """A scorer whose own terms can leave a sample's gaps out, as those of a density can."""

    def taking_gaps(self) -> Scorer:
        return replace(self, terms=replace(self.terms, takes_gaps=True))  # type: ignore[type-var]


def _after_solving(solve: RowMap, finish: Finish, terms: Array, squares: Array) -> Array:
    values = solve(terms)
    return finish(values[:, :-1], squares + values[:, -1])


def _after_completing(complete: RowMap, kernel: RowMap, rows: Array) -> Array:
    return kernel(complete(to_host(rows)))


def _for_gaps(matrix: Matrix, scorers: Sequence[Scorer]) -> tuple[Matrix, Sequence[Scorer]]:
    """Leave the gaps of a matrix that takes them to the scorers, if those can do better than to
    take them for the mean."""
    if not matrix.takes_gaps:
        return matrix, scorers
    scorers = [scorer.taking_gaps() for scorer in scorers]
    return matrix.with_gaps() if scorers[0].terms.takes_gaps else matrix, scorers


def scoring_needs(features: int, width: int, terms: Terms | None = None) -> Needs:
    """The memory of scoring `width` values for each sample; by default with linear terms."""
    sums = width if terms is None else terms.width
    per_line = 24 * (sums + 4) + 16 * width
    if isinstance(terms, RowTerms):
        slab_line = 8 * (6 * features + terms.scratch)
        return Needs("scoring", "rows", per_line, slab_line, longest_slab=terms.slab_rows(features))
    # Columns that are no plain range gather a copy of their axes.
    axes = 8 * sums * min(features, SLAB_BYTES // 512)
    if isinstance(terms, GappyTerms):  # of its basis, and of that at each gap of a slab
        axes = 2 * terms.basis.nbytes + 2 * SLAB_BYTES
    return Needs("scoring", "tiles", per_line, per_task=4 * SLAB_BYTES + axes)


def tiles(matrix: Matrix, width: int) -> Blocks:
    """Blocks on the host that follow the chunks, for work that adds up over the features and gives
    `width` values for each sample."""
    matrix = replace(matrix, resources=matrix.resources.on_device("cpu"))
    return Blocks.of(matrix, scoring_needs(matrix.shape[1], width))


def plan_scoring(matrix: Matrix, scorers: Sequence[Scorer]) -> Plan:
    """The plan by which `score` works."""
    matrix, scorers = _for_gaps(matrix, scorers)
    all_terms = (scorer.terms for scorer in scorers)
    widest = max(all_terms, key=lambda terms: (isinstance(terms, RowTerms), terms.width))
    width = sum(output_widths(scorers).values())
    return plan_for(matrix, scoring_needs(matrix.shape[1], width, widest))


def output_widths(scorers: Sequence[Scorer]) -> dict[str, int]:
    """The columns of each output. A scorer that has fewer is padded with NaN."""
    return {name: max(scorer.outputs[name] for scorer in scorers) for name in scorers[0].outputs}


def score(
    matrix: Matrix,
    scorer: Scorer | Sequence[Scorer],
    dtype: DTypeLike | None = None,
    lazy: bool = True,
    widths: Mapping[str, int] | None = None,
) -> Rows:
    """The outputs side by side, of shape (*samples, width). Lazy if the matrix is, and may be.

    Of several scorers, each takes one value of the matrix's first sample dimension.
    """
    scorers, labels = [scorer] if isinstance(scorer, Scorer) else scorer, None
    if not isinstance(scorer, Scorer):
        labels = values_of(matrix.source, matrix.sample_dims[0]).indexes[matrix.sample_dims[0]]
    matrix, scorers = _for_gaps(matrix, scorers)
    widths, dtype = widths or output_widths(scorers), dtype or output_dtype(matrix)
    width, blocks = sum(widths.values()), Blocks.of(matrix, plan_scoring(matrix, scorers))
    project = partial(_Tiles.of, scorers=scorers, length=matrix.shape[0] // len(scorers))
    finish = partial(
        _Tiles.finished,
        scorers=[each.without_terms() for each in scorers],
        layout=matrix.layout,
        widths=widths,
        labels=labels,
        dtype=dtype,
    )
    return blocks.map(project).to_array(finish, width, dtype, "Scoring", lazy)


def map_rows(
    matrix: Matrix,
    kernel: Callable[[Block], Array],
    width: int,
    scratch: int,
    stage: str,
    equal_blocks: bool = False,
) -> Rows:
    """`width` values for each sample, from a `kernel` of slabs of whole raw rows. It needs
    `scratch` floats for each row. Lazy if the matrix is. `equal_blocks` suit rows so short that
    they can be cut anywhere, since Zarr takes the outcome only in equal chunks."""
    needs, dtype = Needs(stage.lower(), "rows", 16 * width, 8 * scratch), output_dtype(matrix)
    finish = partial(_by_slabs, kernel=kernel, slab_rows=needs.slab_lines, width=width, dtype=dtype)
    plan = plan_for(matrix, needs)
    if equal_blocks:
        grid = Grid(cut(matrix.sample_shape, None, block_lines(8 * width)))
        equal = plan_on(matrix, needs, grid, plan.threads)
        plan = equal if equal.excess_bytes <= 0 else plan
    return Blocks.of(matrix, plan).to_array(finish, width, dtype, stage)


def output_dtype(matrix: Matrix) -> type[np.floating]:
    """Float32 stays float32, as in scikit-learn. Everything else gives float64."""
    single = all(field.dtype.kind == "f" and field.dtype.itemsize == 4 for field in matrix.fields)
    return np.float32 if single else np.float64


def _by_slabs(
    block: Block, kernel: Callable[[Block], Array], slab_rows: int, width: int, dtype: DTypeLike
) -> Array:
    values, start = np.empty((block.values.shape[0], width), dtype), 0
    for slab in block.slabs(slab_rows):
        stop = start + len(slab.values)
        values[start:stop], start = to_host(kernel(slab)), stop
    return values


@dataclass(frozen=True)
class _Tiles:
    """The projections of some tiles of the same rows, by the number of their scorer."""

    parts: dict[int, tuple[Positions, Projection]]

    @classmethod
    def of(cls, block: Block, scorers: Sequence[Scorer], length: int) -> "_Tiles":
        """Each scorer has `length` samples. A block is a box, so it holds as many of each."""
        if len(scorers) == 1:
            return cls({0: (block.rows, scorers[0].project(block))})
        owners, samples = np.divmod(numbers(block.rows), length)
        run, parts = int(np.count_nonzero(owners == owners[0])), {}
        for rows in (slice(start, start + run) for start in range(0, len(owners), run)):
            vectors = at_rows(block.per_sample, rows)
            part = Block(block.values[rows], samples[rows], block.columns, vectors)
            parts[int(owners[rows.start])] = part.rows, scorers[owners[rows.start]].project(part)
        return cls(parts)

    def merge(self, other: "_Tiles") -> "_Tiles":
        parts = self.parts.items()
        return _Tiles({n: (rows, part.merge(other.parts[n][1])) for n, (rows, part) in parts})

    def finished(
        self,
        scorers: Sequence[Scorer],
        layout: Layout,
        widths: Mapping[str, int],
        labels: pd.Index | None,
        dtype: DTypeLike,
    ) -> Array:
        parts = []
        for number, (samples, projection) in self.parts.items():
            with nullcontext() if labels is None else naming(labels.name, labels[number]):
                values = scorers[number].finished(projection, samples, layout)
            ends = np.cumsum(list(scorers[number].outputs.values()))
            lacking = np.subtract(list(widths.values()), np.diff(ends, prepend=0))
            padded = np.insert(values, ends.repeat(lacking), np.nan, 1) if lacking.any() else values
            parts.append(padded.astype(dtype, copy=False))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
