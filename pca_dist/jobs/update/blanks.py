"""Where stored chunks hold no values. Their unwritten parts read as NaN or as the fill value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
import scipy.sparse

from pca_dist.jobs.update.periods import placed, power_of_two, row_digests
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import tiles
from pca_dist.matrix.series import by_step, stretches

_STRETCH_SHARE, _LEAST_STRETCH_BYTES = 0.1, 2**22
_PAST_STEPS, _PAST_VALUES = 1000, 2**25


@dataclass(frozen=True)
class Parts:
    """What a writer may fill separately: one variable's features in one chunk."""

    numbers: Array  # (features,): the part of each
    fills: Array  # (features,)

    @classmethod
    def of(cls, matrix: Matrix) -> "Parts":
        parts, fills, count = [], [], 0
        for field in matrix.fields:
            within = np.zeros(1, int)
            for dim, size, edges in zip(field.dims, field.shape, field.edges, strict=True):
                if dim not in matrix.sample_dims:
                    ends = [size] if edges is None else edges[1:]
                    chunks = np.searchsorted(ends, np.arange(size), "right")
                    within = np.add.outer(within * len(ends), chunks).reshape(-1)
            parts.append(within + count)
            fills.append(np.full(len(within), field.fill))
            count += within.max() + 1
        return cls(np.concatenate(parts), np.concatenate(fills))


@dataclass(frozen=True)
class Blanks:
    """A part of a sample is blank if it holds only NaN and its fill value."""

    first_blank: Array  # (parts,): the step, or inf. Samples that are all NaN do not count
    last_written: Array  # (parts,): the step, or -1
    gaps: Array  # (steps,): the most NaN in a sample that has values; inf with an infinity
    digests: Array  # (steps,) of the values, which the same pass gives

    @classmethod
    def of(cls, matrix: Matrix, parts: Parts | None = None) -> "Blanks":
        """Survey a matrix in one pass. One that is held in memory needs its source's `parts`."""
        matrix, parts = matrix.unprepared(), parts or Parts.of(matrix)
        count, steps = parts.numbers.max() + 1, matrix.n_time_steps
        first, last = np.full(count, np.inf), np.full(count, -1)
        gaps, digests = np.zeros(steps), np.zeros(steps, np.uint64)
        for run, stretch in in_stretches(matrix, row_bytes=4 * int(count) + 96):
            written, nans, rows = (by_step(stretch, v) for v in _survey_samples(stretch, parts))
            is_empty = nans == matrix.shape[1]
            blank, held = (~written & ~is_empty).any(axis=0), np.any(written, axis=0)
            first = np.minimum(first, np.where(blank.any(0), run[blank.argmax(0)], np.inf))
            last = np.where(held.any(axis=0), run[-1] - held[::-1].argmax(axis=0), last)
            gaps[run] = np.where(is_empty, 0, nans).max(axis=(0, 2))
            digests[run] = placed(rows[..., 0].T, np.arange(len(rows))).sum(axis=1)
        return cls(first, last, gaps, digests)

    @property
    def end(self) -> int:
        """How many steps lie before the trailing ones that are wholly blank."""
        return int(self.last_written.max()) + 1

    def before_unusual(self, usual: Array) -> int:
        """How many steps lie before the first that is blank in any but the `usual` parts."""
        return int(self.first_blank[~usual].min(initial=self.end))

    @property
    def usual_from_the_start(self) -> Array:
        """With no earlier samples to go by: the parts that are always blank, or are so in the
        first half and written afterwards."""
        early = self.first_blank < np.minimum(self.last_written, (self.end + 1) // 2)
        return early | (self.last_written < 0)


def in_stretches(matrix: Matrix, row_bytes: int) -> Iterator[tuple[Array, Matrix]]:
    """Runs of steps with their matrices, for work that holds so many bytes for each sample.

    They are as long as memory allows, since each cut leaves threads idle and decodes a chunk twice.
    """
    resources = matrix.resources
    room = max(_LEAST_STRETCH_BYTES, int(_STRETCH_SHARE * resources.own_memory_bytes))
    # A power of two, so that a run that resumes with a little more or less memory cuts alike.
    for steps in stretches(matrix, power_of_two(room, 2) // row_bytes):
        stretch = matrix.take(steps)
        yield steps, replace(stretch, resources=resources.less(stretch.shape[0] * row_bytes))


def usual_before(matrix: Matrix, stop: int, parts: Parts) -> Array:
    """The parts that have been blank in the steps just before `stop`, as counts often are."""
    step_values = matrix.shape[0] // matrix.n_time_steps * matrix.source_width
    length = min(stop, _PAST_STEPS, max(2, _PAST_VALUES // step_values))
    past = matrix.take(np.arange(stop - length, stop))
    return np.isfinite(Blanks.of(past, parts).first_blank)


def _survey_samples(matrix: Matrix, parts: Parts) -> tuple[Array, Array, Array]:
    """A row for each sample: which parts are written, its count of NaN, and its digest."""
    written = np.zeros((matrix.shape[0], parts.numbers.max() + 1), bool)
    nans, digests = np.zeros((matrix.shape[0], 1)), np.zeros((matrix.shape[0], 1), np.uint64)
    blocks, kernel = tiles(matrix, 2), partial(_survey_tile, parts=parts)
    for rows, present, held, tile_nans, tile_digests in blocks.reduce(kernel, "Looking", add):
        written[np.ix_(rows, present)] |= held
        nans[rows, 0] += tile_nans
        digests[rows, 0] += tile_digests
    return written, nans, digests


def _survey_tile(block: Block, parts: Parts) -> list[tuple[Array, ...]]:
    """Survey one tile. An infinity counts as endless NaN, and sparse zeros count as data."""
    values, rows, part_numbers = block.values, numbers(block.rows), parts.numbers[block.columns]
    digests, order = row_digests(values, numbers(block.columns)), np.argsort(part_numbers)
    present, starts = np.unique(part_numbers[order], return_index=True)
    if scipy.sparse.issparse(values):
        return [(rows, present, np.ones(1, bool), np.zeros(1), digests)]
    nans, fills = np.zeros(len(rows)), parts.fills[block.columns]
    if not np.isfinite(values).all():
        nans = np.where(np.isinf(values).any(axis=1), np.inf, np.isnan(values).sum(axis=1))
    # The first feature of each part settles it for most samples.
    held = ~_is_blank(values[:, order[starts]], fills[order[starts]])
    if (unsettled := ~held.all(axis=1)).any():
        blank = _is_blank(values, fills)[unsettled]
        blank = blank[:, order] if len(present) > 1 else blank
        held[unsettled] = ~np.logical_and.reduceat(blank, starts, axis=1)
    return [(rows, present, held, nans, digests)]


def _is_blank(values: Array, fills: Array) -> Array:
    return (values == fills) | np.isnan(values)
