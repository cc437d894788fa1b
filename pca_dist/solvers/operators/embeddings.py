"""Matrices Z that are made from the analysed one, X, and never formed: only multiplied by.

Vectors are rows. The scores of some components V are (Z Vᴴ)ᵀ, and the way back from scores U is
Ū Z, so that Z is about Uᵀ V.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.linalg.hilbert import HilbertTransform
from pca_dist.solvers.operators.operand import Operand, column_batches


@dataclass(frozen=True)
class Embedding:
    """Z is some rows of X. The subclasses make more of them."""

    runs: list[Array]  # the numbers of the samples, in runs that follow each other

    dtype: ClassVar[type] = float
    centres = False  # whether the mean of each column of Z is still to be removed
    mixes_features = False  # so that no other basis of the features can stand in for them

    @cached_property
    def rows(self) -> Array:
        """The sample that each row of Z belongs to."""
        return np.concatenate([np.zeros(0, int), *self.runs])

    def along_columns(self, values: Array) -> Array:
        """A value for each column of Z, from one for each feature."""
        return values

    def scores(self, matrix: Operand, components: Array) -> Array:
        return matrix.times(components)[:, self.rows]

    def components(self, matrix: Operand, scores: Array) -> Array:
        return matrix.transposed_times(placed(scores, self.rows, matrix.shape[0]))

    def squares(self, matrix: Operand) -> float:
        """What Z's sum of squares has more than that of X."""
        return 0


@dataclass(frozen=True)
class Lagged(Embedding):
    """A row of Z is a window: a sample, and later ones beside it. No window leaves its run."""

    lags: int
    step: int
    centres: bool

    @cached_property
    def _starts(self) -> Array:
        """Where the windows begin, in the runs laid end to end."""
        ends, reach = np.cumsum([0, *map(len, self.runs)]), (self.lags - 1) * self.step
        return np.concatenate([ends[:0], *map(np.arange, ends[:-1], ends[1:] - reach)])

    @cached_property
    def _in_order(self) -> Array:
        return Embedding(self.runs).rows

    @cached_property
    def rows(self) -> Array:
        return self.rows_at(0)

    def rows_at(self, lag: int) -> Array:
        """The sample that each window holds as this copy."""
        return self._in_order[self._starts + lag * self.step]

    def along_columns(self, values: Array) -> Array:
        return np.tile(values, self.lags)

    def scores(self, matrix: Operand, components: Array) -> Array:
        count, (samples, features) = len(components), matrix.shape
        by_lag = components.reshape(count, self.lags, features)
        scores = np.zeros((count, len(self.rows)))
        for lags in self._batches(matrix, count):
            series = matrix.times(by_lag[:, lags].reshape(-1, features)).reshape(count, -1, samples)
            for copy, lag in enumerate(range(lags.start, lags.stop)):
                scores += series[:, copy, self.rows_at(lag)]
        return scores

    def components(self, matrix: Operand, scores: Array) -> Array:
        count, (samples, features) = len(scores), matrix.shape
        by_lag = np.empty((count, self.lags, features))
        for lags in self._batches(matrix, count):
            copies = [placed(scores, self.rows_at(lag), samples) for lag in range(self.lags)[lags]]
            series = np.stack(copies, axis=1).reshape(-1, samples)
            by_lag[:, lags] = matrix.transposed_times(series).reshape(count, -1, features)
        return by_lag.reshape(count, -1)

    def squares(self, matrix: Operand) -> float:
        uses = np.full(matrix.shape[0], -1.0)
        for lag in range(self.lags):
            uses[self.rows_at(lag)] += 1
        batches = map(matrix.columns, column_batches(matrix, 2))
        return sum(float(np.einsum("ij,ij->j", series, series) @ uses) for series in batches)

    def _batches(self, matrix: Operand, count: int) -> Iterator[slice]:
        return slabs(self.lags, max(1, matrix.batch_bytes // (16 * count * max(matrix.shape))))


@dataclass(frozen=True)
class Analytic(Embedding):
    """Z is X + i H(X), where H is the Hilbert transform of each run."""

    decay: float | None

    dtype = complex

    def scores(self, matrix: Operand, components: Array) -> Array:
        series = _by_parts(matrix.times, components.conj())[:, self.rows]
        return series + 1j * _by_parts(self._transformed, series)

    def components(self, matrix: Operand, scores: Array) -> Array:
        turned = _by_parts(lambda parts: self._transformed(parts, transposed=True), scores.conj())
        series = placed(scores.conj() + 1j * turned, self.rows, matrix.shape[0])
        return _by_parts(matrix.transposed_times, series)

    def squares(self, matrix: Operand) -> float:
        total = 0.0
        for series in map(matrix.columns, column_batches(matrix, 2)):
            for few in slabs(len(series), max(1, 2**17 // series.shape[1])):
                total += float(np.square(self._transformed(series[few, self.rows])).sum())
        return total

    @cached_property
    def _transforms(self) -> dict[int, HilbertTransform]:
        return {length: HilbertTransform(length, self.decay) for length in map(len, self.runs)}

    def _transformed(self, series: Array, transposed: bool = False) -> Array:
        apply = HilbertTransform.transposed if transposed else HilbertTransform.of
        runs = np.hsplit(series, np.cumsum([len(run) for run in self.runs[:-1]], dtype=int))
        return np.hstack([apply(self._transforms[run.shape[1]], run) for run in runs])


@dataclass(frozen=True)
class Paired(Embedding):
    """Z is U + iV, where X is U and V side by side."""

    dtype = complex
    mixes_features = True

    def along_columns(self, values: Array) -> Array:
        return np.hsplit(values, 2)[0]

    def scores(self, matrix: Operand, components: Array) -> Array:
        pairs = np.hstack([components.conj(), 1j * components.conj()])
        return _by_parts(matrix.times, pairs)[:, self.rows]

    def components(self, matrix: Operand, scores: Array) -> Array:
        series = placed(scores.conj(), self.rows, matrix.shape[0])
        first, second = np.hsplit(_by_parts(matrix.transposed_times, series), 2)
        return first + 1j * second


def placed(scores: Array, rows: Array, samples: int) -> Array:
    """Series along all the samples, with 0 at those that are not among the `rows`."""
    series = np.zeros((len(scores), samples), scores.dtype)
    series[:, rows] = scores
    return series


def _by_parts(linear: Callable[[Array], Array], vectors: Array) -> Array:
    """Apply a real linear map to complex rows."""
    real, imaginary = np.split(linear(np.concatenate([vectors.real, vectors.imag])), 2)
    return real + 1j * imaginary
