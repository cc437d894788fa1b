"""Passes over the analysed matrix, for methods that need more of it than its spectrum."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.linalg.relatives.spreads import distinct, median_spreads, pooled
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix import first_pass
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Summary, statistics_of, summary_of_slabs, with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs, plan_for
from pca_dist.matrix.unwritten import joined_runs, runs_at

Sums = tuple[Array, ...]
# In median absolute deviations: a standard deviation that gross errors must have inflated, and a
# value that is then left out of the means and scales.
_INFLATED, _WILD = 15, 30


def sample_rows(data: Matrix, wanted: int, copies: int, least: int) -> int:
    """The size of a sample of which `copies` take no more than a third of the memory."""
    room = data.resources.own_memory_bytes // (3 * 8 * copies * data.shape[1])
    return min(data.shape[0], max(least, min(wanted, room)))


def needs_in_floats(
    name: str, row: int, summary: int, resident: int, sweeps: int, sample: int = 0, algebra: int = 0
) -> Needs:
    """The needs of work on `PreparedRows`, counted in float64 values: scratch for each `row` of a
    slab, a slab's `summary` with the model that is sent to it, and so on as in `Needs`."""
    return Needs(
        name,
        per_slab_line=8 * row,
        per_task=16 * summary,
        summary=8 * summary,
        sample=8 * sample,
        resident=8 * resident,
        algebra=8 * algebra,
        sweeps=sweeps,
    )


