"""What the absent chunks of a Zarr store mean for its samples."""

import itertools
from dataclasses import dataclass

import numpy as np

from pca_dist.data.fields import Field
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array


@dataclass(frozen=True)
class Unwritten:
    skipped: Array  # the samples, by flat position, that are left out because they are absent
    chunks: int  # other absent chunks, which read as the fill value


def find_unwritten(fields: tuple[Field, ...], sizes: dict[str, int], policy: str) -> Unwritten:
    """`policy` decides about whole absent samples whose fill value is a number."""
    skipped, chunks = np.zeros(0, int), 0
    for field in fields:
        if field.absent is None:
            continue
        axes = [field.dims.index(dim) for dim in sizes]
        absent = np.moveaxis(field.absent, axes, range(len(axes)))
        absent = absent.reshape(*absent.shape[: len(axes)], -1)
        whole = absent.all(axis=-1)
        is_gap = np.isnan(field.fill)
        if whole.any() and (is_gap or policy != "fill"):
            samples = whole
            for place, axis in enumerate(axes):
                edges: Array = field.edges[axis]
                samples = samples.repeat(np.diff(edges), axis=place)
            if not is_gap and policy == "error":
                raise DataError(
                    f"Samples {describe_ranges(np.flatnonzero(samples))} (counted from 0) lie in "
                    "chunks that the store does not hold. Zarr reads those as "
                    f"{field.fill:g}, so lost data and real data of that value look alike. "
                    "Finish writing the store, or set unwritten='fill' to accept the value, or "
                    "'skip' to leave them out."
                )
            skipped = np.union1d(skipped, np.flatnonzero(samples))
            absent = absent[~whole]
        chunks += int(absent.sum())
    return Unwritten(skipped, chunks)


def ranges(positions: Array) -> list[list[int]]:
    """Ascending positions as [first, last] pairs."""
    cuts = [0, *(np.flatnonzero(np.diff(positions) > 1) + 1), len(positions)]
    pairs = itertools.pairwise(cuts) if len(positions) else ()
    return [[int(positions[start]), int(positions[stop - 1])] for start, stop in pairs]


def describe_ranges(positions: Array) -> str:
    parts = [f"{a} to {b}" if a != b else str(a) for a, b in ranges(positions)]
    return ", ".join(parts[:8]) + (f" and {len(parts) - 8} more ranges" if len(parts) > 8 else "")
