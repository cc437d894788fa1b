"""What a solver is asked for."""

from dataclasses import dataclass

import numpy as np

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.first_pass import check_size
from pca_dist.sources.nouns import GENERIC, Nouns

# What a variance fraction or a rule is expected to need, until the spectrum says otherwise.
_FIRST_GUESS = 64


@dataclass(frozen=True)
class Goal:
    """Which components are wanted, how exactly, and where to start."""

    n_components: int | float | str | None  # a count, a variance fraction, a rule's name, or all
    tol: float = 1e-6
    solver: str = "auto"
    seed: int | None = 0
    warm: Array | None = None  # (count, features): components for an iteration to start from
    at_most: bool = False  # whether a count is cut down to what the data can give
    tests_noise: bool = False  # whether a rule will compare the components with noise

    @property
    def count(self) -> int | None:
        """The number of components, if it is known beforehand."""
        return self.n_components if isinstance(self.n_components, int) else None

    @property
    def rule(self) -> str | None:
        return self.n_components if isinstance(self.n_components, str) else None

    def expected_count(self, samples: int, features: int) -> int:
        """How many components to plan for."""
        most = min(samples, features)
        return most if self.n_components is None else min(most, self.count or _FIRST_GUESS)

    def check(self, samples: int, features: int, nouns: Nouns = GENERIC) -> None:
        """Refuse a count that data of this size cannot give."""
        check_size(samples, features)
        if self.count is not None and not self.at_most and self.count > min(samples, features):
            raise ParameterError(
                f"n_components={self.count} is more than the data can give: it has "
                f"{nouns.shape(samples, features)} that hold values. Ask for at most "
                f"{min(samples, features)} components."
            )

    def choose(self, shares: Array, complete: bool, most: int) -> int | None:
        """How many components to keep, given the variance shares of the leading ones.

        None if more must be computed first; `complete` says that there are no more.
        """
        if not isinstance(self.n_components, float):
            return min(self.count or most, most)
        enough = int(np.searchsorted(np.cumsum(shares), self.n_components, side="right")) + 1
        if enough <= len(shares):
            return enough
        return max(1, int(np.count_nonzero(shares))) if complete else None


def no_signal(rule: str) -> DataError:
    """The error for a rule that would keep no component."""
    if rule.startswith("rmse"):
        return DataError(
            f"n_components={rule!r} is met with no component at all. Lower the budget."
        )
    return DataError(
        f"The rule n_components={rule!r} finds no signal: it would keep no component of this data. "
        "To fit some anyway, give a count or a variance fraction."
    )
