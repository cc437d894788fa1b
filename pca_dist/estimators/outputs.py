"""The columns that scoring gives, as the variables of a result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Rows
from pca_dist.variables import OUTPUTS

# A result's arrays along modes and features, as they are held and as they are being written.
_RESULT_COPIES = 4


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
