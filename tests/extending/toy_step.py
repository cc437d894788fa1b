"""Compress large values."""

from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array, dense
from pca_dist.matrix.block import Block
from pca_dist.matrix.step import Step
from pca_dist.validation import Positive


@dataclass(frozen=True)
class Arcsinh(Step):
    name = "arcsinh"

    cofactor: Positive = 5.0

    def apply(self, block: Block) -> Array:
        return np.arcsinh(dense(block.values) / self.cofactor)
