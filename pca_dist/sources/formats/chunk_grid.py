"""Where a region meets the chunks of a regular grid, as Zarr and HDF5 have."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Region


class Overlap(NamedTuple):
    """What one chunk shares with a region."""

    place: tuple[int, ...]  # in the grid
    in_array: Region
    in_chunk: Region
    in_region: Region


def overlaps(region: Region, chunks: tuple[int, ...]) -> list[Overlap]:
    """The overlap of each chunk that a region meets, in C order."""
    by_axis = itertools.starmap(_along_axis, zip(region, chunks, strict=True))
    return [Overlap(*zip(*parts, strict=True)) for parts in itertools.product(*by_axis)]


def _along_axis(part: slice, size: int) -> list[tuple[int, slice, slice, slice]]:
    shares = []
    for number in range(part.start // size, -(-part.stop // size) * (part.stop > part.start)):
        first = number * size
        start, stop = max(part.start, first), min(part.stop, first + size)
        origins = (0, first, part.start)
        shares.append((number, *(slice(start - origin, stop - origin) for origin in origins)))
    return shares  # type: ignore[return-value]


def decoded_into(
    target: Array, chunks: tuple[int, ...], in_chunk: Region, decode: Callable[[Array], bool]
) -> bool:
    """Fill `target` with a part of a chunk, and with no copy if it is the whole.

    `decode` fills an array with the chunk's bytes, and says whether it could.
    """
    is_whole = target.shape == chunks and target.flags.c_contiguous
    chunk = target if is_whole else np.empty(chunks, target.dtype)
    is_sound = decode(chunk.reshape(-1).view(np.uint8))
    if is_sound and not is_whole:
        target[...] = chunk[in_chunk]
    return is_sound
