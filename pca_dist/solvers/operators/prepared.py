"""The analysed matrix as something to multiply by, in passes over its blocks."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Self

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from pca_dist.linalg.arrays import Array, Positions, numbers, slabs
from pca_dist.linalg.scaling import ScaledMoments, Scaling, at_rows
from pca_dist.linalg.scatter import Diagonal
from pca_dist.matrix import first_pass
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.blocks import Blocks, read_whole
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.rows import only_steps_of
from pca_dist.matrix.sizing import Plan
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators.operand import InMemory
from pca_dist.solvers.operators.planning import (
    AMPLE_LINES,
    TILE_VALUES,
    batch_bytes_for,
    gram_batch,
)
from pca_dist.solvers.panels import ColumnPanels
from pca_dist.solvers.relatives.prepared import check_varies


class PreparedMatrix:
    """The analysed matrix as an `Operand`, with 0 at masked features and in empty samples.

    The first pass finds the scaling. Blocks are then held with features of unit variance, and the
    `spreads` multiply the vectors instead. So features of no weight, such as a pole, keep their
    patterns, and no unit of the data overflows float32.
    """

    def __init__(self, data: Matrix, plan: Plan) -> None:
        raw = Blocks.of(data := first_pass.with_base_period(data), plan)
        self.shape, self.batch_bytes = data.shape, batch_bytes_for(data)
        self.dtype = self._stored = np.dtype(f"f{plan.needs.centred_itemsize}")
        self._by_rows = plan.needs.blocking == "rows"
        if self._by_rows:
            statistics, self.present = _first_pass_by_rows(raw := raw.keep())
        else:  # that pass overwrites its panels, so none are kept
            panels = ColumnPanels(replace(raw, plan=replace(plan, kept=0)), Goal(1), np.float64)
            panels.scatter(Diagonal.of)
            statistics, self.present = panels.statistics, panels.active
        check_varies(statistics.squares)
        self.scaling, self.n_samples = statistics.scaling, statistics.n_samples
        self.freedom = self.n_samples - statistics.n_means  # how many samples are free to vary
        self.earlier_passes = 0  # of an attempt that this one replaces
        # Of each feature: in the data's units, and in the analysed matrix.
        self.deviations = np.sqrt(statistics.unscaled_squares / statistics.divisor)
        self.spreads = self.deviations * self.scaling.factor
        scale = np.where(self.deviations > 0, self.deviations, 1)
        unit = replace(self.scaling, scale=scale, weights=1.0 * (self.deviations > 0))
        prepare = partial(_standardised, scaling=unit, present=self.present, dtype=self.dtype)
        self._blocks = raw.map(prepare).keep()
        self._unit = unit

    @property
    def passes(self) -> int:
        return self.earlier_passes + self._blocks.passes

    @property
    def is_rough(self) -> bool:
        """Whether float64 would give a more exact answer."""
        return bool(self._stored == np.float32)

    def exactly(self, spreads: Array | None = None) -> Self:
        """The same blocks, multiplied in float64, and perhaps with other spreads."""
        twin = copy.copy(self)
        twin.dtype, twin.spreads = np.dtype(float), self.spreads if spreads is None else spreads
        return twin

    def times(self, vectors: Array) -> Array:
        return self._product(vectors * self.spreads, transposed=False)

    def transposed_times(self, series: Array) -> Array:
        vectors = self._product(series, transposed=True)
        vectors *= self.spreads
        return vectors

    def _product(self, vectors: Array, transposed: bool) -> Array:
        """Blocks that span the side of the product add up, and others each give a piece of it."""
        product = np.empty((len(vectors), self.shape[transposed]))
        length = max(1, self.batch_bytes // (4 * self.dtype.itemsize * max(self.shape)))
        merge = _summed if self._by_rows == transposed else add
        for batch in slabs(len(vectors), length):
            largest = np.abs(vectors[batch]).max() or 1
            kernel = partial(_times, (vectors[batch] / largest).astype(self.dtype), transposed)
            for places, piece in self._blocks.reduce(kernel, "Multiplying", merge):
                product[batch, places] = piece
            product[batch] *= largest
        return product

    def columns(self, chosen: slice) -> Array:
        series = np.empty((chosen.stop - chosen.start, self.shape[0]))
        for rows, places, piece in self._blocks.reduce(partial(_columns, chosen), "Gathering", add):
            series[(places, rows) if isinstance(rows, slice) else np.ix_(places, rows)] = piece.T
        series *= self.spreads[chosen, None]
        return series

    @property
    def streams(self) -> bool:
        """Whether a pass reads the source, so that `rows` is the cheaper way through it."""
        plan = self._blocks.plan
        return self._by_rows and plan.kept < plan.grid.count

    def rows(self, samples: Array) -> Array:
        """Some samples that hold values, in float64. Only their time steps are read."""
        steps, places = only_steps_of(data := self._blocks.matrix, samples)
        block = read_whole(data.take(steps), "Reading").part(places)
        self._blocks.reads.append(len(samples) / self.shape[0])
        return self._unit.prepared(block.values, block.per_sample, block.columns) * self.spreads

    def sample_gram(self) -> Array:
        """XXᵀ, a batch of samples in each pass. So it takes little memory besides its own."""
        samples, largest = self.shape[0], self.spreads.max()
        length = gram_batch(self.shape, self._by_rows, self.dtype.itemsize, self.batch_bytes)
        if self._blocks.plan.kept == self._blocks.grid.count:
            length = min(length, AMPLE_LINES)  # less of the upper triangle is made in vain
        gram, weights = np.zeros((samples, samples)), np.square(self.spreads / largest)
        fill = self._fill_from_rows if self._by_rows else self._fill_from_panels
        fill(gram, batches := list(slabs(samples, length)), weights.astype(self.dtype))
        for batch in batches:
            gram[batch, batch.stop :] = gram[batch.stop :, batch].T
        gram *= largest**2
        return gram

    def _fill_from_rows(self, gram: Array, batches: list[slice], weights: Array) -> None:
        """Each pass multiplies a batch by the later samples, and copies the next batch."""
        done, held = slice(0, 0), np.empty((batches[0].stop, self.shape[1]), self.dtype)
        values = held[:0]
        for batch in (*batches, slice(0, 0)):
            kernel = partial(_gram_of_rows, values, done.start, numbers(batch))
            values = held[: batch.stop - batch.start]  # overwritten once the pass is over
            for rows, products, picks, picked in self._blocks.reduce(kernel, "Summarising", add):
                gram[rows, done], values[picks - batch.start] = products, picked
            values *= weights
            done = batch

    def _fill_from_panels(self, gram: Array, batches: list[slice], weights: Array) -> None:
        for batch in batches:
            kernel = partial(_gram_of_panel, batch, weights)
            gram[batch.start :, batch] = self._blocks.reduce(kernel, "Summarising", add)

    def reduced(self) -> InMemory:
        """A factor of `sample_gram`: the same samples in a basis of their own span. It stands in
        for a wide matrix wherever only the samples' side matters."""
        gram = self.sample_gram()
        least = np.finfo(self.dtype).eps * gram.diagonal().max()
        factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram.T, least, overwrite_a=True)
        lower = factor.T[:, :rank]
        for row in range(rank):
            lower[row, row + 1 :] = 0
        return InMemory(lower[np.argsort(pivots)], self.batch_bytes)


