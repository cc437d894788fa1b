"""Log-normalise counts as they are read, so that sparse data stays sparse and on disk."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import scipy.sparse

from pca_dist.errors import DataError, PCADistWarning
from pca_dist.linalg.arrays import Array, Positions, safe_divide, to_host
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.matrix.step import Step
from pca_dist.validation import described

# In place of a row's factor: the row is normalised already.
_AS_IT_IS = -1.0
# No normalised value is larger, and the exponential of a larger one could overflow.
_LARGEST_LOG = 50


@dataclass(frozen=True)
class LogNormalize(Step):
    """log(1 + `total` · count / the sum of its row)."""

    name = "counts"
    learned = ("genes",)
    measures = True

    total: Annotated[float, described("What each row adds up to.", gt=0, lt=np.inf)] = 1e4
    genes: Annotated[int | None, described("How many the sums of the fit ran over.")] = None

    def fit(self, data: Matrix) -> Self:
        whole = data if data.all_features is None else replace(data, source=data.all_features)
        return replace(self, genes=whole.shape[1])

    def measure(self, data: Matrix) -> Array:
        """Each row's factor, from one pass."""
        if len(data.fields) > 1 or len(data.fields[0].dims) != 2:
            shapes = " and ".join(str(field.shape) for field in data.fields)
            raise DataError(
                f"Counts must be one matrix, not of shape {shapes}. Pass cells by genes."
            )
        sums, negative, fractional, undone = _row_tallies(data)
        if negative.any() and self.genes:
            return np.full(len(sums), _AS_IT_IS)  # no counts, but such as `inverse_transform` gives
        if negative.any():
            raise DataError(
                f"Counts cannot be negative, and {data.describe(int(negative.argmax()))} has some "
                "that are. Name the layer of raw counts in variables=, or fit these values as they "
                "are."
            )
        if fractional.any() and self._is_normalized(undone[sums > 0], int(fractional.sum())):
            return np.full(len(sums), _AS_IT_IS)
        if self.genes not in (None, data.shape[1]):
            raise DataError(
                f"The model divides each count by a sum over {self.genes:,} genes, and these are "
                f"{data.shape[1]:,}. Pass all the genes of the fit, or log_normalized(counts) to "
                "sum over these."
            )
        return safe_divide(self.total, sums)

    def _is_normalized(self, undone: Array, fractions: int) -> bool:
        """Whether values with fractions are this step's own. `undone` are their rows' sums once
        the logarithm is taken back."""
        if np.allclose(undone, self.total, rtol=1e-4):
            return True
        if len(undone) > 1 and np.allclose(undone, undone[0], rtol=1e-4):
            raise DataError(
                f"The values are already log-normalised, to a total of {undone[0]:.6g} in place of "
                f"{self.total:g}. Pass the raw counts."
            )
        if self.genes and undone.max() < 10 * self.total:
            raise DataError(
                f"{fractions:,} values are not whole numbers, so they could be counts or their "
                "logarithms. Pass raw counts, or log_normalized(X) if these are counts."
            )
        warnings.warn(
            f"{fractions:,} counts are not whole numbers. If the data is already normalised, fit "
            "it as it is.",
            PCADistWarning,
            stacklevel=2,
        )
        return False

    def apply(self, block: Block) -> Array:
        counts, dtype = block.values, np.result_type(np.float32, block.values.dtype)
        factors = block.per_sample[self.name].astype(dtype)
        if factors[0] == _AS_IT_IS:
            return counts
        if not scipy.sparse.issparse(counts):
            return np.log1p(to_host(counts) * factors[:, None], dtype=dtype)
        values = np.log1p(counts.data * factors.repeat(np.diff(counts.indptr)))
        return scipy.sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


def _row_tallies(data: Matrix) -> Array:
    needs = Needs("adding counts", "tiles", per_line=64, resident=64 * data.shape[0])
    tallies = np.zeros((4, data.shape[0]))
    for rows, part in Blocks.of(data, needs).reduce(_tally, "Adding counts", list.__add__):
        tallies[:, rows] += part
    return tallies


def _tally(block: Block) -> list[tuple[Positions, Array]]:
    """For each row: its sum, how many of its values are negative, how many have a fraction, and
    the sum of their exponentials less 1. Gaps are the estimator's to mask or refuse."""
    sparse = scipy.sparse.issparse(block.values)
    values = block.values.data if sparse else to_host(block.values)
    values = np.where(np.isfinite(values), values, 0)

    def by_row(entries: Array) -> Array:
        if not sparse:
            return entries.sum(axis=1, dtype=np.float64)
        pattern = block.values.indices, block.values.indptr
        sums: Array = scipy.sparse.csr_array((entries, *pattern), block.values.shape) @ ones
        return sums

    ones, fractional = np.ones(block.values.shape[1]), values != np.rint(values)
    # Whole numbers are counts, so the exponentials would only cost time.
    undone = np.expm1(values.clip(max=_LARGEST_LOG)) if fractional.any() else fractional
    return [(block.rows, np.array([by_row(v) for v in (values, values < 0, fractional, undone)]))]
