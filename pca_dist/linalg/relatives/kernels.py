"""Kernels as scikit-learn defines them, and coordinates in their feature space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from pca_dist.errors import DataError
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import EPS64, Array, cast_like, safe_divide
from pca_dist.linalg.krylov import leading_pairs


def _row_squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def median_gamma(rows: Array) -> float:
    """The median heuristic: 1 over the median squared distance between distinct rows."""
    rows = rows[:512] - rows[:512].mean(axis=0)
    squares = _row_squares(rows)
    distances = squares + squares[:, None] - 2 * rows @ rows.T
    distances = distances[distances > 1e-12 * squares.max()]
    return float(1 / np.median(distances)) if len(distances) else 1.0


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: float = 3
    coef0: float = 1

    def __call__(self, rows: Array, others: Array) -> Array:
        left, right = _row_squares(rows), _row_squares(others)
        if self.name != "rbf":
            return self._of_products(rows @ others.T, left[:, None], right)
        # Two more columns make the product the whole exponent, and save three sweeps over it.
        rows = np.column_stack([2 * rows, -left, np.full_like(left, -1)]) * self.gamma
        exponents = rows @ np.column_stack([others, np.ones_like(right), right]).T
        return np.exp(exponents, out=exponents)

    def diagonal(self, rows: Array) -> Array:
        squares = _row_squares(rows)
        if self.name == "rbf":
            return np.ones_like(squares)
        return self._of_products(squares.copy(), squares, squares)

    def _of_products(self, products: Array, left: Array, right: Array) -> Array:
        if self.name == "linear":
            return products
        if self.name == "cosine":
            products *= safe_divide(1, np.sqrt(left))
            products *= safe_divide(1, np.sqrt(right))
            return products
        products *= self.gamma
        products += self.coef0
        if self.name == "sigmoid":
            return np.tanh(products, out=products)
        with np.errstate(invalid="ignore", over="ignore"):
            products **= self.degree
        if not np.isfinite(products).all():
            raise DataError(
                f"The polynomial kernel of degree {self.degree:g} is not finite on this data. Use "
                "a small whole degree, or standardize=True."
            )
        return products


@dataclass(frozen=True)
class Strays:
    """The rows that lie farthest from an embedding in feature space, at most `limit` of them."""

    rows: Array
    distances: Array  # squared, less a constant
    limit: int

    @classmethod
    def of(cls, rows: Array, distances: Array, limit: int) -> "Strays":
        worst = np.argsort(-distances, kind="stable")[:limit]
        return cls(rows[worst].astype(np.float64), distances[worst], limit)

    def __add__(self, other: "Strays") -> "Strays":
        distances = np.concatenate([self.distances, other.distances])
        return Strays.of(np.vstack([self.rows, other.rows]), distances, self.limit)


@dataclass(frozen=True)
class Embedding:
    """x ↦ kernel(x, landmarks) @ coefficients - offset. Each column of the coefficients sums to
    zero, which centres a new point in feature space."""

    kernel: Kernel
    landmarks: Array  # (landmarks, features)
    coefficients: Array  # (landmarks, rank)
    offset: Array  # (rank,)

    @classmethod
    def of(
        cls, kernel: Kernel, landmarks: Array, rank: int | None
    ) -> tuple["Embedding", float, tuple[Any, ...]]:
        """The landmarks' own kernel PCA, without the directions that are rounding noise; the
        mean of their kernel matrix; and their own `expectations`."""
        matrix = kernel(landmarks, landmarks)
        means = matrix.mean(axis=0)
        noise = 8 * EPS64 * len(matrix) * max(matrix.max(), -matrix.min())
        reach = float(matrix.trace() - 2 * means.sum())
        matrix -= means
        matrix -= (means - means.mean())[:, None]
        values, vectors = _leading(matrix, min(rank or len(matrix), len(matrix)))
        kept = values > max(noise, 1e-12 * values[0])
        vectors = vectors[kept] - vectors[kept].mean(axis=1, keepdims=True)
        coefficients = vectors.T / np.sqrt(values[kept])
        sums = np.zeros(len(vectors)), np.diag(values[kept]), reach
        return cls(kernel, landmarks, coefficients, means @ coefficients), float(means.mean()), sums

    def __call__(self, rows: Array) -> Array:
        return self.kernel(rows, self.landmarks) @ self.coefficients - self.offset

    def expectations(self, rows: Array, strays: int) -> tuple[Any, ...]:
        """Sums of the coordinates, of their products, and of k(x, x) - 2 mean k(x, landmarks);
        and the `strays` rows that the coordinates describe worst."""
        matrix = self.kernel(rows, cast_like(self.landmarks, rows))
        placed = (matrix @ cast_like(self.coefficients, rows)).astype(np.float64) - self.offset
        reach = self.kernel.diagonal(rows) - 2 * matrix.mean(axis=1)
        worst = Strays.of(rows, reach - _row_squares(placed), strays)
        return placed.sum(axis=0), placed.T @ placed, float(reach.sum(dtype=np.float64)), worst

    def completed(
        self, rows: Array, mean_kernel: float, mean: Array, covariance: Array, samples: int
    ) -> Array:
        """The variances, falling, if these few of the `samples` were embedded without loss.
        `mean` and `covariance` are those of every sample's coordinates."""
        placed, means = self(rows), self.kernel(rows, self.landmarks).mean(axis=1)
        missed = self.kernel(rows, rows) - means - means[:, None] + mean_kernel - placed @ placed.T
        squares, axes = np.linalg.eigh(missed)
        extra = axes * np.sqrt(squares.clip(0))
        cross, shift = (placed - mean).T @ extra / samples, extra.sum(axis=0) / samples
        added = extra.T @ extra / samples - np.outer(shift, shift)
        return np.linalg.eigvalsh(np.block([[covariance, cross], [cross.T, added]]))[::-1]

    def shortfalls(self, rows: Array, axes: Array, samples: int) -> tuple[Array, float]:
        """The covariance between the axes that the embedding misses, which to first order is
        Vᵀ(K - ΦΦᵀ)V for their scores V; and the largest variance that it misses in any direction.
        These random `rows` stand for all the `samples`."""
        coordinates = self(rows)
        coordinates -= coordinates.mean(axis=0)
        missed = self.kernel(rows, rows)
        missed -= missed.mean(axis=0)
        missed -= missed.mean(axis=1, keepdims=True)
        missed -= coordinates @ coordinates.T
        scores = coordinates @ axes.T
        scores *= safe_divide(1, np.linalg.norm(scores, axis=0))
        # A row meets itself once, however many samples there are, but it meets all the others.
        of_selves = missed.diagonal() / samples
        missed /= len(rows) - 1
        np.fill_diagonal(missed, 0)
        covariance = scores.T @ (missed @ scores)
        of_pairs = np.abs(covariance.diagonal())
        np.fill_diagonal(covariance, of_pairs + np.abs(of_selves @ np.square(scores)))
        np.fill_diagonal(missed, of_selves)
        return covariance, _largest_eigenvalue(missed)


