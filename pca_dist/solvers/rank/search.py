"""Fit with any choice of k, extending the spectrum for as long as a rule needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.errors import ConvergenceError, ParameterError
from pca_dist.linalg.scaling import Recipe
from pca_dist.matrix.first_pass import Summary, with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Plan, whole_passes
from pca_dist.solvers.goal import Goal, no_signal
from pca_dist.solvers.incremental import spectrum_of
from pca_dist.solvers.planner import choose_solver
from pca_dist.solvers.rank import minka, rules
from pca_dist.solvers.rank.cross_validation import best_count
from pca_dist.solvers.solve import Fits, solve
from pca_dist.solvers.spectrum import Spectrum

# These need more than the variances, so they judge a finished fit. The solvers ask the others.
_AFTER_THE_FIT = (*rules.AGAINST_NOISE, "cv")
_FIRST_COUNT = 16
_GROWTH = 4


def first_goal(goal: Goal) -> Goal:
    """What the first solve is asked for."""
    if goal.rule == "mle":
        return replace(goal, n_components=None)
    if goal.rule not in _AFTER_THE_FIT:
        return goal
    tests_noise = goal.rule in rules.AGAINST_NOISE
    return replace(goal, n_components=_FIRST_COUNT, at_most=True, tests_noise=tests_noise)


def check_rule(matrix: Matrix, goal: Goal) -> None:
    """Refuse a rule whose idea of noise does not hold for this data."""
    weights = matrix.per_sample.get("weight", np.ones(1))
    uneven = bool(weights.any() and np.ptp(weights[weights > 0]))
    if cause := rules.misled(matrix.recipe.has_base_period, uneven).get(str(goal.rule)):
        raise ParameterError(
            f"n_components={goal.rule!r} takes noise for signal when there is a {cause}. Find k "
            "without that, then give it as a count."
        )


def plan_components(matrix: Matrix, goal: Goal) -> Plan:
    """The plan that `principal_components` starts with."""
    goal.check(*matrix.shape)
    return choose_solver(matrix, first_goal(goal))[1]


def principal_components(matrix: Matrix, goal: Goal) -> Spectrum:
    """The components of a matrix, for a count, a variance fraction or any rule."""
    if goal.rule == "mle":
        minka.check_tall(*matrix.shape)
        return _most_likely(solve(matrix, first_goal(goal)))
    if goal.rule not in _AFTER_THE_FIT:
        return solve(matrix, goal)
    search = _Search(Fits(with_base_period(matrix)), first_goal(goal))
    if goal.rule == "cv":
        spectrum = search.cross_validated()
    else:
        spectrum = _against_noise(goal.rule, search.leading)
    assert search.latest is not None
    return replace(spectrum, attempts=search.latest.attempts, passes=whole_passes(search.reads))


def components_of_summary(summary: Summary, recipe: Recipe, goal: Goal) -> Spectrum:
    """The components of the samples that a summary has seen, for any rule but "cv"."""
    if goal.rule == "mle":
        minka.check_tall(summary.n_samples, int(summary.valid.sum()))
        return _most_likely(spectrum_of(summary, recipe, first_goal(goal)))
    if goal.rule not in rules.AGAINST_NOISE:
        return spectrum_of(summary, recipe, goal)

    def leading(count: int) -> Spectrum:
        return spectrum_of(summary, recipe, replace(first_goal(goal), n_components=count))

    return _against_noise(goal.rule, leading)


def _most_likely(whole: Spectrum) -> Spectrum:
    if not whole.variances.any():
        raise no_signal("mle")
    return whole.first(minka.most_likely_count(whole.variances, whole.n_samples))


def _against_noise(rule: str, leading: Callable[[int], Spectrum]) -> Spectrum:
    """Form ever more components until the rule's answer lies among them, since the noise is known
    only beside those."""
    count = _FIRST_COUNT
    while True:
        spectrum = leading(count)
        verdict = rules.verdict(rule, spectrum.full_scree())
        exhausted = len(spectrum.variances) < count
        if exhausted or (verdict.components < count and not verdict.is_minimum):
            return _kept(verdict.components, spectrum, leading, rule)
        count *= _GROWTH


def _kept(count: int, known: Spectrum, leading: Callable[[int], Spectrum], rule: str) -> Spectrum:
    if not count:
        raise no_signal(rule)
    return known.first(count) if count <= len(known.variances) else leading(count)


@dataclass
class _Search:
    """Fits of one matrix with ever more components, and what they cost."""

    fits: Fits
    goal: Goal
    latest: Spectrum | None = None
    reads: float = 0

    def leading(self, count: int) -> Spectrum:
        goal = replace(self.goal, n_components=count)
        if self.latest is not None:
            # The summary spares a pass, unless it is truncated or too coarse for the weaker modes.
            if self.latest.summary is not None and self.latest.completion is not None:
                with suppress(ConvergenceError):
                    return spectrum_of(self.latest.summary, self.fits.matrix.recipe, goal)
            goal = replace(goal, warm=self.latest.components)
        self.latest = self.fits.solve(goal)
        self.reads += self.latest.passes
        return self.latest

    def cross_validated(self) -> Spectrum:
        count, spectrum = _FIRST_COUNT, self.leading(_FIRST_COUNT)
        while True:
            self.fits.release()  # the folds need the memory
            verdict, reads = best_count(self.fits.matrix, self.goal, spectrum, count)
            self.reads += reads
            if not verdict.is_minimum:
                return _kept(verdict.components, spectrum, self.leading, "cv")
            count *= _GROWTH
