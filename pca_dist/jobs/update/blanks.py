"""Where stored chunks hold no values. Their unwritten parts read as NaN or as the fill value."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.data.resources import Resources
from pca_dist.data.samples import at_steps, by_step, step_count, stretches
from pca_dist.data.table import Block, Table
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.solvers.scoring import tiles

MOST_WATCHED = 256
_MOST_FLAGS = 2**24
_PAST_STEPS, _PAST_VALUES = 1000, 2**25


@dataclass(frozen=True)
class Parts:
    """What a writer may fill separately: one variable's features in one chunk."""

    numbers: Array  # (features,): the part of each
    fills: Array  # (features,)

    @classmethod
    def of(cls, table: Table) -> "Parts":
        parts, fills, count = [], [], 0
        for field in table.fields:
            own = np.zeros(1, int)
            for dim, size, edges in zip(field.dims, field.shape, field.edges, strict=True):
                if dim not in table.sample_dims:
                    ends = [size] if edges is None else edges[1:]
                    chunks = np.searchsorted(ends, np.arange(size), "right")
                    own = np.add.outer(own * len(ends), chunks).reshape(-1)
            parts.append(own + count)
            fills.append(np.full(len(own), field.fill))
            count += own.max() + 1
        return cls(np.concatenate(parts), np.concatenate(fills))


@dataclass(frozen=True)
class Blanks:
    """A part of a sample is blank if it holds only NaN and its fill value."""

    first_blank: Array  # (parts,): the step, or inf. Samples that are all NaN do not count
    last_written: Array  # (parts,): the step, or -1
    values: Array  # (steps,): how many are NaN or the fill value
    doubtful: Array  # (steps,) bool: has a sample of NaN, or a blank part that is not always so
    gaps: Array  # (steps,): the most NaN in a sample that has values; inf with an infinity

    @classmethod
    def of(cls, table: Table, parts: Parts, resources: Resources) -> "Blanks":
        """One pass. A sparse table's zeros are all data, so it is not read."""
        count, steps = parts.numbers.max() + 1, step_count(table)
        first, last = np.full(count, np.inf), np.full(count, -1)
        values, blank_parts, gaps = np.zeros((3, steps))
        empty = np.zeros(steps, bool)
        if table.is_sparse:
            return cls(first, last + steps, values, empty, gaps)
        for own in stretches(table, _MOST_FLAGS // (count + 32)):
            stretch = at_steps(table, own)
            written, counts = _surveyed(stretch, parts, resources)
            written, counts = by_step(stretch, written), by_step(stretch, counts)
            is_empty = counts[..., 1] == table.shape[1]
            blank, held = (~written & ~is_empty[..., None]).any(axis=0), written.any(axis=0)
            first = np.minimum(first, np.where(blank.any(0), own[blank.argmax(0)], np.inf))
            last = np.where(held.any(axis=0), own[-1] - held[::-1].argmax(axis=0), last)
            values[own], empty[own] = counts[..., 0].sum(axis=0), is_empty.any(axis=0)
            blank_parts[own] = blank.sum(axis=1)
            gaps[own] = np.where(is_empty, 0, counts[..., 1]).max(axis=0)
        return cls(first, last, values, empty | (blank_parts > (last < 0).sum()), gaps)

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

    def to_watch(self, start: int, stop: int, offset: int) -> list[list[int]]:
        """Each doubtful step in this range, plus `offset`, with its count of blank values."""
        steps = start + np.flatnonzero(self.doubtful[start:stop])
        return [[int(step) + offset, int(self.values[step])] for step in steps[-MOST_WATCHED:]]


def usual_before(table: Table, stop: int, parts: Parts, resources: Resources) -> Array:
    """The parts that have been blank in the steps just before `stop`, as counts often are."""
    step_values = table.shape[0] // step_count(table) * table.shape[1]
    length = min(stop, _PAST_STEPS, max(2, _PAST_VALUES // step_values))
    past = at_steps(table, np.arange(stop - length, stop))
    return np.isfinite(Blanks.of(past, parts, resources).first_blank)


def _surveyed(table: Table, parts: Parts, resources: Resources) -> tuple[Array, Array]:
    """For each sample: which parts are written, and its counts of blank values and of NaN."""
    written = np.zeros((table.shape[0], parts.numbers.max() + 1), bool)
    counts = np.zeros((table.shape[0], 2))
    blocks = tiles(table, resources, 2, "cpu")
    for rows, own, held, found in blocks.reduce(
        partial(_of_tile, parts=parts), "Looking", operator.add
    ):
        written[np.ix_(rows, own)] |= held
        counts[rows] += found
    return written, counts


def _of_tile(block: Block, parts: Parts) -> list[tuple[Array, ...]]:
    """An infinity makes its sample's count of NaN infinite."""
    blank, own = np.isnan(block.values), parts.numbers[block.columns]
    gaps = np.where(np.isinf(block.values).any(axis=1), np.inf, np.count_nonzero(blank, axis=1))
    blank |= block.values == parts.fills[block.columns]
    order = np.argsort(own, kind="stable")
    present, starts = np.unique(own[order], return_index=True)
    held = ~np.logical_and.reduceat(blank[:, order] if len(present) > 1 else blank, starts, axis=1)
    counts = np.column_stack([np.count_nonzero(blank, axis=1), gaps])
    return [(numbers(block.rows), present, held, counts)]