def _largest_eigenvalue(matrix: Array) -> float:
    """Estimate it roughly, from a small Krylov space."""
    blocks = [np.random.default_rng(0).standard_normal((len(matrix), 4))]
    for _ in range(6):
        blocks.append(np.linalg.qr(matrix @ blocks[-1])[0])
    basis = np.linalg.qr(np.hstack(blocks))[0]
    return float(np.linalg.eigvalsh(basis.T @ (matrix @ basis))[-1])


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    pairs = None
    # Most kernels' spectra fall so quickly that iteration wins even on a small matrix.
    if len(matrix) > 200 and count <= len(matrix) / 40:
        pairs = leading_pairs(matrix, count, 1e-10)
    pairs = (pairs or eigen.of_symmetric(matrix, count)).first(count)
    return pairs.values, pairs.vectors


@dataclass(frozen=True)
class PreImage:
    """A learned way back from scores (Bakır, Weston and Schölkopf, 2004): a linear map, which is
    exact for a linear kernel, and kernel ridge regression on what it leaves."""

    kernel: Kernel
    scores: Array
    linear: Array
    dual: Array

    @classmethod
    def of(cls, scores: Array, points: Array, ridge: float) -> "PreImage":
        design = np.column_stack([scores, np.ones(len(scores))])
        linear = np.linalg.lstsq(design, points)[0]
        kernel = Kernel("rbf", 2 * median_gamma(scores))
        matrix = kernel(scores, scores)
        matrix[np.diag_indices(len(matrix))] += ridge
        factor = scipy.linalg.cho_factor(matrix, overwrite_a=True)
        return cls(kernel, scores, linear, scipy.linalg.cho_solve(factor, points - design @ linear))

    def __call__(self, scores: Array) -> Array:
        rest = self.kernel(scores, self.scores) @ self.dual
        return scores @ self.linear[:-1] + self.linear[-1] + rest
