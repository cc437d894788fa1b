"""Passes over the analysed matrix, for methods that need more of it than its spectrum."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pca_dist.data.blocks import Blocks
from pca_dist.data.layout import Layout
from pca_dist.data.runner import Runner
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.census import Census
from pca_dist.linalg.relatives.survey import Survey, distinct, median_spreads, pooled
from pca_dist.solvers.gaps import check_gaps
from pca_dist.solvers.plan import whole_passes
from pca_dist.solvers.problem import Problem, Summary
from pca_dist.solvers.relatives.footprint import Footprint, plan_rows
from pca_dist.solvers.relatives.slabs import Frame, Slab
from pca_dist.solvers.totals import Totals

Sums = tuple[Any, ...]
# In median absolute deviations: a standard deviation that gross errors must have inflated, and a
# value that is then left out of the means and scales.
_INFLATED, _WILD = 15, 30


@dataclass(frozen=True)
class _Surveyed:
    survey: Survey
    empty: list[Array]
    picked: list[Slab]

    def merge(self, other: "_Surveyed") -> "_Surveyed":
        survey = self.survey.merge(other.survey)
        return _Surveyed(survey, self.empty + other.empty, self.picked + other.picked)


class Prepared:
    """The first pass finds the scaling, keeps the blocks that fit, and draws a random sample of
    the rows, which does not depend on how they are chunked. A `robust` scaling leaves out wild
    values, which takes one more pass if there are any that matter. With `gaps` and anomalies,
    kernels also get each row's group, so that they can refit the seasonal means."""

    def __init__(
        self, problem: Problem, needs: Footprint, gaps: bool = False, robust: bool = False
    ) -> None:
        table, plan = problem.table, plan_rows(problem.table, problem.resources, needs)
        self._runner, self._step = Runner(problem.resources, plan.threads), needs.slab_rows
        self._blocks = Blocks(table, plan.grid, self._runner).map(Slab.of)
        self._blocks = self._blocks.keep(plan.kept, "Reading")
        found = self._survey(problem, needs.sample)
        survey, codes = found.survey, _codes(problem)
        valid, self.n_samples = survey.counts.any(axis=0), int(survey.rows.sum())
        self.gaps = int(self.n_samples * valid.sum() - survey.counts.sum())
        empty = np.concatenate(found.empty)
        if not gaps:
            census = Census(valid, empty, int(survey.counts.sum()), 0)
            check_gaps(census, self._blocks, problem.layout, empty, valid)
        picked = self._refilled(found.picked, empty, problem, needs.sample)
        tame = self._tamed(survey, picked, codes) if robust else survey
        moments, squares = tame.completed(codes, table.dtype)
        summary = Summary(self.n_samples, valid, moments, None)
        statistics = Totals.of(summary, squares, problem.goal).statistics
        self.frame = Frame(problem.layout, statistics.scaling)
        self.counts = survey.counts.sum(axis=0)[self.frame.active]
        self.variances = statistics.squares[self.frame.active] / (self.n_samples - 1)
        check_varies(self.variances)
        self._has_holes = bool(self.gaps) or self.n_samples < table.shape[0]
        self._grouped = gaps and bool(problem.goal.recipe.seasons)
        self.sample, self._sample_groups = self._gathered(picked, problem)

    def _survey(self, problem: Problem, count: int) -> _Surveyed:
        samples = problem.table.shape[0]
        picks = np.sort(np.random.default_rng(problem.seed).choice(samples, count, replace=False))
        kernel = partial(
            _survey, layout=problem.layout, codes=_codes(problem), picks=picks, step=self._step
        )
        found: _Surveyed = self._blocks.reduce(kernel, "Summarising")
        return found

    def _tamed(self, survey: Survey, picked: list[Slab], codes: Array) -> Survey:
        values = np.concatenate([slab.values for slab in picked], dtype=np.float64)
        median, spreads = median_spreads(distinct(values))
        spreads = pooled(spreads)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = survey.squares + (survey.counts * (survey.means - median) ** 2).sum(axis=0)
            tame = np.sqrt(squares / self.n_samples) <= _INFLATED * spreads
        if tame[survey.counts.any(axis=0)].all():
            return survey
        reach = np.where(tame, np.inf, _WILD * spreads)
        kernel = partial(_within, centre=median, reach=reach, codes=codes, step=self._step)
        found: Survey = self._blocks.reduce(kernel, "Scaling")
        return replace(found, rows=survey.rows)

    def _refilled(
        self, picked: list[Slab], empty: Array, problem: Problem, count: int
    ) -> list[Slab]:
        """If empty samples were drawn, one more pass draws from the others."""
        rng = np.random.default_rng(problem.seed)
        if sum(len(slab.rows) for slab in picked) < min(count, self.n_samples):
            picks = np.sort(rng.choice(self.n_samples, min(count, self.n_samples), replace=False))
            before = np.sort(empty) - np.arange(len(empty))
            picks += np.searchsorted(before, picks, side="right")
            picked = self._blocks.reduce(partial(_pick, picks=picks), "Sampling", list.__add__)
        return picked

    def _gathered(self, picked: list[Slab], problem: Problem) -> tuple[Array, Array]:
        """The prepared rows in random order, and their groups."""
        if not picked:
            return np.empty((0, self.frame.size)), np.empty(0, int)
        order = np.argsort(np.concatenate([slab.rows for slab in picked]))
        order = np.random.default_rng(problem.seed).permutation(order)
        values = np.concatenate(list(map(self.frame.prepare, picked)))[order]
        return values, np.concatenate(list(map(_groups, picked)))[order]

    @property
    def passes(self) -> int:
        return whole_passes(self._runner.reads)

    def total(self, kernel: Callable[..., Sums], stage: str, dtype: Any = np.float64) -> Sums:
        """One pass: the sums of what `kernel` returns for slabs of the analysed matrix."""
        prepare = partial(
            _prepared, frame=self.frame, dtype=dtype, holes=self._has_holes, grouped=self._grouped
        )
        summed = partial(_summed, prepare=prepare, kernel=kernel, step=self._step)
        sums: Sums = self._blocks.reduce(summed, stage, _added)
        return sums

    def sample_total(self, kernel: Callable[..., Sums]) -> Sums:
        columns = (self.sample, self._sample_groups)[: 1 + self._grouped]
        starts = range(self._step, len(self.sample), self._step)
        return functools.reduce(_added, map(kernel, *(np.split(c, starts) for c in columns)))


