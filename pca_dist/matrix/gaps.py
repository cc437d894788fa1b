"""Tell masks, which are fine, from scattered gaps and infinities, which are not."""

import shlex
from functools import partial

import numpy as np
import scipy.sparse

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers, to_host
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.layout import Layout

GAP_REMEDY = (
    "To work from the other values, set missing='mean' (--missing mean), in a fit or in `match` "
    "for new data. Or drop what has many gaps with max_missing, or use ProbabilisticPCA."
)
_NOWHERE = (2**63, 0)
_MOST_LISTED = 30


def gap_error(subject: str, count: int, infinite: bool, place: str) -> DataError:
    """The one report of values that cannot be analysed, for fits and for new data."""
    what = "infinite" if infinite else "scattered NaN (missing)"
    remedy = "Replace them, or make them NaN." if infinite else GAP_REMEDY
    return DataError(f"{subject} has {count:,} {what} value(s), the first at {place}. {remedy}")


def check_no_gaps(
    blocks: Blocks, gaps: int, infinities: int, valid: Array, present: Array | None = None
) -> None:
    """Raise if either count is above 0, after reading the data again to find the first offender.

    `valid` marks the features that hold any value. Blocks that do not span the features also need
    `present`, which marks such samples.
    """
    if not (gaps or infinities):
        return
    matrix, infinite = blocks.matrix, bool(infinities)
    find = partial(_first_gap, infinite=infinite, valid=valid, present=present)
    sample, feature = Blocks(matrix, blocks.plan).reduce(find, "Locating the gaps", min)
    place = f"{matrix.describe(sample)}, {matrix.layout.describe(feature)}"
    error = gap_error("The data", infinities or gaps, infinite, place)
    raise error if infinite else DataError(f"{error}{_other_columns(matrix.layout, feature)}")


def _other_columns(layout: Layout, feature: int) -> str:
    """How to do without a table's column, which may be a feature only because it holds numbers."""
    if layout.coords is None or "feature" not in layout.coords.indexes:
        return ""
    others = [
        layout.name(other) for other in range(min(layout.size, _MOST_LISTED)) if other != feature
    ]
    names = shlex.quote(",".join(others)) + ",..." * (layout.size > _MOST_LISTED)
    return (
        f" If {layout.name(feature)!r} is no measurement, name the features, as in --variable "
        f"{names}. Or leave out every column that has a gap with --max-missing 0."
    )


def _first_gap(
    block: Block, infinite: bool, valid: Array, present: Array | None
) -> tuple[int, int]:
    is_bad = np.isinf if infinite else np.isnan
    (height, width), counted = block.values.shape, infinite | valid[block.columns]
    if scipy.sparse.issparse(block.values):
        entries = block.values.tocoo()
        bad = is_bad(entries.data)
        rows, columns = entries.row[bad], entries.col[bad]
        per_row = np.bincount(rows, minlength=height)
    else:
        bad = is_bad(to_host(block.values))
        per_row, bad = bad.sum(axis=1), bad & counted
        rows = np.flatnonzero(bad.any(axis=1))
        columns = bad.argmax(axis=1)[rows]
    has_values = per_row < width if present is None else present[block.rows]
    for first in np.flatnonzero((infinite | has_values[rows]) & counted[columns])[:1]:
        return int(numbers(block.rows)[rows[first]]), int(numbers(block.columns)[columns[first]])
    return _NOWHERE
