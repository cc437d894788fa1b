"""A permutation test of the modes that couple two sets of series."""

import math

import numpy as np

from pca_dist.linalg.arrays import Array

# Long blocks keep any persistence, and so few still have millions of orders.
_BLOCKS = 10


def permutation_p_values(
    first: Array, second: Array, count: int, permutations: int, block: int | None, seed: int | None
) -> Array:
    """For each of the leading modes, the chance of one as strong if the series were unrelated.

    Both sets have the shape (series, samples in a step, steps). The second is put in another order
    in blocks of `block` steps. Each mode is compared with the strongest of what the earlier ones
    leave (Winkler and others, 2020), since chance alone makes a second mode weaker than a first.
    """
    rng, steps = np.random.default_rng(seed), first.shape[-1]
    first = first.reshape(len(first), -1)
    left, observed, right = np.linalg.svd(first @ second.reshape(len(second), -1).T)
    first, second = left.T @ first, np.tensordot(right, second, 1)
    parts = min(steps, _BLOCKS) if block is None else math.ceil(steps / block)
    blocks, tested = np.array_split(np.arange(steps), parts), min(count, len(observed))
    as_strong = np.full(count, float(permutations))
    as_strong[:tested] = 0
    for _ in range(permutations):
        order = np.concatenate([blocks[number] for number in rng.permutation(parts)])
        cross = first @ second[..., order].reshape(len(second), -1).T
        strongest = [np.linalg.norm(cross[mode:, mode:], 2) for mode in range(tested)]
        as_strong[:tested] += strongest >= observed[:tested] * (1 - 1e-12)
    return np.maximum.accumulate((1 + as_strong) / (1 + permutations))
