"""Regress rows that hold gross errors on orthonormal axes."""

from collections.abc import Callable

import numpy as np

from pca_dist.linalg.arrays import Array, cast_like, safe_divide

# In standard deviations of the dense noise: where a residual's pull stops growing, where it
# counts as a gross error, and where it pulls no more.
_HUBER, GROSS, FAR = 2.0, 4.0, 10.0
_MAX_STEPS = 300
# A step below this share of a row's level leaves it settled.
_SETTLED = 0.02

# Turns residuals into pulls in place, given each row's level, and returns the next levels.
_Loss = Callable[[Array, Array, Array, float], Array]


def regress(values: Array, axes: Array, noise: float) -> tuple[Array, Array]:
    """Each row's scores, and its residuals.

    Huber's loss is convex, so it finds its way from any start, but gross errors still pull on it.
    Trimming then leaves them out. A row with too many for Huber's loss is also trimmed from a start
    at the mean, and keeps whichever fit has more residuals near zero.
    """
    unbounded = np.full((len(values), 1), np.inf, values.dtype)
    scores, levels = _descended(values, axes, noise, _huber, values @ axes.T, unbounded)
    reach = np.maximum(2 * levels, FAR * noise)
    scores = _descended(values, axes, noise, _trimmed, scores, reach)[0]
    if len(stalled := np.flatnonzero(levels > GROSS * noise)):
        rows, first = values[stalled], scores[stalled]
        reach = GROSS * np.quantile(np.abs(rows), 0.3, axis=1, keepdims=True)
        second = _descended(rows, axes, noise, _trimmed, np.zeros_like(first), reach)[0]
        misfits = (np.abs(rows - fit @ axes) + GROSS * noise for fit in (first, second))
        before, after = (np.log(misfit).sum(axis=1, keepdims=True) for misfit in misfits)
        scores[stalled] = np.where(after < before, second, first)
    return scores, values - scores @ axes


def pulls_of(residuals: Array, noise: float) -> Array:
    """How hard each residual pulls on the fit. It overwrites them."""
    residuals *= np.abs(residuals) <= FAR * noise
    return residuals.clip(-_HUBER * noise, _HUBER * noise, out=residuals)


def _descended(
    values: Array, axes: Array, noise: float, loss: _Loss, scores: Array, levels: Array
) -> tuple[Array, Array]:
    """Gradient steps, while each row's level follows its residuals down to the noise."""
    used = np.square(axes).sum(axis=0)[:, None] > 1e-20
    mean = cast_like(used / max(1, used.sum()), values)
    rows, levels = np.arange(len(values)), cast_like(levels, values).copy()
    for _ in range(_MAX_STEPS):
        pulls, earlier = scores[rows] @ axes, levels[rows]
        np.subtract(values, pulls, out=pulls)
        levels[rows] = now = loss(pulls, earlier, mean, noise)
        step = pulls @ axes.T
        scores[rows] += step
        relative = safe_divide(step, _strongest_pull(now, noise))
        moving = np.square(relative).sum(axis=1) > len(axes) * _SETTLED**2
        moving |= (now < 0.95 * earlier)[:, 0]
        if not moving.any():
            break
        if not moving.all():
            rows, values = rows[moving], values[moving]
    return scores, levels


def _huber(residuals: Array, levels: Array, mean: Array, noise: float) -> Array:
    sizes = np.abs(residuals)
    levels = np.maximum(1.5 * np.minimum(sizes, levels, out=sizes) @ mean, _HUBER * noise)
    _clip(residuals, levels)
    return levels


def _trimmed(residuals: Array, levels: Array, mean: Array, noise: float) -> Array:
    inside = cast_like(np.abs(residuals) <= levels, residuals)
    residuals *= inside
    typical = safe_divide(np.abs(residuals) @ mean, inside @ mean)
    levels = np.maximum(np.minimum(3 * typical, levels), FAR * noise)
    _clip(residuals, _strongest_pull(levels, noise))
    return levels


def _strongest_pull(levels: Array, noise: float) -> Array:
    """The bound on a pull. At the level of the noise it is Huber's, which heavy tails need."""
    return np.maximum(levels - (FAR - _HUBER) * noise, _HUBER * noise)


def _clip(values: Array, bounds: Array) -> None:
    """Clip in place, quicker than `np.clip` with a bound for each row."""
    np.maximum(np.minimum(values, bounds, out=values), -bounds, out=values)
