"""Score windows that have gaps by least squares on all the values that they have.

The terms of least squares add up over a window's copies, as they do over the tiles of a sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.utils import format_bytes

from pca_dist.errors import MemoryLimitError
from pca_dist.linalg.arrays import Array, Positions, slabs
from pca_dist.linalg.least_squares import gappy_terms, solved
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer, score
from pca_dist.preprocess.timeline import unbroken_runs
from pca_dist.solvers.operators.embeddings import Lagged
from pca_dist.solvers.operators.planning import batch_bytes_for

# The sums, the terms of a pass, and what solving takes.
_COPIES = 6


@dataclass(frozen=True)
class _TermsOfCopies:
    """The `GappyTerms` of a sample as each of some copies, side by side."""

    axes: Array  # (copies, count, features)
    takes_gaps: bool = True

    @property
    def width(self) -> int:
        copies, count, _ = self.axes.shape
        return int(copies * count * (count + 1))

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        return partial(_side_by_side, self.axes[..., columns].mT.copy())


def _side_by_side(axes: Array, slab: Array) -> Array:
    copies, _, count = axes.shape
    terms = np.zeros((len(slab), copies, count * (count + 1)))
    for copy in range(copies):
        part = gappy_terms(axes[copy], slab)
        terms[:, copy, : part.shape[1]] = part
    return terms.reshape(len(slab), -1)


def window_scores(
    data: Matrix, scaling: Scaling, components: Array, means: Array, step: int
) -> Array:
    """Score the window that begins at each sample, or give NaN if there is none.

    `components` are orthonormal, of shape (modes, lags, features), and `means` are the windows'.
    """
    axes = np.concatenate([components, means[None]]).swapaxes(0, 1)
    lags, size, _ = axes.shape
    copy_bytes, free = 8 * data.shape[0] * size * (size + 1), data.resources.own_memory_bytes
    if _COPIES * copy_bytes > free:
        raise MemoryLimitError(
            f"Least squares on these windows needs {format_bytes(_COPIES * copy_bytes)}, and only "
            f"{format_bytes(free)} is free. Score fewer samples at a time, or raise memory_limit."
        )
    windows = Lagged(unbroken_runs(data), lags, step, centres=True)
    sums = np.zeros((len(windows.rows), size * (size + 1)))
    for copies in slabs(lags, max(1, max(batch_bytes_for(data), free // 8) // copy_bytes)):
        terms = _TermsOfCopies(axes[copies])
        values = score(data, Scorer(scaling, terms, {"terms": terms.width}), np.float64, lazy=False)
        by_copy = np.asarray(values).reshape(data.shape[0], len(terms.axes), -1)
        for copy, lag in enumerate(range(lags)[copies]):
            sums += by_copy[windows.rows_at(lag), copy]
    # An empty sample ends a run, as a gap in time does.
    runs = unbroken_runs(data, present=~np.isnan(by_copy[:, 0, 0]))
    whole = np.isin(windows.rows, replace(windows, runs=runs).rows)
    scores = np.full((data.shape[0], len(components)), np.nan)
    scores[windows.rows[whole]] = _solved(sums[whole], np.tensordot(components, means))
    return scores.reshape(*data.sample_shape, -1)


def _solved(sums: Array, offsets: Array) -> Array:
    """Solve for windows that are yet to be centred. The last axis of their terms is the mean, whose
    products with the components are `offsets`, less what lies in the gaps."""
    count = len(offsets)
    unseen = sums[:, count + 1 :].reshape(-1, count + 1, count + 1)
    seen = sums[:, :count] - offsets + unseen[:, :count, count]
    terms = np.hstack([seen, unseen[:, :count, :count].reshape(-1, count**2)])
    return solved(terms, np.eye(count))[:, :-1]
