"""Plan and make the fit of two fields."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.diagnostics.permutation import permutation_p_values
from pca_dist.errors import DataError, MemoryLimitError, ParameterError
from pca_dist.estimators.coupled.pair import Pair
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Plan
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators.coupling import Coupling, couple
from pca_dist.solvers.operators.embeddings import placed
from pca_dist.solvers.operators.leading import check_accuracy, is_reducible, iteration_floats
from pca_dist.solvers.operators.planning import batch_bytes_for, plan_products, precision_for
from pca_dist.solvers.operators.sides import Route, Side, whitened_width

# Beside a field with no more columns, a wide one needs no Gram matrix.
_NARROW = 128
# The permutation test sees so many principal components of a field that is not whitened.
_TESTED = 48
_ITERATION_SWEEPS = 14


@dataclass(frozen=True)
class Outcome:
    coupling: Coupling
    scalings: list[Scaling]
    facts: dict[str, Any]
    attempts: list[str]
    passes: int

    @property
    def errors(self) -> Array:
        return self.coupling.shared["error_estimate"]


@dataclass(frozen=True)
class CoupledFit:
    """What is asked of two fields."""

    data: Pair
    goal: Goal
    whitens: tuple[bool, bool]
    n_pca_components: int | None
    n_permutations: int
    block_length: int | None
    iterates: bool = False  # in place of holding the covariance or the samples' Gram matrices

    def within_memory(self) -> "CoupledFit":
        """By the quickest way that fits. Whitened fields are narrow, and never iterate."""
        try:
            self.plans()
        except MemoryLimitError:
            return replace(self, iterates=not any(self.whitens))
        return self

    @property
    def count(self) -> int:
        return self.goal.count or 1

    def check(self, samples: int, features: list[int]) -> None:
        """Refuse what fields of this size cannot give."""
        if samples < 3:
            raise DataError(
                f"The fields have {samples} sample(s) in common that hold values, and at least 3 "
                "are needed. Check their labels, and the lag."
            )
        widths = self._widths(samples, features)
        if self.count > (most := min(samples - 1, *widths)):
            raise ParameterError(
                f"n_components={self.count} is more than the fields can give: they have {samples} "
                f"samples in common, and {widths[0]} and {widths[1]} features or principal "
                f"components. Ask for at most {most}."
            )
        whitened = sum(width for width, is_so in zip(widths, self.whitens, strict=True) if is_so)
        if whitened > samples - 1 - (not all(self.whitens)):
            raise ParameterError(
                f"With {whitened} whitened principal components and {samples} samples, any two "
                "fields correlate perfectly. Lower n_pca_components, or n_components."
            )

    def _widths(self, samples: int, features: list[int]) -> list[int]:
        return [
            whitened_width(samples, size, self.count, self.n_pca_components) if whitens else size
            for size, whitens in zip(features, self.whitens, strict=True)
        ]

    def _routes(self, matrices: list[Matrix]) -> list[Route]:
        samples = self.data.paired[0].size
        widths, routes = self._widths(samples, [m.shape[1] for m in matrices]), []
        for data, whitens, own, other in zip(
            matrices, self.whitens, widths, widths[::-1], strict=True
        ):
            # The sum of the squared covariances takes all of them, in one basis or another.
            reduces = is_reducible(data) if whitens else own > samples and other > _NARROW
            reduces &= not self.iterates
            routes.append(Route(samples if reduces and not whitens else own, whitens, reduces))
        return routes

    def plans(self, float64: bool = False) -> list[Plan]:
        """The plan of each field."""
        matrices, count = self.data.common()[0], self.count
        routes, samples = self._routes(matrices), self.data.paired[0].size
        (finding, first), (next_finding, second) = map(Route.floats, routes, matrices)
        widths = [route.width for route in routes]
        solving = widths[0] * widths[1] * (not self.iterates) + iteration_floats(count, *widths)
        patterns = 8 * count * (samples + sum(data.shape[1] for data in matrices))
        held = max(finding, first + next_finding, first + second + max(solving, patterns))
        if self.n_permutations:
            held += (
                3 * samples * sum(r.width if r.whitens else min(r.width, _TESTED) for r in routes)
            )
        plans = []
        for data, route in zip(matrices, routes, strict=True):
            # Whitening a whole field would magnify the rounding.
            exact = float64 or (route.whitens and route.width == data.shape[1])
            dtype = np.float64 if exact else precision_for(data, self.goal.tol)
            name = "gram" if route.reduces else "products"
            sweeps = 3 + 3 * route.whitens
            if self.iterates:
                sweeps += _ITERATION_SWEEPS + 16 * samples * max(widths) // batch_bytes_for(data)
            plans.append(plan_products(name, data, dtype, held, sweeps))
        if memory_of(plans, matrices) > self.data.resources.memory_bytes:
            return [_with_half_kept(plan) for plan in plans]
        return plans

    def run(self) -> Outcome:
        """Fit in float32 if that is quicker, and again in float64 if it proves too rough."""
        outcome = first = self._attempt(self.plans())
        if first.attempts[0].endswith("32") and not (first.errors <= self.goal.tol).all():
            outcome = self._attempt(self.plans(float64=True))
            attempts, passes = first.attempts + outcome.attempts, first.passes + outcome.passes
            outcome = replace(outcome, attempts=attempts, passes=passes)
        check_accuracy(outcome.errors, self.goal.tol)
        return outcome

    def _attempt(self, plans: list[Plan]) -> Outcome:
        sides, rows = self._sides(plans)
        coupling = couple(sides, self.goal, self.iterates)
        facts = dict[str, Any](n_samples=len(sides[0].rows))
        if self.n_permutations:
            coupling.shared["permutation_p_value"] = self._p_values(sides, rows[0] >= 0)
        if any(self.whitens):
            facts["reduction"] = "; ".join(map(self._reduction, ("first", "second"), sides))
        matrices = [side.matrix for side in sides]
        attempt = f"{plans[0].solver} float{32 if any(m.is_rough for m in matrices) else 64}"
        passes = max(matrix.passes for matrix in matrices)
        return Outcome(coupling, [matrix.scaling for matrix in matrices], facts, [attempt], passes)

    def _sides(self, plans: list[Plan]) -> tuple[list[Side], list[Array]]:
        prepared, rows = self.data.prepared(plans)
        samples = prepared[0].n_samples
        features = [int(np.count_nonzero(matrix.spreads)) for matrix in prepared]
        # Removing seasons or trends leaves fewer samples that are free to vary.
        self.check(min(matrix.freedom for matrix in prepared) + 1, features)
        goals = [replace(self.goal, n_components=n) for n in self._widths(samples, features)]
        pairs, routes = [each[each >= 0] for each in rows], self._routes(self.data.common()[0])
        return list(map(Side.of, prepared, pairs, routes, goals)), rows

    def _p_values(self, sides: list[Side], paired: Array) -> Array:
        seed, places, series = self.goal.seed, np.flatnonzero(paired), []
        for side in sides:
            along_pairs = side.leading_series(max(_TESTED, self.count), seed)
            series.append(placed(along_pairs, places, paired.size).reshape(-1, *paired.shape))
        first, second = (each[..., paired.any(axis=0)] for each in series)
        options = (self.count, self.n_permutations, self.block_length, seed)
        return permutation_p_values(first, second, *options)

    def _reduction(self, ordinal: str, side: Side) -> str:
        """What was whitened, in words."""
        if side.axes is None or len(side.axes) == np.count_nonzero(side.matrix.spreads):
            return f"the {ordinal} field is whole"
        reason = "as asked" if self.n_pca_components else "by the root of the number of samples"
        return f"the {ordinal} field keeps {len(side.axes)} principal components, {reason}"


def memory_of(plans: list[Plan], matrices: list[Matrix]) -> int:
    """The peak of both plans: they take turns to work, and each keeps its blocks throughout."""
    kept = []
    for plan, data in zip(plans, matrices, strict=True):
        lines = data.shape[plan.needs.blocking == "columns"] * plan.kept / plan.grid.count
        kept.append(lines * (plan.needs.kept_per_line or 0) / max(1, data.resources.workers))
    working = max(plan.memory_bytes - own for plan, own in zip(plans, kept, strict=True))
    return int(working + sum(kept))


def _with_half_kept(plan: Plan) -> Plan:
    """Two fields share the memory that is left for keeping blocks."""
    lost = (plan.kept - plan.kept // 2) / plan.grid.count
    return replace(plan, kept=plan.kept // 2, reads=plan.reads + (plan.needs.sweeps - 1) * lost)
