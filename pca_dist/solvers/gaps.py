"""Tell masks, which are fine, from scattered gaps and infinities, which are not."""

from functools import partial

import numpy as np
import scipy.sparse

from pca_dist.data.blocks import Blocks
from pca_dist.data.layout import Layout
from pca_dist.data.table import Block
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers, to_host
from pca_dist.linalg.census import Census

_NOWHERE = (np.inf, np.inf)
GAP_REMEDY = (
    "PCA masks only features that are NaN in every sample, and samples that are NaN in every "
    "feature. Fill or drop the others, or use a method made for gaps (ProbabilisticPCA)."
)


def check_gaps(
    census: Census, blocks: Blocks, layout: Layout, empty_samples: Array, valid: Array
) -> None:
    """Only a failure reads the data again, to find the first offender."""
    expected = (blocks.table.shape[0] - len(empty_samples)) * int(valid.sum())
    if census.infinite:
        count, what, remedy = census.infinite, "infinite", "Replace them, or make them NaN."
    elif census.finite < expected:
        count, what, remedy = expected - census.finite, "scattered NaN", GAP_REMEDY
    else:
        return
    find = partial(_first, infinite=bool(census.infinite), empty=empty_samples, valid=valid)
    raw = Blocks(blocks.table, blocks.grid, blocks.runner)
    sample, feature = raw.reduce(find, "Locating the gaps", min)
    raise DataError(
        f"The data has {count:,} {what} value(s), the first at {blocks.table.describe(sample)}, "
        f"{layout.describe(feature)}. {remedy}"
    )


def _first(block: Block, infinite: bool, empty: Array, valid: Array) -> tuple[float, float]:
    test = np.isinf if infinite else np.isnan
    samples, features = numbers(block.rows), numbers(block.columns)
    counted, valid = infinite | ~np.isin(samples, empty), infinite | valid[features]
    if scipy.sparse.issparse(block.values):
        entries = block.values.tocoo()
        found = test(entries.data) & counted[entries.row] & valid[entries.col]
        rows, columns = entries.row[found], entries.col[found]
    else:
        found = test(to_host(block.values)) & counted[:, None] & valid
        rows = np.flatnonzero(found.any(axis=1))[:1]
        columns = found[rows].argmax(axis=1)
    return (int(samples[rows[0]]), int(features[columns[0]])) if len(rows) else _NOWHERE
