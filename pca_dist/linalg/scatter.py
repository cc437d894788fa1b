"""What any summary of a scatter matrix offers, and the least of them: its diagonal."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.deviations import Deviations, column_squares


class Scatter(Protocol):
    """As much of XᵀX as a solver needs: a `Gram`, a `Factor`, a `Sketch` or the `Diagonal`."""

    @property
    def squares(self) -> Array:
        """The diagonal, summed in float64."""

    def merge(self, other: Any) -> Self:
        """With the scatter of another block, of the same kind."""

    def extended(self, rows: Array) -> Self:
        """With the scatter of a few more rows."""

    def restricted(self, columns: Array, factor: Array) -> Self:
        """For the chosen columns (a mask), each multiplied by its factor."""


@dataclass(frozen=True)
class Diagonal:
    """Only each column's sum of squares."""

    squares: Array

    @classmethod
    def of(cls, deviations: Deviations) -> "Diagonal":
        return cls(column_squares(deviations))

    def merge(self, other: "Diagonal") -> "Diagonal":
        return Diagonal(self.squares + other.squares)

    def extended(self, rows: Array) -> "Diagonal":
        return self.merge(Diagonal.of(rows))

    def restricted(self, columns: Array, factor: Array) -> "Diagonal":
        return Diagonal((self.squares * factor**2)[columns])
