"""Refuse the codes that stand for missing calls, which would pass for counts of an allele."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.entries import entries_of
from pca_dist.matrix.block import Block
from pca_dist.matrix.step import Step


@dataclass(frozen=True)
class CheckGenotypes(Step):
    """Whole numbers must be 0, 1 or 2. Fractions pass, since a reconstruction may overshoot."""

    name = "genotypes"
    changes_values = False

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls() if parameters.standardize == "binomial" else None

    def apply(self, block: Block) -> Array:
        entries = entries_of(block.values)
        if entries.size and (
            np.fmin.reduce(entries, None) < 0 or np.fmax.reduce(entries, None) > 2
        ):
            beyond = entries[(entries < 0) | (entries > 2)]
            for code in beyond[beyond == np.rint(beyond)][:1]:
                raise DataError(
                    f"standardize='binomial' needs genotypes from 0 to 2, but the data holds "
                    f"{code:g}. Make missing calls NaN, or use standardize=True."
                )
        return block.values
