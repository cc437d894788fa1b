"""What the passes of `RowBlocks` do to one block.

A *packed* block holds only the features that have values, so that a mask costs no arithmetic. As a
fit refuses gaps, those are the same in every block that has any.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pca_dist.linalg import arrays, deviations
from pca_dist.linalg.arrays import Array, Positions, cast_like, gathered, numbers, spread, to_host
from pca_dist.linalg.product import add_scatter_of_rows, scatter_times, scores_and_product
from pca_dist.linalg.scaling import ScaledMoments
from pca_dist.linalg.scatter import Diagonal
from pca_dist.matrix.block import rows_in_block
from pca_dist.matrix.first_pass import Centred, ScatterOf, Shrink, Summary

_PACKED_SHARE = 0.85


def is_worth_packing(valid: Array) -> bool:
    """Whether so few features hold values that a copy costs less than multiplying the others."""
    return bool(0 < valid.mean() <= _PACKED_SHARE)


def packed(block: Centred) -> Centred:
    if not is_worth_packing(valid := block.summary.valid):
        return block
    return replace(block, deviations=gathered(block.deviations, valid))


def summarised(block: Centred, scatter_of: ScatterOf, shrink: Shrink | None) -> Summary:
    """The summary along all the features, also of a packed block."""
    values, valid = block.deviations, block.summary.valid
    if values.shape[1] < len(valid):
        if scatter_of == Diagonal.of:
            squares = spread(deviations.column_squares(values)[None], valid)[0]
            return replace(block.summary, scatter=Diagonal(squares))
        block = replace(block, deviations=spread(values, valid, values.dtype))
    return block.summarised(scatter_of, shrink)


def local_product(block: Centred, vectors: Array) -> Array:
    """The product with the scatter about the block's own means."""
    return scatter_times(vectors, block.deviations)


def add_unchecked(first: Array, second: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the range of the values is not known yet
        return first + second


class Part(NamedTuple):
    """Some rows of the analysed matrix before scaling: `deviations + members @ offsets`."""

    block: Centred
    offsets: Array
    held: Array  # bool: the features that the deviations and the offsets have

    @classmethod
    def of(cls, block: Centred, statistics: ScaledMoments, held: Array) -> "Part":
        if block.deviations.shape[1] > held.sum():  # it has no values, and so was not packed
            block = replace(block, deviations=gathered(block.deviations, held))
        return cls(block, gathered(statistics.offsets_for(block.summary.moments), held), held)


def scaled_columns(part: Part, scales: Array) -> list[tuple[Positions, Array]]:
    block, scales = part.block, scales[part.held]
    chosen = scales != 0
    columns, offsets = deviations.columns_of(block.deviations, chosen), part.offsets[:, chosen]
    columns = deviations.shift_and_scale(columns, block.members(), offsets, scales[chosen])
    return [(block.rows, columns)]


def combined(part: Part, scores: Array) -> Array:
    """The part's rows, summed with each row of (count, samples) scores as their coefficients."""
    scores = scores[:, part.block.rows]
    sums = deviations.combine(scores, part.block.deviations)
    deviations.add_product(sums, scores @ part.block.members(), part.offsets)
    return sums


class Product(NamedTuple):
    """A product with the scatter matrix of some parts."""

    vectors: Array
    scores: list[tuple[Array, Array]]  # the numbers of some samples, and their scores
    offset_rows: list[Array]  # whose scatter it still lacks

    def merge(self, other: "Product") -> "Product":
        scores, offset_rows = self.scores + other.scores, self.offset_rows + other.offset_rows
        return Product(self.vectors + other.vectors, scores, offset_rows)


def product(part: Part, vectors: Array, scored: Array | None, gathers: bool) -> Product:
    """If it `gathers` the offsets, the caller adds their scatter."""
    block = part.block
    scores, sums = scores_and_product(vectors, block.deviations)
    offset_rows = [block.summary.moments.as_rows(part.offsets)]
    if not gathers:
        add_scatter_of_rows(sums, vectors, offset_rows.pop())
    if scored is None or not len(rows := rows_in_block(block.rows, scored)):
        return Product(sums, [], offset_rows)
    # The block was centred by its own fit, and its rows were weighted.
    shifts = to_host(cast_like(part.offsets, sums) @ cast_like(vectors, sums).T)
    scores = arrays.rows_of(scores, rows) + block.members()[rows] @ shifts
    scores = arrays.safe_divide(scores, np.sqrt(block.weights[rows, None]), np.nan)
    return Product(sums, [(numbers(block.rows)[rows], scores)], offset_rows)