class PreparedRows:
    """The rows of the analysed matrix, on its active features.

    The first pass finds the scaling, keeps the blocks that fit, and draws a random sample of the
    rows, which does not depend on how they are chunked. A `robust` scaling leaves out wild values,
    which takes one more pass if there are any that matter. With `gaps` and anomalies, kernels also
    get each row's group, so that they can refit the seasonal means.
    """

    def __init__(
        self, data: Matrix, needs: Needs, seed: int | None, gaps: bool = False, robust: bool = False
    ) -> None:
        plan, self._slab_rows = plan_for(data, needs), needs.slab_lines
        self._blocks = Blocks.of(with_base_period(data), plan).keep()
        count = int(needs.sample // (8 * data.shape[1]))
        picks = np.sort(np.random.default_rng(seed).choice(data.shape[0], count, replace=False))
        summary_of = partial(summary_of_slabs, slab_rows=self._slab_rows, picks=picks, gaps=gaps)
        summary = first_pass.summarise(self._blocks, summary_of, gaps=gaps)
        self.n_samples, self.gaps = summary.n_samples, summary.gaps
        picked = self._sample_blocks(summary, count, seed)
        counts = summary.moments.counts
        summary = self._without_outliers(summary, picked) if robust else summary
        assert summary.scatter is not None
        statistics = statistics_of(summary, summary.scatter.squares, data.recipe)
        self.scaling, active = statistics.scaling, statistics.scaling.active
        self.size = self.scaling.n_active
        self.counts = np.full(self.size, self.n_samples)
        if counts is not None:
            self.counts = counts.sum(axis=0)[active]
        self.variances = statistics.squares[active] / statistics.divisor
        check_varies(self.variances)
        self._has_holes = bool(self.gaps) or self.n_samples < data.shape[0]
        self._grouped = gaps and bool(data.recipe.n_seasons)
        self.sample, self._sample_groups = self._shuffled(picked, seed)

    @property
    def passes(self) -> int:
        return self._blocks.passes

    def total(self, kernel: Callable[..., Sums], stage: str, dtype: DTypeLike = np.float64) -> Sums:
        """One pass: the sums of what `kernel` returns for slabs of the analysed matrix."""
        options = (self.scaling, dtype, self._has_holes, self._grouped)
        summed = partial(_summed, kernel, partial(_prepared, *options), self._slab_rows)
        return self._blocks.reduce(summed, stage, _added)

    def sample_total(self, kernel: Callable[..., Sums]) -> Sums:
        """`total` over the sample alone, which reads nothing."""
        columns = (self.sample, self._sample_groups)[: 1 + self._grouped]
        starts = range(self._slab_rows, len(self.sample), self._slab_rows)
        return functools.reduce(_added, map(kernel, *(np.split(c, starts) for c in columns)))

    def _sample_blocks(self, summary: Summary, count: int, seed: int | None) -> list[Block]:
        """The sample. If empty rows were drawn, two more passes draw from the others."""
        count = min(count, self.n_samples)
        if sum(int(_holds_values(part).sum()) for part in summary.picked) == count:
            return [part.part(np.flatnonzero(_holds_values(part))) for part in summary.picked]
        find = partial(_empty_runs, slab_rows=self._slab_rows)
        starts, stops = self._blocks.reduce(find, "Sampling", joined_runs).T
        picks = np.sort(np.random.default_rng(seed).choice(self.n_samples, count, replace=False))
        skipped = np.append(0, np.cumsum(stops - starts))
        picks += skipped[np.searchsorted(starts - skipped[:-1], picks, side="right")]
        return self._blocks.reduce(partial(_picked, picks=picks), "Sampling", operator.add)

    def _without_outliers(self, summary: Summary, picked: list[Block]) -> Summary:
        """The summary without wild values, for the features whose spread they inflate."""
        assert summary.scatter is not None
        values = np.concatenate([part.values for part in picked], dtype=np.float64)
        (median, spreads), moments = median_spreads(distinct(values)), summary.moments
        spreads = pooled(spreads)
        with np.errstate(over="ignore", invalid="ignore"):
            between = moments.weights @ np.square(moments.origin + moments.means - median)
            deviations = np.sqrt((summary.scatter.squares + between) / self.n_samples)
            is_clean = deviations <= _INFLATED * spreads
        if is_clean[summary.valid].all():
            return summary
        reach = np.where(is_clean, np.inf, _WILD * spreads)
        within = partial(_summary_within, centre=median, reach=reach, slab_rows=self._slab_rows)
        trimmed = self._blocks.reduce(within, "Scaling")
        return replace(summary, moments=trimmed.moments, scatter=trimmed.scatter)

    def _shuffled(self, picked: list[Block], seed: int | None) -> tuple[Array, Array]:
        """The prepared rows in random order, and their groups."""
        if not picked:
            return np.empty((0, self.size)), np.empty(0, int)
        order = np.argsort(np.concatenate([numbers(part.rows) for part in picked]))
        order = np.random.default_rng(seed).permutation(order)
        prepare = self.scaling.prepared_active
        values = np.concatenate([prepare(part.values, part.per_sample) for part in picked])
        return values[order], np.concatenate([part.groups for part in picked])[order]


def check_varies(variances: Array) -> None:
    if not variances.any():
        raise DataError("Every feature is constant, so there is nothing to model. Check the data.")


def _holds_values(slab: Block) -> Array:
    return ~np.isnan(slab.values).all(axis=1)


def _empty_runs(block: Block, slab_rows: int) -> Array:
    empty = [numbers(slab.rows)[~_holds_values(slab)] for slab in block.slabs(slab_rows)]
    return runs_at(np.concatenate(empty))


def _picked(block: Block, picks: Array) -> list[Block]:
    return [block.part(rows)] if len(rows := rows_in_block(block.rows, picks)) else []


def _summary_within(block: Block, centre: Array, reach: Array, slab_rows: int) -> Summary:
    def of(slab: Block) -> Summary:
        values = np.where(np.abs(slab.values - centre) > reach, np.nan, slab.values)
        return summary_of_slabs(replace(slab, values=values), slab_rows, None, gaps=True)

    return functools.reduce(Summary.merge, map(of, block.slabs(slab_rows)))


def _prepared(scaling: Scaling, dtype: DTypeLike, holes: bool, grouped: bool, slab: Block) -> Sums:
    """A kernel's arguments, for the rows that hold values."""
    values = scaling.prepared_active(slab.values, slab.per_sample).astype(dtype, copy=False)
    columns = (values, slab.groups)[: 1 + grouped]
    if holes and not (kept := _holds_values(slab)).all():
        return tuple(column[kept] for column in columns)
    return columns


def _summed(
    kernel: Callable[..., Sums], prepare: Callable[[Block], Sums], slab_rows: int, block: Block
) -> Sums:
    slabs = map(prepare, block.slabs(slab_rows))
    return functools.reduce(_added, (kernel(*slab) for slab in slabs if len(slab[0])), ())


def _added(first: Sums, second: Sums) -> Sums:
    return tuple(map(operator.add, first, second)) if first and second else first or second
