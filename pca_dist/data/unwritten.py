"""What the absent chunks of a Zarr store mean for its samples."""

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
    """Apply the policy for absent chunks whose fill value is a number. Reads no values.

    Unless the policy is "fill", the fields' readers will from now on refuse each such chunk that
    is lost (see `lost`). Only samples that are still to be written can be refused at once.
    """
    is_skipped, chunks = np.zeros(0, bool), 0
    for field in fields:
        axes = [field.dims.index(dim) for dim in sizes]
        if field.suspects and policy != "fill":
            field.suspects.watch(axes)
        if field.absent is None:
            continue
        others = tuple(axis for axis in range(len(field.dims)) if axis not in axes)
        whole = field.absent.all(axis=others, keepdims=True)
        chunks += int(field.absent.sum())
        if np.isnan(field.fill) or policy == "skip":
            left_out = field.absent & whole
            if whole.any():
                samples = _samples_in(whole, field, axes)
                is_skipped = samples | is_skipped if len(is_skipped) else samples
            chunks -= int(left_out.sum())
            if field.suspects:
                field.suspects.excuse(left_out)
        elif policy == "error" and _is_unfinished(whole, axes):
            raise DataError(
                f"Samples {_describe(_runs(_samples_in(whole, field, axes)))} (counted from 0) lie "
                f"in chunks that the store does not hold. Zarr reads those as {field.fill:g}, so "
                "lost data and real data of that value look alike. Finish writing the store, or "
                "set unwritten='fill' to accept the value, or 'skip' to leave them out."
            )
    return Unwritten(np.flatnonzero(is_skipped), chunks)


def _samples_in(chunks: Array, field: Field, axes: list[int]) -> Array:
    """For each sample, whether it lies in a marked chunk. `axes` count the samples."""
    for axis in axes:
        edges: Array = field.edges[axis]
        chunks = chunks.repeat(np.diff(edges), axis=axis)
    return np.moveaxis(chunks, axes, range(len(axes))).reshape(-1)


def _is_unfinished(whole: Array, axes: list[int]) -> bool:
    """Whether the store ends in more absent samples than it lacks in a row anywhere before."""
    for axis in axes:
        is_blank = whole.all(axis=tuple(other for other in range(whole.ndim) if other != axis))
        gaps = np.diff(np.flatnonzero(~is_blank), prepend=-1, append=len(is_blank)) - 1
        if gaps[-1] > gaps[:-1].max(initial=0):
            return True
    return bool(whole.size and whole.all())


def ranges(positions: Array) -> list[list[int]]:
    """Ascending positions as [first, last] pairs."""
    is_listed = np.zeros(int(positions[-1]) + 1 if len(positions) else 0, bool)
    is_listed[np.asarray(positions, int)] = True
    return _runs(is_listed)


def describe_ranges(positions: Array) -> str:
    return _describe(ranges(positions))


def _runs(flags: Array) -> list[list[int]]:
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return list((changes.reshape(-1, 2) - [0, 1]).tolist())


def _describe(pairs: list[list[int]]) -> str:
    parts = [f"{first} to {last}" if first != last else str(first) for first, last in pairs[:8]]
    return ", ".join(parts) + (f" and {len(pairs) - 8} more ranges" if len(pairs) > 8 else "")
