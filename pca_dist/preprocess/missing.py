"""Drop the features that have too many gaps, and fill the gaps of the others."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.entries import along_columns, along_rows, entries_of, unchanged, with_entries
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.missing import find_gaps
from pca_dist.matrix.block import Block
from pca_dist.matrix.learning import HAS_VALUES
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Elementwise, PerFeature, Step


@dataclass(frozen=True)
class DropGappy(Step):
    """Without the features that lack more than this share of the samples that hold any value."""

    name = "max_missing"
    changes_values = False

    share: Annotated[float, Field(ge=0, le=1)] = 0

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return None if parameters.max_missing is None else cls(parameters.max_missing)

    @property
    def surveys(self) -> Elementwise:
        return unchanged

    def choose(self, moments: FeatureMoments) -> Array:
        return moments.gaps / max(1, moments.n_samples) <= self.share


@dataclass(frozen=True)
class FillWithMean(Step):
    """Each feature's mean in its gaps. Empty samples and empty features stay so."""

    name = "missing"
    learned = ("fill", "n_filled")
    changes_values = False
    fills_gaps = True

    fill: PerFeature = None
    n_filled: int = 0

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        return cls() if parameters.missing == "mean" else None

    @property
    def surveys(self) -> Elementwise:
        return unchanged

    def fit(self, data: Matrix, moments: FeatureMoments | None) -> Self:
        assert moments is not None
        fill = np.where(moments.weights > 0, moments.means, np.nan)
        return replace(self, fill=fill).counting(moments, afresh=True)

    def counting(self, moments: FeatureMoments, afresh: bool) -> Self:
        filled = int(moments.gaps[~np.isnan(self.fill)].sum())
        return replace(self, n_filled=filled if afresh else self.n_filled + filled)

    @property
    def note(self) -> str:
        return f"filled {self.n_filled:,} gap{'s' * (self.n_filled != 1)} with the feature's mean"

    def apply(self, block: Block) -> Array:
        values, entries = block.values, entries_of(block.values)
        if not (gaps := np.isnan(entries)).any():
            return values
        has_values = block.per_sample.get(HAS_VALUES)
        if not (has_values := find_gaps(values)[1] if has_values is None else has_values).all():
            gaps &= along_rows(values, has_values)
        fill = along_columns(values, self.fill[block.columns].astype(entries.dtype))
        return with_entries(values, np.where(gaps, fill, entries))
