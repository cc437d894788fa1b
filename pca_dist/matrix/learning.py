"""Fit the steps of a matrix. Those that learn from the features' moments share one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, Positions
from pca_dist.linalg.entries import entries_of, with_entries
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.missing import find_gaps
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs, Plan, plan_for
from pca_dist.matrix.step import Elementwise, Step

# The vector that says which samples hold any value, which a panel or a tile cannot see.
HAS_VALUES = "has_values"


def with_fitted_steps(data: Matrix) -> Matrix:
    """The matrix once each step has learned from what the steps before it give."""
    matrix = replace(data, steps=(), steps_are_fitted=True)
    surveyed: dict[Elementwise, FeatureMoments] = {}
    for place, step in enumerate(data.steps):
        if step.surveys and step.surveys not in surveyed:
            matrix, surveyed = survey(matrix, _functions(data.steps[place:]))
        if step.surveys and (chosen := step.choose(surveyed[step.surveys])) is not None:
            if not len(kept := np.flatnonzero(chosen)):
                raise DataError(
                    f"{step.name} leaves none of the {len(chosen):,} features. Raise it."
                )
            note = f"kept {len(kept):,} of {len(chosen):,} features"
            matrix = matrix.narrowed(kept).noted(**{step.name: note})
            surveyed = {function: each.narrowed(kept) for function, each in surveyed.items()}
        if step.fits_measurements:
            matrix = with_measurements(matrix, step)
        step = step.fit(matrix, surveyed[step.surveys] if step.surveys else None)
        matrix = matrix.noted(**{step.name: step.note}) if step.note else matrix
        passes = matrix.step_passes + step.own_passes
        matrix = replace(matrix, steps=(*matrix.steps, step), step_passes=passes)
    return matrix.prepared_like(matrix.layout, matrix.steps)


def with_gaps_counted(batch: Matrix, is_all: bool = False) -> Matrix:
    """More samples for a model whose steps are fixed. If one fills gaps, a pass counts them."""
    for place, step in enumerate(batch.steps):
        if step.fills_gaps and step.surveys:
            matrix, moments = survey(replace(batch, steps=batch.steps[:place]), [step.surveys])
            counted = step.counting(matrix, moments[step.surveys], is_all)
            return replace(matrix, steps=(*matrix.steps, counted, *batch.steps[place + 1 :]))
    return batch


def with_measurements(matrix: Matrix, step: Step) -> Matrix:
    """With what a step that comes next measures of each sample, from a pass of its own."""
    return replace(Blocks.measure(replace(matrix, steps=(*matrix.steps, step))), steps=matrix.steps)


def as_expected(data: Matrix) -> Matrix:
    """A stand-in for `with_fitted_steps` that reads nothing, with the shape to plan for."""
    matrix = data
    if not data.steps_are_fitted:
        passes = sum(step.own_passes for step in data.steps)
        known = {step.name for step in data.steps if step.fits_measurements}
        if functions := _functions(data.steps):
            stand_in = data.with_per_sample(**dict.fromkeys(known, np.zeros(data.shape[0])))
            plan = plan_for(stand_in, _survey_needs(data, len(functions)))
            passes += plan.passes
            known |= {step.name for step in data.unmeasured} if plan.grid.cuts_rows else set()
        vectors = dict.fromkeys(known, np.zeros(data.shape[0]))
        matrix = replace(data.with_per_sample(**vectors), step_passes=passes)
    for most in (step.most_features for step in data.steps):
        if most is not None and most < matrix.shape[1]:
            matrix = matrix.narrowed(np.arange(most) * matrix.shape[1] // most)
    return matrix


def costs(data: Matrix, plan: Plan) -> list[str]:
    """What each step of unfitted data adds to a fit by this plan, in words."""
    surveying = [step.name for step in data.steps if step.surveys]
    expected, words = as_expected(data), []
    for step in data.steps:
        measured_apart = step.name in expected.per_sample or (
            plan.grid.cuts_rows and not plan.staged
        )
        is_measuring = step.measures and step.name not in data.per_sample and measured_apart
        if step.surveys:
            others = " and ".join(name for name in surveying if name != step.name)
            words.append(f"1 pass, shared with {others}" if others else "1 pass")
        elif count := step.own_passes or int(is_measuring):
            words.append(f"{count} pass{'es' * (count > 1)}")
        else:
            words.append("no pass, since it is made as the values are read")
    return words


def survey(
    matrix: Matrix, functions: Sequence[Elementwise]
) -> tuple[Matrix, dict[Elementwise, FeatureMoments]]:
    """The moments of these functions of the values, and the matrix with what else the pass saw."""
    blocks = Blocks.of(matrix, _survey_needs(matrix, len(functions)))
    kernel = partial(_Survey.of, functions=functions, features=matrix.shape[1])
    merged = blocks.reduce(kernel, "Surveying the features")
    has_values = np.zeros(matrix.shape[0], bool)
    for rows, present in merged.present:
        has_values[rows] |= present
    weight = float((matrix.per_sample.get("weight", 1) * has_values).sum())
    counts = {"n_samples": int(has_values.sum()), "total_weight": weight}
    matrix = blocks.matrix.with_per_sample(**{HAS_VALUES: has_values})
    moments = {f: replace(m, **counts) for f, m in zip(functions, merged.moments, strict=True)}  # type: ignore[arg-type]
    return replace(matrix, step_passes=matrix.step_passes + blocks.passes), moments


def _functions(steps: Sequence[Step]) -> list[Elementwise]:
    return list(dict.fromkeys(step.surveys for step in steps if step.surveys))


def _survey_needs(matrix: Matrix, functions: int) -> Needs:
    moments = 32 * functions * matrix.shape[1]
    return Needs(
        "surveying the features",
        "tiles",
        per_line=32,
        per_task=3 * moments + 2**22,
        summary=moments,
        resident=16 * matrix.shape[0],
    )


@dataclass(frozen=True)
class _Survey:
    moments: list[FeatureMoments]  # for each function
    present: list[tuple[Positions, Array]]  # the rows of each tile, and whether each holds a value

    @classmethod
    def of(cls, block: Block, functions: Sequence[Elementwise], features: int) -> "_Survey":
        values = block.values
        weights = block.per_sample.get("weight", np.ones(values.shape[0])).astype(np.float64)
        changed = (with_entries(values, function(entries_of(values))) for function in functions)
        moments = [FeatureMoments.of(v, weights).placed(block.columns, features) for v in changed]
        return cls(moments, [(block.rows, find_gaps(values)[1])])

    def merge(self, other: "_Survey") -> "_Survey":
        moments = list(map(FeatureMoments.merge, self.moments, other.moments))
        return _Survey(moments, self.present + other.present)
