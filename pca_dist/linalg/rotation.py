"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964), with R's conventions.

Loadings are (modes, features), like components, and hold no NaN. Each function returns the
(modes, modes) matrix `turn` for which `turn @ loadings` are the rotated loadings. Scores of unit
variance become `scores @ inv(turn)`, and their correlation matrix is `inv(turn @ turn.T)`.
"""

import numpy as np

from pca_dist.errors import ConvergenceError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.linalg.orthogonal import signs

MAX_STEPS = 20_000
_TOL = 1e-9
_SLAB_FEATURES = 4096
_PROMAX_POWER = 4


def rotation(loadings: Array, method: str) -> Array:
    """The "varimax" or "promax" turn, with the rotated modes in order of their sums of squares
    and signed like components. Modes that are all zero stay as they are, at the end."""
    live = np.flatnonzero(loadings.any(axis=1))
    turn = np.eye(len(loadings))
    if len(live) > 1:
        own = loadings if len(live) == len(loadings) else loadings[live]
        turn[np.ix_(live, live)] = {"varimax": varimax, "promax": promax}[method](own)
    rotated = turn @ loadings
    order = np.argsort(-np.einsum("ij,ij->i", rotated, rotated), kind="stable")
    return (turn * np.where(signs(rotated) < 0, -1.0, 1.0)[:, None])[order]


def varimax(loadings: Array) -> Array:
    """Orthogonal. Features are scaled to unit length first (Kaiser's normalisation)."""
    lengths = np.sqrt(np.einsum("ij,ij->j", loadings, loadings))
    # Scaling up a feature whose loadings are rounding noise would give that noise a full vote.
    voting = lengths > 1e-12 * lengths.max()
    unit = loadings[:, voting]
    unit /= lengths[voting]
    scatter = unit @ unit.T / unit.shape[1]
    turn = _start(unit)
    for _ in range(MAX_STEPS):
        gradient = np.zeros_like(turn)
        for features in slabs(unit.shape[1], _SLAB_FEATURES):
            rotated = turn @ unit[:, features]
            gradient += (rotated * rotated * rotated) @ unit[:, features].T / unit.shape[1]
        spread = turn @ scatter
        gradient -= np.einsum("ij,ij->i", spread, turn)[:, None] * spread
        tangent = gradient @ turn.T
        if np.abs(tangent - tangent.T).max() <= _TOL * np.abs(spread).max() ** 2:
            return turn
        # A share of the present turn damps the step, which else can swing between two answers.
        left, _, right = np.linalg.svd(gradient + 0.5 * np.abs(tangent).max() * turn)
        turn = left @ right
    raise ConvergenceError(
        f"The varimax rotation of {len(loadings)} modes did not settle in {MAX_STEPS} steps, so "
        "they have no clear simple structure. Rotate fewer components."
    )


def _start(unit: Array) -> Array:
    """The identity, unless it is a stationary point that a turn of two modes improves on.

    Symmetric data, such as two standardized features, starts at the criterion's minimum, where
    the gradient is zero too. Kaiser's closed form for a pair of modes leaves it.
    """
    count, features = unit.shape
    turn, free = np.eye(count), np.ones(count, bool)
    products = unit @ unit.T / features
    skew, cross = np.zeros((count, count)), np.zeros((count, count))
    for part in slabs(features, _SLAB_FEATURES):
        squares = np.square(unit[:, part])
        skew += (squares * unit[:, part]) @ unit[:, part].T / features
        cross += squares @ squares.T / features
    fourth, gaps = cross.diagonal(), products.diagonal()[:, None] - products.diagonal()
    sine = 4 * (skew - skew.T - gaps * products)
    cosine = fourth[:, None] + fourth - 6 * cross - gaps**2 + 4 * products**2
    stuck = (cosine < -_TOL) & (np.abs(sine) <= 1e-6 * np.abs(cosine))
    for pair in map(list, np.argwhere(np.triu(stuck, 1))):
        if free[pair].all():
            turn[np.ix_(pair, pair)] = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
            free[pair] = False
    return turn


def promax(loadings: Array) -> Array:
    """Oblique: the least-squares fit of the varimax loadings to their own fourth power."""
    turn = varimax(loadings)
    # Regressing on the given modes at unit length keeps the normal equations well conditioned.
    lengths = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))[:, None]
    scatter, cross = np.zeros_like(turn), np.zeros_like(turn)
    for features in slabs(loadings.shape[1], _SLAB_FEATURES):
        unit, rotated = (
            loadings[:, features] / lengths,
            turn @ loadings[:, features] / lengths.max(),
        )
        scatter += unit @ unit.T
        cross += unit @ (rotated * np.abs(rotated) ** (_PROMAX_POWER - 1)).T
    turn = (np.linalg.lstsq(scatter, cross)[0] / lengths).T
    turn /= np.linalg.norm(turn, axis=1, keepdims=True)
    # These lengths give the rotated scores unit variance.
    return np.linalg.norm(np.linalg.inv(turn), axis=0)[:, None] * turn
