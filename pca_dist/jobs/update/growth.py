"""How far a store that grows has been written: every guess about that is made here.

A writer resizes a store first, and fills it later, in any order. A snapshot of a store with
transactions needs no guess, since its writer has finished. Only NaN and absent chunks at its end
are left out.
"""

import warnings
from dataclasses import replace

import numpy as np

from pca_dist.errors import DataError, PCADistWarning
from pca_dist.jobs.update.blanks import Blanks, Parts, usual_before
from pca_dist.linalg.arrays import Array, rows_of
from pca_dist.matrix.blocks import read_whole
from pca_dist.matrix.lazy import in_memory
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.time_means import TimeMeans
from pca_dist.sources.formats import icechunk
from pca_dist.sources.selection import at_positions
from pca_dist.sources.source import Field, Source

_STAGED_SHARE = 0.1
IF_WRITTEN = (
    "If the store's fill value is real data there, accept it with --unwritten fill (in a config, "
    "method.unwritten). To leave a lost step out, write NaN to all of it. A step that is blank "
    "throughout is passed only once a written one follows"
)


def is_snapshot(source: Source) -> bool:
    return icechunk.is_pinned(source.location or "")


def parts_of(matrix: Matrix) -> Parts:
    """What a writer may fill separately. In a snapshot, a fill value other than NaN is data."""
    parts = Parts.of(matrix)
    if is_snapshot(matrix.source):
        return replace(parts, fills=np.full(len(parts.fills), np.nan))
    return parts


def written_steps(matrix: Matrix) -> int:
    """How many steps lie before the wholly blank ones at the end. One pass."""
    return Blanks.of(matrix, parts_of(matrix)).end


def ready_steps(
    matrix: Matrix, blanks: Blanks, first: int, unwritten: str, continues: bool = False
) -> int:
    """How many of the steps from `first` on are written, given their `blanks`. If the update
    `continues` a model, the first is the last step that it saw."""
    stop = blanks.end
    if unwritten != "fill" and not is_snapshot(matrix.source):
        usual = blanks.first_blank == 0 if continues else blanks.usual_from_the_start
        if continues and blanks.before_unusual(usual) < stop:
            usual = usual | usual_before(matrix, first + 1, Parts.of(matrix))
        stop = blanks.before_unusual(usual)
    if stop < blanks.end:  # which could hold the job up for ever
        warnings.warn(
            f"The update waits at {matrix.series_dim} {first + stop} (counted from 0), where a "
            f"chunk that normally has values is blank. {IF_WRITTEN}.",
            PCADistWarning,
            stacklevel=2,
        )
    return stop


def stored_part(source: Source, dim: str, known: int, unwritten: str) -> tuple[Source | None, int]:
    """The source without the absent chunks at its end, and how many steps those hold.

    Chunks across a step may arrive one by one, so it also waits for those that were always there
    among the first `known` steps, unless the fill value is data. Reads no values.
    """
    total = max(field.sizes[dim] for field in source.fields)
    is_final, fills = is_snapshot(source), unwritten == "fill"
    awaited = [field for field in source.fields if not (is_final and fills) or np.isnan(field.fill)]
    fill_is_data = is_final or fills
    steps = min(
        (_stored_steps(field, dim, known, fill_is_data) for field in awaited), default=total
    )
    if steps in (0, total):
        return source if steps else None, total - steps
    return at_positions(source, {dim: np.arange(steps)}), total - steps


def _stored_steps(field: Field, dim: str, known: int, fill_is_data: bool) -> int:
    axis = field.dims.index(dim)
    if field.absent is None or (edges := field.edges[axis]) is None:
        return field.shape[axis]
    present = ~np.moveaxis(field.absent, axis, 0).reshape(len(edges) - 1, -1)
    whole = present.any(axis=1)
    if whole.any() and not fill_is_data:
        begun = np.flatnonzero(whole)
        settled = begun[: max(1, int((edges[begun] < known).sum()) or len(begun) // 2)]
        whole &= present[:, present[settled].all(axis=0)].all(axis=1)
    return int(edges[np.flatnonzero(whole).max(initial=-1) + 1])


def without_unfinished_periods(matrix: Matrix) -> Matrix:
    """Time means without those at the end whose last step has a date, but no values yet. Their
    means would pass for written, since the steps before count."""
    source, count = matrix.source, matrix.n_time_steps
    if not isinstance(source, TimeMeans):
        return matrix
    while count and not written_steps(source.steps.take(source.bounds[count : count + 1] - 1)):
        count -= 1
    if not count:
        raise DataError("No period of time_mean has been written in full yet. Try again later.")
    return matrix.take(np.arange(count))


def in_memory_if_small(matrix: Matrix) -> Matrix:
    """New samples are checked, folded in and scored. They need be decoded only once for that, if
    this process can hold them and has no cluster that should read them."""
    resources = matrix.resources
    is_small = matrix.nbytes + 4 * matrix.chunk_bytes <= _STAGED_SHARE * resources.own_memory_bytes
    if not (is_small and matrix.source.lazy) or resources.client is not None or matrix.is_sparse:
        return matrix
    return in_memory(matrix)


def values_of(matrix: Matrix) -> Array:
    """Read a few samples as one dense array."""
    return rows_of(read_whole(matrix, "Looking").values, slice(None))
