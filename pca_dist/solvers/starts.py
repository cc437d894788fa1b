"""Where a Krylov iteration starts. A good start costs about one product and saves two or three.

Every start keeps some random rows, which find the directions that the others lack.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pca_dist.linalg.arrays import Array, cast_like, namespace, to_host
from pca_dist.linalg.krylov import Krylov
from pca_dist.linalg.product import Sketch
from pca_dist.solvers.solver import CentredBlocks

RANDOM_ROWS = 8
_ROUGH_STEPS = 4


def rough_pairs(
    random: Array, multiply: Callable[[Array], Array] | None, depth: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """The leading values and vectors after a few steps with the product of a subsample."""
    if multiply is None:
        return None
    krylov = Krylov(random.astype(np.float64), depth * len(random), rng)
    # The range of the values may not be known yet. If they overflow, the true steps find out.
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        for _ in range(min(_ROUGH_STEPS, depth)):
            ritz = krylov.step(lambda vectors: np.asarray_chkfinite(multiply(vectors)))
            if krylov.exhausted:
                break
        return ritz.values[: len(random)], krylov.vectors(ritz, len(random))
    return None


def product_of_sampled_features(
    side: CentredBlocks, count: int, rng: np.random.Generator
) -> Callable[[Array], Array] | None:
    """The product with an unbiased estimate of XXᵀ from up to `count` features.

    Each is drawn with a chance in proportion to its variance. So a component is met about as often
    as its share of the variance says, however few features it lies in.
    """
    squares = side.statistics.squares
    chances = (0.9 * count * (squares / squares.sum())).clip(max=1)
    chosen = rng.random(len(squares)) < chances
    chosen &= np.cumsum(chosen) <= count
    if not chosen.any():
        return None
    scales = np.zeros(len(squares))
    scales[chosen] = chances[chosen] ** -0.5
    return side.product_of_columns(scales)


def beside_random(known: Array | None, random: Array) -> Array:
    """The random block, with what is known of the eigenvectors in place of its first rows."""
    if known is None:
        return random
    known = known[: max(0, len(random) - RANDOM_ROWS)]
    return np.concatenate([known, random[len(known) :]], dtype=random.dtype)


def from_sketch(sketch: Sketch, random: Array, active: Array, skewed: bool) -> Array:
    """The sketch, with a trace of the random block so that no direction is missing from it."""
    width = min(len(random), int(active.sum()))
    vectors = sketch.vectors[:width, :]
    xp = namespace(vectors)
    sizes = to_host(xp.maximum(xp.max(vectors, axis=1), -xp.min(vectors, axis=1)))
    vectors /= cast_like(np.where(sizes > 0, sizes, 1)[:, None], vectors)
    for row, noise in enumerate(random[:width]):
        share = 1e4 if skewed and row >= width - RANDOM_ROWS else 1e-4
        vectors[row, :] += cast_like(noise[active] * (share / np.abs(noise).max()), vectors)
    return vectors
