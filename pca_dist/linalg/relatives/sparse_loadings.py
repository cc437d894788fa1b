"""The steps of sparse PCA (Zou, Hastie and Tibshirani, 2006), from covariances alone."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pca_dist.linalg.arrays import Array, safe_divide

_TIE = 1e-9
# The default penalty silences the features that covary with a component less than this share as
# much as the strongest. If that is under half of them, it silences the second share of all, but
# never those within the third share of the strongest, which are as good as tied with it.
_USUAL_SHARE, _SILENCED, _TIED_SHARE = 0.3, 0.6, 0.97
# A target below this share of the largest is rounding, which gets no loading.
_ROUNDING = 1e-13


def default_penalties(targets: Array) -> Array:
    """A penalty for each component, in proportion to its own covariances with the features. So it
    does not depend on the data's scale, and it leaves every component some loadings."""
    sizes = np.abs(targets)
    strongest, weak = sizes.max(axis=1), np.quantile(sizes, _SILENCED, axis=1, method="lower")
    levels = _USUAL_SHARE * strongest
    dense = (sizes > levels[:, None]).mean(axis=1) > 0.5
    levels[dense] = weak.clip(levels, _TIED_SHARE * strongest)[dense]
    return 2 * levels.clip(_ROUNDING * strongest.max())


def thresholded(target: Array, penalty: float, nonzero: int | None) -> Array:
    """The elastic net in the limit of a large ridge, which needs no matrix."""
    sizes, level = np.abs(target), penalty / 2
    if nonzero is not None:
        # Of entries tied for the last place the first are kept, whatever rounding makes of them.
        last = np.partition(sizes, -nonzero)[-nonzero]
        below, above = sizes < last * (1 - _TIE), sizes > last * (1 + _TIE)
        level = sizes[below].max(initial=0)
        sizes[np.flatnonzero(~below & ~above)[nonzero - above.sum() :]] = 0
    return np.sign(target) * (sizes - level).clip(0)


def elastic_net(
    gram: Array, target: Array, penalty: float, nonzero: int | None, earlier: Array
) -> Array:
    """Minimise bᵀ gram b - 2 targetᵀb + penalty |b|₁, or find the least penalty that leaves
    `nonzero` entries. The signs of an `earlier` answer mostly still hold, which saves the path."""
    if (nonzero or 0) >= len(target) or (nonzero is None and not penalty):
        return np.linalg.solve(gram, target)
    signs = np.sign(earlier)
    for _ in range(8):
        if not signs.any() or nonzero not in (None, np.count_nonzero(signs)):
            break
        solution, level = _with_signs(gram, target, signs, penalty / 2 if nonzero is None else None)
        slack = target - solution @ gram
        wrong = (solution * signs < 0) | ((signs == 0) & (np.abs(slack) > level * (1 + 1e-9)))
        if not wrong.any():
            return solution
        signs = np.where(wrong, np.sign(slack) * (signs == 0), signs)
    return _along_path(gram, target, penalty, nonzero)


def on_support(gram: Array | None, target: Array, support: Array) -> Array:
    """Solve for these entries alone, without penalty. No `gram` is the limit of a large ridge."""
    solution = target * support
    if gram is not None:
        solution[support] = np.linalg.solve(gram[np.ix_(support, support)], target[support])
    return solution


def _with_signs(
    gram: Array, target: Array, signs: Array, level: float | None
) -> tuple[Array, float]:
    """Solve for known signs, which is linear in the level. None asks for the next knot down."""
    used, solution = np.flatnonzero(signs), np.zeros(len(target))
    rows = gram[used]
    base, slope = np.linalg.solve(rows[:, used], np.column_stack([target[used], signs[used]])).T
    if level is None:
        slack, drift = (target - base @ rows)[signs == 0], (slope @ rows)[signs == 0]
        level = float(safe_divide(np.abs(slack), 1 - np.sign(slack) * drift).max(initial=0))
    solution[used] = base - level * slope
    return solution, level


def _along_path(gram: Array, target: Array, penalty: float, nonzero: int | None) -> Array:
    # The path's tolerances are absolute, so it is given numbers of a fixed size.
    size, reach = gram.diagonal().mean(), np.abs(target).max() / 1e6
    if not reach:
        return np.zeros(len(target))
    from sklearn.linear_model import lars_path_gram  # slow to import

    steps = nonzero or 20 * len(target)
    while True:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # it skips repeated features
            path = lars_path_gram(
                target / reach,
                gram / size,
                n_samples=1,
                max_iter=steps,
                alpha_min=0 if nonzero else penalty / 2 / reach,
                method="lasso",
            )[2].T
        path[np.abs(path) < 1e-12 * np.abs(path).max()] = 0
        enough = np.flatnonzero(np.count_nonzero(path, axis=1) >= (nonzero or np.inf))
        if len(enough) or len(path) <= steps or nonzero is None:
            return path[enough[0] if len(enough) else -1] * reach / size
        steps *= 2


def adjusted_variances(covariance: Array) -> Array:
    """What each score adds to those before it, from the scores' covariance matrix."""
    rest, added = covariance.copy(), np.zeros(len(covariance))
    for mode in range(len(rest)):
        if rest[mode, mode] > 1e-12 * covariance[mode, mode]:
            added[mode] = rest[mode, mode]
            rest -= np.outer(rest[mode], rest[mode] / added[mode])
    return added
