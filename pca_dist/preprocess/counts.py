"""Log-normalise counts as they are read, so that sparse data stays sparse and on disk."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import numpy as np

from pca_dist.errors import DataError, ParameterError, PCADistWarning
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.entries import along_rows, entries_of, finite_entries, row_sums, with_entries
from pca_dist.matrix.block import Block
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.step import Step
from pca_dist.validation import Positive, described

_USUAL_TOTAL = 1e4
# In place of a row's sum: the row is normalised already.
_AS_IT_IS = -1.0
# No normalised value is larger, and the exponential of a larger one could overflow.
_LARGEST_LOG = 50


@dataclass(frozen=True)
class LogNormalize(Step):
    """log(1 + `total` · count / the sum of its row)."""

    name = "counts"
    learned = ("genes", "median")
    transient = ("is_new",)
    measures = True

    total: Annotated[Positive | Literal["median"], described("What each row adds up to.")] = 1e4
    # `log_normalized` stands for the logarithms, so they are what is restored.
    restores_logs: bool = field(default=False, compare=False)
    genes: int | None = None  # how many the sums of the fit ran over
    median: float | None = None  # of those sums that are not 0
    is_new: bool = False  # whether the data came after the fit

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        if parameters.normalize == "counts":
            return cls(parameters.target_sum)
        if parameters.target_sum != _USUAL_TOTAL:
            raise ParameterError("target_sum applies only to counts. Set normalize='counts' too.")
        return None

    def opened(self, data: Matrix) -> Self:
        if list(map(len, data.feature_shapes)) != [1]:
            shapes = " and ".join(str(field.shape) for field in data.fields)
            raise DataError(
                f"Counts must be one matrix, not of shape {shapes}. Pass cells by genes."
            )
        is_complete = data.takes_gaps or self.name in data.per_sample
        if self.genes and 2 * data.shape[1] < self.genes and not is_complete:
            raise DataError(
                f"The model divides each count by a sum over {self.genes:,} genes, and these are "
                f"only {data.shape[1]:,}. Pass all the genes that were counted, and not only those "
                "that the model kept."
            )
        return replace(self, is_new=self.genes is not None)

    def measure(self, block: Block) -> Array:
        """For each row: its sum, how many of its values are negative, how many have a fraction,
        and the sum of their exponentials less 1."""
        values, entries = block.values, finite_entries(block.values)
        tallies = np.zeros((values.shape[0], 4))
        tallies[:, 0] = row_sums(values, entries)
        # Whole numbers are counts, so the rest would only cost time.
        if (fractional := entries != np.rint(entries)).any() or entries.min(initial=0) < 0:
            others = entries < 0, fractional, np.expm1(entries.clip(max=_LARGEST_LOG))
            tallies[:, 1:] = np.transpose([row_sums(values, other) for other in others])
        return tallies

    def conclude(self, tallies: Array, samples: Array) -> Array:
        """Each row's sum, once its values are known to be counts."""
        sums, negative, fractional, undone = tallies.T
        if negative.any() and self.is_new and self.restores_logs:
            return np.full(len(sums), _AS_IT_IS)  # such as `inverse_transform` gives
        if negative.any():
            raise DataError(
                f"Counts cannot be negative, and sample {samples[negative > 0][0]} has some that "
                "are. Name the raw counts in variables (--layer), or fit without normalize."
            )
        if fractional.any() and self._is_normalized(undone[sums > 0]):
            return np.full(len(sums), _AS_IT_IS)
        return sums

    def _is_normalized(self, undone: Array) -> bool:
        """Whether values with fractions are this step's own. `undone` are their rows' sums once
        the logarithm is taken back."""
        if np.allclose(undone, self._target, rtol=1e-4):
            return True
        if len(undone) > 1 and np.allclose(undone, undone[0], rtol=1e-4):
            raise DataError(
                f"The values are already log-normalised, to a total of {undone[0]:.6g} in place of "
                f"{self.median or self.total}. Pass the raw counts."
            )
        are_vouched_for = self.restores_logs and not self.is_new
        if not are_vouched_for and undone.max() < 10 * (self._target or _USUAL_TOTAL):
            raise DataError(
                "Some values are not whole numbers, so they could be counts or their logarithms. "
                "Pass raw counts, or fit logarithms without normalize. If these are counts, pass "
                "log_normalized(X)."
            )
        warnings.warn(
            "Some counts are not whole numbers. If they are normalised, fit them as they are.",
            PCADistWarning,
            stacklevel=2,
        )
        return False

    @property
    def _target(self) -> float:
        return (self.median or 0) if self.total == "median" else self.total

    @property
    def own_passes(self) -> int:
        return int(self.fits_measurements)

    @property
    def fits_measurements(self) -> bool:
        return self.total == "median"

    def fit(self, data: Matrix, moments: object) -> Self:
        median = None
        if self.total == "median":
            sums = data.per_sample[self.name]
            weights = data.per_sample.get("weight")
            median = _median(sums[sums > 0], None if weights is None else weights[sums > 0])
        return replace(self, genes=data.source_width, median=median)

    @property
    def note(self) -> str:
        total = f"{self._target:,g}" + ", the median" * (self.total == "median")
        return f"scaled to a sum of {total} over {self.genes:,} features, then log1p"

    def apply(self, block: Block) -> Array:
        counts, sums = block.values, block.per_sample[self.name]
        if (sums == _AS_IT_IS).all():
            return counts
        entries = entries_of(counts)
        scaled = entries * along_rows(counts, safe_divide(self._target, sums).astype(entries.dtype))
        return with_entries(counts, np.log1p(scaled, out=scaled))

    def invert(self, values: Array) -> Array:
        """Counts that add up to the total, since a score does not hold a cell's own."""
        return values if self.restores_logs else np.expm1(values)


def _median(sums: Array, weights: Array | None) -> float:
    """A weight counts as that many copies of its sample."""
    if not len(sums):
        raise DataError("Every count is 0, so there is no median to scale to. Check the source.")
    order = np.argsort(sums)
    running = np.cumsum(np.ones(len(sums)) if weights is None else weights[order])
    middle = [np.searchsorted(running, running[-1] / 2, side) for side in ("left", "right")]
    return float(sums[order][middle].mean())
