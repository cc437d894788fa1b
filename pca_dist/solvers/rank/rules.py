"""Rules for the number of components. Each takes a partial spectrum, and says if it needs more."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pca_dist.linalg.arrays import EPS64, Array, safe_divide
from pca_dist.solvers.rank.noise import exceeds_noise, independent_share, white_edge
from pca_dist.solvers.rank.scree import Scree

_BUDGET = re.compile(r"(error|rmse) ?(?:[:=<]|<=) ?(\d*\.?\d+(?:e[-+]?\d+)?)(%?)")
_ELBOW_WINDOW = 64
_ELBOW_DEPTH = 0.1


class Verdict(NamedTuple):
    components: int  # 0 if the rule finds no signal
    is_minimum: bool = False  # the known variances ran out before the rule had settled


def _leading(passed: Array, scree: Scree) -> Verdict:
    """Components up to the first that fails its test."""
    count = int(np.logical_and.accumulate(passed).sum())
    return Verdict(count, count == len(passed) and not scree.complete)


def leaving(scree: Scree, variance: float) -> Verdict:
    """The fewest components that leave no more than this variance."""
    count = int(np.count_nonzero(scree.remainders > variance))
    if count <= (known := len(scree.positive)):
        return Verdict(count)
    # No unknown variance exceeds the last known one.
    more = math.ceil((scree.remainders[-1] - variance) / scree.positive[-1])
    return Verdict(min(known + more, scree.rank), True)


def fraction(scree: Scree, share: float) -> Verdict:
    return leaving(scree, (1 - share) * scree.total)


def kaiser(scree: Scree) -> Verdict:
    """Components above the mean variance, which leaves out the zeros that wide data must have."""
    return _leading(scree.positive * scree.rank > scree.total * (1 + 1e-9), scree)


def _independent_samples(scree: Scree, taken: int) -> float:
    """How many the noise has that so many components leave. Each takes a sample with it."""
    samples = max(1.0, scree.freedom - taken)
    if scree.noise_memory is None:
        return samples
    memory = scree.noise_memory[min(taken, len(scree.noise_memory) - 1)]
    return max(1.0, samples * independent_share(scree.freedom, scree.features, memory, taken))


def marchenko_pastur(scree: Scree) -> Verdict:
    """Each variance against noise that holds all that the earlier ones leave (after Kritchman and
    Nadler, 2009). Each accepted component takes a feature with it."""
    for taken, variance in enumerate(scree.positive):
        features = max(1, scree.features - taken)
        edge = white_edge(features, _independent_samples(scree, taken))
        if variance <= edge * scree.remainders[taken] / features:
            return Verdict(taken)
    return Verdict(len(scree.positive), not scree.complete)


def parallel(scree: Scree) -> Verdict:
    """Horn's test against independent features, each with the variance that the accepted
    components leave it."""
    assert scree.components is not None
    left, unspanned = scree.feature_variances.copy(), np.ones(len(scree.feature_variances))
    for taken, variance in enumerate(scree.positive):
        # The accepted components took their share of the noise along, which is put back here.
        null = safe_divide(left.clip(0), np.where(unspanned > 1e-9, unspanned, 0))
        if not exceeds_noise(variance, null, _independent_samples(scree, taken)):
            return Verdict(taken)
        if taken == len(scree.components):
            return Verdict(taken + 1, True)
        shares = np.square(scree.components[taken])
        left -= variance * shares
        unspanned -= shares
    return Verdict(len(scree.positive), not scree.complete)


def information(scree: Scree, bayesian: bool) -> Verdict:
    """AIC or BIC of the PPCA likelihood. As k nears the number of samples, the noise variance
    collapses and the likelihood runs away, so the search ends at half of them."""
    most = min(int(scree.samples) // 2, scree.features - 1)
    variances, features = scree.positive[:most], scree.features
    if not len(variances):
        return Verdict(0)
    counts = np.arange(len(variances) + 1)
    noise = scree.remainders[counts].clip(EPS64**2 * scree.total) / (features - counts)
    fit = np.cumsum([0, *np.log(variances)]) + (features - counts) * np.log(noise)
    parameters = features * counts - counts * (counts - 1) / 2
    best = 0
    while True:
        # The noise is what the chosen components leave, so the two are found in turn.
        samples = _independent_samples(scree, best) * scree.freedom / max(1, scree.freedom - best)
        penalty = np.log(max(samples, 2)) if bayesian else 2
        if (chosen := int(np.argmin(samples * fit + penalty * parameters))) <= best:
            return Verdict(best, best == len(variances) < most and not scree.complete)
        best = chosen


def elbow(scree: Scree) -> Verdict:
    """The components before the point that lies farthest below the scree's chord. The window
    starts at a fixed width, so that the answer does not depend on how much happens to be known."""
    if scree.rank < 3 or not scree.total:
        return kaiser(scree)
    window = min(_ELBOW_WINDOW, scree.rank)
    while True:
        known = scree.variances[:window]
        # Unknown variances lie between 0 and the last known one. If both agree, so would they.
        fills = (0,) if scree.complete else (0, known[-1])
        counts = {_bend(np.append(known, [fill] * (window - len(known)))) for fill in fills}
        count = max(counts)
        if len(counts) > 1 or not (scree.complete or count < len(known)):
            return Verdict(0, True)
        flat = not count and marchenko_pastur(scree).components < window
        if window == scree.rank or flat or 0 < count <= window / 2:
            return Verdict(count)
        window = min(2 * window, scree.rank)


def _bend(values: Array) -> int:
    depths = np.linspace(values[0], values[-1], len(values)) - values
    return int(depths.argmax()) if depths.max() >= _ELBOW_DEPTH * values[0] else 0


_NAMED: dict[str, Callable[[Scree], Verdict]] = {
    "elbow": elbow,
    "kaiser": kaiser,
    "parallel": parallel,
    "marchenko-pastur": marchenko_pastur,
    "aic": partial(information, bayesian=False),
    "bic": partial(information, bayesian=True),
}
NAMES = (*_NAMED, "cv", "mle")
AGAINST_NOISE = ("parallel", "marchenko-pastur", "aic", "bic")
SIDE_BY_SIDE = ("90%", "error:10%", *_NAMED)


def misled(base_period: bool, uneven_weights: bool) -> dict[str, str]:
    """The rules whose idea of noise does not hold for such data, each with the cause."""
    white = ("marchenko-pastur", "aic", "bic", "mle")
    if base_period:
        # The sampling error of the period's means forms modes of its own.
        return dict.fromkeys((*white, "parallel", "cv"), "base_period")
    return dict.fromkeys(white if uneven_weights else (), "sample_weight")


def standard_name(text: str) -> str | None:
    """The one spelling of a rule, or None if the text is none."""
    name = text.strip().lower().replace("_", "-")
    if budget := _BUDGET.fullmatch(name):
        kind, size = budget[1], float(budget[2]) / (100 if budget[3] else 1)
        if kind == "error":
            return f"error:{100 * size:.12g}%" if 0 < size < 1 else None
        return f"rmse:{size:.12g}" if size > 0 and not budget[3] else None
    return name if name in NAMES else None


def verdict(name: str, scree: Scree) -> Verdict:
    """By any rule but "cv", which needs the data, and "mle", which needs every variance."""
    if name in _NAMED:
        return _NAMED[name](scree)
    kind, _, size = name.rstrip("%").rpartition(":")
    if kind == "rmse":
        return leaving(scree, float(size) ** 2 * scree.features)
    share = float(size) / 100
    return leaving(scree, share**2 * scree.total) if kind else fraction(scree, share)
