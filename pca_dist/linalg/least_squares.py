"""Score samples that have gaps by least squares on the values that they have.

With orthonormal axes B, and G the product of B with itself over a sample's gaps, the coefficients
c solve (I - G) c = B x, where x is 0 in the gaps. Both sides add up over tiles of the features.
Taking the gaps for the mean would give B x, which shrinks with the share that is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_dist.linalg.arrays import Array, Positions, safe_divide, to_host

# A direction is unknown if no more of its squared length lies on the values that are there.
_LEAST_SEEN = 1e-9
_RANK_TOLERANCE = 1e-12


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
    terms = np.empty((len(slab), rank * (rank + 1)))
    terms[:, :rank] = np.where(gaps, 0, slab) @ basis
    absent = gaps.all(axis=0)  # as features are that the data lacks: once for all the rows
    terms[:, rank:] = (basis[absent].T @ basis[absent]).reshape(-1)
    gaps &= ~absent
    if len(rows := np.flatnonzero(gaps.any(axis=1))):
        # For each row, the basis at its gaps, padded with zeros to the same number.
        counts = gaps[rows].sum(axis=1)
        at_gaps = np.zeros((len(rows), counts.max(), rank))
        at_gaps[np.arange(counts.max()) < counts[:, None]] = basis[np.nonzero(gaps)[1]]
        terms[rows, rank:] += (at_gaps.mT @ at_gaps).reshape(len(rows), -1)
    return terms


def solved(terms: Array, to_products: Array) -> Array:
    """From summed `GappyTerms`: the products with the axes of each sample whose gaps are filled by
    its own fit, and last what that adds to its squared length. NaN if its values leave the fit
    open."""
    rank = len(to_products)
    seen, coefficients = terms[:, :rank], terms[:, :rank].copy()
    if len(rows := np.flatnonzero(terms[:, rank:].any(axis=1))):
        unseen = terms[rows, rank:]
        unseen = unseen[:1] if (unseen == unseen[0]).all() else unseen
        values, vectors = np.linalg.eigh(np.eye(rank) - unseen.reshape(-1, rank, rank))
        values[values[:, 0] < _LEAST_SEEN] = np.nan
        turned = (seen[rows, None] @ vectors) / values[:, None]
        coefficients[rows] = (turned @ vectors.mT)[:, 0]
    return np.column_stack([coefficients @ to_products, np.vecdot(coefficients - seen, coefficients)])
