"""Fit with a rule for k, extending the spectrum for as long as the rule needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from pca_dist.diagnostics import rules
from pca_dist.diagnostics.cross_validation import best_count
from pca_dist.errors import ConvergenceError
from pca_dist.linalg.scaling import Recipe
from pca_dist.solvers.incremental import spectrum_of
from pca_dist.solvers.plan import whole_passes
from pca_dist.solvers.problem import Goal, Problem, Spectrum, Summary, no_signal
from pca_dist.solvers.solve import Solution, solve

# These need more than the variances, so they judge a finished fit. The solvers ask the others.
_AFTER_THE_FIT = (*rules.AGAINST_NOISE, "cv")
_FIRST_COUNT = 16
_GROWTH = 4


def goal_for(n_components: int | float | str | None, recipe: Recipe, tol: float) -> Goal:
    if n_components in _AFTER_THE_FIT:
        return Goal(_FIRST_COUNT, recipe, tol, tests_noise=n_components != "cv", at_most=True)
    rule = partial(rules.settled, n_components) if isinstance(n_components, str) else None
    return Goal(n_components, recipe, tol, rule)


def solve_by_rule(problem: Problem, n_components: object) -> Solution:
    """`solve`, for a problem whose goal is from `goal_for`."""
    if n_components not in _AFTER_THE_FIT:
        return solve(problem)
    search = _Search(problem)
    if n_components == "cv":
        found = search.cross_validated()
    else:
        found = _against_noise(str(n_components), search.leading)
    assert search.latest is not None
    return replace(search.latest, spectrum=found, passes=whole_passes(sum(search.reads)))


def spectrum_by_rule(summary: Summary, goal: Goal, n_components: object) -> Spectrum:
    """The components of a summary, for a goal that is from `goal_for`. Reads no data."""
    if n_components not in rules.AGAINST_NOISE:
        return spectrum_of(summary, goal)
    return _against_noise(
        str(n_components), lambda k: spectrum_of(summary, replace(goal, n_components=k))
    )


def _against_noise(rule: str, leading: Callable[[int], Spectrum]) -> Spectrum:
    """The noise is known only beside the components that are formed, so the answer must lie
    among those."""
    count = _FIRST_COUNT
    while True:
        spectrum = leading(count)
        verdict = rules.verdict(rule, spectrum.full_scree())
        exhausted = len(spectrum.variances) < count
        if exhausted or (verdict.components < count and not verdict.is_minimum):
            return _kept(verdict.components, spectrum, leading, rule)
        count *= _GROWTH


def _kept(count: int, found: Spectrum, leading: Callable[[int], Spectrum], rule: str) -> Spectrum:
    if not count:
        raise no_signal(rule)
    return found.first(count) if count <= len(found.variances) else leading(count)


@dataclass
class _Search:
    """Fits of one problem with ever more components, and what they cost."""

    problem: Problem
    latest: Solution | None = None
    reads: list[float] = field(default_factory=list)

    def leading(self, count: int) -> Spectrum:
        problem = replace(self.problem, goal=replace(self.problem.goal, n_components=count))
        if self.latest is not None and self.latest.spectrum is not None:
            # The summary spares a pass, unless it is truncated or too coarse for the weaker modes.
            if self.latest.summary is not None and self.latest.spectrum.remainder is not None:
                with suppress(ConvergenceError):
                    return spectrum_of(self.latest.summary, problem.goal)
            problem = replace(problem, warm=self.latest.spectrum.components)
        self.latest = solve(problem)
        return self._counted(self.latest)

    def cross_validated(self) -> Spectrum:
        count, found = _FIRST_COUNT, self.leading(_FIRST_COUNT)
        while True:
            verdict, reads = best_count(
                self.problem, found, count, lambda fold: self._counted(solve(fold))
            )
            self.reads.append(reads)
            if not verdict.is_minimum:
                return _kept(verdict.components, found, self.leading, "cv")
            count *= _GROWTH

    def _counted(self, solution: Solution) -> Spectrum:
        self.reads.append(solution.passes)
        assert solution.spectrum is not None
        return solution.spectrum
