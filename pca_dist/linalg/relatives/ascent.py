"""EM with Anderson acceleration (Walker and Ni, 2011), kept monotone by a safeguard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pca_dist.errors import ConvergenceError
from pca_dist.linalg.arrays import Array

MEMORY = 6


@dataclass(frozen=True)
class Ascent:
    point: Array
    history: Array  # the objective at each accepted point; the last is that of `point`
    iterations: int
    converged: bool


def ascend(
    step: Callable[[Array, int], tuple[float, Array]], start: Array, tol: float, max_iter: int
) -> Ascent:
    """`step(point, iteration)` gives the objective there and a point that is no worse.

    It stops when such a plain step gains less than `tol`. An extrapolated point is used only if it
    raises the objective, and a small gain there proves nothing, since it may have overshot.
    """
    history: list[float] = []
    images: list[Array] = []
    moves: list[Array] = []
    point, best, plain = start, start, True
    for iteration in range(1, max_iter + 1):
        value, image = step(point, iteration)
        gain = value - history[-1] if history else np.inf
        if gain >= 0:
            history.append(value)
            best = point
            images, moves = [*images[-MEMORY:], image], [*moves[-MEMORY:], image - point]
        else:
            images, moves = images[-1:], moves[-1:]
        if plain and gain < tol:
            return Ascent(best, np.array(history), iteration, True)
        point, plain = images[-1], len(images) < 2 or gain < tol
        if not plain:
            mix = np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0]
            point = point - mix @ np.diff(images, axis=0)
    return Ascent(best, np.array(history), max_iter, False)


def unconverged(what: str, max_iter: int, tol: float) -> ConvergenceError:
    return ConvergenceError(
        f"{what} did not reach tol={tol:g} in max_iter={max_iter} iterations. Raise max_iter or "
        "tol, or ask for fewer components."
    )
