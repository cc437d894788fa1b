"""Triangular factors and orthonormal bases.

Cholesky QR is all matrix products, so it is several times as fast as Householder QR and releases
the GIL. It squares the condition number, which is therefore measured each time: a second round
(Fukaya and others, 2014) or Householder takes over when one round would lose digits.
"""

import numpy as np

from pca_dist.linalg.arrays import (
    EPS64,
    Array,
    adjoint,
    cast_like,
    gathered,
    namespace,
    raising_on_failure,
    spread,
    to_host,
)

_NEGLIGIBLE_ERROR = 1e-12
_ONE_ROUND_ERROR = 1e-8
_TWO_ROUND_ERROR = 1e-3


def _cholesky(gram: Array) -> tuple[Array, Array, float]:
    """L with L Lᵀ = gram, its inverse, and the relative error that rounding may leave in any
    eigenvalue. That error is infinite if the factorisation breaks down."""
    xp = namespace(gram)
    norms = xp.sqrt(xp.abs(xp.linalg.diagonal(gram)))
    if not xp.all((norms > 1e-140) & (norms < 1e140)):
        return gram, gram, np.inf
    try:
        with raising_on_failure():
            lower = xp.linalg.cholesky(gram / norms / norms[:, None])
            inverse = _lower_inverse(lower)
    except np.linalg.LinAlgError:
        return gram, gram, np.inf
    error = EPS64 * float(xp.sum(xp.square(xp.abs(inverse))))
    return lower * norms[:, None], inverse / norms, error if np.isfinite(error) else np.inf


def _lower_inverse(lower: Array) -> Array:
    """Invert by halves, in a quarter of the operations of a general inverse. SciPy has a routine,
    but brings a second BLAS, whose threads would compete with NumPy's."""
    xp, half = namespace(lower), lower.shape[0] // 2
    if half <= 32 or xp is not np:
        return xp.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    first = inverse[:half, :half] = _lower_inverse(lower[:half, :half])
    second = inverse[half:, half:] = _lower_inverse(lower[half:, half:])
    inverse[half:, :half] = -(second @ lower[half:, :half]) @ first
    return inverse


def triangular_factor(rows: Array, tol: float) -> tuple[Array, float]:
    """R with RᵀR = rowsᵀ rows, and the relative error of its eigenvalues beyond an SVD's own."""
    xp = namespace(rows)
    gram = rows.T @ rows
    # Masked and constant features are zero columns, which would only break the factorisation.
    used = to_host(xp.linalg.diagonal(gram)) != 0
    if used.any() and not used.all():
        factor, error = triangular_factor(gathered(rows, used), tol)
        return spread(factor, used), error
    lower, inverse, error = _cholesky(gram)
    allowed = min(tol / 100, _ONE_ROUND_ERROR)
    if error <= allowed:
        return lower.T, error
    remaining = float(np.sqrt(error * EPS64))
    if error <= _TWO_ROUND_ERROR and remaining <= allowed:
        basis = rows @ inverse.T
        return (lower @ xp.linalg.cholesky(basis.T @ basis)).T, remaining
    return (xp.linalg.qr(rows, mode="r") if xp is np else xp.linalg.qr(rows)[1]), 0.0


def orthonormal_rows(rows: Array) -> Array:
    """Orthonormal rows, the first i of which span the first i given ones."""
    _, inverse, error = _cholesky(rows @ adjoint(rows))
    if error > _TWO_ROUND_ERROR:
        return namespace(rows).linalg.qr(rows.T)[0].T
    rows = inverse @ rows
    return rows if error <= _NEGLIGIBLE_ERROR else _cholesky(rows @ adjoint(rows))[1] @ rows


def extend_basis(basis: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Orthonormal rows, orthogonal to `basis`, that span `rows` (which were projected off it once
    and are overwritten). Random directions stand in for those that vanish."""
    while True:
        rows = orthonormal_rows(rows)
        overlap = rows @ adjoint(basis)
        rows -= overlap @ basis
        removed = np.square(np.abs(to_host(overlap))).sum(axis=1)
        if removed.sum() < EPS64:
            return rows
        for lost in np.flatnonzero(removed > 1 - 1e-8).tolist():
            rows[lost, :] = cast_like(rng.standard_normal(rows.shape[1:]), rows)


def complete_basis(basis: Array, count: int) -> Array:
    """`count` more orthonormal rows. They depend only on the span of `basis`."""
    rng = np.random.default_rng(0)
    rows = cast_like(rng.standard_normal((count, basis.shape[1])), basis)
    return extend_basis(basis, rows - (rows @ adjoint(basis)) @ basis, rng)


def signs(components: Array) -> Array:
    """The ±1 per row, or the phase for a complex one, that makes its largest loading positive.
    Near-ties go to the first."""
    sizes = np.abs(components)
    leading = np.argmax(sizes >= (1 - 1e-4) * sizes.max(axis=1, keepdims=True), axis=1)
    largest = components[np.arange(len(components)), leading]
    return np.where(largest == 0, 1.0, np.sign(largest).conj())
