"""How many dimensions the data has, in effect. A partial spectrum gives bounds."""

import math

import numpy as np

from pca_dist.solvers.rank import rules
from pca_dist.solvers.rank.scree import Scree

Bounds = tuple[float, float]

_DECAY_MODES = 100


def measures(scree: Scree, kept: int, samples: int, features: int) -> dict[str, Bounds]:
    """Bound each measure. The unknown variances add up to the remainder, and none exceeds the last
    known one. Each bound is one of two extremes: they are all equal, or as few as can be."""
    compression = samples * features / (kept * (samples + features) + features)
    unknown: Bounds = (math.nan, math.nan)
    varies = len(scree.positive) > 0
    return {
        "participation_ratio": _participation(scree) if varies else unknown,
        "dimension_90": _dimension(scree, 0.9) if varies else unknown,
        "top_3_share": _top_share(scree, 3) if varies else unknown,
        "decay_exponent": _decay(scree) if len(scree.positive) > 2 else unknown,
        "compression_ratio": (compression, compression),
    }


def _tail(scree: Scree) -> tuple[float, float, float]:
    """As shares of the total: the remainder, and the least and most that the next variance is."""
    rest, places = scree.remainders[-1] / scree.total, max(1, scree.rank - len(scree.positive))
    most = scree.positive[-1] / scree.total
    return rest, min(rest / places, most), most


def _participation(scree: Scree) -> Bounds:
    rest, least, most = _tail(scree)
    known = float(np.square(scree.positive / scree.total).sum())
    whole, part = divmod(rest, most)
    return 1 / (known + whole * most**2 + part**2), 1 / (known + rest * least)


def _dimension(scree: Scree, share: float) -> Bounds:
    count, is_minimum = rules.fraction(scree, share)
    if not is_minimum:
        return count, count
    rest, least, _ = _tail(scree)
    return count, min(scree.rank, len(scree.positive) + math.ceil((rest - 1 + share) / least))


def _top_share(scree: Scree, count: int) -> Bounds:
    rest, least, most = _tail(scree)
    known, missing = scree.positive[:count].sum() / scree.total, max(0, count - len(scree.positive))
    return known + min(rest, missing * least), known + min(rest, missing * most)


def _decay(scree: Scree) -> Bounds:
    """The α of the best fit of variance ∝ mode^-α to the leading known variances."""
    values = scree.positive[:_DECAY_MODES]
    slope = np.polyfit(np.log(np.arange(1, len(values) + 1)), np.log(values), 1)[0]
    return -slope, -slope
