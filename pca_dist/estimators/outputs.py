"""The variables of a result: how estimators make them, and how they show them as attributes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.estimators.estimator import Estimator
from pca_dist.linalg.arrays import Array, read_only, safe_divide
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Rows
from pca_dist.model.model import SCALING_ARRAYS, along_features
from pca_dist.variables import OUTPUTS

# A result's arrays along modes and features, as they are held and as they are being written.
_RESULT_COPIES = 4


def fitted(name: str, meaning: str = "") -> Any:
    """A read-only attribute that is this variable or attribute of the result."""

    def value(estimator: Estimator) -> object:
        model, owner = estimator.model_, type(estimator).__name__
        if name in (attributes := {**model.provenance, **model.facts}):
            return attributes[name]
        if name not in model.arrays and name not in SCALING_ARRAYS:
            raise AttributeError(f"This {owner} has no {name.replace('_', ' ')}.")
        values = model.public_array(name)
        return read_only(model.layout.spread(values)) if along_features(name) else values[()]

    return property(value, doc=meaning or OUTPUTS[name].description)


def explained(variances: Array, total: float) -> dict[str, Array]:
    """The two arrays that every model has."""
    shares = safe_divide(variances, total)
    return {"explained_variance": variances, "explained_variance_ratio": shares}


def times(matrix: Array, dtype: DTypeLike = np.float64) -> RowMap:
    """The function that multiplies rows by this matrix, in that precision."""
    return partial(_product, matrix=matrix.astype(dtype, copy=False))


def _product(rows: Array, matrix: Array) -> Array:
    return rows.astype(matrix.dtype, copy=False) @ matrix


def split_outputs(values: Rows, widths: Mapping[str, int]) -> dict[str, Rows]:
    """Each output from its columns of `values`, which has shape (*samples, all the columns)."""
    ends, outputs = np.cumsum([0, *widths.values()]).tolist(), {}
    for name, start, stop in zip(widths, ends, ends[1:], strict=False):
        output = OUTPUTS[name]
        part = values[..., start:stop] if len(output.dims) > 1 else values[..., start]
        outputs[name] = np.where(np.isnan(part), -1, part).astype(int) if output.whole else part
    return outputs


def beside_result(data: Matrix, components: int, fits: int = 1) -> Matrix:
    """The matrix of a fit, with the memory set aside that the fit's result takes meanwhile."""
    result = 8 * _RESULT_COPIES * fits * (components + 3) * data.shape[1]
    return replace(data, resources=data.resources.less(result))
