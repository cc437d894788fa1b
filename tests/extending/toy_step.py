"""Compress values that are large beside each feature's largest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pca_dist.linalg.arrays import Array, dense
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.matrix.step import PerFeature, Step
from pca_dist.validation import Positive


@dataclass(frozen=True)
class Arcsinh(Step):
    name = "arcsinh"
    learned = ("sizes",)
    own_passes = 1

    cofactor: Positive = 5.0
    sizes: PerFeature = None  # the largest of each feature

    def fit(self, data: Matrix, moments: None) -> Self:
        sizes = Blocks.of(data, Needs("sizes")).reduce(_largest, "Measuring", np.maximum)
        return replace(self, sizes=sizes)

    def apply(self, block: Block) -> Array:
        return np.arcsinh(dense(block.values) * self.cofactor / self.sizes[block.columns])

    def invert(self, values: Array) -> Array:
        return np.sinh(values) * self.sizes / self.cofactor


def _largest(block: Block) -> Array:
    return np.abs(dense(block.values)).max(axis=0)
