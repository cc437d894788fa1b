"""Bound the standardised values. It is done in the data's units, so sparse data stays sparse."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.entries import along_columns, entries_of, unchanged, with_entries
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.scaling import binomial_scale
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Elementwise, PerFeature, Step
from pca_dist.validation import Positive


@dataclass(frozen=True)
class Clip(Step):
    """Values held within `bound` times `scale` of `centre`. That scale then standardises them, so
    that they are centred again and not scaled again."""

    name = "clip"
    learned = ("centre", "scale")

    bound: Positive = 10
    centre: PerFeature = None
    scale: PerFeature = None

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        if parameters.clip is None:
            return None
        if not parameters.standardize:
            raise ParameterError("clip bounds standardised values. Set standardize too.")
        for name in ("anomalies", "base_period", "detrend", "regress_out"):
            if getattr(parameters, name):
                raise ParameterError(
                    f"clip bounds values about their mean, and cannot follow {name}. Leave one out."
                )
        return cls(parameters.clip)

    @property
    def surveys(self) -> Elementwise:
        return unchanged

    def fit(self, data: Matrix, moments: FeatureMoments | None) -> Self:
        assert moments is not None
        # Gaps that were filled with the mean are samples with no deviation.
        filled = moments.squares / max(1, moments.total_weight - 1)
        scale = np.sqrt(filled if any(s.fills_gaps for s in data.steps) else moments.variances)
        varies = scale > 4 * np.finfo(data.dtype).eps * np.abs(moments.means)
        if data.recipe.standardize == "binomial":
            scale = binomial_scale(moments.means)
        return replace(
            self, centre=moments.means * data.recipe.center, scale=np.where(varies, scale, 1)
        )

    @property
    def fixed_scale(self) -> Array:
        return self.scale

    @property
    def note(self) -> str:
        return f"standardised values bounded at ±{self.bound:g}, then centred again"

    def apply(self, block: Block) -> Array:
        values, dtype = block.values, entries_of(block.values[:1]).dtype
        centre, reach = self.centre[block.columns], self.bound * self.scale[block.columns]
        low, high = (centre - reach).astype(dtype), (centre + reach).astype(dtype)
        if scipy.sparse.issparse(values) and (excludes_zero := (low > 0) | (high < 0)).any():
            values = _with_stored_zeros(values, np.flatnonzero(excludes_zero))
        entries = entries_of(values)
        clipped = entries.clip(along_columns(values, low), along_columns(values, high))
        np.copyto(clipped, entries, where=np.isinf(entries))  # for the estimator to refuse
        return with_entries(values, clipped)


def _with_stored_zeros(values: scipy.sparse.csr_array, columns: Array) -> scipy.sparse.csr_array:
    """With entries for the zeros of some columns. Zeros that far from the mean are few."""
    rows, places = np.nonzero(values[:, columns].toarray() == 0)
    entries = values.tocoo()
    positions = np.append(entries.row, rows), np.append(entries.col, columns[places])
    data = np.append(entries.data, np.zeros(len(rows), values.dtype))
    return scipy.sparse.csr_array((data, positions), values.shape)
