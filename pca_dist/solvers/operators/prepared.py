"""The analysed matrix as something to multiply by: in passes over its blocks, or in memory."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Protocol, Self

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from pca_dist.linalg.arrays import Array, numbers, slabs
from pca_dist.linalg.scaling import Scaling, at_rows
from pca_dist.matrix import first_pass
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs, Plan
from pca_dist.solvers.relatives.prepared import check_varies

_MOST_BATCH_BYTES = 2**28
# A tile of so many values stays in the processor's cache as float64.
_TILE_VALUES = 2**17
# A product with fewer rows on either side runs well below the processor's speed.
_AMPLE_ROWS = 288


class Operand(Protocol):
    """A matrix of samples by columns. Vectors along either side are rows, and real."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def batch_bytes(self) -> int:
        """The memory that is set aside for the vectors of one product."""

    def times(self, vectors: Array) -> Array:
        """(count, samples): the samples' products with vectors along the columns."""

    def transposed_times(self, series: Array) -> Array:
        """(count, columns): the columns' products with series along the samples."""

    def columns(self, chosen: slice) -> Array:
        """(count, samples): some columns, as series."""


def column_batches(operand: Operand, copies: int) -> Iterator[slice]:
    """All the columns, so few at a time that there is room for `copies` of them."""
    samples, columns = operand.shape
    return slabs(columns, max(1, operand.batch_bytes // (8 * copies * samples)))


@dataclass(frozen=True)
class InMemory:
    """An operand that is held whole."""

    values: Array
    batch_bytes: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    def times(self, vectors: Array) -> Array:
        return vectors @ self.values.T

    def transposed_times(self, series: Array) -> Array:
        return series @ self.values

    def columns(self, chosen: slice) -> Array:
        return self.values[:, chosen].T


def batch_bytes_for(data: Matrix) -> int:
    """The memory to set aside for the vectors of a pass. With more, there are fewer passes."""
    memory = min(data.resources.memory_bytes, data.resources.own_memory_bytes)
    ample = min(memory // 16, _MOST_BATCH_BYTES, 32 * math.prod(data.shape))
    return max(ample, 32 * max(data.shape))


def precision_for(data: Matrix, tol: float) -> type[np.floating]:
    """The float to try first. Float32 halves the time, and its answer is checked."""
    gains = data.dtype == np.float32 and tol >= 1e-6 and math.prod(data.shape) > 4e6
    return np.float32 if gains else np.float64


def product_needs(name: str, data: Matrix, dtype: DTypeLike, held: float, sweeps: int) -> Needs:
    """The needs of a `PreparedMatrix`, while its user holds so many float64 values."""
    (samples, features), batch = data.shape, batch_bytes_for(data)
    itemsize, moments = (
        np.dtype(dtype).itemsize,
        8 * features * (5 + 2 * data.recipe.n_coefficients),
    )
    return Needs(
        name,
        per_slab_line=32 * features,
        per_task=2 * moments + 32 * _TILE_VALUES,
        summary=max(batch / 4, moments),
        resident=8 * held + 3 * batch + 2 * moments + 32 * samples,
        sweeps=sweeps,
        centred_itemsize=itemsize,
        # The raw blocks are let go only once the prepared ones are there.
        kept_per_line=features * (itemsize + data.bytes_per_value),
        per_line=features * itemsize * data.is_sparse,
        ample_lines=min(_AMPLE_ROWS, data.resources.memory_bytes // (256 * features)),
    )


class PreparedMatrix:
    """The analysed matrix, with 0 at masked features and in empty samples.

    The first pass finds the scaling. Blocks are then held with features of unit variance, and the
    `spreads` multiply the vectors instead. So features of no weight, such as a pole, keep their
    patterns, and no unit of the data overflows float32.
    """

    def __init__(self, data: Matrix, plan: Plan) -> None:
        raw = Blocks.of(data := first_pass.with_base_period(data), plan).keep()
        self.shape, self.batch_bytes = data.shape, batch_bytes_for(data)
        self.dtype = self._stored = np.dtype(f"f{plan.needs.centred_itemsize}")
        rows = plan.needs.slab_lines
        summary_of = partial(first_pass.summary_of_slabs, slab_rows=rows, picks=None, gaps=False)
        summary = first_pass.summarise(raw, summary_of)
        assert summary.scatter is not None
        statistics = first_pass.statistics_of(summary, summary.scatter.squares, data.recipe)
        check_varies(statistics.squares)
        self.scaling, self.n_samples = statistics.scaling, summary.n_samples
        self.freedom = self.n_samples - statistics.n_means  # how many samples are free to vary
        self.earlier_passes = 0  # of an attempt that this one replaces
        # Of each feature: in the data's units, and in the analysed matrix.
        self.deviations = np.sqrt(statistics.unscaled_squares / statistics.divisor)
        self.spreads = self.deviations * self.scaling.factor
        self.present = np.ones(self.shape[0], bool)
        if self.n_samples < self.shape[0]:
            self.present[raw.reduce(_empty_rows, "Finding empty samples", add)] = False
        scale = np.where(self.deviations > 0, self.deviations, 1)
        unit = replace(self.scaling, scale=scale, weights=1.0 * (self.deviations > 0))
        prepare = partial(_standardised, scaling=unit, present=self.present, dtype=self.dtype)
        self._blocks = raw.map(prepare).keep()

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
        series, largest = np.empty((len(vectors), self.shape[0])), self.spreads.max()
        for batch in self._batches(len(vectors)):
            scaled = (vectors[batch] * (self.spreads / largest)).astype(self.dtype)
            for rows, part in self._blocks.reduce(partial(_times, scaled), "Multiplying", add):
                series[batch, rows] = part
        series *= largest
        return series

    def transposed_times(self, series: Array) -> Array:
        vectors = np.empty((len(series), self.shape[1]))
        for batch in self._batches(len(series)):
            largest = np.abs(series[batch]).max() or 1
            kernel = partial(_transposed_times, (series[batch] / largest).astype(self.dtype))
            vectors[batch] = self._blocks.reduce(kernel, "Multiplying", add)
            vectors[batch] *= largest * self.spreads
        return vectors

    def columns(self, chosen: slice) -> Array:
        series = np.empty((chosen.stop - chosen.start, self.shape[0]))
        for rows, part in self._blocks.reduce(partial(_columns, chosen), "Gathering", add):
            series[:, rows] = part.T
        series *= self.spreads[chosen, None]
        return series

    def sample_gram(self) -> Array:
        """XXᵀ. Each pass multiplies a batch of samples by the later ones and copies the next, so it
        takes row blocks, and no memory but the matrix and a few batches."""
        samples, features = self.shape
        length = max(1, self.batch_bytes // (features * self.dtype.itemsize))
        if self._blocks.plan.kept == self._blocks.grid.count:
            length = min(length, _AMPLE_ROWS)  # less of the upper triangle is made in vain
        gram, largest = np.zeros((samples, samples)), self.spreads.max()
        weights = np.square(self.spreads / largest).astype(self.dtype)
        done, batch = slice(0, 0), np.empty((0, features), self.dtype)
        for following in (*slabs(samples, length), slice(samples, samples)):
            kernel = partial(_gram_rows, batch, done.start, numbers(following))
            batch = np.empty((following.stop - following.start, features), self.dtype)
            for rows, products, picks, picked in self._blocks.reduce(kernel, "Summarising", add):
                gram[rows, done], batch[picks - following.start] = products, picked * weights
            gram[done, done.stop :], done = gram[done.stop :, done].T, following
        gram *= largest**2
        return gram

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

    def _batches(self, count: int) -> Iterator[slice]:
        return slabs(count, max(1, self.batch_bytes // (4 * self.dtype.itemsize * max(self.shape))))


def _empty_rows(block: Block) -> list[int]:
    empty = (numbers(slab.rows)[np.isnan(slab.values).all(axis=1)] for slab in block.slabs(32))
    return list(itertools.chain(*empty))


def _tiles(shape: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    height = min(shape[0], max(_AMPLE_ROWS, _TILE_VALUES // shape[1]))
    return itertools.product(slabs(shape[0], height), slabs(shape[1], _TILE_VALUES // height))


def _standardised(block: Block, scaling: Scaling, present: Array, dtype: DTypeLike) -> Block:
    values = np.empty(block.values.shape, dtype)
    for rows, columns in _tiles(values.shape):
        per_sample = at_rows(block.per_sample, rows)
        values[rows, columns] = scaling.prepared(block.values[rows, columns], per_sample, columns)
    values[~present[block.rows]] = 0
    return replace(block, values=values)


def _in_dtype(values: Array, dtype: DTypeLike) -> Iterator[tuple[slice, slice, Array]]:
    """The values whole, or tile by tile if they must be converted."""
    regions = [(slice(None), slice(None))] if values.dtype == dtype else _tiles(values.shape)
    return ((*region, values[region].astype(dtype, copy=False)) for region in regions)


def _times(vectors: Array, block: Block) -> list[tuple[Array, Array]]:
    series = np.zeros((len(block.values), len(vectors)), vectors.dtype)
    for rows, columns, tile in _in_dtype(block.values, vectors.dtype):
        series[rows] += tile @ vectors[:, columns].T
    return [(block.rows, series.T)]


def _transposed_times(series: Array, block: Block) -> Array:
    series = series[:, block.rows]
    vectors = np.zeros((len(series), block.values.shape[1]), series.dtype)
    for rows, columns, tile in _in_dtype(block.values, series.dtype):
        vectors[:, columns] += series[:, rows] @ tile
    return vectors


def _columns(chosen: slice, block: Block) -> list[tuple[Array, Array]]:
    return [(block.rows, block.values[:, chosen].copy())]


def _gram_rows(batch: Array, first: int, wanted: Array, block: Block) -> list[tuple[Array, ...]]:
    """The products of a batch with the samples from `first` on, and those that are `wanted`."""
    rows, picks = numbers(block.rows), rows_in_block(block.rows, wanted)
    later = slice(int(np.searchsorted(rows, first)), None)
    return [(rows[later], block.values[later] @ batch.T, rows[picks], block.values[picks])]