def _first_pass_by_rows(blocks: Blocks) -> tuple[ScaledMoments, Array]:
    """The statistics, and which samples hold values. The blocks are left as they were."""
    rows, present = blocks.plan.needs.slab_lines, np.ones(blocks.matrix.shape[0], bool)
    summary_of = partial(first_pass.summary_of_slabs, slab_rows=rows, picks=None, gaps=False)
    summary = first_pass.summarise(blocks, summary_of)
    if summary.n_samples < len(present):
        present[blocks.reduce(partial(_empty_rows, rows), "Finding empty samples", add)] = False
    assert summary.scatter is not None
    return first_pass.statistics_of(summary, summary.scatter.squares, blocks.matrix.recipe), present


def _empty_rows(slab_rows: int, block: Block) -> list[int]:
    empty = (numbers(s.rows)[np.isnan(s.values).all(axis=1)] for s in block.slabs(slab_rows))
    return list(itertools.chain(*empty))


def _tiles(shape: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    height = min(shape[0], max(AMPLE_LINES, TILE_VALUES // shape[1]))
    return itertools.product(slabs(shape[0], height), slabs(shape[1], TILE_VALUES // height))


def _standardised(block: Block, scaling: Scaling, present: Array, dtype: DTypeLike) -> Block:
    values, features = np.empty(block.values.shape, dtype), numbers(block.columns)
    for rows, columns in _tiles(values.shape):
        tile, per_sample = block.values[rows, columns], at_rows(block.per_sample, rows)
        values[rows, columns] = scaling.prepared(tile, per_sample, features[columns])
    values[~present[block.rows]] = 0
    return replace(block, values=values)


_Pieces = list[tuple[Positions, Array]]


def _times(vectors: Array, transposed: bool, block: Block) -> _Pieces:
    """A block of another precision than the vectors is converted tile by tile."""
    inner, outer = (block.rows, block.columns) if transposed else (block.columns, block.rows)
    values, vectors = block.values, vectors[:, inner]
    if values.dtype == vectors.dtype:
        return [(outer, vectors @ values if transposed else (values @ vectors.T).T)]
    product = np.zeros((len(vectors), values.shape[transposed]))
    for rows, columns in _tiles(values.shape):
        tile = values[rows, columns].astype(np.float64)
        if transposed:
            product[:, columns] += vectors[:, rows] @ tile
        else:
            product[:, rows] += vectors[:, columns] @ tile.T
    return [(outer, product)]


def _summed(first: _Pieces, second: _Pieces) -> _Pieces:
    return [(first[0][0], first[0][1] + second[0][1])]


def _columns(chosen: slice, block: Block) -> list[tuple[Positions, Array, Array]]:
    picks = rows_in_block(block.columns, numbers(chosen))
    return [(block.rows, numbers(block.columns)[picks] - chosen.start, block.values.take(picks, 1))]


def _gram_of_rows(batch: Array, first: int, wanted: Array, block: Block) -> list[tuple[Array, ...]]:
    """The products of a batch with the samples from `first` on, and those that are `wanted`."""
    rows, picks = numbers(block.rows), rows_in_block(block.rows, wanted)
    later = slice(int(np.searchsorted(rows, first)), None)
    return [(rows[later], block.values[later] @ batch.T, rows[picks], block.values[picks])]


def _gram_of_panel(batch: slice, weights: Array, block: Block) -> Array:
    product = block.values[batch.start :] @ (block.values[batch] * weights[block.columns]).T
    return product.astype(np.float64, copy=False)
