"""EM with Anderson acceleration (Walker and Ni, 2011), kept monotone by a safeguard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pca_dist.errors import ConvergenceError
from pca_dist.linalg.arrays import Array

MEMORY = 6
# In plain steps: how far a leap goes.
_STRIDE = 3


@dataclass(frozen=True)
class Ascent:
    point: Array
    history: Array  # the objective at each accepted point; the last is that of `point`
    iterations: int
    converged: bool


def ascend(
    step: Callable[[Array, int], tuple[float, Array]],
    start: Array,
    tol: float,
    max_iter: int,
    monotone: bool = True,
) -> Ascent:
    """Climb by `step(point, iteration)`, which gives the objective and a point that is no worse.

    It stops when such a plain step gains less than `tol`. An extrapolated point is used only if it
    raises the objective, and a small gain there proves nothing, since it may have overshot.

    A step that is not `monotone` may lower the objective on its way to a fixed point. An
    extrapolated point is then used if its step is the shorter, and a change of either sign counts.
    """
    history: list[float] = []
    images: list[Array] = []
    moves: list[Array] = []
    point, best, plain, leaping = start, start, True, False
    for iteration in range(1, max_iter + 1):
        value, image = step(point, iteration)
        gain = value - history[-1] if history else np.inf
        better = gain >= 0
        if not monotone:
            length = np.linalg.norm(image - point)
            better = plain or length < (1 + leaping) * np.linalg.norm(moves[-1])
            gain = abs(gain)
        if better:
            history.append(value)
            best = point
            images, moves = [*images[-MEMORY:], image], [*moves[-MEMORY:], image - point]
        else:
            images, moves = images[-1:], moves[-1:]
        if plain and gain < tol:
            return Ascent(best, np.array(history), iteration, True)
        point, plain = images[-1], len(images) < 2 or gain < tol
        leaping = False
        if not plain:
            mix = np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0]
            point = point - mix @ np.diff(images, axis=0)
            if not monotone and (point - best) @ moves[-1] < 0:
                # It aims back at a saddle that the steps are leaving, so the other way is quicker.
                point, leaping = images[-1] + _STRIDE * moves[-1], True
    return Ascent(best, np.array(history), max_iter, False)


def best_of(ascents: Iterator[Ascent], patience: tuple[float, float], same: float) -> Ascent:
    """The highest of an endless supply of ascents. Optima closer than `same` are one.

    It stops after some have brought nothing better: the first number of `patience` while all
    agree, and the second once they have shown that there are several optima.
    """
    best, several, fruitless = next(ascents), False, 0
    while fruitless < patience[several]:
        other = next(ascents)
        gain = other.history[-1] - best.history[-1]
        several |= bool(abs(gain) > same)
        best, fruitless = (other, 0) if gain > same else (best, fruitless + 1)
    return best


def unconverged(what: str, max_iter: int, tol: float) -> ConvergenceError:
    return ConvergenceError(
        f"{what} did not reach tol={tol:g} in max_iter={max_iter} iterations. Raise max_iter or "
        "tol, or ask for fewer components."
    )
