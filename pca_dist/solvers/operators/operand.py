"""Operand: what the methods ask of a matrix, and one that is held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from pca_dist.linalg.arrays import Array, slabs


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
