"""Scale each sample to unit length, as for embeddings that are compared by their cosine."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.entries import along_rows, entries_of, finite_entries, row_sums, with_entries
from pca_dist.matrix.block import Block
from pca_dist.matrix.step import Step


@dataclass(frozen=True)
class UnitLength(Step):
    """Each sample over its Euclidean length. One that is all zeros stays so."""

    name = "l2"
    measures = True

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls() if parameters.normalize == "l2" else None

    def measure(self, block: Block) -> Array:
        entries = finite_entries(block.values)
        if entries.ndim == 2:  # without a float64 copy of the block
            return np.einsum("ij,ij->i", entries, entries, dtype=np.float64)[:, None]
        return row_sums(block.values, np.square(entries, dtype=np.float64))[:, None]

    def conclude(self, tallies: Array, samples: Array) -> Array:
        return safe_divide(1, np.sqrt(tallies[:, 0]), 1)

    @property
    def note(self) -> str:
        return "each sample scaled to unit length"

    def apply(self, block: Block) -> Array:
        entries = entries_of(block.values)
        factors = block.per_sample[self.name].astype(entries.dtype)
        return with_entries(block.values, entries * along_rows(block.values, factors))
