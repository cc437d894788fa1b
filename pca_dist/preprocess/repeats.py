"""Notice samples that a store holds twice."""

import numpy as np
import pandas as pd

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import describe_runs, runs_at


def check_no_repeats(matrix: Matrix) -> None:
    """Refuse samples that are stored twice under the same dates, as by a repeated append.

    Dates may also repeat by design, as in a table of several stations. Then the values differ, so
    only a store or file is refused, and only if it has no other labels that tell its samples apart.
    """
    coords, dim = matrix.sample_coords, matrix.time_dim
    if not matrix.source.lazy or coords is None or dim not in coords.indexes:
        return
    dates = coords.indexes[dim]
    if dates.is_monotonic_increasing and dates.is_unique:
        return
    along = [c.to_numpy() for c in coords.coords.values() if c.dims == (dim,)]
    repeats = np.flatnonzero(pd.MultiIndex.from_arrays(along).duplicated() & dates.notna())
    if len(repeats):
        raise repeat_error(str(dim), dates, repeats)


def repeat_error(dim: str, labels: pd.Index, repeats: Array, remedy: str = "") -> DataError:
    return DataError(
        f"The source has the {dim} {labels[repeats[0]]} twice, as if an append was repeated. "
        f"Remove the repeats, at {describe_runs(runs_at(repeats))} (counted from 0), or give each "
        f"sample a label of its own.{remedy}"
    )
