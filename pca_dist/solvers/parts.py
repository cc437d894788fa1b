"""One pass that summarises consecutive parts of the samples, any run of which can be merged."""

import functools
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, numbers
from pca_dist.linalg.factor import Factor
from pca_dist.linalg.lags import pairs_to_keep
from pca_dist.linalg.moments import Moments
from pca_dist.linalg.scaling import at_rows
from pca_dist.matrix.block import Block, rows_in_block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.first_pass import Centred, Summary
from pca_dist.matrix.gaps import check_no_gaps
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.incremental import IncrementalSolver
from pca_dist.solvers.persistence import Neighbours, is_series
from pca_dist.solvers.planner import choose_solver

_PART = "part"


@dataclass(frozen=True)
class _PartsSolver(IncrementalSolver):
    """Prices the pass, which holds each part's summary, and as many again for their merges."""

    parts: int = 1

    def needs(self) -> Needs:
        needs = super().needs()
        held = 2 * self.parts * summary_bytes(self.matrix)
        return replace(needs, resident=needs.resident + held)


def summary_bytes(matrix: Matrix) -> int:
    """About what one summary of many samples takes."""
    features = matrix.shape[1]
    return 8 * features * (2 * features + matrix.recipe.n_coefficients)


def summarise_parts(
    matrix: Matrix, lengths: Array, goal: Goal, samples: int, known: Moments | None, wanted: Array
) -> tuple[list[Summary], int]:
    """The summary of each run of so many time steps, and the passes that they took.

    They are to join a model of so many `samples`. Its `known` moments help to centre neighbouring
    samples, whose persistence is measured. The `wanted` samples are kept, as `picked`.
    """
    runs = np.split(np.arange(matrix.n_time_steps), np.cumsum(lengths)[:-1])
    rows, part = list(map(matrix.rows_at, runs)), np.empty(matrix.shape[0], np.int16)
    for number, within in enumerate(rows):
        part[within] = number
    pieces = list(map(matrix.take, runs)) if is_series(matrix, goal) else []
    share = pairs_to_keep(matrix.shape[1]) / samples
    neighbours = [Neighbours.of(piece, math.ceil(share * piece.shape[0])) for piece in pieces]
    paired = [within[chosen.samples] for within, chosen in zip(rows, neighbours, strict=False)]
    picks = np.unique(np.concatenate([wanted, *paired]))

    count = goal.expected_count(samples, matrix.shape[1])
    plan = choose_solver(matrix, goal, [partial(_PartsSolver, parts=len(runs))], count)[1]
    blocks = Blocks.of(matrix.with_per_sample(**{_PART: part}), plan)
    by_part = blocks.reduce(partial(_of_block, tol=goal.tol, picks=picks), "Summarising", _merged)
    summaries = [by_part[number] for number in range(len(runs))]
    valid = np.any([summary.valid for summary in summaries], axis=0)
    gaps = sum(replace(summary, valid=valid).gaps for summary in summaries)
    check_no_gaps(blocks, gaps, sum(summary.infinite for summary in summaries), valid)

    if pieces:
        moments = [known] * (known is not None) + [summary.moments for summary in summaries]
        centre = functools.reduce(lambda first, later: first.merge(later)[0], filter(None, moments))
    for number, (piece, chosen) in enumerate(zip(pieces, neighbours, strict=True)):
        picked = summaries[number].picked
        in_pairs = _only(picked, paired[number])
        parts = ((np.searchsorted(rows[number], numbers(b.rows)), b.values) for b in in_pairs)
        lags = chosen.scatter(chosen.assembled(parts, matrix.shape[1]), piece, centre)
        summaries[number] = replace(summaries[number], picked=_only(picked, wanted), lags=lags)
    return summaries, blocks.passes


def joined(earlier: Summary, later: Summary) -> Summary:
    """The summary of two runs of samples that follow each other, and must have the same mask."""
    if earlier.n_samples and later.n_samples and (earlier.valid != later.valid).any():
        raise DataError("Some features are NaN in one period of the samples, and not in the next.")
    lags = earlier.lags.merge(later.lags) if earlier.lags and later.lags else later.lags
    return replace(earlier.merge(later), lags=lags)


def _only(blocks: tuple[Block, ...], samples: Array) -> tuple[Block, ...]:
    return tuple(block.part(rows_in_block(block.rows, samples)) for block in blocks)


def _of_block(block: Block, tol: float, picks: Array) -> dict[int, Summary]:
    parts, summaries = block.per_sample[_PART], {}
    for number in np.unique(parts).tolist():
        rows = np.flatnonzero(parts == number)
        cut = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        vectors = at_rows(block.per_sample, cut)
        piece = Block(block.values[cut, :], numbers(block.rows)[cut], block.columns, vectors)
        centred = Centred.of(piece, np.float64, picks)
        summaries[number] = centred.summarised(lambda rest: Factor.of(rest, tol).on_host())
    return summaries


def _merged(first: dict[int, Summary], second: dict[int, Summary]) -> dict[int, Summary]:
    return first | second | {n: first[n].merge(second[n]) for n in first.keys() & second}
