"""Score samples that have gaps by least squares on the values that they have.

With orthonormal axes B, and G the product of B with itself over a sample's gaps, the coefficients
c solve (I - G) c = B x, where x is 0 in the gaps. Both sides add up over tiles of the features.
Taking the gaps for the mean would give B x, which shrinks with the share that is missing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.linalg.arrays import Array, Positions, safe_divide, slabs, to_host

# A direction is unknown if no more of its squared length lies on the values that are there.
_LEAST_SEEN = 1e-9
_RANK_TOLERANCE = 1e-12
_BATCH_VALUES = 2**17


@dataclass(frozen=True)
class GappyTerms:
    """For each sample B x, and then G if any has gaps."""

    basis: Array  # (rank, features), orthonormal
    takes_gaps: bool = True

    @property
    def width(self) -> int:
        return len(self.basis) * (len(self.basis) + 1)

    def on(self, columns: Positions) -> Callable[[Array], Array]:
        return partial(gappy_terms, np.ascontiguousarray(self.basis[:, columns].T))


def orthonormal_basis(axes: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span these, and the matrix from coefficients in that basis to the
    products with the axes."""
    lengths = np.linalg.norm(axes, axis=1)
    units = safe_divide(1, lengths)[:, None] * axes
    values, vectors = np.linalg.eigh(units @ units.T)
    spanned = values > _RANK_TOLERANCE
    roots, vectors = np.sqrt(values[spanned]), vectors[:, spanned]
    return (vectors / roots).T @ units, (vectors * roots).T * lengths


def gappy_terms(basis: Array, slab: Array) -> Array:
    """The `GappyTerms` of a slab with NaN in its gaps. `basis` has shape (columns, rank)."""
    slab, rank = to_host(slab), basis.shape[1]
    if not (gaps := np.isnan(slab)).any():
        return slab @ basis
    terms = np.zeros((len(slab), rank * (rank + 1)))
    terms[:, :rank] = np.where(gaps, 0, slab) @ basis
    for rows, at_gaps in _basis_at_gaps(basis, gaps):
        terms[rows, rank:] = (at_gaps.mT @ at_gaps).reshape(len(at_gaps), -1)
    return terms


def solved(terms: Array, to_products: Array) -> Array:
    """From summed `GappyTerms`: the products with the axes of each sample whose gaps are filled by
    its own fit, and last what that adds to its squared length. NaN if its values leave the fit
    open."""
    rank = len(to_products)
    seen, coefficients = terms[:, :rank], terms[:, :rank].copy()
    if len(rows := np.flatnonzero(terms[:, rank:].any(axis=1))):
        unseen = _once_if_alike(terms[rows, rank:]).reshape(-1, rank, rank)
        coefficients[rows] = _solution(unseen, seen[rows, None])[:, 0]
    return _products(coefficients, seen, to_products)


def solved_rows(basis: Array, to_products: Array, slab: Array) -> Array:
    """What `solved` gives, straight from whole rows. For a row with fewer gaps than there are
    axes, Woodbury's identity leaves a system only as large as the gaps."""
    gaps, rank = np.isnan(slab := to_host(slab)), basis.shape[1]
    seen = np.where(gaps, 0, slab) @ basis
    coefficients, too_few = seen.copy(), np.count_nonzero(~gaps, axis=1) < rank
    coefficients[too_few], gaps[too_few] = np.nan, False
    for rows, at_gaps in _basis_at_gaps(basis, gaps):
        if at_gaps.shape[1] < rank:
            fills = _solution(at_gaps @ at_gaps.mT, seen[rows, None] @ at_gaps.mT)
            coefficients[rows] += (fills @ at_gaps)[:, 0]
        else:
            coefficients[rows] = _solution(at_gaps.mT @ at_gaps, seen[rows, None])[:, 0]
    return _products(coefficients, seen, to_products)


def _basis_at_gaps(basis: Array, gaps: Array) -> Iterator[tuple[Array, Array]]:
    """The rows that have gaps, a few at a time, with the basis at the gaps of each: (rows, gaps,
    rank), padded with zeros. One stands for all if they lack the same features."""
    if not len(rows := np.flatnonzero(gaps.any(axis=1))):
        return
    gaps = _once_if_alike(gaps[rows])
    counts, rank = np.count_nonzero(gaps, axis=1), basis.shape[1]
    for part in slabs(len(gaps), max(1, _BATCH_VALUES // (counts.max() * rank + 1))):
        is_gap = np.arange(counts[part].max()) < counts[part, None]
        at_gaps = np.zeros((*is_gap.shape, rank))
        at_gaps[is_gap] = basis[np.nonzero(gaps[part])[1]]
        yield rows if len(gaps) == 1 else rows[part], at_gaps


def _once_if_alike(rows: Array) -> Array:
    return rows[:1] if (rows == rows[0]).all() else rows


def _solution(unseen: Array, right: Array) -> Array:
    """`right` times the inverse of I - `unseen`, for stacks of each. NaN where that is singular."""
    values, vectors = np.linalg.eigh(np.eye(unseen.shape[-1]) - unseen)
    values[values[:, 0] < _LEAST_SEEN] = np.nan
    return (right @ vectors / values[:, None]) @ vectors.mT


def _products(coefficients: Array, seen: Array, to_products: Array) -> Array:
    added = np.vecdot(coefficients - seen, coefficients)
    return np.column_stack([coefficients @ to_products, added])