def check_varies(variances: Array) -> None:
    if not variances.any():
        raise DataError("Every feature is constant, so there is nothing to model. Check the data.")


def _codes(problem: Problem) -> Array:
    return np.unique(problem.table.per_sample.get("group", [0]))


def _survey(block: Slab, layout: Layout, codes: Array, picks: Array, step: int) -> _Surveyed:
    def of(slab: Slab) -> _Surveyed:
        empty = slab.rows[:0]
        if not np.isfinite(slab.values).all():
            slab.refuse_infinity(layout)
            empty = slab.rows[np.isnan(slab.values).all(axis=1)]
        return _Surveyed(_by_group(slab.values, slab, codes), [empty], [])

    found = functools.reduce(_Surveyed.merge, map(of, block.split(step)))
    empty = np.concatenate(found.empty)
    return replace(found, empty=[empty], picked=_pick(block, np.setdiff1d(picks, empty)))


def _within(block: Slab, centre: Array, reach: Array, codes: Array, step: int) -> Survey:
    def of(slab: Slab) -> Survey:
        wild = np.abs(slab.values - centre) > reach
        return _by_group(np.where(wild, np.nan, slab.values), slab, codes)

    return functools.reduce(Survey.merge, map(of, block.split(step)))


def _groups(slab: Slab) -> Array:
    return np.zeros(len(slab.rows), int) if slab.groups is None else slab.groups


def _by_group(values: Array, slab: Slab, codes: Array) -> Survey:
    return Survey.of(values, np.searchsorted(codes, _groups(slab)), len(codes))


def _pick(block: Slab, picks: Array) -> list[Slab]:
    rows = np.flatnonzero(np.isin(block.rows, picks))
    return [block.part(rows)] if len(rows) else []


def _prepared(
    slab: Slab, frame: Frame, dtype: Any, holes: bool, grouped: bool
) -> tuple[Array, ...]:
    """A kernel's arguments, for the rows that hold values."""
    columns = (frame.prepare(slab, dtype), _groups(slab))[: 1 + grouped]
    if holes and (empty := np.isnan(slab.values).all(axis=1)).any():
        return tuple(column[~empty] for column in columns)
    return columns


def _summed(
    block: Slab,
    prepare: Callable[[Slab], tuple[Array, ...]],
    kernel: Callable[..., Sums],
    step: int,
) -> Sums:
    parts = (kernel(*columns) for columns in map(prepare, block.split(step)) if len(columns[0]))
    return functools.reduce(_added, parts, ())


def _added(first: Sums, second: Sums) -> Sums:
    return tuple(map(operator.add, first, second)) if first and second else first or second
