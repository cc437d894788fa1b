"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964), with R's conventions.

Loadings are (modes, features), like components, and hold no NaN. Each function returns the
(modes, modes) matrix `turn` for which `turn @ loadings` are the rotated loadings. Scores of unit
variance become `scores @ inv(turn)`, and their correlation matrix is `inv(turn @ turn.T)`.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from pca_dist.errors import ConvergenceError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.linalg.orthogonal import signs

MAX_STEPS = 10_000
_TOL = 1e-9
_ROUNDING = 1e-14
_MEMORY = 10
_SLAB_FEATURES = 4096
_PROMAX_POWER = 4


def rotation(loadings: Array, method: str) -> Array:
    """The "varimax" or "promax" turn, with the rotated modes in order of their sums of squares
    and signed like components. Modes that are all zero stay as they are, at the end."""
    live = np.flatnonzero(loadings.any(axis=1))
    turn = np.eye(len(loadings))
    if len(live) > 1:
        nonzero = loadings if len(live) == len(loadings) else loadings[live]
        turn[np.ix_(live, live)] = {"varimax": varimax, "promax": promax}[method](nonzero)
    rotated = turn @ loadings
    order = np.argsort(-np.einsum("ij,ij->i", rotated, rotated), kind="stable")
    return (turn * signs(rotated)[:, None])[order]


def varimax(loadings: Array) -> Array:
    """The orthogonal turn. Features are scaled to unit length first (Kaiser's normalisation)."""
    lengths = np.sqrt(np.einsum("ij,ij->j", loadings, loadings))
    # Scaling up a feature whose loadings are rounding noise would give that noise a full vote.
    voting = lengths > 1e-12 * lengths.max()
    unit = loadings[:, voting]
    unit /= lengths[voting]
    turn, step = np.eye(len(unit)), 1.0
    here = _Slope.at(turn, unit)
    recent = deque([here.criterion], _MEMORY)
    for _ in range(MAX_STEPS):
        if not here.angles.any():
            return turn
        trial = scipy.linalg.expm(step * (here.angles - here.angles.T)) @ turn
        there = _Slope.at(trial, unit)
        if there.criterion < min(recent) - _ROUNDING:
            step /= 4
            continue
        # Barzilai and Borwein's step length. It needs leave to go downhill for a few steps.
        before, after = (float(np.vdot(here.angles, end.gradient)) for end in (here, there))
        step = step * before / (before - after) if 0 < before > after else 1.0
        step = min(step, np.pi / 4 / (np.abs(there.angles).max() or 1))
        turn, here = trial, there
        recent.append(here.criterion)
    raise ConvergenceError(
        f"The varimax rotation of {len(loadings)} modes did not settle in {MAX_STEPS} steps, so "
        "they have no clear simple structure. Rotate fewer components."
    )


@dataclass(frozen=True)
class _Slope:
    """Kaiser's best turn of each pair of modes on its own, for all pairs from two products.

    Unlike the plain gradient, these angles do not shrink with the modes' strength, and they lead
    away from the criterion's minimum, where symmetric data starts.
    """

    criterion: float
    gradient: Array  # (modes, modes)
    angles: Array  # above the diagonal; 0 for a pair that has settled

    @classmethod
    def at(cls, turn: Array, unit: Array) -> "_Slope":
        moments = np.zeros((3, *turn.shape))
        for features in slabs(unit.shape[1], _SLAB_FEATURES):
            rotated = turn @ unit[:, features]
            squares = np.square(rotated)
            moments += rotated @ rotated.T, (squares * rotated) @ rotated.T, squares @ squares.T
        products, skew, cross = moments / unit.shape[1]
        second, fourth = products.diagonal(), cross.diagonal()
        gaps, size = second[:, None] - second, fourth[:, None] + fourth
        sine = 4 * (skew - skew.T - gaps * products)
        cosine = size - 6 * cross - gaps**2 + 4 * products**2
        unsettled = np.triu((np.abs(sine) > _TOL * size) | (cosine < -_TOL * size), 1)
        angles = np.where(unsettled, np.arctan2(sine, cosine) / 4, 0)
        return cls(float((fourth - second**2).sum()), sine, angles)


def promax(loadings: Array) -> Array:
    """The oblique turn: the least-squares fit of the varimax loadings to their own fourth power."""
    turn = varimax(loadings)
    # Regressing on the given modes at unit length keeps the normal equations well conditioned.
    lengths = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))[:, None]
    scatter, cross = np.zeros_like(turn), np.zeros_like(turn)
    for features in slabs(loadings.shape[1], _SLAB_FEATURES):
        unit = loadings[:, features] / lengths
        rotated = turn @ loadings[:, features] / lengths.max()
        scatter += unit @ unit.T
        cross += unit @ (rotated * np.abs(rotated) ** (_PROMAX_POWER - 1)).T
    turn = (np.linalg.lstsq(scatter, cross)[0] / lengths).T
    turn /= np.linalg.norm(turn, axis=1, keepdims=True)
    # These lengths give the rotated scores unit variance.
    return np.linalg.norm(np.linalg.inv(turn), axis=0)[:, None] * turn
